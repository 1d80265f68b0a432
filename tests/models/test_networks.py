"""Networks, through their trainer. Most tests share one compiled shape: 3 features, 16 by 2."""

import copy
import importlib
import json
import pickle
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from nnx_modules import flax_nnx, nnx_linear

from jwerm.errors import InputError
from jwerm.losses import SQUARED, Custom, Logistic, Pinball, Poisson
from jwerm.models.networks import MLP, Network, as_network, codes, running
from jwerm.models.networks.modules import Interface, wrap
from jwerm.models.networks.trainer import NetworkTrainer
from jwerm.models.training_set import TrainingSet
from jwerm.numerics.problems import FitStatus

ROWS, NOTHING = 2000, np.empty(0)
rng = np.random.default_rng(0)
X, NEW, NOISE = rng.normal(size=(ROWS, 3)), rng.normal(size=(300, 3)), rng.normal(size=ROWS)


def truth(rows):
    return np.abs(rows[:, 0]) + np.tanh(2 * rows[:, 1])


Y = truth(X) + 0.3 * NOISE
SMALL = MLP(16)


def windows(*sizes):
    return np.array([np.arange(ROWS) >= ROWS - size for size in sizes], float)


class Run:
    def __init__(self, model=SMALL, x=X, y=Y, weights=None, loss=SQUARED, after=None, seed=(0,)):
        weights = np.ones((1, len(y))) if weights is None else weights
        self.trainer = NetworkTrainer(model, loss, seed, x.shape[1:], len(weights), None)
        previous = after.cells if after else NOTHING
        self.cells = self.trainer.fit(previous, TrainingSet(x, y, weights, ROWS))
        self.status = self.trainer.status(self.cells).tolist()
        self.sizes = {k: v.tolist() for k, v in self.trainer.sizes(self.cells).items()}

    def __call__(self, rows=NEW):
        return self.trainer.predict(self.cells, rows)[..., 0]


@pytest.fixture
def unoptimised():
    """For a program that one test compiles and runs once."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def error(predictions):
    """The best constant scores 1."""
    return ((predictions - truth(NEW)) ** 2).mean(axis=1) / truth(NEW).var()


def test_a_masked_network_trains_as_a_plain_one_in_numpy_does():
    from jwerm.models.networks import masked, sampling, training
    from jwerm.models.networks.running import arithmetic
    from jwerm.models.networks.scaling import Scaler

    rng, steps, rate, decay, bound = np.random.default_rng(1), 20, 0.02, 0.03, 0.9
    weights, offsets = rng.uniform(-0.2, 1, ROWS), rng.random(64)
    first, bias, last = rng.uniform(-0.9, 0.9, (3, 5)), rng.uniform(-0.5, 0.5, 5), np.ones((5, 1))
    layers = [masked.LayerWeights(first, bias), masked.LayerWeights(last / 2, np.zeros(1))]
    padded, tables = masked.PaddedMLP(3, 16, 2), sampling.table(weights, 2**17)[None]
    scaler = Scaler(*np.outer([0.1, 2, -2, 3], np.ones(3)), *np.array([0.5, 3.0, 7.0]))
    key = np.zeros(2, np.uint32)
    size, whole = np.array([5.0, 1.0]), np.array([0, steps])
    job = training.TrainingJob(
        padded.flat(layers),
        size,
        scaler,
        whole[0],
        offsets,
        key,
        whole[1],
        *np.r_[rate, decay, 1, bound],
    )
    rows = training.TrainingRows(np.resize(X, (8192, 3)), np.resize(Y, 8192), tables)
    with arithmetic():
        flat, sound = training.train_one(training.TrainingProgram(padded, SQUARED, None), rows, job)

    values = [value for layer in layers for value in layer]
    means, squares = ([0 * value for value in values] for _ in range(2))
    for step in range(steps):
        at, _ = sampling.draw(tables, 0, offsets, step)
        inputs = 2 * (X[at].clip(-2, 3) - 0.1)
        hidden = np.maximum(inputs @ values[0] + values[1], 0)
        errors = 0.5 + 3 * (hidden @ values[2] + values[3]) - Y[at, None]
        slope = np.sign(weights[at, None]) * 2 * errors * 3 / 7 / 64
        back = slope @ values[2].T * (hidden > 0)
        for k, part in enumerate([inputs.T @ back, back.sum(0), hidden.T @ slope, slope.sum(0)]):
            gradient = part + decay * values[k]
            means[k] = 0.9 * means[k] + 0.1 * gradient
            squares[k] = 0.99 * squares[k] + 0.01 * gradient**2
            length = np.sqrt(squares[k] / (1 - 0.99 ** (step + 1))) + 1e-8
            move = means[k] / (1 - 0.9 ** (step + 1)) / length * min((steps - step) / 19, 1)
            values[k] = np.clip(values[k] - rate * move, -bound, bound)
    assert sound
    trained = [masked.LayerWeights(*values[:2]), masked.LayerWeights(*values[2:])]
    np.testing.assert_allclose(flat, padded.flat(trained), atol=1e-5)


def test_rows_are_drawn_as_often_as_their_weights_say():
    from jwerm.models.networks import sampling

    weights = np.array([3, 0, -1, 0.25, 0, 5, -0.01, 0.74]) * 1e-200
    tables, offsets = sampling.table(weights, 2**17)[None], np.random.default_rng(0).random(48)
    rows, signs = np.hstack([sampling.draw(tables, 0, offsets, step) for step in range(2000)])
    shares = np.bincount(rows, signs) / len(rows)
    np.testing.assert_allclose(shares, weights / np.abs(weights).sum(), atol=1e-4)
    assert set(rows) == set(np.flatnonzero(weights))


def test_a_network_in_a_batch_is_the_same_network_alone():
    batch = Run(MLP([5, 40], [1, 2, 3], steps=60, seed=[7, 8]), weights=windows(ROWS, 300))
    together = batch().reshape(2, 2, 3, 2, -1)
    alone = Run(MLP(5, 2, steps=60), X[-300:], Y[-300:], seed=(8,))()
    np.testing.assert_allclose(together[1, 0, 1, 1], alone[0], atol=1e-4)
    assert len(np.unique(together[..., 0].round(4))) == 24
    assert batch.sizes["width"] == ([5] * 6 + [40] * 6) * 2


def test_one_vmap_gives_what_the_cores_do(monkeypatch):
    from jwerm.models.networks import running

    model, weights = MLP([5, 16], steps=30), windows(300, 0, ROWS)
    expected = Run(model, weights=weights)()
    monkeypatch.setattr(running, "is_accelerated", lambda _: True)
    np.testing.assert_allclose(Run(model, weights=weights)(), expected, atol=1e-4)


def test_runs_repeat_whatever_the_precision_that_jax_is_set_to():
    with jax.enable_x64(True):
        expected = Run()()
    np.testing.assert_array_equal(Run()(), expected)
    assert not jax.config.jax_enable_x64


@pytest.mark.optimised
def test_a_prediction_does_not_depend_on_the_other_rows():
    run = Run(weights=windows(100, ROWS))
    np.testing.assert_array_equal(run(NEW[::-1]), run()[:, ::-1])
    np.testing.assert_array_equal(run(NEW[257:258]), run()[:, 257:258])
    assert run(NEW[:0]).shape == (2, 0)


def test_each_scheme_learns_the_rows_that_it_weights():
    late = np.arange(ROWS) >= 1000
    run = Run(y=np.where(late, Y, -Y), weights=np.array([late, ~late]) * [[0.3], [1e-80]])
    assert (error(run() * [[1], [-1]]) < 0.03).all()


def test_signed_weights_give_the_signed_mean_of_each_group():
    group, old = X[:, :1] > 0, np.arange(ROWS) < 500
    y, weights = np.where(old, -4.0, 1.0) * group[:, 0], np.where(old, -0.5, 1.0)
    run = Run(MLP(16, weight_decay=0), group * [1.0, 0, 0], y, weights[None])
    expected = np.average(y, weights=weights * group[:, 0])
    assert expected > y.max() + 0.5
    np.testing.assert_allclose(run(np.outer([0, 1], [1.0, 0, 0]))[0], [0, expected], atol=0.03)


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_units_and_offsets_do_no_harm(unit, offset):
    run = Run(x=X * unit + offset, y=Y * unit + offset)
    assert error((run(NEW * unit + offset) - offset) / unit) < 0.02


def test_an_outlier_spoils_neither_its_feature_nor_a_robust_loss():
    x, y = X.copy(), Y * 1e6
    x[-3, 0], y[-5] = 1e40, -1e40
    run = Run(x=x, y=y, weights=windows(200, ROWS), loss=Pinball(0.9))
    assert (error(run() / 1e6 - 0.3 * 1.28) < [0.15, 0.04]).all()


def test_a_feature_that_has_hardly_moved_cannot_throw_the_prediction():
    x = X * [1, 1, 0]
    x[1500, 2], x[-1, 2] = 1, 1e-12
    weights = np.vstack([0.9 ** np.arange(ROWS)[::-1], windows(100)])
    run = Run(x=x, weights=weights)
    assert (np.abs(run(NEW * [1, 1, 1e6]) - run(NEW * [1, 1, 0])).mean(axis=1) < Y.std()).all()


def test_short_memories_are_not_wild():
    weights = np.array([np.arange(ROWS) // size == k for size in (3, 10, 30) for k in range(4)])
    tame, free = (Run(MLP(16, weight_decay=d), y=NOISE, weights=1.0 * weights)() for d in (1, 0))
    assert tame.var(axis=1).mean() < 0.15 < 1 < free.var(axis=1).mean()


def test_a_quantile_covers_its_share():
    scale = np.exp(X[:, 2] / 2)
    covered = (y := truth(X) + scale * NOISE) < Run(y=y, loss=Pinball(0.9))(X)[0]
    assert covered[scale < 1].mean() == pytest.approx(0.9, abs=0.025)
    assert covered[scale > 1].mean() == pytest.approx(0.9, abs=0.025)


@pytest.mark.usefixtures("unoptimised")
def test_probabilities():
    y = np.random.default_rng(1).random(ROWS) < 1 / (1 + np.exp(2 - 2 * truth(X)))
    y[-30:] = False
    whole, recent = Run(y=1.0 * y, weights=windows(ROWS, 30), loss=Logistic())()
    assert np.abs(whole - 1 / (1 + np.exp(2 - 2 * truth(NEW)))).mean() < 0.04
    assert ((recent > 1e-3) & (recent < 1 / 30)).all()


@pytest.mark.usefixtures("unoptimised")
def test_counts():
    y = np.random.default_rng(1).poisson(20 * np.exp(truth(X)))
    assert error(np.log(Run(y=1.0 * y, loss=Poisson())() / 20)) < 0.03


@pytest.mark.usefixtures("unoptimised")
def test_a_custom_loss_is_given_the_original_units():
    shifted = Custom(lambda prediction, target: jnp.abs(prediction - target - 3))
    assert error(Run(y=Y + 1e9, loss=shifted)() - 1e9 - 3) < 0.03


def test_one_row_and_no_weight():
    run = Run(x=X[:2], y=Y[:2], weights=np.array([[0, 0.5], [0, 0], [1, -2]]))
    np.testing.assert_array_equal(run(NEW[:1]), [[Y[1]], [np.nan], [np.nan]])
    assert run.status == [FitStatus.NONE] * 3
    assert np.isnan(Run(weights=windows(0))()).all()


@pytest.mark.usefixtures("unoptimised")
def test_no_features_give_the_weighted_mean():
    weights = 0.99 ** np.arange(ROWS)[::-1]
    run = Run(MLP(depth=1), X[:, :0], weights=weights[None])
    assert run(NEW[:1, :0])[0, 0] == pytest.approx(np.average(Y, weights=weights), abs=5e-3)


def test_a_network_that_diverges_is_reported_and_spoils_no_other():
    model = MLP(16, learning_rate=[1e300, 0.02, 100], bound=None)
    run = Run(model)
    assert run.status == [FitStatus.DIVERGED, FitStatus.NONE, FitStatus.DIVERGED]
    assert np.isnan(run()[[0, 2]]).all()
    np.testing.assert_array_equal(run()[1], Run(MLP(16, bound=None))()[0])
    mended = Run(MLP(16, seed=[0, 0, 0]), after=run)
    np.testing.assert_array_equal(mended()[0], Run()()[0])
    assert Run(MLP(16, steps=1, learning_rate=1)).status == [FitStatus.DIVERGED]


def test_a_refit_keeps_the_function_as_sizes_and_scalers_change():
    before = Run(MLP(9, 2), weights=windows(500))
    kept = before.cells.copy()
    still = MLP(40, 3, learning_rate=1e-12, refit_steps=1)
    after = Run(still, X * [1.5, 1, 0.7] + 0.4, 0.8 * Y + 0.5, after=before)
    np.testing.assert_allclose(after(NEW.clip(-2.5, 2.5)), before(NEW.clip(-2.5, 2.5)), atol=5e-3)
    np.testing.assert_array_equal(before.cells, kept)
    assert error(before()) < 0.05


def test_a_network_that_decay_has_emptied_learns_again():
    model = MLP(16, refit_steps=300)
    empty = Run(model, weights=windows(5))
    assert empty().std() < 0.01
    assert error(Run(model, after=empty)()) < 0.03


def test_a_target_that_has_leapt_starts_afresh():
    np.testing.assert_array_equal(Run(y=Y + 50, after=Run())(), Run(y=Y + 50)())


def test_auto_sizes_follow_the_paper():
    model = MLP(steps=1, smoothness=1.5, size_constant=4.4)
    run = Run(model, weights=windows(1, 16, 81, 1296) / 7)  # The power is 3 / 12.
    assert run.sizes == {"width": [2, 4, 7, 13], "depth": [2] * 4}
    auto, n_eff = np.full(3, np.nan), np.array([1, 1e3, 1e6])  # With 8 features, 1 / 3.
    assert MLP().sized(auto, auto, n_eff, 8).tolist() == [[6, 2], [60, 2], [256, 4]]
    assert MLP().sized(np.full(3, 40), auto, n_eff, 8)[:, 1].tolist() == [1, 3, 8]


def test_a_damaged_vector_is_refused():
    run = Run()
    for cells in run.cells[:-1], run.cells[:5], 0 * run.cells, np.nan * run.cells:
        with pytest.raises(ValueError, match="not the fits"):
            run.trainer.predict(cells, NEW)


@pytest.mark.usefixtures("unoptimised")
def test_a_linear_module_and_an_optimiser_of_ones_own_reach_least_squares():
    weights = 0.998 ** np.arange(ROWS)[::-1]
    design, root = np.c_[np.ones(ROWS), X], np.sqrt(weights)
    slopes = np.linalg.lstsq(design * root[:, None], Y * root)[0]
    model = Network(nn.Dense(1), optimiser=optax.sgd(optax.linear_schedule(0.05, 0, 1000)))
    run = Run(model, weights=weights[None])
    np.testing.assert_allclose(run()[0], slopes[0] + NEW @ slopes[1:], atol=0.02)
    assert run.sizes == {}


class Linen(nn.Module):
    widths: list

    @nn.compact
    def __call__(self, rows, train):
        rows = nn.BatchNorm(not train, momentum=0.9)(nn.Dense(self.widths[0])(rows) + 5)
        return nn.Dense(1)(nn.Dropout(0.05, deterministic=not train)(nn.relu(rows)))


def nnx_network():
    nnx = flax_nnx()

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(3, 16, rngs=rngs), nnx.Linear(16, 1, rngs=rngs)
            self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
            self.drop = nnx.Dropout(0.05, rngs=rngs)

        def __call__(self, rows):
            return self.last(self.drop(nnx.relu(self.norm(self.first(rows) + 5))))[:, 0]

    return Nnx(nnx.Rngs(0))


@pytest.mark.parametrize("build", [lambda: Linen([16]), nnx_network])
@pytest.mark.usefixtures("unoptimised")
def test_a_module_with_dropout_and_batch_statistics(build):
    module = build()
    run = Run(as_network(module), seed=(0, 1))
    assert (error(run()) < 0.07).all()
    assert run()[0, 0] != run()[1, 0]
    np.testing.assert_array_equal(run(NEW[5:6]), run()[:, 5:6])
    still = Network(module, learning_rate=1e-12, refit_steps=1, seed=[0, 1])
    np.testing.assert_allclose(Run(still, y=Y + 0.4, after=run)(), run(), atol=0.15)


class Coded(nn.Module):
    """Looks its first feature up, and mostly sees it as a quantity too."""

    lookup: str

    @nn.compact
    def __call__(self, rows):
        embed, first = nn.Embed(12, 4), rows[:, 0]
        found = {
            "cast": lambda: embed(first.astype(int)),
            "round": lambda: embed(jnp.round(first).astype(int)),
            "from 2000": lambda: embed((first - 2000).astype(int)),
            "one hot": lambda: 1.0 * (rows[:, :1] == jnp.arange(12)),
            "bins": lambda: embed((2 * first + 6).astype(int).clip(0, 11)),
            "sign": lambda: 1.0 * (rows[:, :1] > 0),
            "bfloat16": lambda: rows[:, :1].astype(jnp.bfloat16),
            "none": lambda: rows[:, :1],
        }[self.lookup]()
        quantities = rows[:, 1:] if self.lookup == "from 2000" else rows
        hidden = nn.Dense(16)(jnp.hstack([found, quantities]))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(nn.tanh(hidden))


def coded_nnx():
    nnx = flax_nnx()

    class Module(nnx.Module):
        def __init__(self, rngs):
            self.embed, self.linear = nnx.Embed(12, 1, rngs=rngs), nnx.Linear(2, 1, rngs=rngs)

        def __call__(self, rows):
            return self.embed(rows[:, 0].astype(int)) + self.linear(rows[:, 1:])

    return Module(nnx.Rngs(0))


EFFECTS = np.array([3, -2, 1, -3, 2, 0, -1, 3, -3, 1, 2, -2])
CODED = np.c_[np.arange(ROWS) % 12, 5000 + np.arange(ROWS) % 7, X[:, 0]]


@pytest.mark.parametrize("lookup", ["cast", "from 2000", "nnx"])
def test_a_module_learns_the_effect_of_each_code(lookup):
    rows = CODED + np.array([2000 if lookup == "from 2000" else 0, 0, 0])
    effects = EFFECTS[np.arange(ROWS) % 12] + (CODED[:, 1] - 5003) / 4
    model = Network(coded_nnx() if lookup == "nnx" else Coded(lookup), refit_steps=400)
    first = Run(model, rows, effects + 0.1 * NOISE)
    for run in first, Run(model, rows, effects + 0.1 * NOISE, after=first):
        np.testing.assert_allclose(run(rows[:84])[0], effects[:84], atol=0.25)


@pytest.mark.parametrize(
    ("lookup", "rows", "expected"),
    [
        ("round", CODED, True),
        ("one hot", CODED, True),
        ("cast", CODED[CODED[:, 0] == 11], True),  # Only the last code has come so far.
        ("cast", np.r_[CODED, [[2.5, 0, 0]]], True),
        ("cast", X, False),
        ("bins", CODED, False),
        ("sign", CODED - 1, False),
        ("none", CODED, False),
        ("bfloat16", CODED + 150, False),
        ("bfloat16", CODED + 300, False),
    ],
)
def test_only_codes_go_unscaled(lookup, rows, expected):
    with running.arithmetic():
        module = wrap(Coded(lookup), Interface((3,)))
        found = codes.find(module, module.trial_variables(), rows[::-1], len(rows))
    assert found.tolist() == [expected, False, False]


def test_settings_are_crossed_and_survive_copies():
    model = MLP(["auto", 8], 3, learning_rate=[0.1, 0.2], refit_steps=5, bound=None)
    saved = MLP(**json.loads(json.dumps(model.arguments)))
    for same in saved, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), eval(repr(model)):
        settings = same.settings((4, 5))
        np.testing.assert_array_equal(settings["width"], [np.nan] * 4 + [8] * 4)
        assert settings["learning_rate"].tolist() == [0.1, 0.1, 0.2, 0.2] * 2
        assert settings["seed"].tolist() == [4, 5] * 4
        assert same.refit_steps == 5
    assert saved.arguments == model.arguments
    assert model.plain().arguments == model.arguments | {"width": "auto", "learning_rate": 0.1}
    assert MLP(seed=3).settings((4, 5))["seed"].tolist() == [3]
    assert as_network(model) is model
    assert as_network(nn.Dense) is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MLP([8, 0]), r"width\[1\] is 0"),
        (lambda: MLP("wide"), '"auto" or a whole number'),
        (lambda: MLP(depth=1.5), "depth is 1.5"),
        (lambda: MLP(steps=[1, 2]), "steps is"),
        (lambda: MLP(batch_size=10**9), "batch_size is 1,000,000,000"),
        (lambda: MLP(seed=-1), "seed is -1"),
        (lambda: MLP(optimiser=optax.adam), "such as optax.adam"),
        (lambda: MLP(learning_rate=0.1, optimiser=optax.sgd(1)), "leave one out"),
        (lambda: Run(MLP(16000, 60, seed=range(99))), "GB of memory"),
        (lambda: Network(nn.Dense), "an instance"),
        (lambda: Run(Network(nn.Dense(2))), r"shape \(64, 2\)"),
        (lambda: Run(Network(nn.Sequential([nn.relu]))), "no parameters"),
        (lambda: Run(Network(nnx_linear(4, 1))), r"shape \(rows, 3\)"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_settings_load_neither_flax_nor_optax(monkeypatch):
    monkeypatch.setattr("jwerm.models.networks", sys.modules["jwerm.models.networks"])
    for name in list(sys.modules):
        if name.startswith("jwerm.models.networks"):
            monkeypatch.delitem(sys.modules, name)
        elif name.partition(".")[0] in ("flax", "optax"):
            monkeypatch.setitem(sys.modules, name, None)  # Importing it now fails.
    networks = importlib.import_module("jwerm.models.networks")
    assert networks.MLP().settings((0,))["depth"] == 2
    assert networks.as_network(1) is None
