"""Accuracy and cost against the number of streams."""

import numpy as np
from matplotlib.figure import Figure

from experiments.transfer.measures import ALONE, DEFAULT, DEFAULT_ALONE, Cell
from jwerm.transfer.settings import SELECTIONS

PANELS = {
    "1 - R² (lower is better)": lambda cell: 1 - cell.r2,
    "models in the meta-learner": lambda cell: cell.models_used,
    "metric calculations for each stream": lambda cell: cell.calculations / cell.streams,
}


def against_streams(cells: list[Cell]) -> Figure:
    figure = Figure((13, 3.8), layout="constrained")
    for axes, (label, shown) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for colour, rule in enumerate((*SELECTIONS, DEFAULT, ALONE, DEFAULT_ALONE)):
            own = [cell for cell in cells if (cell.part, cell.rule) == ("streams", rule)]
            counts, values = [cell.streams for cell in own], np.array([shown(cell) for cell in own])
            style = "--" if rule in (ALONE, DEFAULT_ALONE) else ".-"
            axes.plot(
                counts, np.where(values > 0, values, np.nan), style, color=f"C{colour}", label=rule
            )
        axes.set(xlabel="streams", ylabel=label, xscale="log", yscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)
    return figure
