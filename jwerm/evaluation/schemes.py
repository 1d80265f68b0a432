"""The table that describes a grid, one row a scheme."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from jwerm.common.durations import DAY, Unit, spelt
from jwerm.common.text import aligned, number
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.fit_status import SAID
from jwerm.online.recipe import Recipe
from jwerm.weights import Exponential, Family
from jwerm.weights.totals import decayed_totals

_PARAMETERS = {"size": "window", "half_life": "half_life", "theta": "theta", "exponent": "exponent"}
_PENALTIES = "ridge", "anchor", "radius", "l1"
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
        if self.ndim == 1 and {"wape", "expert"} & set(
            names
        ):  # Those of many steps are shown whole.
            return aligned([list(names), *([_cell(value) for value in row.item()] for row in self)])
        if self.ndim == 1 and names == ("series", "time", "before", "after"):
            return aligned([list(names), *([_cell(row[name]) for name in names] for row in self)])
        if self.ndim != 1 or not {"label", "series", "family"} & set(names):
            return repr(np.asarray(self))
        shown = [name for name in _SHOWN if name in names]
        shown += [name for name in SAID if name in names and self[name].any()]
        key = title = "series" if "series" in names else "family"
        if "label" in names:  # A scheme's label already has its half-life.
            key, title = "label", "scheme"
            shown = [name for name in shown if name != "half_life"]
        rows = ([str(row[key]), *(number(row[name]) for name in shown)] for row in self)
        return aligned([[title, *shown], *rows])

    __str__ = __repr__


def _cell(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return number(value) if isinstance(value, float) else str(value)


def describe(recipe: Recipe, ages: Ages) -> dict[str, np.ndarray]:
    """Give the columns that follow from the grid and the ages of the longest history alone."""
    parts = [_describe_family(family, recipe, ages) for family in recipe.weights.families]
    table = {
        name: np.concatenate([part[name] for part in parts]).repeat(recipe.settings)
        for name in parts[0]
    }
    weightings = len(recipe.weights)
    if recipe.model.forgets_by_itself:
        (family,) = recipe.memories.families
        table = _describe_family(family, recipe, ages)
        table["family"] = table["label"] = np.full(len(family), type(recipe.model).__name__)
    scaled = recipe.model.scaled_penalties(ages.features, ages.rows / max(ages.steps.max(), 1))
    for name, values in (recipe.model.settings(recipe.seeds) | scaled).items():
        table[name] = np.tile(values, weightings)
        table["label"] = np.char.add(table["label"], np.tile(_suffixes(name, values), weightings))
    return table


def tabulate(columns: Mapping[str, np.ndarray]) -> Records:
    fields = [(name, values.dtype) for name, values in columns.items()]
    table: np.ndarray = np.empty(len(next(iter(columns.values()))), np.dtype(fields))
    for name, values in columns.items():
        table[name] = values
    return table.view(Records)


def _describe_family(family: Family, recipe: Recipe, ages: Ages) -> dict[str, np.ndarray]:
    # Steps are rows until two rows share a time.
    unit = Unit.ROWS if family.unit is Unit.STEPS and not ages.tied else family.unit
    day = DAY if unit is Unit.TIME else 1
    parameters = {
        name: values * day if name == "theta" else values / day
        for name, values in family.parameters.items()
    }
    cap = recipe.max_rows if recipe.max_rows and recipe.is_capped(family) else np.inf
    n_eff, weight_lost = _n_eff_and_weight_lost(family, ages, cap)
    labels = _labels(family, unit)
    columns = {
        "family": family.name,
        "label": labels,
        **{column: parameters.get(name, np.nan) for name, column in _PARAMETERS.items()},
        "unit": "days" if unit is Unit.TIME else str(unit),
        "n_eff": n_eff,
        "weight_lost": weight_lost,
    }
    return {name: np.full(len(labels), values) for name, values in columns.items()}


def _labels(family: Family, unit: Unit) -> list[str]:
    if family.name == "expanding" and not family.parameters:
        return ["full history"]
    if not family.parameters:
        return [f"{family.name} {place}" for place in range(len(family))]
    name = next(iter(family.parameters))
    prefix = {"size": "window", "half_life": "half-life"}.get(name, f"{family.name} {name}")
    return [
        "full history" if value == np.inf else f"{prefix} {spelt(value, unit)}"
        for value in family.lengths
    ]


def _suffixes(name: str, values: Float[np.ndarray, " settings"]) -> list[str]:
    """Say what a setting adds to the labels: a penalty if it acts, and any other if it varies."""
    if name in _PENALTIES:
        return [f", {name} {value:g}" if 0 < value < np.inf else "" for value in values]
    texts = ["auto" if np.isnan(value) else f"{value:.10g}" for value in values]
    varies = len(set(texts)) > 1
    return [f", {name.replace('_', ' ')} {text}" if varies else "" for text in texts]


def _n_eff_and_weight_lost(
    family: Family, ages: Ages, cap: float
) -> tuple[Float[np.ndarray, " weightings"], Float[np.ndarray, " weightings"]]:
    """Give each n_eff, and the share of the weight that lies ``cap`` or more rows back."""
    if not ages.tied and family.unit is not Unit.TIME and cap >= ages.rows:
        return family.n_eff(ages.rows), np.zeros(len(family))
    sums, squares, lost, whole = np.zeros((4, len(family)))
    for age, rows, later_rows in ages.of_longest(family.unit, family.scale, -(-len(family) // 8)):
        if isinstance(family, Exponential) and cap >= ages.rows:
            own, of_squares = decayed_totals(np.outer([1, 2], family.rate), age, rows)
            sums, squares = sums + own, squares + of_squares
            continue
        weights = family(age)
        sizes = np.abs(weights)
        kept = np.where(later_rows < cap, rows, 0)
        sums += weights @ kept
        squares += weights**2 @ kept
        lost += sizes @ (rows - kept)
        whole += sizes @ rows
    with np.errstate(invalid="ignore"):
        return sums**2 / squares, np.nan_to_num(lost / whole)
