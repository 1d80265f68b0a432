"""Sentences on what a forecast made of its rows."""

import numpy as np

from jwerm.common.arrays import Flags
from jwerm.common.text import counted, listing, number
from jwerm.horizons.experts.window import outliers
from jwerm.horizons.plan import Plan
from jwerm.horizons.table.layout import Layout

_SERIES_AT_ONCE = 1024


def on_panel(layout: Layout, plan: Plan) -> list[str]:
    found = [
        *_on_series(layout, plan),
        _on_gaps(layout),
        _on_plans(layout),
        *_on_unseen_plans(layout),
        _on_outliers(layout, plan),
    ]
    return [sentence for sentence in found if sentence]


def on_features(layout: Layout) -> list[str]:
    kinds = {"Known ahead": layout.panel.ahead, "Used only through their past": layout.panel.past}
    return [f"{kind}: {listing(names)}." for kind, names in kinds.items() if names]


def is_live(plan: Plan) -> Flags:
    """Tell which series have a forecast for some period that the panel has not yet reached."""
    return (plan.panel.last >= 0) & (plan.panel.last + plan.horizon >= plan.panel.periods)


def _on_series(layout: Layout, plan: Plan) -> list[str]:
    panel, labels, end = (
        layout.panel,
        np.array(layout.keys.labels),
        layout.show(layout.panel.periods - 1),
    )
    left_out = "Each is forecast from its own last target, and is left out of the totals"
    kinds = {
        f"Late or ended, while the others reach {end}": (
            is_live(plan) & (panel.last < panel.periods - 1),
            left_out,
        ),
        f"Ended, at least a horizon before {end}": (~is_live(plan) & (panel.last >= 0), left_out),
        "With no target yet": (panel.last < 0, "A series needs one to be forecast"),
    }
    return [
        f"{kind}: {listing(labels[flags].tolist())} ({flags.sum():,} series). {outcome}."
        for kind, (flags, outcome) in kinds.items()
        if flags.any()
    ]


def _on_gaps(layout: Layout) -> str | None:
    panel = layout.panel
    spanned = (panel.last + 1 - panel.first).clip(0).sum()
    if not (gaps := int(spanned - np.count_nonzero(~np.isnan(panel.target)))):
        return None
    return (
        f"Within the series, {gaps:,} of {counted(int(spanned), 'period')} had no target. They "
        "count as unknown, and not as 0; if nothing happened in them, give them rows with a 0."
    )


def _on_plans(layout: Layout) -> str | None:
    panel = layout.panel
    current, lacking = panel.last == panel.periods - 1, {}
    for name, values in panel.ahead.items():
        if count := np.count_nonzero(np.isnan(values[current, panel.periods :])):
            lacking[name] = count
    if not lacking:
        return None
    return (
        f"The plans lack {counted(sum(lacking.values()), 'value')} of {listing(lacking)}. A flag "
        "then counts as 0, and any other feature keeps its latest value."
    )


def _on_unseen_plans(layout: Layout) -> list[str]:
    """Name the features whose plans the history can say little about."""
    panel, still, beyond = layout.panel, [], []
    for name, values in panel.ahead.items():
        past, plans = values[:, : panel.periods], values[:, panel.periods :]
        low, high = (end.reduce(past, axis=1, keepdims=True) for end in (np.fmin, np.fmax))
        if not (high > low).any():
            still += [name] * bool(((plans < low) | (plans > high)).any())
        else:
            margin = np.where(high > low, (high - low) / 2, np.inf)
            beyond += [name] * bool(((plans < low - margin) | (plans > high + margin)).any())
    kinds = {
        "move what never moved in the history, and so are taken to have no effect": still,
        "go far beyond their history, so their effect is a guess, and may be too small": beyond,
    }
    return [f"The plans for {listing(names)} {what}." for what, names in kinds.items() if names]


def _on_outliers(layout: Layout, plan: Plan) -> str | None:
    target = layout.panel.target
    parts = np.split(target, range(_SERIES_AT_ONCE, len(target), _SERIES_AT_ONCE))
    found = np.argwhere(np.vstack([outliers(plan, part, target.shape[1]) for part in parts]))
    if not len(found):
        return None
    series, period = found[found[:, 1].argmax()]
    place = f" in {layout.keys.labels[series]!r}" if len(target) > 1 else ""
    return (
        f"Set aside as far outside their series' range: {counted(len(found), 'target')}. The "
        f"latest is {number(target[series, period])} at {layout.show(period)}{place}."
    )
