"""Which model served each stream, along a shared clock."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jwerm.common.arrays import Integers
from jwerm.report.plots.key import Key, add_legend

NO_MODEL = -1
NO_ROWS = -2
OWN = "#4a4a4a"
NEITHER = "#dedede"
BINS = 250


class Lanes(NamedTuple):
    """For each stream and each bin of ``width`` steps, what served most of its rows.

    ``owners`` holds a stream and ``models`` one of that stream's models, or both hold ``NO_MODEL``
    or ``NO_ROWS``.
    """

    owners: Int[np.ndarray, "streams bins"]
    models: Int[np.ndarray, "streams bins"]
    width: int
    steps: int

    @classmethod
    def of(
        cls,
        steps: Sequence[Int[np.ndarray, " rows"]],
        served: Sequence[Int[np.ndarray, " rows"]],
        origins: Int[np.ndarray, " models"],
    ) -> "Lanes":
        """Bin a run's rows.

        Args:
            steps: For each stream, its rows' steps on the shared clock.
            served: For each stream, the model that served each row, or -1.
            origins: The stream of each model.
        """
        count = 1 + max(int(own.max(initial=0)) for own in steps)
        width = ceil(count / BINS)
        owners, models = np.full((2, len(steps), ceil(count / width)), NO_ROWS)
        for lane, (step, model) in enumerate(zip(steps, served, strict=True)):
            bins = step // width
            owner = np.append(origins, NO_MODEL)[model]
            _set_commonest(owners[lane], bins, owner)
            won = owners[lane, bins] == owner
            _set_commonest(models[lane], bins[won], model[won])
        return cls(owners, models, width, count)

    @property
    def lent(self) -> Integers:
        """The owner in each bin that another stream's model served."""
        streams = np.arange(len(self.owners))[:, None]
        return self.owners[(self.owners >= 0) & (self.owners != streams)]


def draw_serving(
    axes: Axes, lanes: Lanes, key: Key, neither: str, show: Callable[[int], str] | None = None
) -> None:
    """Draw a lane for each stream. ``neither`` names ``NO_MODEL``, and ``show`` writes a step."""
    count, bins = lanes.owners.shape
    picture = np.vstack([key.colours, to_rgba("white"), to_rgba(NEITHER)])[lanes.owners]
    picture[lanes.owners == np.arange(count)[:, None]] = to_rgba(OWN)
    for lane, (colours, models) in enumerate(zip(picture, lanes.models, strict=True)):
        extent = 0, bins * lanes.width, lane + 0.36, lane - 0.26
        axes.imshow(colours[None], aspect="auto", interpolation="nearest", extent=extent)
        at = np.flatnonzero(models >= 0)
        changes = at[np.diff(models[at], prepend=NO_MODEL) != 0]
        axes.vlines(changes * lanes.width, lane - 0.46, lane - 0.26, color="black", lw=0.7)

    axes.set(xlim=(0, lanes.steps), ylim=(count - 0.5, -0.6), ylabel="Stream")
    axes.set_yticks(range(count), key.labels, parse_math=False, fontsize=9 if count <= 20 else 7)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    ticks = MaxNLocator(5 if show else 6, integer=True).tick_values(0, lanes.steps)
    ticks = [int(tick) for tick in ticks if 0 <= tick < lanes.steps]
    axes.set_xticks(ticks, list(map(show or "{:,}".format, ticks)), fontsize=9)
    if show:
        label, unit = "Time, skipping gaps in which no stream has rows", "times"
    else:
        label, unit = "Step of the shared clock", "steps"
    if lanes.width > 1:
        label += f"\nEach slice of {lanes.width:,} {unit} shows what served most of its rows"
    axes.set_xlabel(label)
    axes.set_title("Which model served each stream", loc="left")

    handles = [
        Patch(color=OWN, label="the stream's own model"),
        *key.patches(lanes.lent),
        Patch(color=NEITHER, label=neither),
        Line2D([], [], c="black", ls="", marker="|", label="a different model takes over"),
    ]
    add_legend(axes, handles, "What had the most weight")


def _set_commonest(found: Integers, bins: Integers, values: Integers) -> None:
    """Set each bin that has rows to the commonest of their values, which are -1 or more."""
    span = values.max(initial=0) + 2
    pairs, counts = np.unique(bins * span + values + 1, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    at, first = np.unique(pairs // span, return_index=True)
    found[at] = pairs[first] % span - 1
