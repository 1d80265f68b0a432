"""The table that describes a grid, one row a scheme."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jwerm.common.arrays import Reals
from jwerm.common.durations import DAY, Unit, spelt
from jwerm.common.text import aligned, number
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.fit_status import SAID
from jwerm.online.recipe import Recipe
from jwerm.weights import Family

_PARAMETERS = {"size": "window", "half_life": "half_life", "theta": "theta", "exponent": "exponent"}
_SHOWN = (
    "rows",
    "n_eff",
    "size",
    "width",
    "depth",
    "loss",
    "baseline_loss",
    "gain",
    "half_life",
    "share",
    "no_fit",
    "shrunk",
)


class Records(np.recarray):
    """A NumPy record array: ``schemes.n_eff``, ``schemes["loss"]`` and ``schemes[0]`` all work.

    ``pandas.DataFrame(schemes)`` and ``polars.DataFrame(schemes)`` convert it.
    """

    def __repr__(self) -> str:
        names = self.dtype.names or ()
        if self.ndim != 1 or not {"label", "series"} & set(names):
            return repr(np.asarray(self))
        key, title = ("label", "scheme") if "label" in names else ("series", "series")
        shown = [n for n in _SHOWN if n in names and (key, n) != ("label", "half_life")]
        shown += [n for n in SAID if n in names and self[n].any()]
        rows = ([str(row[key]), *(number(row[name]) for name in shown)] for row in self)
        return aligned([[title, *shown], *rows])

    __str__ = __repr__


def describe(recipe: Recipe, ages: Ages) -> dict[str, np.ndarray]:
    """The columns that follow from the grid and the ages of the longest history alone."""
    weights, max_rows = recipe.weights, recipe.max_rows
    settings, schemes, described = recipe.settings, len(weights), []
    for family in weights.families:
        # Steps are rows until two rows share a time.
        unit = Unit.ROWS if family.unit is Unit.STEPS and not ages.tied else family.unit
        day = DAY if unit is Unit.TIME else 1
        given = {k: v * day if k == "theta" else v / day for k, v in family.parameters.items()}
        columns: dict[str, Any] = {"family": family.name, "label": _labels(family, unit)}
        columns |= {column: given.get(name, np.nan) for name, column in _PARAMETERS.items()}
        columns["unit"] = "days" if unit is Unit.TIME else str(unit)
        cap = max_rows if max_rows and recipe.is_capped(family) else np.inf
        columns["n_eff"], columns["weight_lost"] = _worth(family, ages, cap)
        count = len(columns["label"])
        described.append({name: np.full(count, values) for name, values in columns.items()})
    table = {
        name: np.concatenate([d[name] for d in described]).repeat(settings) for name in columns
    }
    for name, values in recipe.model.settings(recipe.seeds).items():
        table[name] = np.tile(values, schemes)
        if name in ("ridge", "anchor", "radius"):
            said = [f", {name} {v:g}" * bool(0 < v < np.inf) for v in values]
        else:
            spelt_out = ["auto" if np.isnan(v) else f"{v:.10g}" for v in values]
            varies = len(set(spelt_out)) > 1
            said = [f", {name.replace('_', ' ')} {v}" * varies for v in spelt_out]
        table["label"] = np.char.add(table["label"], said * schemes)
    return table


def tabulate(columns: Mapping[str, np.ndarray]) -> Records:
    fields = [(name, values.dtype) for name, values in columns.items()]
    table: np.ndarray = np.empty(len(next(iter(columns.values()))), np.dtype(fields))
    for name, values in columns.items():
        table[name] = values
    return table.view(Records)


def _labels(family: Family, unit: Unit) -> list[str]:
    if not family.parameters:
        several = [f"{family.name} {i}" for i in range(len(family))]
        return ["full history"] if family.name == "expanding" else several
    name = next(iter(family.parameters))
    prefix = {"size": "window", "half_life": "half-life"}.get(name, f"{family.name} {name}")
    return [
        "full history" if value == np.inf else f"{prefix} {spelt(value, unit)}"
        for value in family.lengths
    ]


def _worth(family: Family, ages: Ages, cap: float) -> tuple[Reals, Reals]:
    """Each scheme's n_eff, and the share of its weight that lies ``cap`` or more rows back."""
    if not ages.tied and family.unit is not Unit.TIME and cap >= ages.rows:
        return family.n_eff(ages.rows), np.zeros(len(family))
    sums = np.zeros((4, len(family)))
    for age, rows, later in ages.of_longest(family.unit, family.scale, -(-len(family) // 8)):
        weights, kept = family(age), rows * (later < cap)
        size = np.abs(weights)
        sums += weights @ kept, weights**2 @ kept, size @ (rows - kept), size @ rows
    with np.errstate(invalid="ignore"):
        return sums[0] ** 2 / sums[1], np.nan_to_num(sums[2] / sums[3])
