"""A run's result as one figure."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from jwerm.report.plots.affinity import draw_affinity
from jwerm.report.plots.key import Key
from jwerm.report.plots.serving import Lanes, draw_serving

if TYPE_CHECKING:
    from jwerm.transfer.result import Transfer


def overview(result: "Transfer", show: Callable[[int], str] | None = None) -> Figure:
    """The affinities by cluster, above which model served when. ``show`` writes a step's time."""
    count, places = len(result.names), {name: k for k, name in enumerate(result.names)}
    origins = np.array([places[name] for name in result.models.stream], np.int64)
    models, matrix, clusters = result.affinity()
    lanes = Lanes.of(result.steps, result.served, origins)
    key = Key(result.names, np.bincount(np.append(lanes.lent, origins[models]), minlength=count))

    inches = [4.4 if len(models) else 0.6, max(1.2 + min(0.45 * count, 4), 1.2 + 0.15 * count, 3)]
    width = 10 + 0.16 * max(map(len, key.labels))  # Names stand on both sides of the lanes.
    figure = Figure(figsize=(width, sum(inches)), dpi=120, layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=inches)
    top, bottom = (figure.add_subfigure(grid[k]).add_subplot() for k in range(2))
    draw_affinity(top, matrix, clusters, origins[models], key)
    neither = "no model yet" if result.settings.as_published else "jwerm's adaptive forecasts"
    draw_serving(bottom, lanes, key, neither, show)
    return figure
