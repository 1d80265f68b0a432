"""The arguments that say what to forecast, once they are checked."""

from typing import NamedTuple, TypeAlias

import numpy as np

from jwerm.common.arguments import Numbers
from jwerm.common.checks import integer, is_auto, parameter
from jwerm.common.durations import read_duration
from jwerm.common.text import listing, quote
from jwerm.data.design.lags import Lag, Lags, read_lags
from jwerm.errors import InputError
from jwerm.horizons.panel import Panel
from jwerm.horizons.seasons import Seasons
from jwerm.losses import SQUARED
from jwerm.online.default import checked_levels

Season: TypeAlias = Numbers | str | None
"""What a user may give as ``season``."""
LEVELS = 80, 95
LONGEST_HORIZON, LONGEST_SEASON, MOST_LAGS = 1000, 10_000, 200


class Settings(NamedTuple):
    """What to forecast.

    Attributes:
        seasons: None if they are to be found.
    """

    horizon: int
    seasons: Seasons | None
    levels: tuple[float, ...]
    lags: tuple[Lag, ...]

    @classmethod
    def checked(
        cls, horizon: object, season: Season, level: Numbers | None, lags: Lags
    ) -> "Settings":
        own = tuple(read_lags(lags))
        if len(own) > MOST_LAGS:
            raise InputError(
                f"lags has {len(own)} items, and the limit is {MOST_LAGS}; give fewer."
            )
        levels = checked_levels(LEVELS if level is None else level, SQUARED)
        return cls(integer("horizon", horizon, 1, LONGEST_HORIZON), _seasons(season), levels, own)

    def lags_in_steps(self, panel: Panel, target: str | None) -> tuple[tuple[str, int], ...]:
        """Count the user's lags in periods. The target's have no name."""
        found, seconds = [], panel.calendar.seconds if panel.calendar else 0
        for column, lag in self.lags:
            if column not in ("", target, *panel.past):
                choices = listing([target or "y", *panel.past])
                raise InputError(
                    f"lags has {quote(column)}, which is neither the target nor a feature that is "
                    f"used through its past; choose among {choices}."
                )
            if isinstance(lag, str) and not seconds:
                raise InputError(f"lags has {lag}, but the rows have no dates; count in steps.")
            steps = round(read_duration("lags", lag) / seconds) if isinstance(lag, str) else lag
            if not 1 <= steps <= LONGEST_SEASON:
                raise InputError(f"lags has {lag}; give from 1 to {LONGEST_SEASON:,} steps.")
            found.append(("" if column == target else column, steps))
        return tuple(found)


def _seasons(given: Season) -> Seasons | None:
    if is_auto(given):
        return None
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        return ()
    remedy = f'"auto", "none", or a number of steps up to {LONGEST_SEASON:,}, such as 12'
    lengths = parameter(
        "season", given, lambda v: (v == 1) | (v >= 2) & (v <= LONGEST_SEASON), remedy
    )
    return tuple(np.unique(lengths[lengths > 1]).tolist())
