"""A grid's trained networks as a pytree, which predicts under any JAX transformation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jwerm.common.arrays import Integers, namespace, standard_promotion
from jwerm.common.buffers import ceil_div
from jwerm.common.ragged import Index
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.networks.architecture import Architecture, NetworkFit
from jwerm.models.networks.masked import with_shape
from jwerm.models.networks.parameters import NetworkParameters
from jwerm.models.networks.scaling import Scaler
from jwerm.models.networks.training import TILE, outputs
from jwerm.models.traced import Fits
from jwerm.numerics.problems import Answers


class Kind(NamedTuple):
    """What is fixed about a scheme's network: its module's place, and a size that holds it."""

    module: int
    width: int
    depth: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NetworkFits(Fits):
    """`NetworkFit` explains the arrays. Variables are padded to those of the largest module."""

    variables: Float[np.ndarray, "groups schemes variables"]
    sizes: Float[np.ndarray, "groups schemes 2"]
    scalers: Scaler
    is_fitted: Bool[np.ndarray, "groups schemes"]
    kinds: tuple[Kind, ...] = field(metadata={"static": True})
    architectures: tuple[Architecture, ...] = field(metadata={"static": True})
    loss: Loss = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        fits: Sequence[NetworkFit],
        largest: Sequence[Float[np.ndarray, "networks 2"]],
        places: Sequence[Integers],
        loss: Loss,
    ) -> Self:
        """Join each module's fits, given the sizes that hold them and their places in the grid."""
        length = max(fit.variables.shape[-1] for fit in fits)
        arrays = [
            (with_shape(fit.variables, length), fit.size, fit.scaler, fit.is_fitted) for fit in fits
        ]
        kinds = [Kind(k, int(w), int(d)) for k, sizes in enumerate(largest) for w, d in sizes]
        in_order = tuple(kinds[at] for at in np.concatenate(places).argsort())
        architectures = tuple(fit.architecture for fit in fits)
        return cls(*in_scheme_order(arrays, places, axis=1), in_order, architectures, loss)

    @property
    def parameters(self) -> NetworkParameters:
        modules, widths, depths = zip(*self.kinds, strict=True)
        if len(set(modules)) > 1:
            raise InputError(
                "These schemes have different modules, whose parameters cannot be stacked; take "
                "one module's, as in fitted[fitted.schemes.module == 0].parameters."
            )
        architecture, most = self.architectures[modules[0]], (max(widths), max(depths))
        with standard_promotion():
            variables = architecture.exported(self.variables, self.sizes, most)
        return NetworkParameters(variables, self.scalers, self.is_fitted)

    def of_schemes(self, schemes: Index) -> Self:
        kinds = tuple(self.kinds[at] for at in np.arange(len(self.kinds))[schemes])
        return replace(super().of_schemes(schemes), kinds=kinds)

    def predict(
        self,
        features: Float[Array, "queries features"],
        groups: Int[np.ndarray, " queries"],
        want: Collection[str] = (),
    ) -> Answers:
        asked, fit_of_query = np.unique(groups, return_inverse=True)
        tiles = Tiles.of(fit_of_query, len(asked))
        modules = np.array([kind.module for kind in self.kinds])
        places = [np.flatnonzero(modules == module) for module in np.unique(modules)]
        parts = []
        for at in places:
            architecture = self.architectures[modules[at[0]]]
            arrays = self.variables, self.sizes, self.scalers, self.sizes[..., 0], self.is_fitted
            fits = jax.tree.map(lambda leaf: leaf[asked], NetworkFit(architecture, *arrays))
            fits = jax.tree.map(lambda leaf, at=at: leaf[:, at], fits)
            parts.append(tiles.read(_predicted_by_each(self.loss, fits, features[tiles.queries])))
        values, is_fitted = in_scheme_order(parts, places, axis=0)
        return Answers(values, is_fitted, jnp.zeros_like(is_fitted))


class Tiles(NamedTuple):
    """Lays out each fit's queries in equally many tiles.

    Attributes:
        queries: The query in each place. One of the fit's own fills the spare places.
        fit: The fit that answers each query.
        place: Its place among that fit's.
    """

    queries: Int[np.ndarray, "fits tiles tile"]
    fit: Int[np.ndarray, " queries"]
    place: Int[np.ndarray, " queries"]

    @classmethod
    def of(cls, fit: Int[np.ndarray, " queries"], fits: int) -> Self:
        counts, order = np.bincount(fit, minlength=fits), fit.argsort(kind="stable")
        starts, tiles = counts.cumsum() - counts, ceil_div(counts.max(initial=0), TILE)
        ranks = starts[:, None] + np.minimum(np.arange(tiles * TILE), counts[:, None] - 1)
        queries = order[ranks.clip(0)].reshape(fits, tiles, TILE)
        return cls(queries, fit, order.argsort() - starts[fit])

    def read(self, said: tuple[Array, ...]) -> tuple[Array, ...]:
        """Turn arrays with axes of fits, networks and places into ones of networks and queries."""
        return tuple(field[self.fit, :, self.place].swapaxes(0, 1) for field in said)


def predicted(
    loss: Loss, fits: NetworkFit, tiles: Float[Array, "tiles tile features"]
) -> tuple[Float[Array, "networks places outputs"], Bool[Array, "networks places"]]:
    """Give each network's predictions, and whether it has one."""
    assert fits.scaler is not None
    of_tile = partial(outputs, fits.architecture, fits.variables, fits.size, fits.scaler)
    output = jax.lax.map(of_tile, tiles).swapaxes(0, 1)
    output = output.reshape(len(output), len(tiles) * TILE, loss.outputs)
    is_fitted = fits.is_fitted[:, None] & jnp.isfinite(output).all(axis=2)
    scores = jax.vmap(Scaler.score)(fits.scaler, jnp.where(is_fitted[..., None], output, 0))
    return loss.response(scores), is_fitted


@partial(jax.jit, static_argnums=0)
def _predicted_by_each(
    loss: Loss, fits: NetworkFit, tiles: Float[Array, "fits tiles tile features"]
) -> tuple[Array, Array]:
    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda own: predicted(loss, *own), (fits, tiles))


def in_scheme_order(parts: Sequence[tuple], places: Sequence[Integers], axis: int) -> tuple:
    """Join each module's arrays along their axis of networks, and put those in their places."""
    if len(parts) == 1:
        return parts[0]
    xp, order = namespace(parts), np.concatenate(places).argsort()
    return jax.tree.map(lambda *own: xp.take(xp.concatenate(own, axis), order, axis), *parts)
