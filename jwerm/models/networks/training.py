"""The compiled part: one network's training, and its outputs."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from jwerm.losses import Loss
from jwerm.models.networks.architecture import Architecture
from jwerm.models.networks.sampling import draw, key_of
from jwerm.models.networks.scaling import Scaler

_ADAM = optax.flatten(optax.scale_by_adam(b2=0.99))
_MOST_SLOPE = 100.0
"""No row's slope counts for more than so many times the typical one."""
_MOST_OUTPUT = 1e4
"""A network whose output goes beyond this has diverged, even if dead units later bring it back."""
_MOST_EXCESS_LOSS = 5.0
"""So has one whose loss ends so many typical slopes above the best constant's."""
_STRIDE = 16
"""A GPU asks its host whether a loop of unknown length goes on, so only every so many steps."""


class TrainingProgram(NamedTuple):
    """What is compiled. With no optimiser, it uses Adam at each job's own learning rate."""

    architecture: Architecture
    loss: Loss
    optimiser: optax.GradientTransformation | None


class TrainingRows(NamedTuple):
    """The rows, newest first and padded to one of few lengths, and the tables to draw them by."""

    features: Float[np.ndarray, "rows features"]
    targets: Float[np.ndarray, " rows"]
    tables: Int[np.ndarray, "weightings slots"]


class TrainingJob(NamedTuple):
    """One network to train. In compiled code the fields are JAX arrays.

    Attributes:
        variables: Where training starts.
        size: The width and the depth.
        scaler: The units that it works in.
        weighting: Which table its minibatches are drawn by.
        offsets: Where in each stratum of that table they start.
        seed: For dropout and the like.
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
    seed: Int[np.ndarray, ""]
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
    signs: Int[Array, " minibatch"]


class _TrainingState(NamedTuple):
    """What the loop carries. ``noise`` is a running mean of the squared slopes."""

    parameters: PyTree
    others: PyTree
    optimiser: optax.OptState
    noise: Float[Array, ""]


def _train(
    program: TrainingProgram, rows: TrainingRows, job: TrainingJob, stride: int = 1
) -> TrainingResult:
    """Train one network.

    The network runs in float32. The loss takes its score in float64, and in the target's own units.
    """
    architecture, loss, scaler = program.architecture, program.loss, job.scaler
    optimiser = optax.with_extra_args_support(
        _ADAM if program.optimiser is None else program.optimiser
    )

    def minibatch_at(step: np.ndarray | Array) -> _Minibatch:
        at, signs = draw(rows.tables, job.weighting, job.offsets, step)
        return _Minibatch(scaler.inputs(rows.features[at]), rows.targets[at], signs)

    def losses(output: Array, batch: _Minibatch) -> Array:
        return loss.of_score(scaler.score(output), batch.targets) / scaler.typical_slope

    def slopes_at(output: Array, batch: _Minibatch) -> Array:
        if loss.has_bounded_slope:
            slopes = loss.slope(scaler.score(output), batch.targets)
            return slopes * scaler.spread / scaler.typical_slope
        return jax.grad(lambda values: losses(values, batch).sum())(output.astype(np.float64))

    def one_step(step: Array, state: _TrainingState) -> _TrainingState:
        batch = minibatch_at(step)
        key = jax.random.fold_in(key_of(job.seed), step)
        forward = partial(
            architecture.apply, others=state.others, inputs=batch.inputs, size=job.size, key=key
        )
        output, backward, others = jax.vjp(forward, state.parameters, has_aux=True)
        slopes = slopes_at(output, batch).clip(-_MOST_SLOPE, _MOST_SLOPE)
        slopes = jnp.where(jnp.abs(output) < _MOST_OUTPUT, slopes, np.nan)
        smoothing = jnp.maximum(1 / (step + 1), 0.05)
        noise = state.noise + smoothing * (jnp.mean(slopes**2) - state.noise)
        noise_sd = (job.prior_share + (1 - job.prior_share) * noise) ** 0.5
        decay = (job.decay * noise_sd).astype(np.float32)
        (gradient,) = backward((batch.signs * slopes / len(slopes)).astype(output.dtype))
        gradient = jax.tree.map(lambda g, p: g + decay * p, gradient, state.parameters)

        def risk(parameters: PyTree) -> Array:
            """Give the penalised loss, for an optimiser that searches along a line."""
            squares = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(parameters))
            output, _ = forward(parameters)
            mean = jnp.mean(batch.signs * losses(output, batch))
            return (mean + decay * squares / 2).astype(np.float32)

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
            factor = (-job.learning_rate * _rate_schedule(step, job.steps)).astype(np.float32)
        bound = job.bound.astype(np.float32)
        parameters = jax.tree.map(
            lambda p, u: jnp.clip(p + factor * u, -bound, bound), state.parameters, updates
        )
        return jax.tree.map(
            lambda new, old: jax.lax.convert_element_type(new, old.dtype),
            _TrainingState(parameters, others, optimiser_state, noise),
            state,
        )

    def one_stride(strides: Array, state: _TrainingState) -> _TrainingState:
        def step_if_due(k: Array, state: _TrainingState) -> _TrainingState:
            step = strides * stride + k
            return jax.tree.map(partial(jnp.where, step < job.steps), one_step(step, state), state)

        return jax.lax.fori_loop(0, stride, step_if_due, state)

    parameters, others = architecture.layout.tree(job.variables)
    start = _TrainingState(parameters, others, optimiser.init(parameters), jnp.ones((), np.float64))
    strides = -(-job.steps // stride)
    end = jax.lax.fori_loop(0, strides, one_step if stride == 1 else one_stride, start)

    batch = minibatch_at(job.steps)
    variables = architecture.layout.flat((end.parameters, end.others))
    output, _ = architecture.apply(end.parameters, end.others, batch.inputs, job.size, None)
    constant = jnp.zeros_like(output)
    excess = jnp.mean(losses(output, batch) - losses(constant, batch))
    typical_slope = jnp.sqrt(jnp.mean(slopes_at(constant, batch) ** 2))
    allowed = _MOST_EXCESS_LOSS * jnp.maximum(typical_slope, 1)
    return TrainingResult(variables, jnp.isfinite(variables).all() & (excess <= allowed))


def _rate_schedule(step: Int[Array, ""], steps: Int[np.ndarray, ""]) -> Float[Array, ""]:
    """Rise to 1 over the first twentieth of the steps, and then fall to 0."""
    return jnp.minimum(20 * (step + 1) / steps, (1 - step / steps) / 0.95).clip(0, 1)


train_one = jax.jit(_train, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def train_all(program: TrainingProgram, rows: TrainingRows, jobs: TrainingJob) -> TrainingResult:
    """Train the networks of some stacked jobs side by side."""
    return jax.vmap(partial(_train, program, rows, stride=_STRIDE))(jobs)


@partial(jax.jit, static_argnums=0)
def outputs(
    architecture: Architecture,
    variables: Float[Array, "networks variables"],
    sizes: Float[Array, "networks 2"],
    scalers: Scaler,
    features: Float[Array, "rows features"],
) -> Float[Array, "networks rows"]:
    """Apply each network to some rows, whose features are in their own units."""

    def output_of(network: tuple[Array, Array, Scaler]) -> Float[Array, " rows"]:
        flat, size, scaler = network
        parameters, others = architecture.layout.tree(flat)
        output, _ = architecture.apply(parameters, others, scaler.inputs(features), size, None)
        return output

    return jax.lax.map(output_of, (variables, sizes, scalers))
