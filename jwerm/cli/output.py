"""What ``jwerm backtest`` prints."""

from __future__ import annotations

import json
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jwerm import Backtest
    from jwerm.tables import Table


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def as_text(table: Table, result: Backtest, out: Path | None) -> str:
    lines = [f"Target: {table.target_name}. Features: {', '.join(table.features) or 'none'}."]
    lines += [f"Left out: {name!r}, which {reason}." for name, reason in table.left_out.items()]
    lines += table.notes
    if out is not None:
        lines.append(f"The forecasts are in {out}.")
    wrapped = (textwrap.fill(printable(line), 88, break_long_words=False) for line in lines)
    return "\n".join([str(result), *wrapped])


def as_json(table: Table, result: Backtest, delay: int) -> str:
    best = result.schemes[result.loss.argmin()]
    return json.dumps(
        {
            "rows": len(result.forecast),
            "scored_rows": int(result.scored.sum()),
            "set_aside_rows": len(result.set_aside),
            "clipped_rows": len(result.clipped),
            "target": table.target_name,
            "time": table.time_name,
            "features": list(table.features),
            "left_out": table.left_out,
            "notes": table.notes,
            "delay": delay,
            "engine": result.engine,
            "loss": result.forecast_loss,
            "baseline_loss": result.baseline_loss,
            "last_value_loss": result.last_value_loss,
            "forgetting_helps": result.forgetting_helps,
            "half_life": result.half_life if math.isfinite(result.half_life) else None,
            "last_value_share": result.last_value_share,
            "best_in_hindsight": {"scheme": best.label, "loss": best.loss},
        },
        indent=2,
        allow_nan=False,
    )
