"""How wide and how deep a network is, and how large its parameters may be."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jwerm.common.arrays import namespace

_DEPTHS = 2, 8
"""The least depth when both sizes are automatic, and the greatest automatic one."""


class Sizing(NamedTuple):
    """The rule of `jwerm.MLP`, which explains the fields. A size is a width and a depth.

    A size that is asked for is 0 where it is automatic. A module's own counts as 1 by 1.
    """

    smoothness: float = 2
    size_constant: float = 1
    max_width: int = 1
    bound: float | str | None = None

    def sizes(
        self,
        asked: Float[np.ndarray, "*networks 2"],
        n_eff: Float[np.ndarray, " *networks"] | float,
        features: int,
    ) -> Float[np.ndarray, "*networks 2"]:
        """Give the size of each network that is to be trained on so many effective rows."""
        xp, width, depth = namespace(asked, n_eff), asked[..., 0], asked[..., 1]
        power = features / (2 * (2 * self.smoothness + features))
        units = self.size_constant * xp.maximum(n_eff, 1) ** power
        free_depth = xp.maximum(xp.log(units) / 2, _DEPTHS[0])
        layers = xp.where(width > 0, units / xp.maximum(width, 1), free_depth)
        depth = xp.where(depth > 0, depth, layers.round().clip(1, _DEPTHS[1]))
        width = xp.where(width > 0, width, (units / depth).round().clip(1, self.max_width))
        return xp.stack([width, depth], axis=-1)

    def largest(
        self, asked: Float[np.ndarray, "*networks 2"], rows: int, features: int
    ) -> Float[np.ndarray, "*networks 2"]:
        """Give a width and a depth that no network exceeds, however so many rows are weighted."""
        shallowest = np.where(asked.any(axis=-1, keepdims=True), asked, [0, _DEPTHS[0]])
        return np.maximum(*(self.sizes(own, rows + 1, features) for own in (asked, shallowest)))

    def limit(self, width: Float[np.ndarray, ""]) -> Float[np.ndarray, ""] | float:
        """Give the size beyond which no parameter of a network of this width may go."""
        if self.bound is None:
            return np.inf
        return namespace(width).maximum(width, 10) if isinstance(self.bound, str) else self.bound
