"""The table that describes a grid, one row a scheme."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jwerm.arrays import Reals
from jwerm.models import Penalties
from jwerm.models.linear_sweep import is_refitted
from jwerm.weights import Family, Weights

_PARAMETERS = {"size": "window", "half_life": "half_life", "theta": "theta", "exponent": "exponent"}


class Schemes(np.recarray):
    """A NumPy record array: ``schemes.n_eff``, ``schemes["loss"]`` and ``schemes[0]`` all work.

    ``pandas.DataFrame(schemes)`` and ``polars.DataFrame(schemes)`` convert it.
    """

    def __repr__(self) -> str:
        if self.ndim != 1 or "label" not in (names := self.dtype.names or ()):
            return repr(np.asarray(self))
        shown = [name for name in ("n_eff", "loss", "share", "no_fit", "shrunk") if name in names]
        rows = ([row["label"], *(number(row[name]) for name in shown)] for row in self)
        return aligned([["scheme", *shown], *rows])

    __str__ = __repr__


def describe(
    weights: Weights, penalties: Penalties, rows: int, max_rows: int | None = None
) -> dict[str, np.ndarray]:
    """The columns that follow from the grid and the length of the history alone."""
    settings, described = len(penalties.ridge), []
    for family in weights.families:
        given = family.parameters
        columns: dict[str, Any] = {"family": family.name, "label": _labels(family)}
        columns |= {column: given.get(name, np.nan) for name, column in _PARAMETERS.items()}
        seen = min(rows, max_rows) if max_rows and is_refitted(family) else rows
        columns |= {"n_eff": family.n_eff(seen), "weight_lost": _weight_lost(family, seen, rows)}
        described.append(dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True)))
    table = {
        name: np.concatenate([d[name] for d in described]).repeat(settings) for name in columns
    }
    table |= {name: np.tile(values, len(weights)) for name, values in penalties._asdict().items()}
    suffixes = [
        "".join(
            f", {name} {v:g}"
            for name, v in zip(penalties._fields, row, strict=True)
            if 0 < v < np.inf
        )
        for row in zip(*penalties, strict=True)
    ]
    table["label"] = np.char.add(table["label"], suffixes * len(weights))
    return table


def tabulate(columns: Mapping[str, np.ndarray]) -> Schemes:
    fields = [(name, values.dtype) for name, values in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=np.dtype(fields)).view(Schemes)


def number(value: Any) -> str:
    """Four digits, without an exponent at everyday sizes."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def aligned(rows: Iterable[list[str]]) -> str:
    """A plain-text table: the first column flush left, the others flush right."""
    rows = list(rows)
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], rest)]).rstrip() for r in rows)
    return "\n".join(lines)


def _labels(family: Family) -> list[str]:
    if not family.parameters:
        several = [f"{family.name} {i}" for i in range(len(family))]
        return ["full history"] if family.name == "expanding" else several
    name, values = next(iter(family.parameters.items()))
    prefix = {"size": "window", "half_life": "half-life"}.get(name, f"{family.name} {name}")
    return ["full history" if value == np.inf else f"{prefix} {value:.10g}" for value in values]


def _weight_lost(family: Family, seen: int, rows: int) -> Reals:
    """The share of each scheme's weight that lies beyond the newest ``seen`` rows."""
    if seen >= min(rows, family.reach):
        return np.zeros(len(family))
    size = np.abs(family(np.arange(min(rows, family.reach), dtype=float)))
    return size[:, seen:].sum(axis=1) / size.sum(axis=1)
