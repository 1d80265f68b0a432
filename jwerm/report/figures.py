"""A backtest's charts, by name and as one figure."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from jwerm.errors import InputError
from jwerm.evaluation.findings import Result
from jwerm.report.charts import coefficients, forecasts, gain, memory
from jwerm.report.charts.run import Run
from jwerm.report.plots.chart import Chart, as_figure

CHARTS: dict[str, Callable[[Run], Chart | None]] = {
    "memory": memory.errors,
    "gain": gain.chart,
    "path": memory.path,
    "forecasts": forecasts.chart,
    "coefficients": coefficients.chart,
}


def plot(result: Result, which: tuple[str, ...], series: Any) -> Figure:
    """The named charts, one below the other; or all that this run has."""
    for name in which:
        if not (isinstance(name, str) and name in CHARTS):
            raise InputError(
                f"There is no plot {name!r:.60}; choose among {', '.join(map(repr, CHARTS))}."
            )
    run = Run(result, series)
    charts = {name: CHARTS[name](run) for name in which or CHARTS}
    if missing := [name for name in which if charts[name] is None]:
        raise InputError(
            f"This run has no {missing[0]} to plot; leave the names out for the plots that it has."
        )
    return as_figure([chart for chart in charts.values() if chart])
