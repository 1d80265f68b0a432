"""The compiled part: one network's training, and its outputs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from jwerm.common.branching import as_type, weighted_places
from jwerm.losses import Loss
from jwerm.models.networks.architecture import Architecture
from jwerm.models.networks.sampling import draw
from jwerm.models.networks.scaling import Scaler

_ADAM = optax.flatten(optax.scale_by_adam(b2=0.99, eps_root=1e-30))
"""The term under its root keeps a derivative finite where a parameter has no gradient."""
_ADAM_OF_ALL_ROWS = optax.flatten(optax.scale_by_adam(b2=0.99, eps_root=1e-8))
"""Without minibatches a gradient can be nothing but rounding, which must not become a full step."""
_MOST_SLOPE = 100.0
"""No row's slope counts for more than so many times the typical one."""
_MOST_OUTPUT = 1e4
"""A network whose output goes beyond this has diverged, even if dead units later bring it back."""
_MOST_EXCESS_LOSS = 5.0
"""So has one whose loss ends so many typical slopes above the best constant's."""
TILE = 128
"""Rows are predicted so many at a time, so that none depends on how many there are."""
_STRIDE = 16
"""A GPU asks its host whether a loop of unknown length goes on, so only every so many steps."""


class TrainingProgram(NamedTuple):
    """What is compiled. With no optimiser, it uses Adam at each job's own learning rate."""

    architecture: Architecture
    loss: Loss
    optimiser: optax.GradientTransformation | None
    takes_all_rows: bool = False


class TrainingRows(NamedTuple):
    """The rows, newest first and padded to one of few lengths, and the tables to draw them by.

    If every step takes all the rows, a table holds their signed shares of the weight instead.
    """

    features: Float[np.ndarray, "rows features"]
    targets: Float[np.ndarray, " rows"]
    tables: Int[np.ndarray, "weightings slots"] | Float[np.ndarray, "weightings rows"]


class TrainingJob(NamedTuple):
    """One network to train. In compiled code the fields are JAX arrays.

    Attributes:
        variables: Where training starts.
        size: The width and the depth.
        scaler: The units that it works in.
        weighting: Which table its minibatches are drawn by.
        offsets: Where in each stratum of that table they start.
        key: The data of a random key, for dropout and the like.
        steps: How many minibatches to take.
        learning_rate: The peak rate of the default optimiser.
        decay: The weight decay, as it is while the noise is as large as the constant's errors.
        prior_share: The share of the noise's variance that is taken from those errors.
        bound: No parameter goes beyond it in size.
    """

    variables: Float[np.ndarray, " variables"]
    size: Float[np.ndarray, " 2"]
    scaler: Scaler
    weighting: Int[np.ndarray, ""]
    offsets: Float[np.ndarray, " minibatch"]
    key: UInt32[np.ndarray, " 2"]
    steps: Int[np.ndarray, ""]
    learning_rate: Float[np.ndarray, ""]
    decay: Float[np.ndarray, ""]
    prior_share: Float[np.ndarray, ""]
    bound: Float[np.ndarray, ""]


class TrainingResult(NamedTuple):
    """A network's variables after training, and whether it came through without diverging."""

    variables: Float[np.ndarray, "*networks variables"]
    is_sound: Bool[np.ndarray | Array, " *networks"]


class _Minibatch(NamedTuple):
    inputs: Float[Array, "minibatch features"]
    targets: Float[Array, " minibatch"]
    shares: Float[Array, " minibatch"]  # They have the signs of the weights.


class _TrainingState(NamedTuple):
    """What the loop carries. ``noise`` is a running mean of the squared slopes."""

    parameters: PyTree
    others: PyTree
    optimiser: optax.OptState
    noise: Float[Array, ""]
    is_bounded: Bool[Array, ""]


def train(
    program: TrainingProgram,
    rows: TrainingRows,
    job: TrainingJob,
    is_batched: bool = False,
    most_steps: int | None = None,
) -> TrainingResult:
    """Train one network. Every fit, eager or traced, is made by this.

    The network runs in its own type. The loss takes its score in JAX's widest, and in the target's
    own units.

    Args:
        is_batched: Whether others are trained side by side with it.
        most_steps: A bound on the job's steps. With it the loop has a fixed length, and so can be
            differentiated in reverse.
    """
    architecture, loss, scaler = program.architecture, program.loss, job.scaler
    adam = _ADAM_OF_ALL_ROWS if program.takes_all_rows else _ADAM
    optimiser = optax.with_extra_args_support(program.optimiser or adam)
    own_key = jax.random.wrap_key_data(jnp.asarray(job.key), impl="threefry2x32")
    narrow = partial(as_type, dtype=architecture.dtype)

    def minibatch_at(step: np.ndarray | Array) -> _Minibatch:
        if program.takes_all_rows:
            at = weighted_places(shares := rows.tables[job.weighting])
        else:
            at, signs = draw(rows.tables, job.weighting, job.offsets, step)
            shares = signs.astype(float) / len(signs)
        return _Minibatch(scaler.inputs(rows.features[at]), rows.targets[at], shares)

    def losses(output: Array, batch: _Minibatch) -> Array:
        return loss.of_score(scaler.score(output), batch.targets) / scaler.typical_slope

    def slopes_at(output: Array, batch: _Minibatch) -> Array:
        if loss.has_bounded_slope:
            slopes = loss.slope(scaler.score(output), batch.targets)
            return slopes * scaler.spread / scaler.typical_slope
        return jax.grad(lambda values: losses(values, batch).sum())(output.astype(float))

    def mean_square(slopes: Array, batch: _Minibatch) -> Array:
        return (abs(batch.shares) * slopes.T**2).sum()

    def one_step(step: Array, state: _TrainingState) -> _TrainingState:
        batch = minibatch_at(step)
        key = jax.random.fold_in(own_key, step)
        forward = partial(
            architecture.apply, others=state.others, inputs=batch.inputs, size=job.size, key=key
        )
        output, backward, others = jax.vjp(forward, state.parameters, has_aux=True)
        slopes, is_bounded = slopes_at(output, batch), state.is_bounded
        if loss.outputs == 1:  # Several are not scaled, so nothing says what is large.
            slopes = slopes.clip(-_MOST_SLOPE, _MOST_SLOPE)
            is_bounded &= (jnp.abs(output) < _MOST_OUTPUT).all()
        smoothing = jnp.maximum(1 / (step + 1), 0.05)
        noise = state.noise + smoothing * (mean_square(slopes, batch) - state.noise)
        decay = narrow(job.decay * (job.prior_share + (1 - job.prior_share) * noise) ** 0.5)
        (gradient,) = backward((batch.shares * slopes.T).T.astype(output.dtype))
        gradient = jax.tree.map(lambda g, p: g + decay * p, gradient, state.parameters)

        def risk(parameters: PyTree) -> Array:
            """Give the penalised loss, for an optimiser that searches along a line."""
            squares = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(parameters))
            output, _ = forward(parameters)
            return narrow(batch.shares @ losses(output, batch) + decay * squares / 2)

        updates, optimiser_state = optimiser.update(
            gradient,
            state.optimiser,
            state.parameters,
            value=risk(state.parameters),
            grad=gradient,
            value_fn=risk,
        )
        factor = 1.0
        if program.optimiser is None:
            factor = narrow(-job.learning_rate * _rate_schedule(step, job.steps))
        bound = narrow(job.bound)
        parameters = jax.tree.map(
            lambda p, u: jnp.clip(p + factor * u, -bound, bound), state.parameters, updates
        )
        return jax.tree.map(
            lambda new, old: jax.lax.convert_element_type(new, old.dtype),
            _TrainingState(parameters, others, optimiser_state, noise, is_bounded),
            state,
        )

    parameters, others = architecture.layout.tree(job.variables)
    noise, is_bounded = jnp.ones((), float), jnp.ones((), bool)
    start = _TrainingState(parameters, others, optimiser.init(parameters), noise, is_bounded)
    end = _repeated(one_step, start, job.steps, is_batched, most_steps)

    batch = minibatch_at(job.steps)
    variables = architecture.layout.flat((end.parameters, end.others))
    output, _ = architecture.apply(end.parameters, end.others, batch.inputs, job.size, None)
    risk, constant = abs(batch.shares) @ losses(output, batch), jnp.zeros_like(output)
    is_sound = end.is_bounded & jnp.isfinite(variables).all() & jnp.isfinite(risk)
    if loss.outputs == 1:
        excess = risk - abs(batch.shares) @ losses(constant, batch)
        typical_slope = jnp.sqrt(jnp.maximum(mean_square(slopes_at(constant, batch), batch), 1))
        is_sound &= excess <= _MOST_EXCESS_LOSS * typical_slope
    return TrainingResult(cast(np.ndarray, jnp.where(is_sound, variables, 0)), is_sound)


def _repeated(
    one_step: Callable[[Array, _TrainingState], _TrainingState],
    start: _TrainingState,
    steps: Int[np.ndarray, ""],
    is_batched: bool,
    most_steps: int | None,
) -> _TrainingState:
    """Take so many steps, in the kind of loop that the arguments of `train` call for."""

    def step_if_due(step: Array, state: _TrainingState) -> _TrainingState:
        if is_batched:
            return jax.tree.map(partial(jnp.where, step < steps), one_step(step, state), state)
        return jax.lax.cond(step < steps, one_step, lambda _, same: same, step, state)

    def one_stride(strides: Array, state: _TrainingState) -> _TrainingState:
        def step_of_stride(k: Array, state: _TrainingState) -> _TrainingState:
            return step_if_due(strides * _STRIDE + k, state)

        return jax.lax.fori_loop(0, _STRIDE, step_of_stride, state)

    if most_steps is not None:
        return jax.lax.fori_loop(
            0, most_steps, jax.checkpoint(step_if_due, prevent_cse=False), start
        )
    if is_batched:
        return jax.lax.fori_loop(0, -(-steps // _STRIDE), one_stride, start)
    return jax.lax.fori_loop(0, steps, one_step, start)


def _rate_schedule(step: Int[Array, ""], steps: Int[np.ndarray, ""]) -> Float[Array, ""]:
    """Rise to 1 over the first twentieth of the steps, and then fall to 0."""
    return jnp.minimum(20 * (step + 1) / steps, (1 - step / steps) / 0.95).clip(0, 1)


@partial(jax.jit, static_argnums=0)
def train_one(program: TrainingProgram, rows: TrainingRows, job: TrainingJob) -> TrainingResult:
    """Train a network that stops at its own last step."""
    return train(program, rows, job)


@partial(jax.jit, static_argnums=0)
def train_all(program: TrainingProgram, rows: TrainingRows, jobs: TrainingJob) -> TrainingResult:
    """Train the networks of some stacked jobs side by side."""
    return jax.vmap(partial(train, program, rows, is_batched=True))(jobs)


@partial(jax.jit, static_argnums=0)
def outputs(
    architecture: Architecture,
    variables: Float[Array, "networks variables"],
    sizes: Float[Array, "networks 2"],
    scalers: Scaler,
    features: Float[Array, "rows features"],
) -> Float[Array, "networks rows *outputs"]:
    """Apply each network to some rows, whose features are in their own units."""

    def output_of(network: tuple[Array, Array, Scaler]) -> Array:
        flat, size, scaler = network
        parameters, others = architecture.layout.tree(flat)
        output, _ = architecture.apply(parameters, others, scaler.inputs(features), size, None)
        return output

    return jax.lax.map(output_of, (variables, sizes, scalers))
