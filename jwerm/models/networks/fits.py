"""All that is known of a grid's networks, as a table with one row a network."""

from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from jwerm.models.networks.architecture import MOST_DEPTH, MOST_WIDTH, Architecture, NetworkFit
from jwerm.models.networks.scaling import Scaler

A = TypeVar("A", bound=Architecture)

_FITTED, _DIVERGED = 1, 2
"""The outcomes of training. It is 0 for a network that had no rows."""

# The first columns of the table. The features' units come next, and then the variables.
_OUTCOME = 0
_N_EFF = 1
_SIZES = slice(2, 4)
_TARGET_UNITS = slice(4, 7)
_FIXED_COLUMNS = 7


class FitTable(Generic[A]):
    """Names the columns of the table. Every array is a view of it.

    Attributes:
        cells: The table.
        architecture: What the networks share.
        n_eff: The effective number of rows that each was trained on.
        sizes: Each one's width and depth.
        scalers: The units that each works in.
        variables: Each one's variables, as a flat vector.
    """

    def __init__(self, cells: Float[np.ndarray, "networks columns"], architecture: A) -> None:
        self.cells = cells
        self.architecture = architecture
        self.n_eff = cells[:, _N_EFF]
        self.sizes = cells[:, _SIZES]
        self._outcomes = cells[:, _OUTCOME]
        ends = architecture.features * np.arange(1, 5)
        *feature_units, self.variables = np.split(cells[:, _FIXED_COLUMNS:], ends, axis=1)
        self.scalers = Scaler(*feature_units, *cells[:, _TARGET_UNITS].T)

    @staticmethod
    def columns(architecture: Architecture) -> int:
        return _FIXED_COLUMNS + 4 * architecture.features + architecture.layout.size

    @classmethod
    def blank(cls, networks: int, architecture: A) -> "FitTable[A]":
        return cls(np.zeros((networks, cls.columns(architecture))), architecture)

    @classmethod
    def read(cls, flat: Float[np.ndarray, " cells"], networks: int, like: A) -> "FitTable[A]":
        """Unflatten the table of so many networks, whose architecture is ``like`` but for size.

        Raises:
            ValueError: If the numbers cannot be such a table, as in a damaged file.
        """
        columns, spare = divmod(len(flat), networks)
        if not spare and columns > _FIXED_COLUMNS and np.isfinite(flat).all():
            cells = flat.reshape(networks, columns)
            sizes = cells[:, _SIZES]
            if ((sizes >= 1) & (sizes <= [MOST_WIDTH, MOST_DEPTH])).all():
                architecture = like.fitting(sizes)
                if columns == cls.columns(architecture):
                    return cls(cells, architecture)
        raise ValueError(f"these {len(flat)} numbers are not the fits of {networks} networks")

    @property
    def is_fitted(self) -> Bool[np.ndarray, " networks"]:
        return self._outcomes == _FITTED

    @property
    def has_diverged(self) -> Bool[np.ndarray, " networks"]:
        return self._outcomes == _DIVERGED

    @property
    def fits(self) -> NetworkFit[A]:
        """All the networks, as a pytree."""
        arrays = self.variables, self.sizes, self.scalers, self.n_eff, self.is_fitted
        return NetworkFit(self.architecture, *arrays)

    def record_fit(
        self, network: int, scaler: Scaler, variables: Float[np.ndarray, " variables"]
    ) -> None:
        self._outcomes[network] = _FITTED
        self.variables[network] = variables
        for field, value in zip(self.scalers, scaler, strict=True):
            np.asarray(field)[network] = value

    def record_divergence(self, network: int) -> None:
        self._outcomes[network] = _DIVERGED

    def widened(self, architecture: A) -> "FitTable[A]":
        """Copy all but the variables to a table with more features, whose units are zero."""
        wider = FitTable.blank(len(self.cells), architecture)
        wider.cells[:, :_FIXED_COLUMNS] = self.cells[:, :_FIXED_COLUMNS]
        for new, old in zip(wider.scalers.of_features, self.scalers.of_features, strict=True):
            new[:, : self.architecture.features] = old
        return wider
