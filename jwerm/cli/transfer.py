"""``jwerm transfer`` and its options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jwerm.cli import devices as spread
from jwerm.cli.delivery import delivered
from jwerm.cli.options import (
    AllowGap,
    Columns,
    DateFormat,
    Decimal,
    Engine,
    Features,
    Json,
    Missing,
    Out,
    Save,
    Sheet,
    Target,
    Time,
    Timezone,
    option,
)
from jwerm.cli.rewording import in_options
from jwerm.common import atomic
from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.models.named import ModelChoice

_CLOCK = (
    "calendar puts the streams in order by their times, and is the default if they have any. "
    "rows starts them together and advances them row for row."
)
_MODEL = "linear, svr, step, spline, fourier, polynomial, relu, mlp or trees."


@spread.shared
@in_options("transfer")
def transfer(
    files: Annotated[list[Path], typer.Argument(help="One file for each stream.")],
    target: Target,
    time: Time = None,
    features: Features = None,
    clock: Annotated[str | None, option(_CLOCK, "WHICH")] = None,
    delay: Annotated[str, option("A target is known so much later: 1, 24, 2d.", "N")] = "1",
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
    seed: Annotated[int, option("For relu, mlp, trees and the random distance.", "N")] = 0,
    missing: Missing = None,
    date_format: DateFormat = None,
    decimal: Decimal = None,
    timezone: Timezone = None,
    sheet: Sheet = None,
    columns: Columns = None,
    out: Out = None,
    plot: Annotated[
        Path | None,
        option("Draw the models' affinity, and which served when: PNG, SVG or PDF.", "FILE"),
    ] = None,
    save: Save = None,
    allow_gap: AllowGap = False,
    json: Json = False,
    engine: Engine = "auto",
    devices: spread.Devices = None,
) -> None:
    """Forecast several streams, one a file, that share their models."""
    from jwerm import io
    from jwerm.cli import arguments, streams, transfer_output

    if spread.is_first(devices):
        suffixes = {"--plot": (".png", ".svg", ".pdf"), "--save": (".npz",)}
        io.check_outputs({"--out": out, "--plot": plot, "--save": save}, files, suffixes)

    from jwerm.cli.transfer_update import remember
    from jwerm.transfer import Forecaster
    from jwerm.transfer.running import feed
    from jwerm.transfer.streams import StreamError

    forecaster = Forecaster(
        detector,
        selection,
        window,
        preset=preset,
        model=_base_model(model),
        delay=arguments.length(delay),
        distance=distance,
        pool=pool,
        sender_filter=sender_filter,
        seed=seed,
        engine=engine,
        devices=spread.read(devices),
    )
    found = streams.read(
        files,
        clock,
        target=target,
        features=arguments.features(features),
        time=time,
        **arguments.reading(missing, date_format, decimal, timezone, sheet, columns),
    )
    if save is not None and found.clock != "calendar":
        raise InputError(
            "--save needs the calendar clock, so that new rows can be told from repeats; give "
            "every file a time column, and leave out --clock rows."
        )

    remember(forecaster, found.tables)
    try:
        result = feed(forecaster, found.pairs, found.times, allow_gap=allow_gap or save is None)
    except StreamError as error:
        raise InputError(f"{found.files[error.stream]}: {error.cause}") from None
    if not spread.is_first(devices):
        return

    if json:
        text = transfer_output.as_json(found, result, arguments.length(delay), engine)
    else:
        text = transfer_output.as_text(found, result, out, plot, save)
    with delivered(text, forecaster, save):
        if out is not None:
            io.write_streams(out, found.tables, result.predictions)
        if plot is not None:
            from jwerm.transfer.plots import overview

            with atomic.replacing(plot) as file:
                overview(result, found.calendar()).savefig(file, format=plot.suffix[1:].lower())


def _base_model(name: str | None) -> "ModelChoice":
    """``linear`` and ``svr`` are the two presets' own models."""
    from jwerm.transfer.settings import Settings

    preset = {"linear": "default", "svr": "paper"}.get((name or "").strip().lower())
    return name if preset is None else Settings.of(preset).model
