"""The paper's claims, counted over every set of streams and every detector."""

import numpy as np

from experiments.markdown import print_header, print_row
from experiments.transfer.measures import ALONE, CONCEPTUAL, DEFAULT, DEFAULT_ALONE, SINGLY, Cell

MARGIN = 0.02  # Of R², within which two results count as equal.


def report(cells: list[Cell]) -> None:
    rules = dict.fromkeys(cell.rule for cell in cells)
    r2, cost = (
        {rule: np.array([getattr(c, name) for c in cells if c.rule == rule]) for rule in rules}
        for name in ("r2", "calculations")
    )
    overfits, culls = r2["none"] < r2[ALONE] - MARGIN, ("p-thresh", "mi-thresh", *CONCEPTUAL)
    columns = [
        f"Of the {overfits.sum()} runs that overfit without culling",
        f"Of all {len(overfits)} runs",
    ]
    print_header(
        f"Does culling prevent overfitting? Worse than the detector alone by {MARGIN}",
        "Rule",
        columns,
    )
    for rule in (*culls, *(f"{rule}, random" for rule in CONCEPTUAL)):
        worse = r2[rule] < r2[ALONE] - MARGIN
        print_row(rule, map(str, (worse[overfits].sum(), worse.sum())))

    columns = [
        "Better",
        f"Within {MARGIN}",
        "Worse",
        "Median gap in R²",
        "Median ratio of calculations",
    ]
    print_header(
        "Do the conceptual rules match MI-Thresh, and beat random bases?", "Runs in which", columns
    )
    pairs = [(rule, rival) for rule in CONCEPTUAL for rival in ("mi-thresh", f"{rule}, random")]
    for rule, rival in [
        *pairs,
        (DEFAULT, "mi-thresh"),
        (DEFAULT, SINGLY),
        (DEFAULT, DEFAULT_ALONE),
    ]:
        gap, spent = r2[rule] - r2[rival], cost[rival] > 0
        counts = np.histogram(gap, [-np.inf, -MARGIN, MARGIN, np.inf])[0][::-1]
        ratio = f"{np.median(cost[rule][spent] / cost[rival][spent]):.2f}" if spent.any() else ""
        print_row(f"{rule} against {rival}", [*map(str, counts), f"{np.median(gap):+.3f}", ratio])
