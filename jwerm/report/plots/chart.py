"""A chart, described once, and laid out as a figure or as SVG for a page."""

import io
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jwerm.report.plots.key import drawable
from jwerm.report.plots.style import FONT, GREY, INK, LETTER, PIXELS, Mark, tidy

WIDTH = 960
"""The width of a row of panels, in pixels."""
NARROW = 328
"""The width of a phone's column in pixels, as the style sheet has it."""
_LINES = {"line": "-", "dashes": "--"}
_MARKERS = {"dot": "o", "ring": "o", "diamond": "D", "triangle": "^"}


class Panel(NamedTuple):
    """One pair of axes. Its words are kept out of ``draw``, so that a page can set them as text.

    Attributes:
        title: The words above the axes.
        draw: The function that draws on them.
        height: Their height in pixels.
        below: What the horizontal axis measures, unless that is plain.
        right: The pixels to keep free on that side.
    """

    title: str
    draw: Callable[[Axes], None]
    height: int
    below: str = ""
    right: int = 12


@dataclass(frozen=True)
class Chart:
    """Panels with the words that go with them.

    Attributes:
        title: The heading.
        finding: What the chart shows for these data.
        reading: How to read it.
        panels: The panels, row by row.
        legend: The entries of the legend that they share.
        across: How many panels stand in a row.
    """

    title: str
    finding: str
    reading: str
    panels: Sequence[Panel]
    legend: Sequence[Mark] = ()
    across: int = 1

    @property
    def row_heights(self) -> list[int]:
        """The height of each row of panels, in pixels."""
        return [panel.height for panel in self.panels[:: self.across]]


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def as_figure(charts: Sequence[Chart]) -> Figure:
    """Lay the charts out one below another."""
    heights = [75 + sum(height + 35 for height in chart.row_heights) for chart in charts]
    size = WIDTH / PIXELS, sum(heights) / PIXELS
    figure = NotebookFigure(figsize=size, dpi=110, layout="constrained", facecolor="white")
    grid = figure.add_gridspec(len(charts), height_ratios=heights)
    for at, chart in enumerate(charts):
        _lay_out(figure.add_subfigure(grid[at]), chart)
    return figure


def as_svg(panel: Panel, width: int, height: int, name: str) -> str:
    """Draw a panel as an element of a page, the same every time. ``name`` makes its ids unique."""
    with matplotlib.rc_context():
        matplotlib.rcParams.update(
            {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
        )
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["svg.hashsalt"] = name
        figure = Figure(figsize=(width / PIXELS, height / PIXELS))
        axes = figure.add_axes((50 / width, 0, 1 - (50 + panel.right) / width, 1))
        tidy(axes)
        panel.draw(axes)
        _fit_margins(axes, width, height, panel.right)
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata, transparent=True)
    return _compact(text.getvalue())


def _fit_margins(axes: Axes, width: int, height: int, right: int) -> None:
    """Leave room for the ticks' labels. A layout engine would draw everything twice for that."""
    x_format = axes.xaxis.get_major_formatter()
    y_format = axes.yaxis.get_major_formatter()
    labels = y_format.format_ticks(list(axes.get_yticks()))
    x_format.format_ticks(list(axes.get_xticks()))  # A formatter finds its offset in this call.
    left = max(46, 8 + LETTER * max(map(len, labels), default=0)) / width
    bottom = (42 if x_format.get_offset() else 26) / height
    top = (20 if y_format.get_offset() else 8) / height
    axes.set_position((left, bottom, 1 - left - right / width, 1 - bottom - top))


def _compact(svg: str) -> str:
    """Drop the prologue, the styles, the groups' ids, spare digits and white space."""
    _, _, from_box = svg.partition("viewBox=")
    attributes, _, body = from_box.partition(">")
    box, _, _ = attributes.partition(" xmlns")
    body = re.sub(r"<style.*?</style>|(?<=<g) id=\"[^\"]*\"", "", body, flags=re.DOTALL)
    body = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), body)
    body = re.sub(r"font(-family|-size)?: [^;\"]*;? ?", "", body)  # The page sets the type.
    body = re.sub(r">\s+<", "><", re.sub(r"\s*\n\s*", " ", body))
    return f'<svg viewBox={box} aria-hidden="true">{body.strip()}'


def _lay_out(part: SubFigure, chart: Chart) -> None:
    heights = chart.row_heights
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
        part.legend(
            handles=handles,
            loc="outside lower left",
            ncols=5 if len(handles) == 5 else 4,
            frameon=False,
            fontsize=FONT,
            labelcolor=INK,
        )


def _handle(mark: Mark) -> Patch | Line2D:
    if mark.shape == "band":
        return Patch(color=mark.colour, label=mark.label)
    line = _LINES.get(mark.shape, "")
    face = "white" if mark.shape == "ring" else mark.colour
    marker = _MARKERS.get(mark.shape)
    return Line2D([], [], c=mark.colour, ls=line, marker=marker, ms=5, mfc=face, label=mark.label)
