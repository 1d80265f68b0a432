"""When rows come."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int


class Stamps(Protocol):
    """When some rows come: their times, and how many distinct times came before each."""

    @property
    def time(self) -> Int[np.ndarray, " rows"]: ...

    @property
    def step(self) -> Int[np.ndarray, " rows"]: ...


class QueryStamps(NamedTuple):
    time: Int[np.ndarray, " queries"]
    step: Int[np.ndarray, " queries"]
