"""Nothing that is issued at an origin may depend on a later row: no step, season or share."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from jwerm import forecast
from jwerm.horizons import plan
from jwerm.horizons.online import run

HORIZON = 7


@pytest.fixture(autouse=True)
def several_chunks_and_thinned_origins(monkeypatch):
    monkeypatch.setattr(run, "SERIES_IN_CHUNK", (4, 4))
    monkeypatch.setattr(plan, "SERIES_AT_EVERY_ORIGIN", 4)


def panel(frequency, periods=200, count=9):
    """The season begins late, so that it is found on the way. So do some series, and one ends."""
    rng, t = np.random.default_rng(0), np.arange(periods + HORIZON)
    promo, other = rng.random((len(t), count)) < 0.2, rng.normal(size=(len(t), count))
    price = rng.uniform(1, 2, promo.shape)
    Y = 50 + other.cumsum(axis=0) + 9 * promo + (9 * np.sin(t * 2 * np.pi / 7) * (t > 50))[:, None]
    Y[rng.random(Y.shape) < 0.03] = np.nan
    Y[:90, 0] = Y[:152, 3] = Y[120:, 4] = Y[periods:] = other[periods:] = np.nan
    Y[100, 5] = 1e7
    times = t if frequency is None else pd.date_range("2024-01-01", periods=len(t), freq=frequency)
    columns = {
        "y": Y,
        "promo": promo,
        "price": price,
        "other": other,
        "period": np.c_[(t,) * count],
    }
    rows = {"series": np.tile(np.arange(count), len(t)), "time": times.repeat(count)}
    return pd.DataFrame(rows | {name: own.ravel() for name, own in columns.items()})


def of(table):
    table = table.drop(columns="period")
    return forecast(table, "y", HORIZON, time="time", series="series", keep=["forecasts"])


@cache
def of_all_rows(frequency):
    return of(panel(frequency))


# Each origin still meets a calendar, and each calendar two origins.
@pytest.mark.exhaustive(frequency="D", origin=30)
@pytest.mark.exhaustive(frequency="h", origin=89)
@pytest.mark.parametrize("frequency", [None, "D", "h"])
@pytest.mark.parametrize("origin", [30, 89, 150])
def test_later_rows_change_nothing(frequency, origin):
    table = panel(frequency)
    whole, later = of_all_rows(frequency), table.period > origin
    other = table.copy()
    other.loc[later, ["y", "other"]] *= -np.random.default_rng(1).uniform(0, 9, (later.sum(), 2))
    other.loc[later & (table.series == 1), "y"] = np.nan
    other.loc[table.period > origin + HORIZON, "price"] *= -3
    found = of(other).forecasts[:origin]
    np.testing.assert_allclose(
        found, np.where(np.isnan(found), np.nan, whole.forecasts[:origin]), rtol=1e-10
    )
    assert np.isfinite(found[5 : origin - 2, 1]).all()

    cut = table[table.period <= origin + HORIZON].copy()
    cut.loc[cut.period > origin, ["y", "other"]] = np.nan
    early = of(cut)
    reaches = table[table.period == origin].y.notna().to_numpy()
    np.testing.assert_allclose(early.values[reaches], whole.forecasts[origin, reaches], rtol=1e-9)
    if frequency is None:
        assert (early.seasons, whole.seasons) == ((7,) if origin > 100 else early.seasons, (7,))
        assert origin > 50 or not early.seasons


def test_the_coverage_is_that_of_the_intervals_that_were_issued():
    y = np.random.default_rng(0).normal(size=(90, 3)).cumsum(axis=0)
    held = []
    for origin in range(79, 89):
        low, high = forecast(None, y[: origin + 1], 2, level=50).interval(50)
        held.append((low[:, 0] <= y[origin + 1]) & (y[origin + 1] <= high[:, 0]))
    result = forecast(None, y, 2, level=50, score_from=80)
    assert result.by_step.coverage_50[0] == pytest.approx(np.mean(held))
