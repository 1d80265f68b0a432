"""``jwerm transfer`` and its options."""

from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import typer

from jwerm.atomic import replacing
from jwerm.cli.options import (
    DateFormat,
    Decimal,
    Engine,
    Features,
    Json,
    Out,
    Target,
    Time,
    Timezone,
    option,
)
from jwerm.errors import InputError

_CLOCK = (
    "calendar puts the streams in order by their times, and is the default if they have any. "
    "rows starts them together and advances them row for row."
)
_MODEL = "linear, svr, step, spline, fourier, polynomial, mlp or trees."


def transfer(
    files: Annotated[list[Path], typer.Argument(help="CSV or Parquet files, one for each stream.")],
    target: Target,
    time: Time = None,
    features: Features = None,
    clock: Annotated[str | None, option(_CLOCK, "WHICH")] = None,
    preset: Annotated[
        str, option("default, or paper for the method as published.", "NAME")
    ] = "default",
    detector: Annotated[str, option("adwin, repro or awpro.", "NAME")] = "adwin",
    selection: Annotated[
        str, option("none, p-thresh, mi-thresh, cs-thresh or cs-clust.", "NAME")
    ] = "cs-clust",
    window: Annotated[int, option("The rows that a model is trained on.", "N")] = 90,
    model: Annotated[str | None, option(_MODEL, "NAME")] = None,
    distance: Annotated[str, option("conceptual, predictions or random.", "NAME")] = "conceptual",
    pool: Annotated[
        int | None, option("The most models kept to share; 64 unless given.", "N")
    ] = None,
    sender_filter: Annotated[
        bool, typer.Option("--sender-filter", help="Send one model of each cluster only.")
    ] = False,
    seed: Annotated[int, option("For mlp, trees and the random distance.", "N")] = 0,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    out: Out = None,
    plot: Annotated[
        Path | None,
        option("Draw the models' affinity, and which served when: PNG, SVG or PDF.", "FILE"),
    ] = None,
    json: Json = False,
    engine: Engine = "auto",
) -> None:
    """Forecast several streams, one a file, that share their models."""
    from jwerm import tables
    from jwerm.cli import arguments, streams, transfer_output

    for file in files:
        if out is not None:
            tables.check_output(out, file)
        if plot is not None:
            tables.check_output(plot, file, (".png", ".svg", ".pdf"))
    found = streams.read(
        files,
        clock,
        target=target,
        features=arguments.names(features),
        time=time,
        date_format=date_format,
        decimal=decimal,
        timezone=timezone,
    )

    from jwerm.transfer import run

    try:
        result = run(
            found.pairs,
            detector,
            selection,
            window,
            preset=preset,
            model=_base_model(model),
            time=found.times,
            distance=distance,
            pool=pool,
            sender_filter=sender_filter,
            seed=seed,
            engine=engine,
        )
    except InputError as error:
        raise found.by_file(error) from None

    # Whatever can fail, bar the writes themselves, comes before the first of them.
    picture = BytesIO()
    if plot is not None:
        from jwerm.transfer.plots import overview

        overview(result, found.calendar()).savefig(picture, format=plot.suffix[1:].lower())
    if json:
        text = transfer_output.as_json(found, result, engine)
    else:
        text = transfer_output.as_text(found, result, out, plot)
    if out is not None:
        tables.write_streams(out, found.tables, result.predictions)
    if plot is not None:
        with replacing(plot) as file:
            file.write(picture.getvalue())
    print(text)


def _base_model(name: str | None) -> Any:
    """``linear`` and ``svr`` are the two presets' own models."""
    from jwerm.transfer.settings import Settings

    preset = {"linear": "default", "svr": "paper"}.get((name or "").strip().lower())
    return name if preset is None else Settings.of(preset).model
