"""Counts the fits that went wrong, and says so."""

import warnings
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int

from jwerm.common.arrays import Flags, Integers
from jwerm.errors import FitWarning
from jwerm.numerics.problems import FitStatus

SAID = {
    "unconverged": "did not converge, so the last point of the search was used",
    "separable": "had rows that are separable or of one class, so a penalised fit stood in",
    "diverged": "diverged in training, and so had no fit",
    "failed": "made the estimator raise an error, and so had no fit",
}
"""The name of each status that is counted, and what a sentence says of a scheme that had it."""


def counted(
    status: Int[np.ndarray, "schemes rows"] | None,
) -> dict[str, Int[np.ndarray, " schemes"]]:
    """Count, for each status, the rows at which each scheme had it."""
    if status is None:
        return {}
    return {name: (status == FitStatus[name.upper()]).sum(axis=1) for name in SAID}


def flags(status: Integers | None, shape: tuple[int, ...]) -> tuple[Flags, Flags]:
    """Flag where a fit converged, and where it was separable."""
    if status is None:
        return np.broadcast_to(True, shape), np.broadcast_to(False, shape)
    return status == FitStatus.NONE, status == FitStatus.SEPARABLE


def sentences(schemes: np.ndarray, where: str = "", failure: str | None = None) -> dict[str, str]:
    """Word a sentence for each status that the table of schemes counts.

    Args:
        where: Words to begin each sentence with.
        failure: The reason why the estimator last failed.
    """
    texts = {}
    for name, outcome in SAID.items():
        if name not in (schemes.dtype.names or ()) or not schemes[name].any():
            continue
        first, *others = schemes["label"][schemes[name] != 0]
        subject = f"{first} and {len(others):,} more" if others else first
        text = f"{where}{subject} {outcome}; see schemes.{name}."
        if failure and name == "failed":
            text += f" {failure}"
        texts[name] = text[0].upper() + text[1:]
    return texts


def warn(texts: Mapping[str, str]) -> None:
    if texts:
        warnings.warn(" ".join(texts.values()), FitWarning, stacklevel=5)
