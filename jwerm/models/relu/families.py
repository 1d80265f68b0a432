"""How the layer treats each family of weights."""

import numpy as np
from jaxtyping import Float

from jwerm.common.branching import quotient
from jwerm.models.linear.scheme_sets import normalised
from jwerm.weights import Brown, Expanding, Exponential, Family, Profile

_AGES_SEARCHED = 4096


def is_folded(family: Family) -> bool:
    """Whether its rows can be folded into running moments, and dropped."""
    return isinstance(family, Exponential | Expanding)


def is_signed(family: Family) -> bool:
    """Whether it may have negative weights."""
    return isinstance(family, Brown | Profile)


def normalisers(family: Family) -> Float[np.ndarray, " weightings"]:
    """Give the factors that make each weighting's first weight that is not zero 1 in size."""
    if not isinstance(family, Profile):
        return np.ones(len(family))
    ages = np.arange(_AGES_SEARCHED if family.table is None else family.reach, dtype=float)
    weights = family(ages)
    return quotient(abs(normalised(weights)).max(axis=1), abs(weights).max(axis=1))
