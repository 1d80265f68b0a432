"""Splits a backtest's gain among its causes, by the best single expert that may use each."""

import numpy as np
from jaxtyping import Float, Int

from jwerm.evaluation.scores import Losses
from jwerm.online.families.families import LAYER_HALF_LIFE, Cause
from jwerm.online.recipe import Recipe

NAMES = "shrinkage", "persistence", "drift", "nonlinearity"
NOTABLE_SHARE = 0.05
"""Of a naive forecast in the mix."""


def split(
    gain: float,
    losses: Float[np.ndarray, " experts"],
    causes: Int[np.ndarray, " experts"],
    repeats: bool,
    has_trend: bool,
) -> dict[str, float]:
    """Split a gain over the first expert, which is full history, in proportion to what each saves.

    Shrinkage is what an expert saves with none of the causes. Nonlinearity is the larger of what it
    saves alone and what it saves beside all the others. Of persistence and drift, each of which can
    imitate the other, the one that then saves more alone has first claim on the rest.

    Args:
        repeats: Whether the mix leans on the last value or on seasonal naive. What it gains over
            every single expert is then put down to persistence.
        has_trend: Whether a feature rises or falls with time. A curve in that can imitate drift,
            so nonlinearity then has first claim only if it saves more alone than forgetting does.
    """

    def best(allowed: Cause) -> float:
        return float(np.nanmin(losses[causes & ~allowed.value == 0]))

    still, linear = best(Cause.NONE), best(Cause.PERSISTENT | Cause.DRIFTING | Cause.SLOW)
    nonlinear, least = best(Cause.NONLINEAR | Cause.SLOW), best(~Cause.NONE)
    alone = 0 if has_trend and linear < nonlinear else best(Cause.SLOW) - nonlinear
    nonlinearity = max(alone, linear - least)
    rest = still - least - nonlinearity

    persistent = best(Cause.NONLINEAR | Cause.SLOW | Cause.PERSISTENT)
    drifting = best(Cause.NONLINEAR | Cause.SLOW | Cause.DRIFTING)
    second = min(min(persistent, drifting) - least, rest)
    persistence = min(nonlinear - persistent, rest) if persistent < drifting else second
    parts = np.array([losses[0] - still, persistence, rest - persistence, nonlinearity]).clip(0)
    if repeats:
        parts[NAMES.index("persistence")] += max(least - (1 - gain) * losses[0], 0)
    if not (gain > 0 and parts.sum() > 0):  # That is the price of being ready for drift.
        parts = np.array([name == "drift" for name in NAMES], float)
    shares = (parts / parts.sum()).tolist()
    return {name: gain * own if own else 0.0 for name, own in zip(NAMES, shares, strict=True)}


def is_mostly_nonlinear(sources: dict[str, float]) -> bool:
    """Tell whether forgetting's part is small enough to be only a curve that the layer missed."""
    return sources["nonlinearity"] > 3 * max(sources["drift"] + sources["persistence"], 0)


def of_grid(
    recipe: Recipe, ordinary: Losses, half_lives: Float[np.ndarray, " grid"]
) -> tuple[Float[np.ndarray, " experts"], Int[np.ndarray, " experts"]]:
    """Give the losses and the causes of full history, the schemes and the naive forecasts."""
    causes = np.where(half_lives < LAYER_HALF_LIFE, Cause.DRIFTING.value, Cause.SLOW.value)
    causes[half_lives == np.inf] = Cause.NONE.value
    persistence = recipe.model.settings(recipe.seeds).get("persistence", np.zeros(1))
    causes[np.resize(persistence, len(causes)) > 0] |= Cause.PERSISTENT.value
    naive = {name: own for name, own in ordinary.baselines.items() if name != "full history"}
    repeats = [(Cause.NONE if name == "mean" else Cause.PERSISTENT).value for name in naive]
    losses = ordinary.schemes[recipe.baseline], ordinary.schemes[: len(causes)], [*naive.values()]
    return np.hstack(losses), np.hstack([Cause.NONE.value, causes, repeats])
