"""What ``--coefficients-out`` writes, and what the command then says of the coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jwerm.cli import output
from jwerm.common.text import aligned, printable, with_intercept

if TYPE_CHECKING:
    from jwerm import Backtest
    from jwerm.common.arrays import Reals
    from jwerm.io import Table

_MOST_SHOWN = 12


def columns(result: Backtest) -> dict[str, Reals]:
    """Give the coefficients behind each row's forecast, and their turnover."""
    paths, turnover = result.mix_coefficients, result.mix_turnover
    assert paths is not None
    assert turnover is not None
    names = with_intercept(result.feature_names)
    found = {f"coef_{name}": path for name, path in zip(names, paths.T, strict=True)}
    return found | {"turnover": turnover}


def lines(table: Table, result: Backtest) -> list[str]:
    """Give the mean turnover and, if there is one series, the largest of the latest slopes."""
    paths, turnover = result.mix_coefficients, result.mix_turnover
    if paths is None or turnover is None:
        return []
    moves = turnover[result.scored & np.isfinite(turnover)]
    found = [f"The slopes' turnover is {moves.mean():.3g} a row, on average."] if len(moves) else []
    if table.series_name is not None:
        return found
    if np.isnan(slopes := paths[-1, 1:]).all():
        return [*found, "The last row has no slopes, since no linear fit forecast it."]
    largest = np.argsort(-np.abs(slopes), kind="stable")[:_MOST_SHOWN]
    cells = [[printable(result.feature_names[j]), output.cell(slopes[j])] for j in largest]
    found.append(aligned([["feature", "slope at the last row"], *cells]))
    if len(slopes) > _MOST_SHOWN:
        found.append(f"Those are the largest of {len(slopes):,} slopes.")
    return found
