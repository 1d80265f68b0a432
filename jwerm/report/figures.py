"""A backtest's charts, by name and as one figure."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from matplotlib.figure import Figure

from jwerm.errors import InputError
from jwerm.evaluation.findings import Result
from jwerm.report.charts import coefficients, forecasts, gain, memory
from jwerm.report.charts.view import ResultView
from jwerm.report.plots.chart import Chart, as_figure

View = TypeVar("View")
CHARTS: dict[str, Callable[[ResultView], Chart | None]] = {
    "memory": memory.errors,
    "gain": gain.chart,
    "path": memory.path,
    "forecasts": forecasts.chart,
    "coefficients": coefficients.chart,
}


def plot(result: Result, which: tuple[str, ...], series: object) -> Figure:
    """Draw the named charts one below the other, or with no names, all that the result has."""
    return drawn(CHARTS, ResultView(result, series), which)


def drawn(
    makers: Mapping[str, Callable[[View], Chart | None]], view: View, which: tuple[str, ...]
) -> Figure:
    """Do the same with the charts of any kind of result."""
    for name in which:
        if not (isinstance(name, str) and name in makers):
            raise InputError(
                f"There is no plot {name!r:.60}; choose among {', '.join(map(repr, makers))}."
            )
    charts = {name: makers[name](view) for name in which or makers}
    if missing := [name for name in which if charts[name] is None]:
        raise InputError(
            f"This run has no {missing[0]} to plot; leave the names out for the plots that it has."
        )
    return as_figure([chart for chart in charts.values() if chart])
