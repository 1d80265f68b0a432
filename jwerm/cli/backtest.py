"""``jwerm backtest`` and its options."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from jwerm.cli import devices as spread
from jwerm.cli.delivery import check_outputs, delivered, require_save
from jwerm.cli.options import (
    About,
    AllowGap,
    Categories,
    Columns,
    DateFormat,
    Decimal,
    Engine,
    Features,
    File,
    Json,
    Missing,
    Out,
    Reach,
    Report,
    Save,
    Series,
    Sheet,
    Target,
    Time,
    Timezone,
    Weight,
    option,
)
from jwerm.cli.rewording import in_options, in_rows_of
from jwerm.common import atomic
from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.common.arguments import DeviceChoice

_LAGS = "Earlier targets as features: 1,7 or 1-3 or 24h. Another column's: price:1."
_CALENDAR = "auto, or any of hour, weekday, weekend, month, season, holidays:US."
_MODEL = (
    "linear, kalman, step, spline, fourier, polynomial, relu, mlp or trees. A lasso is "
    "linear:l1=1,10 and a portfolio linear:bounds=0,1:total=1:intercept=no."
)
REPORTED_LEVEL = 90.0


class _TimeOptions(TypedDict):
    pooled: bool
    memory: str | None
    delay: int | float | str
    refit_every: int | float | str


class _Settings(_TimeOptions):
    """The arguments of the library that do not depend on the file."""

    model: str | None
    loss: str | None
    seed: int
    select: str
    level: list[float]
    calendar: str | None
    engine: str
    devices: "DeviceChoice"


@spread.shared
@in_options()
def backtest(
    context: typer.Context,
    file: File,
    target: Target,
    time: Time = None,
    features: Features = None,
    categories: Categories = None,
    lags: Annotated[str | None, option(_LAGS, "1,7")] = None,
    calendar: Annotated[str | None, option(_CALENDAR, "TERMS")] = None,
    series: Series = None,
    model: Annotated[str | None, option(_MODEL, "NAME")] = None,
    loss: Annotated[
        str | None,
        option(
            "squared, logistic, multinomial, poisson, gamma, absolute, huber:2 or pinball:0.9.",
            "NAME",
        ),
    ] = None,
    score: Annotated[str | None, option("Score by another loss, or by zero-one.", "NAME")] = None,
    seed: Annotated[int, option("For the default's layer, relu, mlp and trees.", "N")] = 0,
    pooled: Annotated[bool, typer.Option("--pooled", help="Fit one model to all series.")] = False,
    memory: Annotated[str | None, option("Choose it per series, or shared.", "WHICH")] = None,
    weight: Weight = None,
    delay: Annotated[str, option("A target is known so much later: 1, 24, 2d.", "N")] = "1",
    refit_every: Annotated[str, option("Refit only so often: 100, 7d.", "N")] = "auto",
    select: Annotated[str, option("mix, leader or gradient.", "NAME")] = "mix",
    level: Annotated[str | None, option("Prediction intervals, in per cent.", "80,95")] = None,
    current_window: Annotated[str | None, option("Compare with the window you use.", "N")] = None,
    current_half_life: Annotated[str | None, option("Or with your half-life.", "N")] = None,
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    weights_out: Annotated[
        Path | None, option("Write recommended sample weights, as CSV or Parquet.", "FILE")
    ] = None,
    coefficients_out: Annotated[
        Path | None, option("Write each row's coefficients and their turnover.", "FILE")
    ] = None,
    report: Report = None,
    about: About = "",
    save: Save = None,
    reach: Reach = None,
    allow_gap: AllowGap = False,
    checkpoint: Annotated[Path | None, option("Save progress here, and resume.", "FILE")] = None,
    json: Json = False,
    engine: Engine = "auto",
    devices: spread.Devices = None,
) -> None:
    """Find how much history to remember, and forecast every row with no look-ahead."""
    outputs = {
        "--out": out,
        "--weights-out": weights_out,
        "--coefficients-out": coefficients_out,
        "--report": report,
        "--save": save,
    }
    require_save(reach, save)
    if spread.is_first(devices):
        check_outputs(outputs, [file])

    import jwerm
    from jwerm import io
    from jwerm.cli import arguments, classes, coefficients, output, reporting
    from jwerm.data.design.lags import read_lags
    from jwerm.losses import Logistic, require_loss
    from jwerm.online.timeline import Timeline
    from jwerm.persist.checkpoint import Checkpoint

    levels, current = arguments.levels(level), arguments.current(current_window, current_half_life)
    trained_on = require_loss("--loss", loss or "squared")
    has_classes = trained_on.predicts_classes
    compared = {"--current-window": current_window, "--current-half-life": current_half_life}
    for unfit in "--weights-out", "--coefficients-out", *compared:
        if has_classes and (outputs | compared)[unfit]:
            raise InputError(f"{unfit} is not for the multinomial loss; leave it out.")
    keep = [] if coefficients_out is None else ["mix_coefficients"]
    if report and level is None:
        is_chance = has_classes or isinstance(trained_on, Logistic)
        levels = [] if is_chance else [REPORTED_LEVEL]
    timing = _TimeOptions(
        pooled=pooled,
        memory=memory,
        delay=arguments.length(delay),
        refit_every=arguments.length(refit_every),
    )
    timeline = Timeline.checked(**timing)
    settings = _Settings(
        **timing,
        model=model,
        loss=loss,
        seed=seed,
        select=select,
        level=levels,
        calendar=calendar,
        engine=engine,
        devices=spread.read(devices),
    )

    named, backs = arguments.features(features), read_lags(lags)
    # An update that came during the run would be overwritten, so it waits for the new state.
    lock = atomic.locked(save, wait=True) if save and spread.is_first(devices) else nullcontext()
    # The checkpoint is kept until the outputs are written.
    with Checkpoint.kept(checkpoint, file, *filter(None, outputs.values())) as saving, lock:
        table = io.read_table(
            file,
            target=target,
            features=arguments.with_others(named, [weight, *(name for name, _ in backs)], target),
            time=time,
            series=series,
            categories=arguments.names(categories) or (),
            classes=has_classes,
            **arguments.reading(missing, date_format, decimal, timezone, sheet, columns),
        )
        table = classes.labelled(table, None)
        lengths = [
            *map(arguments.length, filter(None, (current_window, current_half_life))),
            *(b for _, b in backs),
        ]
        if table.doubt and (
            save or calendar or timeline.counts_time or any(isinstance(v, str) for v in lengths)
        ):
            raise InputError(table.doubt)
        if table.series_name is None and (pooled or memory):
            raise InputError("--pooled and --memory are for panels; name the labels with --series.")
        arguments.require_targets(table, loss=loss, score=score)
        rows = arguments.rows(table, {"sample_weight": weight})
        chosen = arguments.design(table, named, categories, backs)

        forecaster, codes = None, arguments.missing(table)
        with in_rows_of(table):
            if save is None:
                result = jwerm.backtest(
                    **rows,
                    **settings,
                    **chosen,
                    missing=codes,
                    score=score,
                    current=current,
                    keep=keep,
                    checkpoint=saving,
                )
            else:
                forecaster = jwerm.Forecaster(
                    **settings,
                    **chosen,
                    missing=codes,
                    score_by=score,
                    reach=arguments.length(reach or "auto"),
                )
                result = forecaster.backtest(
                    **rows, current=current, keep=keep, checkpoint=saving, allow_gap=allow_gap
                )
                forecaster.file_layout_ = asdict(table.layout)
        if not spread.is_first(devices):
            return

        if isinstance(result, jwerm.ClassBacktest):
            chances = classes.columns(result.classes, result.probabilities)
            if json:
                text = classes.as_json(table, result, chances)
            else:
                text = classes.as_text(table, result, chances, outputs)
            with delivered(text, forecaster, save):
                if out is not None:
                    io.write_forecasts(out, table, chances)
                if report is not None:
                    read = classes.reading(table, result)
                    jwerm.report.write(result, report, reporting.described(context, read, about))
            return

        forecasts = output.columns(result.forecast, result.interval, levels)
        if json:
            text = output.as_json(table, result, forecasts, timing["delay"])
        else:
            text = output.as_text(
                table, result, forecasts, outputs, coefficients.lines(table, result)
            )
        with delivered(text, forecaster, save):
            if out is not None:
                io.write_forecasts(out, table, forecasts)
            if weights_out is not None:
                io.write_forecasts(weights_out, table, {"sample_weight": result.sample_weight})
            if coefficients_out is not None:
                io.write_forecasts(coefficients_out, table, coefficients.columns(result))
            if report is not None:
                used = output.uses(table, result), output.left_out(table, result)
                read = reporting.Reading(table, *used, output.notes(table, result))
                described = reporting.described(context, read, about, list(result.coverage))
                jwerm.report.write(result, report, described)
