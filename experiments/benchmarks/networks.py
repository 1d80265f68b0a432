"""A grid of 64 networks, against training them one by one."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

import jwerm
from experiments.benchmarks.measure import Reals, Target, seconds

ROWS, FEATURES, WIDTH, STEPS, BATCH, SEEDS = 4096, 8, 32, 1024, 64, 8
HALF_LIVES = 256 * 2 ** (np.arange(8) / 2)
RATES = 0.003, 0.01, 0.02
Predictor = Callable[[Reals], ArrayLike]
Result = TypeVar("Result")
Carry = tuple[object, object, float]
"""A network's parameters, its optimiser's state and its learning rate."""
Trainer = Callable[[Reals, int, float], Predictor]
"""Fits one network, given the rows' weights, a seed and a learning rate."""


def against_loops() -> list[Target]:
    """All take the same Adam steps. Each peer gets the rate that suits the test rows best."""
    rng, grid = np.random.default_rng(0), jwerm.Exponential(half_life=HALF_LIVES)
    X, new = rng.normal(size=(2, ROWS, FEATURES))
    y = _truth(X, np.linspace(0, 1, ROWS)) + 0.3 * rng.normal(size=ROWS)
    answers, weights = _truth(new, 1) + 0.3 * rng.normal(size=ROWS), grid.matrix(ROWS) * ROWS

    def error(predictions: ArrayLike) -> float:
        return float(np.mean((np.asarray(predictions) - answers) ** 2))

    def loop(train: Trainer, rate: float) -> list[Predictor]:
        return [train(row, seed, rate) for row in weights for seed in range(SEEDS)]

    model = jwerm.MLP(WIDTH, 2, STEPS, BATCH, seed=list(range(SEEDS)))
    own = partial(jwerm.fit, X, y, weights=grid, model=model, progress=False)
    fitted, first = _timed(own)
    mine, my_error = seconds(own, 3), error(fitted.predict(new).T)
    print("\n| 64 networks | Time, s | Imports and compiling, s | Test error |\n|---|--:|--:|--:|")
    print(f"| jwerm | {mine:.2f} | {first - mine:.1f} | {my_error:.3f} |", flush=True)
    targets = []
    for name, build, least in [
        ("MLPRegressor", _scikit_learn, 15),
        ("flax, each step jitted", partial(_flax, whole=False), 1),
        ("flax, each training jitted", partial(_flax, whole=True), 1),
    ]:
        train = build(X, y)
        cold, warm = (_timed(partial(train, weights[0], 0, RATES[0]))[1] for _ in range(2))
        trials = {
            rate: error([train(row, 0, rate)(new) for row in weights[1::3]]) for rate in RATES
        }
        networks, theirs = _timed(run := partial(loop, train, min(RATES, key=trials.get)))
        theirs = min(theirs, seconds(run, 2)) if theirs < 5 else theirs
        ratio = my_error / (their_error := error([predict(new) for predict in networks]))
        print(f"| {name} | {theirs:.2f} | {max(cold - warm, 0):.1f} | {their_error:.3f} |")
        targets += [
            Target(f"64 networks: {name} / jwerm, time", theirs / mine, low=least),
            Target(f"64 networks: jwerm / {name}, test error", ratio, high=1),
        ]
    return targets


def _truth(X: Reals, phase: Reals | float) -> Reals:
    return np.sin(2 * X[:, 0]) + (1 + phase) / 2 * X[:, 1] * X[:, 2] + np.abs(X[:, 3] - phase)


def _timed(run: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return run(), time.perf_counter() - start


def _scikit_learn(X: Reals, y: Reals) -> Trainer:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    def train(weights: Reals, seed: int, rate: float) -> Predictor:
        network = MLPRegressor(
            hidden_layer_sizes=(WIDTH, WIDTH),
            batch_size=BATCH,
            learning_rate_init=rate,
            beta_2=0.99,
            max_iter=STEPS * BATCH // ROWS,
            n_iter_no_change=STEPS,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return network.fit(X, y, sample_weight=weights).predict

    return train


def _flax(X: Reals, y: Reals, whole: bool) -> Trainer:
    """With minibatches drawn by weight, and jwerm's schedule."""
    import flax.linen as nn
    import jax
    import optax

    module = nn.Sequential([nn.Dense(WIDTH), nn.relu, nn.Dense(WIDTH), nn.relu, nn.Dense(1)])
    features, targets = jax.device_put((X.astype("f4"), y.astype("f4")))
    up, down = optax.linear_schedule(0, 1, STEPS // 20), optax.linear_schedule(1, 0, STEPS * 0.95)
    adam = optax.adam(optax.join_schedules([up, down], [STEPS // 20]), b2=0.99)

    @jax.jit
    def start(seed: int, rate: float) -> Carry:
        parameters = module.init(jax.random.key(seed), features[:1])
        return parameters, adam.init(parameters), rate

    @jax.jit
    def step(carry: Carry, rows: jax.Array) -> tuple[Carry, None]:
        def loss(parameters: object) -> jax.Array:
            return ((module.apply(parameters, features[rows])[:, 0] - targets[rows]) ** 2).mean()

        parameters, state, rate = carry
        updates, state = adam.update(jax.grad(loss)(parameters), state)
        return (jax.tree.map(lambda p, u: p + rate * u, parameters, updates), state, rate), None

    scan = jax.jit(lambda carry, batches: jax.lax.scan(step, carry, batches)[0])

    def train(weights: Reals, seed: int, rate: float) -> Predictor:
        rng, carry = np.random.default_rng(seed), start(seed, rate)
        drawn = np.arange(ROWS).repeat(rng.multinomial(STEPS * BATCH, weights / weights.sum()))
        batches = rng.permutation(drawn).reshape(STEPS, BATCH)
        if whole:
            carry = scan(carry, batches)
        else:
            for rows in batches:
                carry, _ = step(carry, rows)
        parameters = jax.block_until_ready(carry[0])
        return lambda new: module.apply(parameters, new.astype("f4"))[:, 0]

    return train
