"""The report of a backtest or of a forecast, as one HTML page."""

from jwerm.common.arguments import Path
from jwerm.common.atomic import replacing
from jwerm.errors import InputError
from jwerm.evaluation.findings import Result
from jwerm.report import summary, tables
from jwerm.report.changes import on_no_change
from jwerm.report.charts.view import ResultView
from jwerm.report.classes import page as classes_page
from jwerm.report.classes.page import Result as Classes
from jwerm.report.context import Context
from jwerm.report.figures import CHARTS
from jwerm.report.forecast import page as forecast_page
from jwerm.report.forecast.view import Result as Forecast
from jwerm.report.templates import drawings, template
from jwerm.report.verdict import Wording


def render(result: Result | Forecast | Classes, context: Context | None = None) -> str:
    """Give the report's HTML. The same run gives the same text.

    Args:
        result: What :func:`jwerm.backtest` or :func:`jwerm.forecast` returned.
        context: What to say of the data's origin, which a result does not know.

    Raises:
        InputError: If ``result`` is not that of a backtest or a forecast.
    """
    if not isinstance(result, Forecast | Result | Classes):
        raise InputError(
            f"result is a {type(result).__name__}; give what jwerm.backtest returns, or what "
            "jwerm.forecast does."
        )
    if context is None:
        context = Context()
    if not isinstance(context, Context):
        raise InputError(f"context is {context!r:.60}; give a jwerm.report.Context.")
    if isinstance(result, Forecast):
        return forecast_page.render(result.outlook, context)
    if isinstance(result, Classes):
        return classes_page.render(result._findings, context)
    view = ResultView(result)
    charts = {name: chart for name, make in CHARTS.items() if (chart := make(view))}
    return template("report.html").render(
        context=context,
        view=view,
        wording=Wording.of(view.findings),
        span=summary.span(view),
        figures=summary.key_figures(view),
        settings=[*summary.settings(view), *context.settings],
        columns=tables.columns(view.findings.schema, context),
        charts=charts,
        drawings={name: drawings(name, chart) for name, chart in charts.items()},
        awaited=tables.awaited(view),
        experts=tables.experts(view),
        no_change=on_no_change(view.findings),
        changes=tables.changes(view),
        by_series=tables.by_series(view),
        retraining=tables.retraining(view),
    )


def write(result: Result | Forecast | Classes, path: Path, context: Context | None = None) -> None:
    """Write the report to a file. After a failure, an earlier file is as it was.

    Args:
        result: What :func:`jwerm.backtest` or :func:`jwerm.forecast` returned.
        path: The file to write.
        context: What to say of the data's origin, which a result does not know.

    Raises:
        InputError: If ``result`` is of another kind, or the file cannot be written.
    """
    page = render(result, context).encode()
    with replacing(path) as file:
        file.write(page)
