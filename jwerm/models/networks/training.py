"""The compiled part: one network's training, and its outputs."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jwerm.common.arrays import Array
from jwerm.losses import Loss
from jwerm.models.networks.layout import Architecture
from jwerm.models.networks.sampling import draw, key_of
from jwerm.models.networks.scaling import Scaler

ADAM = optax.flatten(optax.scale_by_adam(b2=0.99))
STEEPEST = 100.0
"""No row's slope counts for more than so many times the typical one."""
WILDEST = 1e4
"""An output beyond so many spreads has blown up, even if dead units later bring it back."""
BLOWN = 5.0
"""A loss this far above the constant's, in units of steepness, has blown up."""
STRIDE = 16
"""A GPU asks its host whether a loop of unknown length goes on, so only every so many steps."""


class Recipe(NamedTuple):
    """What is compiled."""

    architecture: Architecture
    loss: Loss
    optimiser: Any  # None for the default.


class Rows(NamedTuple):
    """Newest first, and padded to one of few lengths."""

    features: Array  # (rows, p)
    targets: Array  # (rows,)
    decks: Array  # (weighting schemes, cards)


class Job(NamedTuple):
    """One network to train."""

    variables: Array  # Flat.
    size: Array  # Width and depth.
    scaler: Scaler
    weighting: Array
    offsets: Array  # (batch size,)
    seed: Array
    steps: Array
    rate: Array
    decay: Array
    doubt: Array  # The share of the noise level that is taken from the constant's errors.
    bound: Array


class Minibatch(NamedTuple):
    inputs: Array
    targets: Array
    signs: Array


def _train(recipe: Recipe, rows: Rows, job: Job, stride: int = 1) -> tuple[Array, Array]:
    """The trained variables, and whether they are sound.

    The network runs in float32. The loss takes its score in float64, and in the target's own units.
    """
    (architecture, loss, own), scaler = recipe, job.scaler
    optimiser = optax.with_extra_args_support(ADAM if own is None else own)

    def batch_at(step: Array) -> Minibatch:
        at, signs = draw(rows.decks, job.weighting, job.offsets, step)
        return Minibatch(scaler.inputs(rows.features[at]), rows.targets[at], signs)

    def losses(output: Array, batch: Minibatch) -> Array:
        return loss.of_score(scaler.score(output), batch.targets) / scaler.steepness

    def slopes_at(output: Array, batch: Minibatch) -> Array:
        if loss.has_bounded_slope:
            slopes = loss.slope(scaler.score(output), batch.targets)
            return slopes * scaler.spread / scaler.steepness
        return jax.grad(lambda values: losses(values, batch).sum())(output.astype(np.float64))

    def advance(step: Array, carry: Any) -> Any:
        parameters, others, state, noise = carry
        batch, key = batch_at(step), jax.random.fold_in(key_of(job.seed), step)
        forward = partial(
            architecture.apply, others=others, inputs=batch.inputs, size=job.size, key=key
        )
        output, pull, others = jax.vjp(forward, parameters, has_aux=True)
        slopes = slopes_at(output, batch).clip(-STEEPEST, STEEPEST)
        slopes = jnp.where(jnp.abs(output) < WILDEST, slopes, np.nan)
        noise += jnp.maximum(1 / (step + 1), 0.05) * (jnp.mean(slopes**2) - noise)
        decay = (job.decay * (job.doubt + (1 - job.doubt) * noise) ** 0.5).astype(np.float32)
        (gradient,) = pull((batch.signs * slopes / len(slopes)).astype(output.dtype))
        gradient = jax.tree.map(lambda g, p: g + decay * p, gradient, parameters)

        def risk(at: Any) -> Array:
            squares = sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(at))
            mean = jnp.mean(batch.signs * losses(forward(at)[0], batch))
            return (mean + decay * squares / 2).astype(np.float32)

        updates, state = optimiser.update(
            gradient, state, parameters, value=risk(parameters), grad=gradient, value_fn=risk
        )
        factor = 1.0 if own is not None else (-job.rate * _pace(step, job.steps)).astype(np.float32)
        bound = job.bound.astype(np.float32)
        parameters = jax.tree.map(
            lambda p, u: jnp.clip(p + factor * u, -bound, bound), parameters, updates
        )
        return jax.tree.map(
            lambda new, old: jax.lax.convert_element_type(new, old.dtype),
            (parameters, others, state, noise),
            carry,
        )

    def leap(count: Array, carry: Any) -> Any:
        def if_due(k: Array, carry: Any) -> Any:
            step = count * stride + k
            return jax.tree.map(partial(jnp.where, step < job.steps), advance(step, carry), carry)

        return jax.lax.fori_loop(0, stride, if_due, carry)

    parameters, others = architecture.layout.tree(job.variables)
    start = parameters, others, optimiser.init(parameters), jnp.ones((), np.float64)
    parameters, others, *_ = jax.lax.fori_loop(
        0, -(-job.steps // stride), advance if stride == 1 else leap, start
    )

    batch, variables = batch_at(job.steps), architecture.layout.flat((parameters, others))
    output, _ = architecture.apply(parameters, others, batch.inputs, job.size, None)
    constant = jnp.zeros_like(output)
    excess = jnp.mean(losses(output, batch) - losses(constant, batch))
    allowed = BLOWN * jnp.maximum(jnp.sqrt(jnp.mean(slopes_at(constant, batch) ** 2)), 1)
    return variables, jnp.isfinite(variables).all() & (excess <= allowed)


def _pace(step: Array, steps: Array) -> Array:
    """Up over the first twentieth of the steps, and then down to nothing."""
    return jnp.minimum(20 * (step + 1) / steps, (1 - step / steps) / 0.95).clip(0, 1)


train_one = jax.jit(_train, static_argnums=0)


@partial(jax.jit, static_argnums=0)
def train_all(recipe: Recipe, rows: Rows, jobs: Job) -> tuple[Array, Array]:
    return jax.vmap(partial(_train, recipe, rows, stride=STRIDE))(jobs)


@partial(jax.jit, static_argnums=0)
def outputs(
    architecture: Architecture, variables: Array, sizes: Array, scalers: Scaler, features: Array
) -> Array:
    """(networks, rows)"""

    def one(network: tuple[Array, Array, Scaler]) -> Array:
        flat, size, scaler = network
        parameters, others = architecture.layout.tree(flat)
        return architecture.apply(parameters, others, scaler.inputs(features), size, None)[0]

    return jax.lax.map(one, (variables, sizes, scalers))
