"""All that is known of a grid's networks, and the flat vector that it is kept in."""

import numpy as np

from jwerm.arrays import Flags, Reals
from jwerm.models.networks.scaling import Scaler

NO_FIT, FITTED, DIVERGED = 0, 1, 2


class Fits:
    """Views of a table with one row a network."""

    def __init__(self, table: Reals, features: int) -> None:
        self.table = table
        self.state, self.n_eff, self.sizes = table[:, 0], table[:, 1], table[:, 2:4]
        centre, gain, self.variables = np.split(table[:, 7:], [features, 2 * features], axis=1)
        self.scalers = Scaler(centre, gain, *table[:, 4:7].T)

    @staticmethod
    def columns(features: int, variables: int) -> int:
        return 7 + 2 * features + variables

    @property
    def fitted(self) -> Flags:
        return self.state == FITTED

    def scaler(self, network: int) -> Scaler:
        return Scaler._make(field[network] for field in self.scalers)
