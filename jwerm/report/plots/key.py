"""The names and colours by which figures tell streams apart."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from jwerm.common.arrays import Integers
from jwerm.common.text import printable, shortened
from jwerm.report.plots.style import BLUE, GREEN, ORANGE, PINK, RED

COLOURS = BLUE, ORANGE, GREEN, RED, PINK, "#56b4e9", "#f0e442", "#7b3fb5"
OTHERS = "#c9b18f"
LONGEST = 28


class Key:
    """The streams with the most ``weight`` get a colour each, and the rest share one.

    Attributes:
        labels: The names, short and drawable. Draw them with ``parse_math=False``.
        colours: Each stream's colour, as red, green, blue and alpha.
    """

    def __init__(self, names: Sequence[str], weight: Int[np.ndarray, " streams"]) -> None:
        self.labels = [drawable(name) for name in names]
        self._named = np.sort(np.argsort(-weight, kind="stable")[: len(COLOURS)])
        self.colours = to_rgba_array([OTHERS] * len(names))
        self.colours[self._named] = to_rgba_array(COLOURS[: len(self._named)])

    def patches(self, streams: Integers) -> list[Patch]:
        """Make a legend's entries for these streams."""
        named = np.intersect1d(streams, self._named)
        # A label that began with the name would be hidden if the name began with an underscore.
        found = [
            Patch(color=self.colours[k], label=f"a model of stream {self.labels[k]}") for k in named
        ]
        if np.setdiff1d(streams, named).size:
            found.append(Patch(color=OTHERS, label="a model of any other stream"))
        return found


def add_legend(axes: Axes, handles: Sequence[Artist], title: str, left: float = 1.01) -> None:
    """Put a legend to the right of the axes, with no label read as mathematics."""
    legend = axes.legend(
        handles=handles,
        title=title,
        loc="upper left",
        bbox_to_anchor=(left, 1),
        borderaxespad=0,
        frameon=False,
        alignment="left",
        fontsize=9,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def drawable(name: str, longest: int = LONGEST) -> str:
    """Shorten a name, and spell out the letters that the fonts lack and would draw as boxes."""
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in font_manager.FontProperties().get_family()
    ]
    text = "".join(
        c if any(font.get_char_index(ord(c)) for font in fonts) else ascii(c)[1:-1]
        for c in printable(name)
    )
    return shortened(text, longest)
