"""Example 4.7: under smooth drift the best n_eff scales as kappa ** (-2 / (2 nu + 1)).

Brown's weights cancel a straight drift. What then limits their memory is that the drift adds to the
noise of old rows, by (kappa * age) ** 2, so their best n_eff scales as 1 / kappa.
"""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from experiments.rates import regret
from experiments.rates.measures import Memories, lowest, slope_against
from experiments.rates.report import Report, near
from jwerm.common.arrays import Reals
from jwerm.simulate import Smooth


@dataclass(frozen=True)
class Settings:
    replicates: int
    exponents: tuple[float, ...]
    balance: tuple[float, float, int]  # For each kappa, the n_eff at which the two orders meet.
    around: tuple[float, float, int]  # Its grid of n_eff, as multiples of that.
    backtests: int
    backtest_rows: int
    features: int = 2


SIZES = {
    "quick": Settings(80, (1,), (40, 320, 2), (0.4, 5, 6), 4, 1000),
    "full": Settings(400, (0.25, 0.5, 0.75, 1), (50, 1600, 6), (0.25, 12, 12), 200, 10_000),
}


def run(s: Settings, report: Report) -> None:
    exponential, brown, backtest, *best = report.panels(
        (f"Exponential weights, nu = {s.exponents[-1]:g}", "n_eff", "excess risk"),
        ("Brown's weights, nu = 1", "n_eff", "excess risk"),
        regret.PANEL,
        *((f"Best n_eff: {name}", "kappa", "n_eff") for name in ("window", "exponential", "Brown")),
    )
    balance, curves = np.geomspace(*s.balance), []
    kappas = {nu: np.sqrt((1 + s.features) / balance ** (2 * nu + 1)) for nu in s.exponents}
    for nu in s.exponents:
        shown, theory = exponential if nu == s.exponents[-1] else None, -2 / (2 * nu + 1)
        curves.append(_sweep(s, report, "window", nu, kappas[nu], theory, best[0]))
        curves.append(_sweep(s, report, "exponential", nu, kappas[nu], theory, best[1], shown))
    if 0.5 in kappas:
        curves.append(_sweep(s, report, "Brown", 0.5, kappas[0.5], -1, best[2]))
    curves.append(_sweep(s, report, "Brown", 1, 1 / balance, -1, best[2], brown))
    name = "The shallowest U: its lower end over its minimum"
    report.find(name, _depth, np.hstack(curves), target=(1.1, None))
    for nu in s.exponents:
        process = {"features": s.features, "drift": Smooth(kappas[nu][len(balance) // 3], nu)}
        regret.plot(report, backtest, f"nu = {nu:g}", s.backtests, s.backtest_rows, **process)


def _sweep(
    s: Settings,
    report: Report,
    family: str,
    nu: float,
    kappas: Reals,
    theory: float,
    scaling: Axes,
    curves: Axes | None = None,
) -> Reals:
    """Excess risks of shape (replicates, kappas, memories)."""
    low, high, count = s.around
    grids = [Memories.of(family, low * n, high * n, count) for n in np.geomspace(*s.balance)]
    process = {"features": s.features, "points": 256, "seed": report.seed}
    excess = np.empty((s.replicates, len(kappas), count))
    for at, (kappa, grid) in enumerate(zip(kappas, grids, strict=True)):
        excess[:, at] = grid.errors(s.replicates, drift=Smooth(kappa, nu), **process).excess
        if curves is not None:
            report.curve(curves, f"kappa {kappa:.2g}", grid.n_eff, excess[:, at])

    def best(means: Reals) -> Reals:
        return np.array([lowest(grid.n_eff, mean) for grid, mean in zip(grids, means, strict=True)])

    slope, label = slope_against(kappas), f"nu = {nu:g}"
    name = f"Slope of the best n_eff against kappa, {family}, {label}"
    report.find(name, lambda means: slope(best(means)), excess, *near(theory))
    report.points(
        scaling, f"{label}, slope {theory:.2f}", kappas, best(np.nanmean(excess, 0)), theory
    )
    return excess


def _depth(curves: Reals) -> float:
    return (curves[:, [0, -1]].min(axis=1) / curves.min(axis=1)).min()
