"""The report of a backtest of classes, as one HTML page."""

from typing import Protocol, runtime_checkable

import numpy as np

import jwerm
from jwerm.common.text import counted, number, shortened
from jwerm.data.classes import in_sorted_order
from jwerm.report import tables
from jwerm.report.charts.view import LONGEST_NAME
from jwerm.report.classes import verdict
from jwerm.report.classes.charts import CHARTS
from jwerm.report.classes.verdict import ClassFindings
from jwerm.report.context import Context
from jwerm.report.phrases import relative
from jwerm.report.summary import KeyFigure, spelt
from jwerm.report.templates import drawings, template

_MOST_SERIES = 500


@runtime_checkable
class Result(Protocol):
    """What a report reads of a `ClassBacktest`."""

    probabilities: np.ndarray
    _findings: ClassFindings


def render(found: ClassFindings, context: Context) -> str:
    charts, notes = {name: make(found) for name, make in CHARTS.items()}, verdict.notes(found)
    target = found.schema.target_name
    return template("classes/classes.html").render(
        context=context,
        target=target and shortened(target, LONGEST_NAME),
        span=[counted(found.rows, "row"), f"classes: {found.classes:,}"],
        giveaways=notes[: found.giveaways],
        headline=verdict.headline(found),
        figures=_key_figures(found),
        alternatives=verdict.table(found),
        charts=charts,
        drawings={name: drawings(name, chart) for name, chart in charts.items()},
        by_class=_by_class(found),
        by_series=_by_series(found),
        notes=[verdict.leading(found), *notes[found.giveaways :]],
        columns=tables.columns(found.schema, context),
        settings=[*_settings(found), *context.settings],
    )


def _key_figures(found: ClassFindings) -> list[KeyFigure]:
    own, whole = found.losses["forecast"], found.losses["full history"]
    return [
        KeyFigure("Right class", _percent(found.accuracies["forecast"]), "of the time"),
        KeyFigure("Repeating the last", _percent(found.accuracies["last class"]), "of the time"),
        KeyFigure("Against full history", relative(own, whole), "log loss"),
        KeyFigure("Forecasts checked", f"{found.scored:,}", "against what then happened"),
    ]


def _by_class(found: ClassFindings) -> list[list[str]]:
    trail, labels = found.trail, found.schema.classes or ()
    hits = trail.weights * (trail.actual == trail.forecast)
    rows, came, named, right = (
        np.bincount(codes, weights, len(labels))
        for codes, weights in (
            (trail.actual, None),
            (trail.actual, trail.weights),
            (trail.forecast, trail.weights),
            (trail.actual, hits),
        )
    )
    with np.errstate(invalid="ignore"):
        recall, precision = right / came, right / named
    cells = (
        [_name(labels[k]), f"{rows[k]:,}", _percent(recall[k]), _percent(precision[k])]
        for k in in_sorted_order(found.schema)
    )
    return [["Class", "Scored rows", "Recall", "Precision"], *cells]


def _by_series(found: ClassFindings) -> list[list[str]] | None:
    """List the scored series, from the least accurate. An empty row stands for those left out."""
    if found.by_series is None:
        return None
    scored = found.by_series[found.by_series.rows > 0]
    shown = scored[scored.accuracy.argsort(kind="stable")[:_MOST_SERIES]]
    cells = (
        [_name(own.series), f"{own.rows:,}", number(own.loss), _percent(own.accuracy)]
        for own in shown
    )
    rest = [[]] if len(scored) > len(shown) else []
    return [["Series", "Scored rows", "Log loss", "Accuracy"], *cells, *rest]


def _settings(found: ClassFindings) -> list[tuple[str, str]]:
    recipe = found.recipe
    return [
        ("Schemes", spelt(recipe.weights)),
        ("Model", spelt(recipe.model)),
        ("Loss", recipe.loss.name),
        ("Timing", str(found.timeline)),
        ("Version", f"jwerm {jwerm.__version__}"),
    ]


def _name(label: object) -> str:
    is_whole = isinstance(label, float) and label.is_integer()
    return shortened(f"{label:.0f}" if is_whole else str(label), LONGEST_NAME)


def _percent(share: float) -> str:
    return "\N{EN DASH}" if np.isnan(share) else f"{share:.1%}"
