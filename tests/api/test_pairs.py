"""Every pair of options, in a run that must not look ahead and must not care how it is fed."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from oracles import dated, every_family, uneven_hours
from test_look_ahead import awkward

import jwerm
from jwerm.weights import Grid

OPTIONS = {
    "time": ["none", "uneven", "shared"],
    "shape": ["one", "each", "shared memory", "pooled", "pooled, memory each", "targets"],
    "grid": ["default", "rows", "durations"],
    "select": ["mix", "leader", "gradient"],
    "delay": [1, 3, "5h"],
    "refit_every": [1, 4, "1d"],
    "level": [None, (80, 95)],
    "weighted": [False, True],
}
GRIDS = {
    "default": None,
    "rows": Grid(*every_family()[0].families[:-1]),
    "durations": jwerm.Window(["3d", "200h"]) + jwerm.Exponential(["1d", "9d"]),
}


def allowed(case):
    timed = case["grid"] == "durations" or str in (type(case["delay"]), type(case["refit_every"]))
    coupled = case["shape"] not in ("one", "each", "targets")
    return not (case["time"] == "none" and (timed or coupled)) and not (
        case["select"] == "gradient" and case["shape"] == "pooled, memory each"
    )


def covering():
    """A few cases that hold every allowed pair of values."""
    cases = [dict(zip(OPTIONS, values, strict=True)) for values in product(*OPTIONS.values())]
    pairs = [(case, set(combinations(case.items(), 2))) for case in cases if allowed(case)]
    left = set.union(*(own for _, own in pairs))
    while left:
        case, own = max(pairs, key=lambda both: len(both[1] & left))
        left -= own
        yield case


CASES = pytest.mark.parametrize(
    "case", list(covering()), ids=lambda c: "-".join(map(str, c.values()))
)


def build(case):
    """Settings; rows in order of time; and each row's stamp and sequence, for the delay."""
    shape, rng = case["shape"], np.random.default_rng(0)
    count = 1 if shape in ("one", "targets") else 3
    parts = [[a[9 * s :] for a in awkward(s)] for s in range(count)]
    ticks = [
        uneven_hours(s, len(y), case["time"] == "shared") // 2 * 2 + s // 2
        for s, (_, y) in enumerate(parts)
    ]
    if case["time"] != "shared":
        ticks = [uneven_hours(s, len(y), ties=False) for s, (_, y) in enumerate(parts)]
    order = np.argsort(hours := np.concatenate(ticks), kind="stable")
    X, y = (np.concatenate(columns)[order] for columns in zip(*parts, strict=True))
    hours, series = hours[order], np.repeat(np.arange(count), [len(t) for t in ticks])[order]
    rows = {"X": X, "y": np.c_[y, awkward(1)[1], -y] if shape == "targets" else y}
    rows |= {"time": dated(hours)} if case["time"] != "none" else {}
    rows |= {"series": series} if count > 1 else {}
    rows |= {"sample_weight": rng.choice([0, 0.5, 1, 1, 3], len(y))} if case["weighted"] else {}
    settings = {name: case[name] for name in ("select", "delay", "refit_every", "level")}
    settings |= {"weights": GRIDS[case["grid"]], "pooled": "pooled" in shape}
    settings["memory"] = {"shared memory": "shared", "pooled, memory each": "series"}.get(shape)
    sequence, stamp = series * (shape == "each"), hours.copy()
    for own in sequence == np.arange(count)[:, None]:
        stamp[own] = hours[own] if case["delay"] == "5h" else np.unique_inverse(hours[own])[1]
    return settings, rows, stamp, sequence, 5 if case["delay"] == "5h" else case["delay"]


def said(result, forecast, level):
    return np.stack([forecast, *(result.interval(95) if level else ())], axis=-1)


def backtest(settings, rows, engine="auto"):
    result = jwerm.backtest(**rows, **settings, engine=engine)
    return said(result, result.forecast, settings["level"])


@CASES
def test_nothing_unknown_changes_a_forecast(case, blocks_of):
    blocks_of(90)
    assert_no_look_ahead(*build(case), np.asarray, [(0.45, 1e9), (0.6, np.nan), (0.85, 1)])


def assert_no_look_ahead(settings, rows, stamp, sequence, delay, recoded, futures):
    whole, rng = backtest(settings, rows), np.random.default_rng(1)
    assert np.isfinite(whole[-20:]).mean() > 0.8
    for share, scale in futures:
        row = int(share * len(stamp))
        own = sequence == sequence[row]
        unknown, later = ~own | (stamp > stamp[row] - delay), ~own | (stamp > stamp[row])
        other = {name: values.copy() for name, values in rows.items()}
        other["y"][unknown] = recoded(scale * rng.normal(size=other["y"][unknown].shape))
        other["X"][later] = scale * rng.normal(size=other["X"][later].shape)
        if "sample_weight" in other:
            other["sample_weight"][unknown] = rng.choice([0, 7], unknown.sum())
        np.testing.assert_array_equal(backtest(settings, other)[~later], whole[~later])


@CASES
def test_pieces_with_late_targets_and_saves_give_the_backtest(case, tmp_path):
    assert_pieces_give_the_backtest(*build(case), case["time"], tmp_path, 9)


def assert_pieces_give_the_backtest(settings, rows, stamp, sequence, delay, time, tmp_path, pieces):
    rng = np.random.default_rng(2)
    whole, forecaster = backtest(settings, rows), jwerm.Forecaster(**settings)
    cuts = np.unique([0, 1, 2, len(stamp), *rng.integers(0, len(stamp), pieces)])
    if time == "shared":  # A history must show that its rows share times.
        cuts = cuts[(cuts == 0) | (cuts > 30)]
    blank = np.empty(0, int)
    for start, stop in pairwise(cuts):
        at = np.r_[blank, start:stop]
        piece = {name: values[at] for name, values in rows.items()}
        if "time" in rows:
            newest = np.array([stamp[:stop][sequence[:stop] == s].max(initial=0) for s in range(3)])
            waits = stamp[at] > newest[sequence[at]] - delay
            piece["y"][waits], blank = np.nan, at[waits]
        forecaster.partial_fit(**piece)
        found = said(forecaster, forecaster.forecast_, settings["level"])
        np.testing.assert_allclose(found, whole[at], rtol=1e-9, atol=1e-9)
        forecaster.save(tmp_path / "state.npz")
        forecaster = jwerm.Forecaster.load(tmp_path / "state.npz")


@pytest.mark.parametrize(
    "case", list(covering())[::4], ids=lambda c: "-".join(map(str, c.values()))
)
def test_the_engines_agree(case):
    settings, rows, *_ = build(
        case | {"grid": "durations" if case["grid"] == "durations" else "default"}
    )
    np.testing.assert_allclose(backtest(settings, rows, "xla"), backtest(settings, rows), rtol=1e-5)
