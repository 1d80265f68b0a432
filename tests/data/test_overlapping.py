"""Targets that are sums over the next rows are named, with the delay that they need."""

import numpy as np
import pytest

import jwerm
from jwerm.data import spill
from jwerm.data.overlapping import find_overlap
from jwerm.data.validation import read_data

N = 2000
ROW = np.arange(N)
NOISE, OTHER = np.random.default_rng(0).normal(size=(2, N + 300))
DAYS, WORKDAYS = ROW.astype("M8[D]"), np.busday_offset("2020-01-01", ROW)


def sums(terms, span):
    return np.convolve(terms, np.ones(span), "valid")[:N]


def autoregression(*slopes):
    values = NOISE.copy()
    for t in range(len(slopes), len(values)):
        values[t] += values[t - len(slopes) : t] @ slopes[::-1]
    return values


def needed(y, delay=1, time=None, series=None, coupled=False, days=None):
    data = read_data(None, y, time, series, None).arranged(coupled)
    found = find_overlap(data, days * 86_400 if days else delay, bool(days), coupled)
    return found and found.delay


@pytest.mark.parametrize("span", [2, 3, 21, 250])
def test_the_delay_is_the_span(span):
    returns = NOISE * np.exp(np.convolve(OTHER, 0.97 ** np.arange(99), "same") / 10) / 100
    for y in (
        sums(NOISE, span) / span,
        np.exp(sums(returns, span)) - 1,
        np.sqrt(sums(returns**2, span)),
        sums(autoregression(0.5), span),
        np.where(OTHER[:N] > 1, np.nan, sums(NOISE, span)),
        np.where(ROW % 400 == 9, 1e9, sums(NOISE, span)),
    ):
        assert needed(y) == needed(y, span - 1) == span
        assert needed(y, span) is None


def test_absent_rows_do_not_blur_the_span():
    rows = np.random.default_rng(0).permutation(N)[200:]
    assert needed(sums(NOISE, 40)[rows], time=DAYS[rows]) == 40
    assert needed(sums(NOISE, 40)[rows], time=rows) == 40
    assert needed(sums(NOISE, 40)[rows], time=DAYS[rows], days=1) == "40d"


@pytest.mark.parametrize("time", [WORKDAYS, (ROW - 900) * 2.5])
def test_a_delay_in_steps_ignores_the_spacing(time):
    assert needed(sums(NOISE, 5), time=time) == 5


@pytest.mark.parametrize(
    ("time", "span", "days"),
    [(DAYS, 21, 21), (WORKDAYS, 5, 7), (WORKDAYS, 21, 29), ((7 * ROW).astype("M8[D]"), 4, 28)],
)
def test_a_duration_is_answered_with_a_duration(time, span, days):
    assert (time[span - 1 :] - time[: 1 - span]).max() < np.timedelta64(days, "D")
    assert needed(sums(NOISE, span), time=time, days=1) == f"{days}d"
    assert needed(sums(NOISE, span), time=time, days=days) is None


@pytest.mark.parametrize("coupled", [False, True])
def test_a_panel_of_short_series_that_move_together(coupled, monkeypatch):
    monkeypatch.setattr(spill, "PIECE", 500)
    rng = np.random.default_rng(0)
    terms = (NOISE[:71] + rng.normal(size=(200, 71))) * 10.0 ** rng.integers(0, 5, (200, 1))
    y = np.ravel([sums(own, 12) for own in terms])
    rows = rng.permutation(12_000)[1000:]
    options = {"time": WORKDAYS[rows % 60], "series": rows // 60, "coupled": coupled}
    assert needed(y[rows], **options) == 12
    assert needed(y[rows], 12, **options) is None
    assert needed(terms[:, :60].cumsum(axis=1).ravel()[rows], **options) is None


def test_a_shared_delay_counts_the_times_of_the_whole_panel():
    y = np.column_stack([sums(NOISE, 6), sums(OTHER, 6)]).ravel()
    options = {"time": np.arange(2 * N), "series": np.arange(2 * N) % 2}
    assert (needed(y, **options), needed(y, coupled=True, **options)) == (6, 12)


def test_many_targets_need_the_longest_span():
    y = np.column_stack([NOISE[:N], sums(NOISE, 30), sums(NOISE, 5)])
    assert needed(y) == needed(y, coupled=True) == 30


@pytest.mark.parametrize("rows", [1, 3, 40, 400, N])
def test_other_series_do_not_overlap(rows):
    noise, walk = NOISE[:N], NOISE[:N].cumsum()
    series = [noise, walk, walk.cumsum(), walk + OTHER[:N], 0 * noise, 0.1 * ROW, noise[ROW // 5]]
    series += [autoregression(*slopes) for slopes in [(0.9,), (-0.5,), (0.5, 0.3), (1.2, -0.5)]]
    series += [noise + 50 * (np.abs(ROW - 20) < 7), 1.0 * (noise > 2)]
    for period in 4, 7, 24, 365:
        wave = np.sin(2 * np.pi * ROW / period)
        series += [wave + 0.1 * noise, wave + 0.1 * walk, OTHER[ROW % period] + 0.3 * noise]
    assert [k for k, y in enumerate(series) if needed(y[:rows])] == []


def test_the_verdict_opens_with_a_delay_that_can_be_given():
    result = jwerm.backtest(OTHER[:N], sums(NOISE, 21), time=WORKDAYS, delay="1d")
    assert str(result).startswith("The targets overlap")
    assert (result.overlap.delay, result.giveaways) == ("29d", ())
    assert jwerm.backtest(OTHER[:N], sums(NOISE, 21), time=WORKDAYS, delay="29d").overlap is None
