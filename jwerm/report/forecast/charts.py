"""A row's history and forecasts: as a full chart, and as a sketch that is quick to draw."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import nearest, quote
from jwerm.errors import InputError
from jwerm.horizons.outlook import Outlook
from jwerm.horizons.table.keys import WHOLE
from jwerm.report.forecast.view import View
from jwerm.report.plots import style
from jwerm.report.plots.chart import Chart, Panel, as_figure
from jwerm.report.plots.style import BLUE, INK, ORANGE, PALE_BLUES, Mark

HORIZONS_SHOWN, FEWEST_SHOWN = 4, 36
SKETCH_WIDTH, SKETCH_HEIGHT, MOST_SKETCHED = 300, 60, 150


class Course(NamedTuple):
    """What is drawn of one row. Each array has a value or NaN for each of the periods.

    Attributes:
        bands: The ends of the narrowest and the widest interval by level, widest first.
    """

    periods: Integers
    actual: Reals
    last_year: Reals
    forecast: Reals
    bands: dict[float, Float[np.ndarray, "2 periods"]]

    @classmethod
    def of(cls, view: View, row: int, levels: list[float]) -> "Course":
        ahead, earlier = view.ahead[row], view.earlier
        shown = max(HORIZONS_SHOWN * view.horizon, FEWEST_SHOWN)
        first = view.panel.first[view.members(row)].min(initial=ahead[0])
        periods = np.arange(max(ahead[0] - shown, first), ahead[-1] + 1)
        last_year = np.full(len(periods), np.nan)
        if earlier and earlier.is_last_year:
            last_year = view.history(row, periods - earlier.lag)

        def placed(values: Reals) -> Reals:
            past = np.full((*values.shape[:-1], len(periods) - view.horizon), np.nan)
            return np.concatenate([past, values[..., :-1]], axis=-1)

        bands = {level: placed(view.ends(level)[row]) for level in levels}
        return cls(
            periods, view.history(row, periods), last_year, placed(view.forecast[row]), bands
        )

    @property
    def extent(self) -> tuple[float, float]:
        values = np.vstack([self.actual, self.last_year, self.forecast, *self.bands.values()])
        values = values[np.isfinite(values)]
        return (values.min(), values.max()) if values.size else (0, 0)


def plot(outlook: Outlook, series: object) -> Figure:
    view = View(outlook)
    return as_figure([chart(view, view.whole if series is None else _row_of(view, series), 300)])


def chart(view: View, row: int, height: int) -> Chart:
    levels = [] if view.level is None else sorted({view.level, view.outlook.levels[-1]})[::-1]
    course, noun = Course.of(view, row, levels), view.periods.noun
    shades = dict(zip(levels[::-1], PALE_BLUES[1::-1], strict=False))
    has_last_year = not np.isnan(course.last_year).all()

    def draw(axes: Axes) -> None:
        x = style.time_axis(axes, view.periods.times[course.periods])
        style.value_axis(axes, *course.extent)
        for level, (low, high) in course.bands.items():
            if view.horizon > 1:
                axes.fill_between(x, low, high, color=shades[level], lw=0)
            else:
                axes.vlines(x[-1], low[-1], high[-1], color=shades[level], lw=8)
        lines = (course.last_year, ORANGE, "--", 1.1), (course.actual, INK, "-", 1.3)
        for values, colour, dashes, width in *lines, (course.forecast, BLUE, "-", 2):
            is_known = np.pad(~np.isnan(values), 1)
            is_lone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
            axes.plot(x, values, c=colour, ls=dashes, lw=width)
            axes.plot(x[is_lone], values[is_lone], "o", c=colour, ms=2 * width)

    legend = [Mark("actual", "line", INK), Mark("forecast", "line", BLUE)]
    legend += [Mark("a year before", "dashes", ORANGE)] if has_last_year else []
    legend += [Mark(f"{level:g}% range", "band", shade) for level, shade in shades.items()]
    title = f"{view.target or 'Value'} per {noun}"
    if row < view.panel.series:
        title += f", in {view.name(row)}" if view.is_panel else ""
    else:
        title += f", over {len(view.current):,} series"
        shown = view.panel.target[view.current, course.periods[0] :]
        is_partial = np.isnan(shown).any() or (
            has_last_year and view.earlier and view.earlier.lacking
        )
        title += f" (some earlier {noun}s lack some of them)" if is_partial else ""
    return Chart(f"The next {view.periods.horizon}", "", "", [Panel(title, draw, height)], legend)


def sketch(view: View, row: int) -> Markup:
    """Draw the same lines without axes. Matplotlib would take too long for hundreds of them."""
    course = Course.of(view, row, [] if view.level is None else [view.level])
    (low, high), at = course.extent, slice(-max(MOST_SKETCHED, 2 * view.horizon), None)
    x = np.linspace(2, SKETCH_WIDTH - 2, len(course.periods[at])).round().astype(int)

    def path(kind: str, x: Integers, values: Reals) -> str:
        part = (values - low) / (high - low) if high - low > 1e-9 * abs(high) else values * 0 + 0.5
        y, is_known = (SKETCH_HEIGHT - 2) - part * (SKETCH_HEIGHT - 4), ~np.isnan(values)
        starts = is_known & ~np.append(False, is_known[:-1])
        points = zip(*(own[is_known].tolist() for own in (x, y, starts)), strict=True)
        steps = "".join(
            f"M{a} {b:.0f}l0 0L{a} {b:.0f}" if new else f" {a} {b:.0f}" for a, b, new in points
        )
        return f'<path class="{kind}" d="{steps}"/>' if steps else ""

    ahead = slice(-view.horizon, None)
    around = np.append(x[ahead], x[ahead][::-1])
    paths = [
        path("range", around, np.append(lower[ahead], upper[ahead][::-1]))
        for lower, upper in course.bands.values()
    ]
    lines = {"year": course.last_year, "actual": course.actual, "ahead": course.forecast}
    paths += [path(kind, x, values[at]) for kind, values in lines.items()]
    box = f"0 0 {SKETCH_WIDTH} {SKETCH_HEIGHT}"
    return Markup(f'<svg viewBox="{box}" aria-hidden="true">{"".join(paths)}</svg>')


def _row_of(view: View, series: object) -> int:
    labels = view.labels[: view.panel.series]
    name = " / ".join(map(str, series)) if isinstance(series, tuple) else str(series)
    if name in labels:
        return labels.index(name)
    if name == WHOLE:
        return view.whole
    raise InputError(
        f"There is no series {quote(name)}; give one of the result's series, such as "
        f"{quote(labels[0])}, or leave it out for the total.{nearest(name, labels)}"
    )
