"""Ridge regression from its normal equations."""

import numpy as np
from jaxtyping import Float


def solve_ridge(
    gram: Float[np.ndarray, "*batch inputs inputs"],
    cross: Float[np.ndarray, "*batch inputs"],
    penalty: Float[np.ndarray, "*batch #inputs"],
) -> Float[np.ndarray, "*batch inputs"]:
    """Solve ``(gram + diag(penalty)) @ slopes = cross``. This overwrites ``gram``."""
    diagonal = np.einsum("...ii->...i", gram)
    diagonal += penalty
    return np.linalg.solve(gram, cross[..., None])[..., 0]
