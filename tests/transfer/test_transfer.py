"""Transfer between streams: the paper against a transcription, and the promises of the default."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import mutual_info_regression
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeRegressor

import jwerm
from jwerm import InputError, transfer
from jwerm.simulate import hyperplanes
from jwerm.transfer.base_models import learner
from jwerm.transfer.information import mutual_information
from jwerm.transfer.sharing import local_history
from jwerm.transfer.streams import read_streams

RULES = ["none", "p-thresh", "mi-thresh", "cs-thresh", "cs-clust"]
W = 20
PAPER = {"preset": "paper", "model": jwerm.Linear(), "window": W, "drift_threshold": 0.6}


def planes(streams=3, rows=700, **options):
    found = hyperplanes(streams, rows, segment=140, concepts=3, shared=2, noise=0.05, **options)
    return [(X.copy(), y.copy()) for X, y in found]


def alike(streams=4, rows=700, drift=0.0, seed=0):
    """Streams with one truth."""
    rng = np.random.default_rng(seed)
    slopes = (rng.normal(size=10) + drift * rng.normal(size=(rows, 10)).cumsum(axis=0)) / 10**0.5
    tables = rng.normal(size=(streams, rows, 10))
    return [(X, (X * slopes).sum(axis=1) + 0.7 * rng.normal(size=rows)) for X in tables]


def transcribed(streams, settings, starts):
    """The method as the paper gives it, one row at a time, for the first stream."""
    pasts = [
        local_history(s, learner(settings.model), settings) for s in read_streams(streams, None)[0]
    ]
    post = sorted(
        (start + model.sent - 1, origin, number)
        for origin, (past, start) in enumerate(zip(pasts, starts, strict=True))
        for number, model in enumerate(past.models)
        if origin and model.sent
    )
    (X, y), past, rule = streams[0], pasts[0], settings.selection

    def predictions(keys, rows):
        return np.column_stack([pasts[s].models[k].model.predict(X[rows]) for s, k in keys])

    def r2(key, rows):
        return r2_score(y[rows], predictions([key], rows))

    def affinities(keys):
        rows = [slice((m := pasts[s].models[k]).start, m.end) for s, k in keys]
        bases = [
            transfer.components(*(v[r] for v in streams[s]))
            for (s, _), r in zip(keys, rows, strict=True)
        ]
        return transfer.affinity(transfer.conceptual_distances(bases))

    def information(a, b):
        return mutual_info_regression(a, b[:, 0], random_state=0)[0]

    foreign, local, chosen, found, used = [], None, [], np.full(len(y), np.nan), []
    for t in range(len(y)):
        switch = np.flatnonzero(past.switches == t)
        while (t == 0 or switch.size) and post and post[0][0] < starts[0] + t:
            key = post.pop(0)[1:]
            if rule != "cs-thresh" or (affinities([*foreign, key])[-1, :-1] < 0.4).all():
                foreign.append(key)
        if switch.size:
            local = 0, past.in_force[switch[0]]
        if local is None:
            if foreign and t < 20:
                found[t] = predictions(foreign, [t]).mean()
            continue
        if switch.size or t % (W // 2) == 0:
            rows = slice(past.since[switch[0]] if switch.size else max(t - 2 * W, 0), t)
            if rule == "cs-clust" and switch.size:
                stable = [(0, k) for k, m in enumerate(past.models) if (m.stable or 1e9) <= t]
                keys = list(dict.fromkeys([*foreign, *stable, local]))
                labels = transfer.cluster(affinities(keys))
                groups = [
                    [k for k, own in zip(keys, labels, strict=True) if own == c and k != local]
                    for c in set(labels)
                ]
                chosen = [max(group, key=lambda k: r2(k, rows)) for group in groups if group]
            elif rule != "cs-clust":
                chosen = [k for k in foreign if rule == "none" or r2(k, rows) > 0.2]
            for a in list(chosen) * (rule == "mi-thresh"):
                for b in chosen[chosen.index(a) + 1 :] if a in chosen else []:
                    first, second = predictions([a], rows), predictions([b], rows)
                    if a in chosen and information(first, second) > 0.2 * information(
                        second, second
                    ):
                        chosen.remove(min([b, a], key=lambda k: r2(k, rows)))
            meta = LinearRegression(tol=1e-14).fit(predictions([*chosen, local], rows), y[rows])
        found[t] = meta.intercept_ + predictions([*chosen, local], [t])[0] @ meta.coef_
        used.append(len(chosen) + 1)
    return found, used


@pytest.mark.parametrize("selection", RULES)
def test_the_preset_is_the_papers_method(selection):
    streams, starts = planes(rows=500), [250, 0, 90]
    time = [start + np.arange(500) for start in starts]
    result = transfer.run(streams, "repro", selection, time=time, **PAPER)
    expected, used = transcribed(streams, result.settings, starts)
    np.testing.assert_allclose(result.predictions[0], expected, atol=1e-7)
    assert np.isfinite(expected).all()
    assert max(used) > 1


def test_mutual_information_is_scikit_learns_whatever_the_units():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 150))
    for b in (a, a + noise, np.sin(3 * a), noise):
        expected = mutual_info_regression(a[:, None], b, random_state=0)[0]
        assert mutual_information(1e6 + a, 1e-9 * b) == pytest.approx(expected, abs=0.01)
    assert mutual_information(np.ones(150), np.ones(150)) < 0.2


def ragged(seed=0):
    """Uneven clocks, shared times, gaps, and rows out of order."""
    rng, streams = np.random.default_rng(seed), planes()
    time = [start + rng.integers(0, 3, 700).cumsum() for start in (0, 30, 200)]
    for X, y in streams:
        X[rng.random(700) < 0.02, 3], y[rng.random(700) < 0.02] = np.nan, np.nan
    return streams, time


@pytest.mark.parametrize(
    "options",
    [
        {"window": W},
        {"window": W, "detector": "repro", "selection": "cs-thresh", "pool": 3},
        {"window": W, "detector": "awpro", "distance": "predictions", "sender_filter": True},
        {"window": W, "selection": "mi-thresh", "model": DecisionTreeRegressor(max_depth=2)},
        *(
            PAPER | {"detector": d, "selection": s}
            for d, s in [("adwin", "none"), ("repro", "cs-clust"), ("awpro", "cs-thresh")]
        ),
    ],
    ids=lambda options: "-".join(str(v)[:9] for v in options.values()),
)
def test_no_row_informs_any_stream_before_its_time(options):
    streams, time = ragged()
    whole = transfer.run(streams, time=time, **options)
    for now in (215, 480):
        changed = [
            (np.where(t[:, None] > now, 3 * X - 1, X), np.where(t >= now, 5 - y, y))
            for (X, y), t in zip(streams, time, strict=True)
        ]
        shorter = [(X[t <= now], y[t <= now]) for (X, y), t in zip(streams, time, strict=True)]
        other = transfer.run(changed, time=time, **options).predictions
        cut = transfer.run(shorter, time=[t[t <= now] for t in time], **options).predictions
        for t, first, second, third in zip(time, whole.predictions, other, cut, strict=True):
            np.testing.assert_array_equal(second[t <= now], first[t <= now])
            np.testing.assert_array_equal(third, first[t <= now])
            assert not np.allclose(second, first, equal_nan=True)


def test_a_copy_that_lags_is_helped_and_one_that_leads_is_not():
    X, y = planes(1)[0]
    result = transfer.run([(X, y)] * 2, time=[np.arange(700), 1000 + np.arange(700)], window=W)
    alone = transfer.run([(X, y)], window=W)
    assert result.by_stream.rmse[1] < 0.8 * result.by_stream.rmse[0]
    assert result.by_stream.rmse[0] == pytest.approx(alone.by_stream.rmse[0], rel=0.02)
    assert set(result.models.stream[result.served[0][result.served[0] >= 0]]) == {"0"}
    # With the other's models it has a good forecast before it could fit one of its own.
    assert np.abs(result.predictions[1] - y)[8:30].mean() < 0.5 * y.std()


def test_recurring_hyperplanes_gain_a_fifth():
    streams = hyperplanes(3, 4000)
    result = transfer.run(streams)
    for (X, y), forecast, alone in zip(streams, result.predictions, result.alone, strict=True):
        np.testing.assert_allclose(alone, jwerm.backtest(X, y).forecast, atol=1e-9)
        assert np.mean((forecast - y)[90:] ** 2) < 0.8 * np.mean((alone - y)[90:] ** 2)


def test_the_journeys(reference_data):
    files = sorted(reference_data("following_distance").glob("*.csv"))
    tables = [pd.read_csv(file).drop(columns="Time") for file in files]
    result = transfer.run([(table.iloc[:, :-1], table.iloc[:, -1]) for table in tables])
    assert [scored.argmax() for scored in result.scored] == [90] * 6
    assert result.summary.r2[-1] == pytest.approx(0.689, abs=0.001)
    assert result.summary.r2[0] >= 0.74
    assert (result.by_stream.r2 >= result.by_stream.alone_r2 - 0.01).all()


BROKEN = {
    "noise": lambda X, y: (X, y[::-1]),
    "opposite": lambda X, y: (X, -y),
    "other units": lambda X, y: (1e5 * X, 1e6 * y),
    "stuck": lambda X, y: (X, 0 * y + 3),
    "breaks later": lambda X, y: (X, np.where(np.arange(len(y)) < 300, y, 1e4 * y[::-1])),
    "sentinels": lambda X, y: (np.where(X > 2.8, 1e9, X), np.where(y > 2, -9999, y)),
    "silent": lambda X, y: (X, np.nan * y),
    "one row": lambda X, y: (X[:1], y[:1]),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_stream_takes_nothing_from_the_others(fault):
    *sound, other = alike(5, drift=0.05)
    without = transfer.run(sound).by_stream
    beside = transfer.run([BROKEN[fault](*other), *sound], missing="none").by_stream[1:]
    assert (without.r2 > without.alone_r2 + 0.02).all()
    assert (beside.r2 > without.r2 - 0.01).all()


def test_unrelated_streams_cost_little():
    found = transfer.run([alike(1, seed=seed)[0] for seed in range(5)]).by_stream
    assert (found.r2 > found.alone_r2 - 0.01).all()


def test_a_late_stream_starts_from_its_own_forecast_and_stays_in_its_range():
    *others, (X, y) = alike(4)
    others, X[10, 0] = [(X, y + 1e4) for X, y in others], 9999
    result = transfer.run([*others, (X, y)], time=[np.arange(700)] * 3 + [500 + np.arange(700)])
    forecast, alone = result.predictions[3], result.alone[3]
    assert y[:10].min() <= forecast[10] <= y[:10].max()
    assert np.mean((forecast - y)[31:90] ** 2) < 1.1 * np.mean((alone - y)[31:90] ** 2)


def test_every_row_after_the_first_time_has_a_forecast():
    result = transfer.run(alike(2, 1010), time=[np.arange(1010) // 101] * 2)
    assert np.isnan(result.predictions).sum(axis=0).tolist() == [2] * 101 + [0] * 909


def test_the_default_ignores_units_and_origins():
    streams = [(X, y + 3) for X, y in planes()]  # Away from 0, where forecasts would stop.
    plain = transfer.run(streams, window=W)
    moved = transfer.run([(1e3 * X + 1e6, 1e-4 * y - 5) for X, y in streams], window=W)
    for first, second in zip(plain.predictions, moved.predictions, strict=True):
        np.testing.assert_allclose(1e4 * (second + 5)[40:], first[40:], atol=1e-4)


def test_the_pool_is_bounded_and_no_stream_can_fill_it():
    busy = hyperplanes(1, 700, segment=70, recurring=False, noise=None, seed=5)[0]
    result = transfer.run([(busy.X, busy.y), *planes(2)], window=W, pool=6)
    sent, kept = result.by_stream.models_sent, result.affinity()
    assert sent[0] > 1.5 * sent[1:].max() > 3
    assert sorted(result.models.stream[kept.models]) == ["0", "0", "1", "1", "2", "2"]
    assert kept.matrix.shape == (6, 6)


def test_the_senders_filter_holds_back_repeats():
    streams = hyperplanes(2, 3000, segment=150, concepts=2, shared=1, noise=0.01)
    sent = [
        transfer.run(streams, window=W, distance="predictions", sender_filter=flag).by_stream
        for flag in (False, True)
    ]
    assert (sent[0].models_sent >= 15).all()
    assert (sent[1].models_sent >= 2).all()
    assert (sent[1].models_sent <= 4).all()


def test_the_metrics_and_the_counts():
    streams = planes()
    result = transfer.run(
        dict(zip("abc", streams, strict=True)), "repro", "p-thresh", warm_up=0.5, **PAPER
    )
    assert result.names == ["a", "b", "c"]
    assert result.alone is None
    for at, (_, y) in enumerate(streams):
        row, last = result.by_stream[at], np.r_[0.5, y[:-1]]
        forecasts = {"": result.predictions[at], "detector_": result.detector_alone[at]}
        for prefix, forecast in (forecasts | {"last_value_": last}).items():
            assert row[prefix + "r2"] == pytest.approx(r2_score(y, forecast))
            assert row[prefix + "rmse"] == pytest.approx(np.sqrt(np.mean((forecast - y) ** 2)))
            correlation = pd.Series(y).corr(pd.Series(forecast))
            assert row[prefix + "squared_correlation"] == pytest.approx(correlation**2)
        own = result.models[result.models.stream == result.names[at]]
        assert row.models_sent == (own.sent >= 0).sum() > 0
        assert (own.sent[own.sent >= 0] >= own.last[own.sent >= 0] + 2 * W).all()
    assert result.summary.r2[0] == pytest.approx(result.by_stream.r2.mean())
    assert f"{result.by_stream.calculations.sum():,} metric calculations" in " ".join(
        str(result).split()
    )


def test_frames_are_matched_by_name_and_put_on_their_calendar():
    streams, days = planes(2), [pd.date_range(day, periods=700) for day in ("2020", "2021")]
    frames = [
        (pd.DataFrame(X, index).add_prefix("x"), pd.Series(y, index))
        for (X, y), index in zip(streams, days, strict=True)
    ]
    frames[1] = frames[1][0].iloc[::-1, ::-1], frames[1][1].iloc[::-1]
    expected = transfer.run(streams, time=[np.arange(700), 366 + np.arange(700)], window=W)
    found = transfer.run(frames, window=W).predictions
    np.testing.assert_array_equal(found[0], expected.predictions[0])
    np.testing.assert_array_equal(found[1], expected.predictions[1][::-1])
    named = [(X.assign(day=X.index).reset_index(drop=True), y.to_numpy()) for X, y in frames]
    np.testing.assert_array_equal(
        transfer.run(named, time="day", window=W).predictions[1], found[1]
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_odd_streams_get_finite_forecasts(preset):
    (X, y), other = planes(2)
    y[-3:] = np.nan
    streams = [(X, y), (0 * X, 0 * X[:, 0] + 2), other, (X[:15], y[:15]), (X[:0], y[:0])]
    result = transfer.run(streams, preset=preset, window=W, model=jwerm.Linear())
    assert [len(forecast) for forecast in result.predictions] == [700, 700, 700, 15, 0]
    assert np.isfinite(np.array(result.predictions[:3])[:, W:]).all()
    np.testing.assert_allclose(result.predictions[1][40:], 2)
    assert "Too short to be scored: 2" in str(result)


def test_streams_with_no_features():
    levels = np.repeat([[0, 3, 0, 3], [3, 0, 3, 0]], 175, axis=1)
    noisy = levels + 0.1 * np.random.default_rng(0).normal(size=levels.shape)
    result = transfer.run([(None, y) for y in noisy], window=W)
    assert (result.by_stream.r2 > 0.95).all()


X, Y = np.ones((50, 2)).cumsum(axis=0), np.arange(50.0) % 7


@pytest.mark.parametrize(
    ("streams", "options", "message"),
    [
        ([], {}, "give a list of"),
        ((X, Y), {}, r"streams\[0\] is not a pair"),
        ([(X, Y), (X, Y[1:])], {}, "Stream 1: X has 50 rows but y has 49"),
        ([(X, Y), (X[:, :1], Y)], {}, "Stream 1: X has 1 features"),
        ({"a": ({"u": Y}, X[:, 0]), "b": ({"v": Y}, X[:, 0])}, {}, "Stream b: .*'u'"),
        ([(X, X)], {}, "make each target a stream"),
        ([(X, Y)], {}, "no stream has over 50 .* trained on 90"),
        ([(X, Y)] * 2, {"time": [Y]}, "give a list of 2 columns"),
        ([(X, Y)] * 2, {"time": [Y, None]}, "Stream 1 has no times"),
        ([(X, Y)] * 2, {"time": [Y, Y.astype("M8[D]")]}, "Stream 1: "),
        (
            [(X, Y), (X, pd.Series(Y, pd.date_range("2020", periods=50)))],
            {},
            "Stream 0 has no times",
        ),
        ([(X, Y)], {"detector": "ddm"}, 'choose "repro", "adwin" or "awpro"'),
        ([(X, Y)], {"selection": "best"}, "selection is 'best'"),
        ([(X, Y)], {"window": 5}, "window is 5"),
        ([(X, Y)], {"preset": "paper", "pool": 9}, "keeps every model"),
        ([(X, Y)], {"warm_up": 0}, "warm_up is for"),
        ([(X, Y)], {"window": W, "time": [Y]}, "no stream has a forecast of its own"),
        ([(X, Y)], {"delta": 0}, "delta is 0"),
        ([(X, Y)], {"engine": "fast"}, "engine"),
        ([(X, Y)], {"window": W, "model": "forest"}, "model"),
    ],
)
def test_bad_input_is_named(streams, options, message):
    with pytest.raises(InputError, match=message):
        transfer.run(streams, **options)
