"""``jwerm combine``, its options and what it prints."""

from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from jwerm.cli.delivery import delivered
from jwerm.cli.options import (
    Columns,
    DateFormat,
    Decimal,
    Engine,
    File,
    Json,
    Missing,
    Out,
    Series,
    Sheet,
    Target,
    Time,
    Timezone,
    Weight,
    option,
)
from jwerm.cli.rewording import in_options, in_rows_of
from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm import Combination
    from jwerm.common.arguments import Features
    from jwerm.io import Table

_PHRASES = {
    "--features and --categories": "--forecasts",
    "--features": "--forecasts",
    " of forecasts holds": " holds",
    " of y holds": " holds",
}


@contextmanager
def _in_own_options() -> Generator[None]:
    """The reader knows the inputs as features."""
    try:
        with in_options():
            yield
    except InputError as error:
        text = str(error)
        for phrase, words in _PHRASES.items():
            text = text.replace(phrase, words)
        error.args = (text,)
        raise


@_in_own_options()
def combine(
    file: File,
    target: Target,
    forecasts: Annotated[
        list[str] | None, option("The columns to combine; by default, all usable ones.", "A,B")
    ] = None,
    time: Time = None,
    series: Series = None,
    memory: Annotated[str | None, option("Shares for each series, or shared.", "WHICH")] = None,
    weight: Weight = None,
    delay: Annotated[str, option("A target is known so much later: 1, 24, 2d.", "N")] = "1",
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Combine several forecasts of one target into one, with no look-ahead."""
    from jwerm import io

    io.check_outputs({"--out": out}, [file])

    import jwerm
    from jwerm.cli import arguments
    from jwerm.online.timeline import Timeline

    wait, named = (
        arguments.length(delay),
        arguments.names(",".join(forecasts) if forecasts else None),
    )
    timeline = Timeline.checked(wait, 1, pooled=False, memory=memory)
    table = io.read_table(
        file,
        target=target,
        features=arguments.with_others(named, [weight], target),
        time=time,
        series=series,
        **arguments.reading(missing, date_format, decimal, timezone, sheet, columns),
    )
    if table.doubt and timeline.counts_time:
        raise InputError(table.doubt)
    if table.series_name is None and memory:
        raise InputError("--memory is for panels; name the labels with --series.")
    rows = arguments.rows(table, {"sample_weight": weight})
    with in_rows_of(table):
        result = jwerm.combine(
            cast("Features", rows["X"]),
            rows["y"],
            wait,
            inputs=arguments.design(table, named, None, [])["features"],
            time=rows.get("time"),
            series=rows.get("series"),
            memory=memory,
            sample_weight=rows.get("sample_weight"),
            missing=arguments.missing(table),
            engine=engine,
        )
    with delivered(
        _as_json(table, result, wait) if json else _as_text(table, result, out), None, None
    ):
        if out is not None:
            shares = {
                f"share_{name}": own
                for name, own in zip(result.names, result.shares.T, strict=True)
            }
            io.write_forecasts(out, table, {"forecast": result.forecast, **shares})


def _as_text(table: "Table", result: "Combination", out: Path | None) -> str:
    from jwerm.cli import gaps, output

    notes = [f"Left out: {name!r}, which {reason}." for name, reason in table.left_out.items()]
    blocks = (
        [result.verdict(first_row=1), *output.wrapped([*notes, *table.notes])],
        output.forecast_lines(table, {"forecast": result.forecast}, gaps.to_forecast(table)),
        output.wrapped([f"The forecasts and the shares are in {out}."] if out else []),
    )
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _as_json(table: "Table", result: "Combination", delay: int | float | str) -> str:
    from jwerm.cli import gaps, output

    by_input = [
        {"input": name, **rival._asdict(), "gain": rival.gain._asdict()}
        | {"wild": output.records(table, {"value": table.features[name]}, wild.nonzero()[0])}
        for (name, rival), wild in zip(result.by_input.items(), result.wild.T, strict=True)
    ]
    wild_targets = result.wild_target.nonzero()[0]
    return output.dumped(
        {
            "rows": len(result.forecast),
            "target": table.target_name,
            "time": table.time_name,
            "series": table.series_name,
            "left_out": table.left_out | result.left_out,
            "notes": list(table.notes),
            "delay": delay,
            "loss": result.forecast_loss,
            "mean_loss": result.mean_loss,
            "gain": result.gain._asdict(),
            "by_input": by_input,
            "wild_targets": output.records(table, {"value": table.target}, wild_targets),
            "forecasts": output.records(
                table, {"forecast": result.forecast}, gaps.to_forecast(table)
            ),
        }
    )
