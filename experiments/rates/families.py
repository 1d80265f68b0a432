"""With no drift, weights matter through n_eff alone: three families fall on one curve."""

from dataclasses import dataclass

from experiments.rates.measures import Memories
from experiments.rates.report import REFERENCE, Report

FAMILIES = ("window", "exponential", "Brown")


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    features: int = 4


SIZES = {"quick": Settings(200, (100, 400, 3)), "full": Settings(1500, (100, 10_000, 9))}


def run(s: Settings, report: Report) -> None:
    absolute, relative = report.panels(
        (f"Linear, {s.features} features", "n_eff", "learning error"),
        ("Over the common curve", "n_eff", "learning error · n_eff / (1 + p)"),
    )
    relative.set_yscale("linear")
    relative.axhspan(0.85, 1.15, color="0.93", label="within 15%")
    for family in FAMILIES:
        memories = Memories.of(family, *s.n_eff)
        learning = memories.errors(s.replicates, features=s.features, seed=report.seed).learning
        common = (1 + s.features) / memories.n_eff
        report.curve(absolute, family, memories.n_eff, learning)
        report.curve(relative, family, memories.n_eff, learning / common)
        name = f"Largest relative gap from (1 + p) / n_eff, {family}"
        report.find_gap(name, learning / common - 1, 0.15)
    absolute.plot(memories.n_eff, common, label="(1 + p) / n_eff", **REFERENCE)
