"""Which model served each stream, along a shared clock."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from jwerm.common.arrays import Integers
from jwerm.report.plots.key import Key, add_legend

NO_MODEL, NO_ROWS = -1, -2
OWN, NEITHER = "#4a4a4a", "#dedede"
BINS = 250


class Lanes(NamedTuple):
    """For each stream and each bin of ``width`` steps, what served most of its rows.

    ``owners`` holds a stream and ``models`` one of that stream's models, or both hold ``NO_MODEL``
    or ``NO_ROWS``.
    """

    owners: Integers
    models: Integers
    width: int
    steps: int

    @classmethod
    def of(
        cls, steps: Sequence[Integers], served: Sequence[Integers], origins: Integers
    ) -> "Lanes":
        """From each row's step and model, by stream; and each model's stream."""
        count = 1 + max(int(own.max(initial=0)) for own in steps)
        width = -(-count // BINS)
        owners, models = np.full((2, len(steps), -(-count // width)), NO_ROWS)
        for lane, (step, model) in enumerate(zip(steps, served, strict=True)):
            bins, owner = step // width, np.append(origins, NO_MODEL)[model]
            _set_commonest(owners[lane], bins, owner)
            won = owners[lane, bins] == owner
            _set_commonest(models[lane], bins[won], model[won])
        return cls(owners, models, width, count)

    @property
    def lent(self) -> Integers:
        """The owner in each bin that another stream's model served."""
        return self.owners[(self.owners >= 0) & (np.arange(len(self.owners)) != self.owners.T).T]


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
    label = (
        "Time, skipping gaps in which no stream has rows" if show else "Step of the shared clock"
    )
    unit = "times" if show else "steps"
    binned = f"\nEach slice of {lanes.width:,} {unit} shows what served most of its rows" * (
        lanes.width > 1
    )
    axes.set_xlabel(label + binned)
    axes.set_title("Which model served each stream", loc="left")

    handles = [Patch(color=OWN, label="the stream's own model"), *key.patches(lanes.lent)]
    handles += [Patch(color=NEITHER, label=neither)]
    change = Line2D([], [], c="black", ls="", marker="|", label="a different model takes over")
    add_legend(axes, [*handles, change], "What had the most weight")


def _set_commonest(found: Integers, bins: Integers, values: Integers) -> None:
    """Set each bin that has rows to the commonest of their values, which are -1 or more."""
    span = values.max(initial=0) + 2
    pairs, counts = np.unique(bins * span + values + 1, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    at, first = np.unique(pairs // span, return_index=True)
    found[at] = pairs[first] % span - 1
