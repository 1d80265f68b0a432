"""What a sentence calls a backtest's periods, baselines and schemes."""

import re

from jwerm.common.text import counted
from jwerm.evaluation.findings import Findings

_PENALTIES = {
    "anchor": "held each feature's effect near its long-run value",
    "ridge": "damped each feature's effect",
}


def period(findings: Findings) -> str:
    """Name what a season or a delay counts: "week" for weekly rows, and "row" with no dates."""
    calendar = findings.built.design.calendar
    if calendar is None or calendar.others:
        return findings.step
    single = re.fullmatch(r"every ([a-z]+|business day)", str(calendar))
    return single[1] if single else "period"


def baseline(findings: Findings, name: str) -> str:
    """Name a baseline, and say what it is where its name does not."""
    if name == "seasonal":
        season = counted(findings.season or 0, period(findings))
        return f"seasonal naive (repeating the last {season})"
    return {
        "full history": "full history (a model that never forgets)",
        "last value": "repeating the last value",
        "mean": "the average so far",
    }[name]


def scheme(findings: Findings, place: int) -> str:
    """Say what a scheme did, as in "had a half-life of 16 rows, and damped ..."."""
    own = findings.schemes[place]
    memory, *settings = str(own.label).split(", ")
    if memory == "full history":
        text = "kept all the history"
    elif own.family == "window":
        text = f"kept the last {_length(own.window, own.unit)}"
    elif own.family == "exponential":
        text = f"had a half-life of {_length(own.half_life, own.unit)}"
    else:
        text = f"was {memory}"
    if others := [each for each in settings if each.split()[0] not in _PENALTIES]:
        text += f" ({', '.join(others)})"
    penalties = [words for name, words in _PENALTIES.items() if f", {name} " in own.label]
    return ", and ".join([text, *penalties])


def _length(value: float, unit: str) -> str:
    noun = {"rows": "row", "steps": "time step", "days": "day"}[unit]
    return counted(f"{value:,.0f}" if value >= 100 else f"{value:.3g}", noun)
