"""Proposition 4.3 (ii): dependence, even polynomial, costs a factor of K_rho and no slope."""

from dataclasses import dataclass

import numpy as np

from experiments.rates.measures import Memories, slope_against
from experiments.rates.report import Report, near
from jwerm import theory


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    ratio: float = 0.8
    exponent: float = 2.5  # The beta coefficients then fall as lag ** -1.5, as section 4.3 asks.
    span: float = 5
    features: int = 4
    family: str = "exponential"


SIZES = {"quick": Settings(60, (50, 5000, 5)), "full": Settings(300, (100, 30_000, 11))}


def run(s: Settings, report: Report) -> None:
    absolute, relative = report.panels(
        (f"Linear, {s.features} features", "n_eff", "learning error"),
        ("The cost of dependence", "n_eff", "learning error · n_eff / (1 + p)"),
    )
    relative.set(yscale="linear", ylim=(0, 15))
    memories = Memories.of(s.family, *s.n_eff)
    profiles = {
        "independent": theory.Independent(),
        "geometric": theory.Geometric(s.ratio),
        "polynomial": theory.Polynomial(s.exponent, s.span),
    }
    for name, profile in profiles.items():
        process = {"features": s.features, "mixing": profile, "seed": report.seed}
        learning = memories.errors(s.replicates, **process).learning
        scaled = learning * memories.n_eff / (1 + s.features)
        report.curve(absolute, name, memories.n_eff, learning)
        colour = report.curve(relative, name, memories.n_eff, scaled)
        report.find(f"Slope, {name}", slope_against(memories.n_eff), learning, *near(-1))
        if name != "independent":
            k_rho = theory.k_rho(profile)
            relative.axhline(
                k_rho, color=colour, linestyle="--", linewidth=1, label=f"K_rho, {name}"
            )
            report.find(f"Mean cost over K_rho, {name}", np.mean, scaled / k_rho)
