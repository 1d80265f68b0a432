"""``rolling``: coefficient paths with their standard errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import jax
import numpy as np
from scipy import special

from jwerm import backends
from jwerm.common import ragged
from jwerm.common.arguments import Column, DeviceChoice, Features, Target
from jwerm.common.arrays import Flags, Integers, Reals, is_complete
from jwerm.common.checks import choice, count, number, whole
from jwerm.common.durations import Unit
from jwerm.common.progress import running
from jwerm.common.text import with_intercept
from jwerm.data.rows import Data
from jwerm.data.validation import read_data
from jwerm.errors import InputError
from jwerm.evaluation.ages import Ages
from jwerm.evaluation.robust_paths import RobustPaths, robust_bytes
from jwerm.evaluation.schemes import Records, describe, tabulate
from jwerm.models.linear.faded_pivots import inferred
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
        degrees_of_freedom: (n, G): those of the t distribution that tests and intervals use.
        lags: (n, G): how many dates apart the errors allow two rows to be correlated.
        r_squared: (n, G), weighted; about zero if there is no intercept.
        n_eff: (n, G): how many equally weighted rows the fit is worth; 0 if all have faded.
        residual_sd: (n, G): the estimate of the noise's standard deviation.
        errors: The kind of standard errors.
        schemes: One row a scheme.
        engine: ``"native"`` or ``"xla"``.
    """

    coefficients: Reals
    standard_errors: Reals
    degrees_of_freedom: Reals
    lags: Integers
    r_squared: Reals
    n_eff: Reals
    residual_sd: Reals
    errors: str
    schemes: Records
    engine: str
    _data: Data
    _index: "pd.Index | None"
    _intercept: bool

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._data.schema.labels

    @property
    def t_statistics(self) -> Reals:
        """Each coefficient over its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.coefficients / self.standard_errors

    @property
    def p_values(self) -> Reals:
        """Those of the two-sided tests that each coefficient is 0."""
        return 2 * special.stdtr(self.degrees_of_freedom[..., None], -np.abs(self.t_statistics))

    def confidence_intervals(self, level: float = 95) -> tuple[Reals, Reals]:
        """Give the lower and the upper ends of each coefficient's interval, at a percentage."""
        remedy = "a percentage above 1 and under 100, such as 95"
        level = number("level", level, lambda v: (v > 1) & (v < 100), remedy)
        quantiles = special.stdtrit(self.degrees_of_freedom, (100 + level) / 200)
        margins = quantiles[..., None] * self.standard_errors
        return self.coefficients - margins, self.coefficients + margins

    def to_dict(self) -> dict[str, np.ndarray]:
        """A table's columns, with a row for each row, target and scheme.

        They are ``time`` (in UTC if zoned), ``series`` or ``target``, and ``scheme``, where those
        apply; ``coef_NAME``, ``se_NAME``, ``t_NAME`` and ``p_NAME`` for each coefficient; and the
        figures of each fit.
        """
        data, schemes, columns = self._data, len(self.schemes), {}
        if data.time is not None and data.schema.clock:
            columns["time"] = data.schema.clock.values(data.time).repeat(schemes)
        if data.series is not None:
            labels = np.asarray(data.series_labels)[data.series].repeat(schemes)
            columns["target" if data.schema.many_targets else "series"] = labels
        if schemes > 1:
            columns["scheme"] = np.tile(np.asarray(self.schemes.label), len(data))
        names = with_intercept(self.feature_names)
        arrays = self.coefficients, self.standard_errors, self.t_statistics, self.p_values
        for prefix, values in zip(("coef", "se", "t", "p"), arrays, strict=True):
            for j in range(not self._intercept, len(names)):
                columns[f"{prefix}_{names[j]}"] = values[..., j].ravel()
        figures = "r_squared", "n_eff", "residual_sd", "degrees_of_freedom", "lags"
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
        how = f"{self.errors} errors, {self.engine} engine"
        return f"Rolling fits to {len(self.n_eff):,} rows ({how})\n{self.schemes}"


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
    errors: str | None = None,
    lags: int | None = None,
    noise: str = "equal",
    intercept: bool = True,
    min_rows: int = 1,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Rolling:
    """Weighted least squares up to and including each row, with standard errors.

    This describes the past and forecasts nothing: for that, see :func:`walk_forward`, whose other
    arguments these are. Every kind of standard error allows for the weights.
    There is no fit where every usable row has faded to under 1% of a fresh row's weight.

    Args:
        errors: ``"classic"`` for independent noise of the variance that ``noise`` says,
            ``"white"`` if the variance may be anything, ``"newey-west"`` if rows within ``lags``
            dates may also be correlated, or ``"clustered"`` if all rows of one series may be too.
            The default is ``"clustered"`` for a pooled panel, and otherwise ``"classic"``.
        lags: The last lag of Bartlett's kernel, in distinct times. By default it grows as the
            square root of each fit's memory.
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
    errors, lags = _checked_errors(errors, lags, timeline.pooled and data.schema.count > 1)
    table, data = data, data.with_one_design()
    ages, features, schemes = Ages(data, timeline.pooled), data.schema.width, len(weights)
    squared = Grid(*(_squared(family, ages.rows) for family in weights.families))
    pipeline = PlainPipeline(recipe, timeline, data, runner)
    of_squares = cache(
        lambda: PlainPipeline(Recipe.checked(squared, model), timeline, data, runner)
    )
    kept = 0 if errors == "classic" else robust_bytes(ages, schemes, features + model.intercept)
    outputs = frozenset({"coefficients", "predictions"})
    require_memory(outputs, 2 * len(data), schemes, features, kept=kept)
    is_flat = all(isinstance(family, Window | Expanding) for family in weights.families)
    equal = is_flat and data.weights is None
    inverse, size = noise == "inverse" and data.weights is not None, features + model.intercept

    # The standard errors also need the factors under other weights, which are fitted in step.
    squares, noises, plain_squares = (_Factors(of_squares) for _ in range(3))
    plain = _Factors(lambda: pipeline)
    robust = None if errors == "classic" else RobustPaths(table, ages, weights, model.intercept)
    want = "coefficients", "factors"

    paths = np.zeros((2, len(data), schemes, 1 + features))
    figures = np.empty((4, len(data), schemes))
    lags_used = np.zeros((len(data), schemes), np.int64)
    usable, is_spoilt = np.empty(len(data), bool), np.empty((len(data), schemes, size), bool)
    with running(len(data), progress) as bar:
        blocks = blocks_of(data, data.blocks(pipeline.block_size(data, want)), timeline, bar)
        for _, output in pipeline.scan(pipeline.init(data.schema.count), blocks, want):
            block, predictions = output.block, output.predicted.rows_first()
            at, rows = block.at, block.rows
            fit = np.asarray(predictions.factors)
            square = None if equal else squares.after(block, rows.weights**2)
            middle = noises.after(block, rows.weights) if inverse else square
            total = _total(plain.after(block, np.sign(rows.weights)) if inverse else fit)
            found, is_spoilt[at] = inferred(runner, fit, middle, total, size, model.intercept)
            n_eff = counted = _effective(_total(fit), _total(fit if square is None else square))
            if inverse:  # Each row then says as much about the noise, whatever its own weight.
                signs = np.sign(rows.weights)
                of_signs = total if is_flat else _total(plain_squares.after(block, signs))
                counted = _effective(total, of_signs)
            freedom = counted - found.rank
            freedom = np.where(freedom > 1e-9 * counted, freedom, np.nan)
            paths[0, at] = np.asarray(predictions.coefficients)
            paths[1, at, :, -size:] = found.standard_errors
            figures[:, at] = freedom, found.r_squared, found.residual_sd, n_eff
            if robust:
                robust.keep(at, Factor.unpacked(fit, size))
            usable[at] = is_complete(rows.values) & (rows.weights > 0)
    too_few = np.nonzero(figures[3] < least * (1 - 1e-12))
    paths[0, *too_few] = figures[:3, *too_few] = np.nan
    if not usable.all():
        faded = np.hstack([_faded(family, ages, usable) for family in weights.families])
        paths[:, faded] = np.nan
        figures[:, faded] = [[np.nan], [np.nan], [np.nan], [0]]  # As for an empty window.
    if robust:
        is_wanted = ~np.isnan(paths[0, ..., -size:])
        paths[1, ..., -size:], figures[0], lags_used = robust.of(errors, lags, is_wanted, progress)
    paths[1][np.isnan(paths[0])] = paths[1, ..., -size:][is_spoilt] = np.nan
    freedom, r_squared, residual_sd, n_eff = figures
    return Rolling(
        *map(data.shaped, (*paths, freedom, lags_used, r_squared, n_eff, residual_sd)),
        errors,
        tabulate(describe(recipe, ages)),
        backends.named(runner),
        data.without_values(),
        data.index,
        model.intercept,
    )


def _checked_errors(
    errors: str | None, lags: int | None, is_pooled_panel: bool
) -> tuple[str, int | None]:
    if errors is None:
        errors = "clustered" if is_pooled_panel else "classic"
    errors = choice("errors", errors, ("classic", "white", "newey-west", "clustered"))
    if errors == "clustered" and not is_pooled_panel:
        raise InputError(
            'errors="clustered" needs several series in one model; give series and pooled=True. '
            'To cluster by date alone, give errors="newey-west" and lags=0.'
        )
    if errors in ("classic", "white"):
        if lags is not None:
            raise InputError(
                f'lags is {lags!r:.60}, but {errors} errors have none; give errors="newey-west", '
                "or leave out lags. It adds no lagged features."
            )
        return errors, 0
    if lags is None:
        return errors, None
    return errors, int(number("lags", lags, whole(0, 2**40), "a whole number of dates, 0 or more"))


def _total(factors: Reals) -> Reals:
    """Give the sum of the weights in each packed factor."""
    return factors[..., 0].copy()


def _effective(total: Reals, squares: Reals) -> Reals:
    """Give Kish's effective number of rows, from the sums of their weights and of the squares."""
    return total**2 / np.where(squares > 0, squares, np.inf)


class _Factors:
    """Follows the packed factors through the blocks, under other row weights, if they are used."""

    def __init__(self, pipeline: Callable[[], PlainPipeline]) -> None:
        self._pipeline, self._state = pipeline, None

    def after(self, block: Block, weights: Reals) -> Reals:
        pipeline = self._pipeline()
        state = self._state or pipeline.init(pipeline.schema.count)
        block = block._replace(rows=block.rows._replace(weights=weights))
        self._state, output = pipeline.step(state, block, ["factors"])
        return np.asarray(output.predicted.rows_first().factors)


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
