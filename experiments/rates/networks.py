"""Section 5.3: ReLU networks learn smoothness s in d features at n_eff ** (-2s / (2s + d)).

A network that overfits short memories has a steep slope too. So the figure has absolute errors, and
each is trained again for four times as long. The upper half of the range gets a slope of its own.
"""

from dataclasses import dataclass

import jwerm
from experiments.rates.measures import Memories, slope_against
from experiments.rates.report import TOLERANCE, Report, power_law


@dataclass(frozen=True)
class Settings:
    replicates: int
    n_eff: tuple[float, float, int]
    pairs: tuple[tuple[float, int], ...]
    steps: int
    batch_size: int = 128
    depth: int = 2
    size_constant: float = 12
    weight_decay: float = 0  # The theory is of the plain minimiser.
    noise: float = 0.5
    family: str = "exponential"


SIZES = {
    "quick": Settings(3, (50, 5000, 3), ((2, 1),), 1000),
    "full": Settings(24, (100, 10_000, 7), ((1, 1), (2, 1), (1, 2), (2, 2), (2, 3), (3, 4)), 4000),
}


def run(s: Settings, report: Report) -> None:
    panels = report.panels(
        *((f"s = {a:g}, d = {d}", "n_eff", "learning error") for a, d in s.pairs)
    )
    memories = Memories.of(s.family, *s.n_eff)
    for axes, (smoothness, features) in zip(panels, s.pairs, strict=True):
        theory = -2 * smoothness / (2 * smoothness + features)
        process = {"features": features, "smoothness": smoothness, "noise": s.noise}
        for steps in (s.steps, 4 * s.steps):
            model = jwerm.MLP(
                depth=s.depth,
                steps=steps,
                batch_size=s.batch_size,
                seed=report.seed,
                weight_decay=s.weight_decay,
                smoothness=smoothness,
                size_constant=s.size_constant,
            )
            learning = memories.errors(
                s.replicates, model, 4096, seed=report.seed, **process
            ).learning
            report.curve(axes, f"{steps:,} steps", memories.n_eff, learning)
            name = f"Slope, {axes.get_title()}, {steps:,} steps"
            report.find(
                name, slope_against(memories.n_eff), learning, theory, (None, theory + TOLERANCE)
            )
        upper = slice(len(memories.n_eff) // 2, None)
        name = f"Slope over the upper half of the range, {axes.get_title()}, {steps:,} steps"
        report.find(name, slope_against(memories.n_eff[upper]), learning[:, upper], theory)
        power_law(axes, memories.n_eff, learning, theory)
