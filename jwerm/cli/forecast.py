"""``jwerm forecast`` and its options."""

from contextlib import nullcontext
from dataclasses import asdict
from typing import Annotated

import typer

from jwerm.cli.delivery import check_outputs, delivered, require_save
from jwerm.cli.options import (
    About,
    AllowGap,
    Categories,
    Columns,
    DateFormat,
    Decimal,
    Features,
    File,
    Future,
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
    TotalsOut,
    option,
)
from jwerm.cli.rewording import in_options, in_rows_of
from jwerm.common import atomic
from jwerm.errors import InputError

_LAGS = "Further earlier values to use: 1,52. Another column's: price:1."


@in_options("forecast")
def forecast(
    context: typer.Context,
    file: File,
    horizon: Annotated[int, option("How many steps to forecast.", "N")],
    target: Target = "y",
    time: Time = None,
    series: Series = None,
    future: Future = None,
    season: Annotated[str, option("Its length in steps: 52, 24,168 or none.", "N")] = "auto",
    level: Annotated[str, option("Prediction intervals, in per cent.", "80,95")] = "80,95",
    features: Features = None,
    categories: Categories = None,
    lags: Annotated[str | None, option(_LAGS, "1,7")] = None,
    calendar: Annotated[str | None, option("Holidays to use: holidays:US.", "TERMS")] = None,
    current: Annotated[str | None, option("Compare with your forecast's column.", "COL")] = None,
    score_from: Annotated[str | None, option("The first time to score.", "TIME")] = None,
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    totals_out: TotalsOut = None,
    report: Report = None,
    about: About = "",
    save: Save = None,
    reach: Reach = None,
    allow_gap: AllowGap = False,
    json: Json = False,
) -> None:
    """Forecast each series for the next steps, and backtest that from earlier origins."""
    outputs = {"--out": out, "--totals-out": totals_out, "--report": report, "--save": save}
    require_save(reach, save)
    check_outputs(outputs, [file, future])

    import jwerm
    from jwerm import io
    from jwerm.cli import arguments, forecast_output, plans
    from jwerm.horizons.settings import Settings
    from jwerm.io.timing.given import read_time

    seasons, levels = arguments.seasons(season), arguments.levels(level)
    named, backs = (
        arguments.features(features),
        Settings.checked(horizon, seasons, levels, lags).lags,
    )
    # An update that came during the run would be overwritten, so it waits for the new state.
    with atomic.locked(save, wait=True) if save else nullcontext():
        others = [current, *(name for name, _ in backs)]
        table = io.read_table(
            file,
            target=target,
            features=arguments.with_others(named, others, target),
            time=time,
            series=series,
            categories=arguments.names(categories) or (),
            usual_names=True,
            **arguments.reading(missing, date_format, decimal, timezone, sheet, columns),
        )
        if table.doubt:
            raise InputError(table.doubt)
        current = current and arguments.column(table, "--current", current)
        planned = plans.read(future, table.layout, decimal, current) if future else None
        forecaster = jwerm.MultiStepForecaster(
            horizon=horizon,
            season=seasons,
            level=levels,
            calendar=calendar,
            missing=arguments.missing(table),
            reach=arguments.length(reach or "auto") if save else 0,
            **arguments.design(table, named, categories, backs),
        )
        with in_rows_of(table, planned):
            result = forecaster.backtest(
                **arguments.table_rows(table),
                future=planned and plans.columns(planned),
                current=current,
                score_from=None
                if score_from is None
                else read_time(table, "--score-from", score_from),
                allow_gap=allow_gap,
            )
        forecaster.file_layout_ = asdict(table.layout)
        notes = [*table.notes, *plans.notes(planned)]
        run = forecast_output.Run(result, table, notes, current)
        text = forecast_output.as_json(run) if json else forecast_output.as_text(run, outputs)
        with delivered(text, forecaster, save):
            forecast_output.write(context, run, outputs, about)
