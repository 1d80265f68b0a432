"""Checks on the keywords that ``fit``, ``walk_forward`` and ``backtest`` share."""

from collections.abc import Iterable
from typing import Any

from jwerm.checks import count
from jwerm.errors import InputError
from jwerm.models import Linear

OUTPUTS = ("predictions", "coefficients", "leverage")


def require_model(model: Any, features: int) -> Linear:
    model = Linear() if model is None else model
    if not isinstance(model, Linear):
        raise InputError(f"model is {model!r:.60}; give an instance such as jwerm.Linear().")
    if not features and not model.intercept:
        raise InputError("There are no features and no intercept, so nothing to fit; give one.")
    return model


def require_max_rows(max_rows: Any) -> int | None:
    return None if max_rows is None else count("max_rows", max_rows)


def require_outputs(keep: str | Iterable[str] | None) -> frozenset[str]:
    names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if unknown := [name for name in names if name is not None and name not in OUTPUTS]:
        raise InputError(f"keep names {unknown[0]!r:.60}; choose from {', '.join(OUTPUTS)}.")
    return frozenset(name for name in OUTPUTS if name in names)


def require_memory(keep: frozenset[str], rows: int, schemes: int, features: int) -> None:
    """Refuse outputs, or a grid, that would not fit in the memory that is free now."""
    bytes_a_fit = {"predictions": 9, "leverage": 8, "coefficients": 8 * (1 + features)}
    outputs = rows * schemes * sum(bytes_a_fit[name] for name in keep)
    working = 24 * schemes * (features + 3) ** 2
    if outputs + working < 1 << 28:
        return
    import psutil

    free = psutil.virtual_memory().available
    if outputs + working > free:
        what = (
            f"The {' and '.join(sorted(keep))} of {rows:,} rows under"
            if outputs > working
            else "Fitting"
        )
        remedy = "keep fewer outputs, use fewer schemes or rows, or call backtest, which streams"
        raise InputError(
            f"{what} {schemes:,} schemes would need {(outputs + working) / 1e9:,.1f} GB of memory "
            f"and {free / 1e9:,.1f} GB is free; "
            f"{remedy if outputs > working else 'use fewer schemes or features'}."
        )
