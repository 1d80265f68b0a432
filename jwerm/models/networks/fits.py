"""All that is known of a grid's networks, as a table with one row a network."""

from typing import Any

import numpy as np

from jwerm.common.arrays import Flags, Reals
from jwerm.models.networks.scaling import Scaler

FITTED, DIVERGED = 1, 2  # And 0 for no fit.
STATE, N_EFF, SIZES, TARGET, FIXED = 0, 1, slice(2, 4), slice(4, 7), 7


class Fits:
    """Its arrays are views of the table."""

    def __init__(self, table: Reals, architecture: Any) -> None:
        self.table, self.architecture = table, architecture
        self.state, self.n_eff, self.sizes = table[:, STATE], table[:, N_EFF], table[:, SIZES]
        ends = architecture.features * np.arange(1, 5)
        *inputs, self.variables = np.split(table[:, FIXED:], ends, axis=1)
        self.scalers = Scaler(*inputs, *table[:, TARGET].T)

    @staticmethod
    def columns(architecture: Any) -> int:
        return FIXED + 4 * architecture.features + architecture.layout.size

    @property
    def fitted(self) -> Flags:
        return self.state == FITTED

    def scaler(self, network: int) -> Scaler:
        return Scaler._make(field[network] for field in self.scalers)

    def record(self, network: int, scaler: Scaler, variables: Reals) -> None:
        self.state[network], self.variables[network] = FITTED, variables
        for field, value in zip(self.scalers, scaler, strict=True):
            field[network] = value
