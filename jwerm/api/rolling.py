"""``rolling``: coefficient paths with their standard errors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np

from jwerm import backends
from jwerm.common import ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Target
from jwerm.common.arrays import Flags, Reals, is_complete
from jwerm.common.checks import choice, count
from jwerm.common.durations import Unit
from jwerm.common.progress import running
from jwerm.data.rows import Data
from jwerm.data.validation import read_data
from jwerm.errors import InputError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.models.linear.inference import infer
from jwerm.models.linear.model import Linear
from jwerm.numerics.layouts import Factor
from jwerm.online.checks import require_memory
from jwerm.online.pipeline import Block, blocks_of
from jwerm.online.plain import PlainPipeline
from jwerm.online.recipe import Recipe
from jwerm.online.timeline import Timeline
from jwerm.weights import (
    Brown,
    Expanding,
    Exponential,
    Family,
    Grid,
    PowerLaw,
    Profile,
    Weights,
    Window,
    counts_time,
    require_weights,
)

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

FADED = 0.01
"""A row has faded once its scheme gives it less than this share of a fresh row's weight."""


@dataclass(frozen=True, repr=False, eq=False)
class Rolling:
    """Fits for n rows under G schemes. ``[t]`` is the fit that ends with row t, and holds it.

    Rows are in the input's order. With K targets, each array has an axis of K after the first.

    Attributes:
        coefficients: (n, G, 1 + p), intercept first. NaN where one is not identified.
        standard_errors: The same shape. NaN too where no rows are left over to estimate the noise.
        r_squared: (n, G), weighted; about zero if there is no intercept.
        n_eff: (n, G): how many equally weighted rows the fit is worth; 0 if all have faded.
        residual_sd: (n, G): the estimate of the noise's standard deviation.
        schemes: One row a scheme.
        engine: ``"native"`` or ``"xla"``.
    """

    coefficients: Reals
    standard_errors: Reals
    r_squared: Reals
    n_eff: Reals
    residual_sd: Reals
    schemes: Records
    engine: str
    _data: Data
    _index: "pd.Index | None"
    _intercept: bool

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._data.schema.labels

    def to_dict(self) -> dict[str, np.ndarray]:
        """A table's columns, with a row for each row, target and scheme.

        They are ``time`` (in UTC if zoned), ``series`` or ``target``, and ``scheme``, where those
        apply; ``coef_NAME`` and ``se_NAME`` for each coefficient; and the three other figures.
        """
        data, schemes, columns = self._data, len(self.schemes), {}
        if data.time is not None and data.schema.clock:
            columns["time"] = data.schema.clock.values(data.time).repeat(schemes)
        if data.series is not None:
            labels = np.asarray(data.series_labels)[data.series].repeat(schemes)
            columns["target" if data.schema.many_targets else "series"] = labels
        if schemes > 1:
            columns["scheme"] = np.tile(np.asarray(self.schemes.label), len(data))
        names = (
            "(intercept)" if "intercept" in self.feature_names else "intercept",
            *self.feature_names,
        )
        for prefix, values in ("coef", self.coefficients), ("se", self.standard_errors):
            for j in range(not self._intercept, len(names)):
                columns[f"{prefix}_{names[j]}"] = values[..., j].ravel()
        figures = "r_squared", "n_eff", "residual_sd"
        return columns | {name: getattr(self, name).ravel() for name in figures}

    def to_pandas(self) -> "pd.DataFrame":
        """That table as a pandas frame, on the input's index if it had one."""
        import pandas as pd

        repeats = len(self.schemes) * self._data.target.width
        return pd.DataFrame(
            self.to_dict(), None if self._index is None else self._index.repeat(repeats)
        )

    def to_polars(self) -> "pl.DataFrame":
        """That table as a polars frame, with null for NaN."""
        import polars as pl

        return pl.DataFrame(self.to_dict(), nan_to_null=True)

    def __repr__(self) -> str:
        return f"Rolling fits to {len(self.n_eff):,} rows ({self.engine} engine)\n{self.schemes}"


@backends.collective
def rolling(
    X: Features,
    y: Target,
    weights: Weights,
    *,
    time: Column = None,
    series: Column = None,
    pooled: bool = False,
    sample_weight: Column = None,
    noise: str = "equal",
    intercept: bool = True,
    min_rows: int = 1,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Rolling:
    """Weighted least squares up to and including each row, with standard errors.

    This describes the past and forecasts nothing: for that, see :func:`walk_forward`, whose other
    arguments these are. The standard errors are exact for independent noise, under any weights.
    There is no fit where every usable row has faded to under 1% of a fresh row's weight.

    Args:
        noise: ``"equal"`` if every row's noise has the same variance, or ``"inverse"`` if that is
            inversely proportional to ``sample_weight``.
        intercept: Whether to fit one.
        min_rows: Give no fit where n_eff is under this.

    Example:
        >>> from jwerm import Window
        >>> fits = rolling([0, 1, 2, 3], [1, 3, 5, 10], Window(3))
        >>> fits.coefficients[-1, 0].round(2).tolist()
        [-1.0, 3.5]
        >>> fits.standard_errors[-1, 0].round(2).tolist()
        [1.87, 0.87]
    """
    noise = choice("noise", noise, ("equal", "inverse"))
    timeline, needs_time = Timeline.at_once(pooled), counts_time(require_weights(weights))
    data = timeline.arrange(read_data(X, y, time, series, sample_weight, needs_time=needs_time))
    model = Linear(intercept=intercept)
    recipe = Recipe.checked(weights, model).untraced()
    runner = backends.choose(engine, devices)
    least = count("min_rows", min_rows)
    data.require_rows(1, 1, "a rolling regression")
    data = data.with_one_design()
    ages, features, schemes = Ages(data, timeline.pooled), data.schema.width, len(weights)
    squared = Grid(*(_squared(family, ages.rows) for family in weights.families))
    pipeline = PlainPipeline(recipe, timeline, data, runner)
    of_squares = PlainPipeline(Recipe.checked(squared, model), timeline, data, runner)
    require_memory(frozenset({"coefficients", "predictions"}), 2 * len(data), schemes, features)
    equal = data.weights is None and all(
        isinstance(f, Window | Expanding) for f in weights.families
    )
    inverse, size = noise == "inverse" and data.weights is not None, features + model.intercept

    # The standard errors also need the factors under other weights, which are fitted in step.
    squares, noises, plain = (_Factors(own, size) for own in (of_squares, of_squares, pipeline))
    want = "coefficients", "factors"

    paths = np.zeros((2, len(data), schemes, 1 + features))
    figures = np.empty((3, len(data), schemes))
    usable = np.empty(len(data), bool)
    with running(len(data), progress) as bar:
        blocks = blocks_of(data, data.blocks(pipeline.block_size(data, want)), timeline, bar)
        for _, output in pipeline.scan(pipeline.init(data.schema.count), blocks, want):
            block, predictions = output.block, output.predicted.rows_first()
            at, rows = block.at, block.rows
            fit = Factor.unpacked(np.asarray(predictions.factors), size)
            square = None if equal else squares.after(block, rows.weights**2)
            middle = noises.after(block, rows.weights) if inverse else square
            total = plain.after(block, np.sign(rows.weights)).total if inverse else fit.total
            found = infer(fit, middle, total, model.intercept)
            squares_total = (square or fit).total
            n_eff = fit.total**2 / np.where(squares_total > 0, squares_total, np.inf)
            enough = np.where(n_eff >= least * (1 - 1e-12), 1, np.nan)
            coefficients = np.asarray(predictions.coefficients) * enough[..., None]
            paths[0, at] = coefficients
            errors = np.pad(found.standard_errors, ((0, 0), (0, 0), (not model.intercept, 0)))
            paths[1, at] = np.where(np.isnan(coefficients), np.nan, errors)
            figures[:, at] = found.r_squared * enough, n_eff, found.residual_sd * enough
            usable[at] = is_complete(rows.values) & (rows.weights > 0)
    if not usable.all():
        faded = np.hstack([_faded(family, ages, usable) for family in weights.families])
        paths[:, faded] = np.nan
        figures[:, faded] = [[np.nan], [0], [np.nan]]  # As for an empty window.
    table = tabulate(describe(recipe, ages))
    arrays = [data.shaped(values) for values in (*paths, *figures)]
    name = backends.named(runner)
    return Rolling(*arrays, table, name, data.without_values(), data.index, model.intercept)


class _Factors:
    """Follows the factors of least squares through the blocks, under other row weights."""

    def __init__(self, pipeline: PlainPipeline, size: int) -> None:
        self._pipeline, self._size = pipeline, size
        self._state = pipeline.init(pipeline.schema.count)

    def after(self, block: Block, weights: Reals) -> Factor:
        block = block._replace(rows=block.rows._replace(weights=weights))
        self._state, output = self._pipeline.step(self._state, block, ["factors"])
        return Factor.unpacked(np.asarray(output.predicted.rows_first().factors), self._size)


def _faded(family: Family, ages: Ages, usable: Flags) -> Flags:
    """For each row of the input and each scheme, whether all the usable rows so far have faded."""
    clock = ages.clock(family.unit, family.scale)
    newest = ragged.latest(usable[ages.order], ages.counts)[ages.clock(Unit.ROWS)]
    # Before the first usable row there is no fit to fade.
    age = np.where(newest < 0, 0, clock - clock[newest])
    distinct, places = np.unique(age, return_inverse=True)
    if isinstance(family, Profile):
        # A profile may rise with age, so what counts is the most that it gives from an age on.
        table = family(np.arange(min(ages.rows, family.reach + 1), dtype=float))
        most = np.maximum.accumulate(table[:, ::-1], axis=1)[:, ::-1]
        faded = most.take(distinct, axis=1, mode="clip") < FADED * most[:, :1]
    else:
        faded = family(ages.in_unit(distinct, family.unit, family.scale)) < FADED
    return ragged.unsorted(faded.T[places], ages.order)


def _squared(family: Family, rows: int) -> Family:
    """The family whose weights are the squares of these."""
    if isinstance(family, Brown) or (
        isinstance(family, Profile)
        and (family(np.arange(min(rows, family.reach), dtype=float)) < 0).any()
    ):
        raise InputError(
            f"{family!r:.60} has negative weights, for which rolling gives no standard errors; "
            'walk_forward(..., keep="coefficients") gives its coefficients.'
        )
    match family:
        case Exponential():
            factor = 2 if next(iter(family.parameters)) == "theta" else 0.5
            return jax.tree.map(lambda leaf: factor * leaf, family)
        case PowerLaw():
            return PowerLaw(2 * family.exponent)
        case Profile():
            return Profile(
                family.table**2 if family.table is not None else lambda age: family(age) ** 2
            )
    return family
