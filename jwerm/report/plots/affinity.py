"""The affinity matrix of models, by cluster."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy.cluster.hierarchy import leaves_list, linkage

from jwerm.common.arrays import Integers, Reals
from jwerm.common.text import counted
from jwerm.report.plots.key import Key, add_legend

OUTLINE = "#e4002b"


def draw_affinity(
    axes: Axes,
    matrix: Float[np.ndarray, "models models"],
    clusters: Int[np.ndarray, " models"],
    origins: Int[np.ndarray, " models"],
    key: Key,
) -> None:
    """Draw the matrix with each cluster outlined, and each model's stream in the margins."""
    if not (count := len(matrix)):
        axes.set_axis_off()
        message = "No model was shared, so there are no affinities to show."
        axes.text(0.5, 0.5, message, ha="center", va="center", transform=axes.transAxes)
        return
    order = _order(matrix, clusters)
    _, sizes = np.unique(clusters, return_counts=True)
    image = axes.imshow(
        matrix[np.ix_(order, order)],
        cmap="Greys",
        vmin=0,
        vmax=1,
        extent=(0, count, count, 0),
        interpolation="nearest",
    )
    for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
        outline = Rectangle((start, start), size, size, fill=False, ec=OUTLINE, lw=1.5, zorder=3)
        axes.add_patch(outline).set_clip_on(False)
    axes.set(xticks=[], yticks=[], anchor="W")

    colours = key.colours[origins[order]]
    left = axes.inset_axes((-0.06, 0, 0.045, 1))
    below = axes.inset_axes((0, -0.06, 1, 0.045))
    for margin, strip in (left, colours[:, None]), (below, colours[None]):
        margin.imshow(strip, aspect="auto", interpolation="nearest")
        margin.set(xticks=[], yticks=[], frame_on=False)
    below.set_xlabel("One row and one column for each model")

    bar = axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.035, 1)))
    bar.set_ticks([0, 0.5, 1], labels=["0: unlike", "0.5", "1: alike"])
    handles = [Rectangle((0, 0), 1, 1, fill=False, ec=OUTLINE, lw=1.5, label="a cluster")]
    add_legend(axes, [*key.patches(origins), *handles], "In the margins", left=1.35)
    axes.set_title(
        f"Affinity of {counted(count, 'shared model')}, in {counted(len(sizes), 'cluster')}",
        loc="left",
    )


def _order(matrix: Reals, clusters: Integers) -> Integers:
    """Order the models by cluster, and within each so that like models are neighbours."""
    if len(matrix) == 1:
        return np.zeros(1, np.int64)
    tree = linkage(1 - matrix[np.triu_indices_from(matrix, 1)], "average", optimal_ordering=True)
    order = leaves_list(tree)
    return order[clusters[order].argsort(kind="stable")]
