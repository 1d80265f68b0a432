"""Counts the fits that went wrong, and says so."""

import warnings
from collections.abc import Mapping

import numpy as np

from jwerm.common.arrays import Flags, Integers
from jwerm.errors import FitWarning
from jwerm.numerics.problems import FitStatus

SAID = {
    "unconverged": "did not converge, so the last point of the search was used",
    "separable": "had rows that are separable or of one class, so a penalised fit stood in",
    "diverged": "diverged in training, and so had no fit",
    "failed": "made the estimator raise an error, and so had no fit",
}


def counted(status: np.ndarray | None) -> dict[str, Integers]:
    """For each kind, how many of each scheme's (schemes, rows) have it."""
    if status is None:
        return {}
    return {name: (status == FitStatus[name.upper()]).sum(axis=1) for name in SAID}


def flags(status: np.ndarray | None, shape: tuple[int, ...]) -> tuple[Flags, Flags]:
    """Where a fit converged, and where it was separable."""
    if status is None:
        return np.broadcast_to(True, shape), np.broadcast_to(False, shape)
    return status == FitStatus.NONE, status == FitStatus.SEPARABLE


def sentences(schemes: np.ndarray, where: str = "", failure: str | None = None) -> dict[str, str]:
    """One for each kind that some row of the table of schemes counts."""
    found = {}
    for name in (name for name in SAID if name in (schemes.dtype.names or ())):
        if (at := np.flatnonzero(schemes[name])).size:
            which = f"{schemes['label'][at[0]]}{f' and {at.size - 1:,} more' * (at.size > 1)}"
            found[name] = f"{where}{which} {SAID[name]}; see schemes.{name}."
    if failure and "failed" in found:
        found["failed"] += f" {failure}"
    return {name: text[0].upper() + text[1:] for name, text in found.items()}


def warn(found: Mapping[str, str]) -> None:
    if found:
        warnings.warn(" ".join(found.values()), FitWarning, stacklevel=4)
