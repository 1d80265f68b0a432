"""A run's result as one figure."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure

from jwerm.common.arrays import Integers, Reals
from jwerm.evaluation.schemes import Records
from jwerm.report.plots.affinity import draw_affinity
from jwerm.report.plots.key import Key
from jwerm.report.plots.serving import Lanes, draw_serving
from jwerm.transfer.settings import Settings


class PlottedRun(Protocol):
    """What the figure reads of a `Transfer`."""

    names: list[str]
    settings: Settings
    steps: list[Int[np.ndarray, " rows"]]
    served: list[Int[np.ndarray, " rows"]]
    models: Records

    def affinity(self) -> tuple[Integers, Reals, Integers]: ...


def overview(result: PlottedRun, show: Callable[[int], str] | None = None) -> Figure:
    """Draw the affinities by cluster above which model served when.

    Args:
        result: The run to draw.
        show: A function that writes the time of a step. By default the steps are numbered.
    """
    count = len(result.names)
    places = {name: place for place, name in enumerate(result.names)}
    origins = np.array([places[name] for name in result.models.stream], np.int64)
    models, matrix, clusters = result.affinity()
    lanes = Lanes.of(result.steps, result.served, origins)
    key = Key(result.names, np.bincount(np.append(lanes.lent, origins[models]), minlength=count))

    top_inches = 4.4 if len(models) else 0.6
    bottom_inches = max(1.2 + min(0.45 * count, 4), 1.2 + 0.15 * count, 3)
    width = 10 + 0.16 * max(map(len, key.labels))  # Names stand on both sides of the lanes.
    figure = Figure(figsize=(width, top_inches + bottom_inches), dpi=120, layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[top_inches, bottom_inches])
    top, bottom = (figure.add_subfigure(grid[k]).add_subplot() for k in range(2))
    draw_affinity(top, matrix, clusters, origins[models], key)
    neither = "no model yet" if result.settings.as_published else "jwerm's adaptive forecasts"
    draw_serving(bottom, lanes, key, neither, show)
    return figure
