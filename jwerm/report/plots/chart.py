"""A chart, described once, and laid out as a figure or as SVG for a page."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jwerm.report.plots.key import drawable
from jwerm.report.plots.style import FONT, GREY, INK, LETTER, PIXELS, Mark, tidy

WIDTH = 960
"""Of a row of panels, in pixels."""
_MARKERS = {"dot": "o", "ring": "o", "diamond": "D", "triangle": "^"}


class Panel(NamedTuple):
    """One pair of axes. Its words are kept out of ``draw``, so that a page can set them as text."""

    title: str
    draw: Callable[[Axes], None]
    height: int  # In pixels.
    below: str = ""  # What the horizontal axis measures, unless that is plain.
    right: int = 12  # The pixels to keep free on that side.


@dataclass(frozen=True)
class Chart:
    title: str
    finding: str  # What it shows here,
    reading: str  # and how to read it.
    panels: Sequence[Panel]
    legend: Sequence[Mark] = ()
    across: int = 1


class Sheet(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()


def as_figure(charts: Sequence[Chart]) -> Figure:
    rows = [chart.panels[:: chart.across] for chart in charts]
    heights = [75 + sum(panel.height + 35 for panel in row) for row in rows]
    size = WIDTH / PIXELS, sum(heights) / PIXELS
    figure = Sheet(figsize=size, dpi=110, layout="constrained", facecolor="white")
    grid = figure.add_gridspec(len(charts), height_ratios=heights)
    for at, chart in enumerate(charts):
        _lay_out(figure.add_subfigure(grid[at]), chart)
    return figure


def as_svg(panel: Panel, width: int, height: int, name: str) -> str:
    """An element to go inside a page. It is the same every time; ``name`` makes its ids unique."""
    settings: Any = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with matplotlib.rc_context(settings | {"svg.fonttype": "none", "svg.hashsalt": name}):
        figure = Figure(figsize=(width / PIXELS, height / PIXELS))
        axes = figure.add_axes((50 / width, 0, 1 - (50 + panel.right) / width, 1))
        tidy(axes)
        panel.draw(axes)
        # A layout engine would draw it all twice over.
        labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
        left = max(46, 8 + LETTER * max(map(len, labels), default=0)) / width
        axes.xaxis.get_major_formatter().format_ticks(list(axes.get_xticks()))
        below, above = (
            bool(a.get_major_formatter().get_offset()) for a in (axes.xaxis, axes.yaxis)
        )
        bottom, top = (26 + 16 * below) / height, (8 + 12 * above) / height
        axes.set_position((left, bottom, 1 - left - panel.right / width, 1 - bottom - top))
        nothing = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=nothing, transparent=True)
    return _compact(text.getvalue())


def _compact(svg: str) -> str:
    box, _, body = svg.partition("viewBox=")[2].partition(">")
    body = re.sub(r"<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", body, flags=re.DOTALL)
    body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), body)
    body = re.sub(r"font(-family|-size)?: [^;\"]*;? ?", "", body)  # The page sets the type.
    body = re.sub(r">\s+<", "><", re.sub(r"\s*\n\s*", " ", body))
    return f'<svg viewBox={box.partition(" xmlns")[0]} aria-hidden="true">{body.strip()}'


def _lay_out(part: SubFigure, chart: Chart) -> None:
    heights = [panel.height for panel in chart.panels[:: chart.across]]
    grid = part.add_gridspec(len(heights), chart.across, height_ratios=heights)
    part.suptitle(chart.title, x=0.01, ha="left", size=FONT + 3, weight="bold", color=INK)
    for at, panel in enumerate(chart.panels):
        axes = part.add_subplot(grid[at], facecolor="white")
        tidy(axes)
        panel.draw(axes)
        title = textwrap.fill(drawable(panel.title, 120), 120 // chart.across)
        axes.set_title(title, loc="left", size=FONT, color=INK, parse_math=False, usetex=False)
        axes.set_xlabel(panel.below, size=FONT, color=GREY)
    if chart.legend:
        handles = list(map(_handle, chart.legend))
        style = {"frameon": False, "fontsize": FONT, "labelcolor": INK}
        part.legend(
            handles=handles, loc="outside lower left", ncols=5 if len(handles) == 5 else 4, **style
        )


def _handle(mark: Mark) -> Patch | Line2D:
    if mark.shape == "band":
        return Patch(color=mark.colour, label=mark.label)
    line = {"line": "-", "dashes": "--"}.get(mark.shape, "")
    face = "white" if mark.shape == "ring" else mark.colour
    marker = _MARKERS.get(mark.shape)
    return Line2D([], [], c=mark.colour, ls=line, marker=marker, ms=5, mfc=face, label=mark.label)
