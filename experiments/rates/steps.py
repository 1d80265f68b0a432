"""Section 5.2: with ceil(n_eff ** (1/3)) steps, a Lipschitz truth is learnt at n_eff ** (-2/3)."""

from dataclasses import dataclass

import jwerm
from experiments.rates.measures import Memories, slope_against
from experiments.rates.report import Report, near, power_law


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    noises: tuple[float, ...]
    smoothness: float = 2  # Steps gain nothing past 1, and at 1 the waves are not quite Lipschitz.
    family: str = "exponential"


SIZES = {
    "quick": Settings(10, (50, 5000, 5), (1,)),
    "full": Settings(30, (100, 30_000, 11), (0.3, 1, 3)),
}


def run(s: Settings, report: Report) -> None:
    (axes,) = report.panels(("Step basis, one feature", "n_eff", "learning error"))
    memories, model = Memories.of(s.family, *s.n_eff), jwerm.Basis("step", limits=(0, 1))
    for noise in s.noises:
        process = {"features": 1, "smoothness": s.smoothness, "noise": noise, "seed": report.seed}
        learning = memories.errors(s.replicates, model, 4096, **process).learning
        report.curve(axes, f"noise {noise:g}", memories.n_eff, learning)
        power_law(axes, memories.n_eff, learning, -2 / 3)
        report.find(
            f"Slope, noise {noise:g}", slope_against(memories.n_eff), learning, *near(-2 / 3)
        )
