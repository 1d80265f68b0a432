"""Section 5.1: the learning error of a linear model is of order p / n_eff."""

from dataclasses import dataclass

import numpy as np

from experiments.rates.measures import Memories, slope_against
from experiments.rates.report import REFERENCE, Report, near


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    feature_counts: tuple[int, ...]
    n_eff_for_counts: float
    features: int = 4
    family: str = "exponential"


SIZES = {
    "quick": Settings(40, (50, 5000, 5), (1, 4, 16), 500),
    "full": Settings(200, (100, 100_000, 13), (1, 2, 4, 8, 16, 32, 64), 3000),
}


def run(s: Settings, report: Report) -> None:
    by_memory, by_count = report.panels(
        (f"{s.features} features", "n_eff", "learning error"),
        (f"n_eff = {s.n_eff_for_counts:,.0f}", "coefficients, 1 + p", "learning error"),
    )
    memories = Memories.of(s.family, *s.n_eff)
    learning = memories.errors(s.replicates, features=s.features, seed=report.seed).learning
    report.curve(by_memory, "measured", memories.n_eff, learning)
    report.find("Slope against n_eff", slope_against(memories.n_eff), learning, *near(-1))

    one = Memories.of(s.family, s.n_eff_for_counts, s.n_eff_for_counts, 1)
    counts = 1 + np.array(s.feature_counts)
    learning = np.hstack(
        [one.errors(s.replicates, features=p, seed=report.seed).learning for p in s.feature_counts]
    )
    report.curve(by_count, "measured", counts, learning)
    report.find("Slope against the coefficients", slope_against(counts), learning, *near(1))
    by_memory.plot(
        memories.n_eff, (1 + s.features) / memories.n_eff, label="(1 + p) / n_eff", **REFERENCE
    )
    by_count.plot(counts, counts / one.n_eff, label="(1 + p) / n_eff", **REFERENCE)
