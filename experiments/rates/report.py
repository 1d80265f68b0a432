"""What one experiment found: its figure, the curves in it, and each quantity against its target."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import jwerm
from experiments.rates.measures import Interval, bootstrap, largest
from jwerm.common.arrays import Reals

Target = tuple[float | None, float | None]
TOLERANCE = 0.1
REFERENCE = {"color": "black", "linestyle": "--", "linewidth": 1}


@dataclass(frozen=True)
class Finding:
    name: str
    measured: Interval
    theory: float | None
    target: Target | None

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        (low, high), value = self.target, self.measured.value
        return bool((low is None or value >= low) and (high is None or value <= high))

    def cells(self) -> list[str]:
        low, high = self.target or (None, None)
        match low, high:
            case None, None:
                target = ""
            case None, _:
                target = f"≤ {high:.3g}"
            case _, None:
                target = f"≥ {low:.3g}"
            case _:
                target = f"{low:.3g} to {high:.3g}"
        return [
            "{:#.3g} ({:#.3g} to {:#.3g})".format(*self.measured),
            "" if self.theory is None else f"{self.theory:.3g}",
            target,
            {None: "", True: "met", False: "MISSED"}[self.met],
        ]


class Report:
    def __init__(self, name: str, size: str, settings: object, seed: int) -> None:
        self.name, self.size, self.settings, self.seed = name, size, settings, seed
        self.findings: list[Finding] = []
        self._curves: list[dict[str, object]] = []
        self._figure, self._start = Figure(layout="constrained"), time.perf_counter()

    def panels(self, *labels: tuple[str, str, str]) -> list[Axes]:
        """One for each (title, x label, y label), on logarithmic axes."""
        columns = min(3, len(labels))
        rows = -(-len(labels) // columns)
        self._figure.set_size_inches(4.3 * columns, 3.5 * rows)
        for place, (title, x, y) in enumerate(labels, 1):
            axes = self._figure.add_subplot(rows, columns, place, xscale="log", yscale="log")
            axes.set(xlabel=x, ylabel=y)
            axes.set_title(title, fontsize=11)
            axes.grid(alpha=0.25)
            axes.tick_params(axis="x", which="minor", labelbottom=False)
        return self._figure.axes

    def curve(self, axes: Axes, label: str, x: ArrayLike, draws: Reals, **style: object) -> str:
        """Plot the mean over replicates, in a band of two standard errors. Returns its colour."""
        fitted = np.isfinite(draws).sum(axis=0)
        mean, error = np.nanmean(draws, axis=0), np.nanstd(draws, axis=0, ddof=1) / fitted**0.5
        (line,) = axes.plot(x, mean, label=label, **{"marker": "."} | style)
        low = mean - 2 * error
        low = low.clip(mean / 10) if axes.get_yscale() == "log" else low
        axes.fill_between(x, low, mean + 2 * error, color=line.get_color(), alpha=0.2, linewidth=0)
        self._keep(axes, label, x=x, mean=mean, standard_error=error, no_fit=len(draws) - fitted)
        return to_hex(line.get_color())

    def points(self, axes: Axes, label: str, x: Reals, y: Reals, exponent: float) -> None:
        """Plot estimates, with a line of the theory's slope."""
        axes.plot(x, y, "o", label=label)
        power_law(axes, x, y[None], exponent, label=False)
        self._keep(axes, label, x=x, y=y)

    def _keep(self, axes: Axes, label: str, **numbers: Iterable[float]) -> None:
        short = {k: [float(f"{v:.5g}") for v in values] for k, values in numbers.items()}
        self._curves.append({"panel": axes.get_title(), "label": label} | short)

    def find(
        self,
        name: str,
        statistic: Callable[[Reals], float],
        draws: Reals,
        theory: float | None = None,
        target: Target | None = None,
    ) -> None:
        """Record a statistic of the mean over replicates, which are the first axis of ``draws``."""
        self.findings.append(Finding(name, bootstrap(statistic, draws), theory, target))

    def find_gap(self, name: str, gaps: Reals, allowed: float) -> None:
        """Record the largest of several mean gaps that the theory puts at 0."""
        self.findings.append(Finding(name, largest(gaps), 0, (None, allowed)))

    def write(self, folder: Path) -> None:
        for axes in self._figure.axes:
            entries = {
                name: line for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
            }
            axes.legend(entries.values(), entries, fontsize=8, frameon=False)
        self._figure.savefig(folder / f"{self.name}.png", dpi=90)
        record = {
            "experiment": self.name,
            "size": self.size,
            "seed": self.seed,
            "jwerm": jwerm.__version__,
            "seconds": round(time.perf_counter() - self._start, 1),
            "settings": asdict(self.settings),
            "findings": [
                asdict(finding) | {"measured": finding.measured._asdict(), "met": finding.met}
                for finding in self.findings
            ],
            "curves": self._curves,
        }
        (folder / f"{self.name}.json").write_text(_one_entry_a_line(record), encoding="utf-8")


def near(theory: float) -> tuple[float, Target]:
    return theory, (theory - TOLERANCE, theory + TOLERANCE)


def power_law(
    axes: Axes, x: Sequence[float] | Reals, draws: Reals, exponent: float, label: bool = True
) -> None:
    """Draw the theory's slope through the middle of a curve; the theory fixes no height."""
    shape = np.asarray(x, float) ** exponent
    height = np.exp(np.log(np.nanmean(draws, axis=0) / shape).mean())
    axes.plot(x, height * shape, label=f"slope {exponent:.2f}" * label, **REFERENCE)


def _one_entry_a_line(record: dict[str, object]) -> str:
    def spelt(value: object) -> str:
        value = json.loads(json.dumps(value), parse_constant=lambda _: None)  # JSON has no NaN.
        if isinstance(value, list):
            return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f' "{k}": {spelt(v)}' for k, v in record.items()) + "\n}\n"
