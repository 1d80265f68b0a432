"""The forecaster: which rows are new, single rows, and scikit-learn's conventions."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
import pytest
from oracles import dated, drifting, panel, uneven_hours
from test_look_ahead import awkward

import jwerm
from jwerm import InputError

X, Y = drifting(0, gaps=False)
TIME, HOUR = dated(2 * np.arange(160)), np.timedelta64(1, "h")


def fitted(rows=100, **settings):
    return jwerm.Forecaster(**settings).fit(X[:rows], Y[:rows], time=TIME[:rows])


@pytest.fixture
def quick(monkeypatch):
    """Has an item for each row that the shortcut takes."""
    from jwerm.backends.live import Live

    taken, accept = [], Live.accept
    monkeypatch.setattr(Live, "accept", lambda live, y: taken.append(accept(live, y)))
    return taken


@pytest.mark.covering
@pytest.mark.exhaustive(delay=1, timed=True)
@pytest.mark.exhaustive(delay=4, timed=False)
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("delay", [1, 4])
def test_row_by_row_is_the_backtest(delay, timed, native, quick, monkeypatch, blocks_of):
    """The awkward rows come twice: to a young model, and to one that has the shortcut."""
    monkeypatch.setattr("jwerm.history.fast_path._MOST_PENDING", 7)
    blocks_of(256)  # The scalar kernel rounds differently in long blocks.
    parts = awkward(0), drifting(1, 1000), awkward(2)
    X, y = map(np.concatenate, zip(*parts, strict=True))
    X[160:1160, 2], X[1160:], y[1160:] = X[160:1160, 2] > 0, 3 * X[1160:], 30 * y[1160:]
    times = dated(2 * np.arange(len(y))) if timed else [None] * len(y)
    whole = jwerm.backtest(X, y, delay=delay, engine=native)
    forecaster = jwerm.Forecaster(delay=delay, engine=native)
    for start, first, end in (0, 28, 160), (160, 1160, 1320):
        at = slice(start, first)
        forecaster.partial_fit(X[at], y[at], time=times[at] if timed else None)
        for t in range(first, end):
            if t % 3 and t not in whole.clipped:
                forecaster.predict(X[t] * 0.9 if t % 2 else np.zeros(3))
                np.testing.assert_array_equal(
                    forecaster.predict(X[t], time=times[t]), whole.forecast[t : t + 1]
                )
            forecaster.partial_fit(X[t : t + 1], y[t : t + 1], time=times[t])
            np.testing.assert_array_equal(forecaster.forecast_, whole.forecast[t : t + 1])
    assert len(quick) > 100
    assert forecaster.n_samples_seen_ == 1320


def ordinary(kind, rows=1800):
    """Features, targets and times, on which the shortcut has more to follow than its fits."""
    rng, day = np.random.default_rng(0), np.arange(rows)
    X, noise = rng.normal(size=(rows, 2)), rng.normal(size=rows)
    if kind == "holes":
        day = np.sort(rng.choice(rows + rows // 10, rows, replace=False))
    y = X[:, 0] + noise
    if kind in ("season", "holes"):
        y += np.array([10, 40, 20, 70, 30, 90, 50])[day % 7]
    if kind == "floor":
        y = np.maximum(3 * X[:, 0] + noise, 0)
    if kind == "missing":
        y[450:1650] = np.nan
    return X, y, dated(24 * day)


@pytest.mark.parametrize(
    ("kind", "timed", "delay"),
    [
        ("season", False, 1),
        ("season", True, 9),
        ("holes", True, 1),
        ("floor", False, 1),
        ("missing", False, 1),
        ("missing", True, 1),
    ],
)
def test_the_shortcut_is_the_backtest_to_the_bit(kind, timed, delay, quick):
    X, y, time = ordinary(kind)
    whole = jwerm.backtest(X, y, time=time if timed else None, delay=delay)
    if whole.engine != "native":
        pytest.skip("installed without kernels")
    forecaster = jwerm.Forecaster(delay=delay)
    forecaster.fit(X[:400], y[:400], time=time[:400] if timed else None)
    found = [
        forecaster.partial_fit(X[t], y[t], time=time[t] if timed else None).forecast_[0]
        for t in range(400, len(y))
    ]
    np.testing.assert_array_equal(found, whole.forecast[400:])
    assert len(quick) > 1350
    assert (whole.season == 7, 0 in found) == (kind in ("season", "holes"), kind == "floor")


def test_series_may_come_one_after_another():
    X, y, time, series = panel()
    whole, forecaster = jwerm.backtest(X, y, time=time, series=series), jwerm.Forecaster()
    for own in series == np.unique(series)[::-1, None]:
        forecaster.partial_fit(X[own], y[own], time=time[own], series=series[own])
        np.testing.assert_array_equal(forecaster.forecast_, whole.forecast[own])
    np.testing.assert_array_equal(
        forecaster.predict(X[:3], series=["s0", "new", "s4"])[::2],
        whole.predict(X[:3:2], series=["s0", "s4"]),
    )
    with pytest.raises(InputError, match="Series 'new' has no model"):
        whole.predict(X[0], series="new")
    assert np.isnan(forecaster.predict(X[0], series="new"))


def test_a_pooled_model_forecasts_a_series_that_it_has_not_seen():
    X, y, time, series = panel()
    series[-1], options = "new", {"time": time, "series": series}
    forecaster = jwerm.Forecaster(pooled=True).fit(
        X[:-1], y[:-1], **{k: v[:-1] for k, v in options.items()}
    )
    wanted = jwerm.backtest(X, y, pooled=True, **options).forecast[-1]
    assert forecaster.predict(X[-1], time=time[-1], series="new") == pytest.approx(wanted)


def test_predict_changes_nothing():
    forecaster = fitted(level=90, delay=2)
    before = pickle.dumps(forecaster)
    lower, upper = forecaster.predict_interval(X[100:], 90, time=TIME[100:])
    whole = jwerm.backtest(X, Y, level=90, delay=2)
    np.testing.assert_array_equal([lower[:2], upper[:2]], np.array(whole.interval(90))[:, 100:102])
    assert pickle.dumps(forecaster) == before
    quick = fitted().partial_fit(X[100], Y[100], time=TIME[100])
    before = pickle.dumps(quick)
    assert quick.predict(X[101]) == pickle.loads(before).predict(X[101])
    assert pickle.dumps(quick) == before


def test_repeats_are_ignored_and_get_their_old_forecasts():
    whole, forecaster = jwerm.backtest(X, Y).forecast, fitted()
    at = np.r_[20:130, 125, 129]
    blanks = Y[at]
    blanks[109] = np.nan  # Filled later in the same call.
    np.testing.assert_array_equal(
        forecaster.partial_fit(X[at], blanks, time=TIME[at]).forecast_, whole[at]
    )
    np.testing.assert_array_equal(forecaster.predict(X[60:131], time=TIME[60:131]), whole[60:131])
    assert forecaster.n_samples_seen_ == 130


def test_without_time_rows_are_appended():
    forecaster = jwerm.Forecaster().fit(X, Y).partial_fit(X, Y)
    np.testing.assert_array_equal(
        forecaster.forecast_, jwerm.backtest(np.r_[X, X], np.r_[Y, Y]).forecast[160:]
    )


def test_a_shared_time_may_come_in_parts():
    hours = uneven_hours(0)
    whole, forecaster = (
        jwerm.backtest(X, Y, time=hours),
        jwerm.Forecaster().fit(X[:40], Y[:40], time=hours[:40]),
    )
    for t in range(40, 160):
        assert forecaster.partial_fit(X[t], Y[t], time=hours[t]).forecast_ == pytest.approx(
            whole.forecast[t], nan_ok=True
        )


@pytest.mark.parametrize(
    ("delay", "needed"), [(3, "4, and the delay is 3"), ("5h", "over 6h, and the delay is 5h")]
)
def test_a_late_target_names_the_delay_that_it_needs(delay, needed):
    forecaster = fitted(delay=delay, reach=0)
    forecaster.partial_fit(X[100:104], [np.nan, np.nan, np.nan, Y[103]], time=TIME[100:104])
    with pytest.raises(
        InputError, match=f"The row at 2024-03-09T08:00 has its target too late.*delay of {needed}"
    ):
        forecaster.partial_fit(X[100:105], Y[100:105], time=TIME[100:105])
    forecaster.partial_fit(X[101:], Y[101:], time=TIME[101:])
    without = jwerm.backtest(X, np.where(np.arange(160) == 100, np.nan, Y), time=TIME, delay=delay)
    np.testing.assert_array_equal(forecaster.forecast_, without.forecast[101:])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            (X[50], 7.0, TIME[50]),
            "The row at 2024-03-05T04:00 was given before with another target",
        ),
        ((X[99], 7.0, TIME[99]), "was given before with another target"),
        ((X[0], Y[99], TIME[99]), "was given before with other features"),
        ((X[50], 7.0, TIME[50] + HOUR), "2024-03-05T05:00 is out of order.*2024-03-09T06:00"),
        ((X[50], 7.0, TIME[0] - HOUR), "out of order"),
        ((X[[100, 100]], [1, 2], TIME[100]), "given twice"),
        ((X[100:102], [1, 1e60], TIME[100:102]), "1e\\+60 in row 1"),
        ((X[100], 1e60, TIME[100]), "1e\\+60 in row 0"),
        ((X[100] * 1e60, 1.0, TIME[100]), "the limit is"),
        ((X[100, :2], 1.0, TIME[100]), "3 features"),
        ((X[100], 1.0, None), "give time for these too"),
        ((X[100], 1.0, 5000), "time holds numbers, but the history has dates"),
        ((X[100], 1.0, "2025-01-01T00:00Z"), "with a time zone, but"),
        ((X[100], 1.0, TIME[100] + np.timedelta64(1, "ns")), "cannot hold"),
    ],
)
def test_a_refused_call_names_the_row_and_loses_nothing(rows, message):
    forecaster = fitted(reach=0)
    with pytest.raises(InputError, match=message):
        forecaster.partial_fit(*rows[:2], time=rows[2])
    forecaster.partial_fit(X[100:], Y[100:], time=TIME[100:])
    np.testing.assert_array_equal(forecaster.forecast_, jwerm.backtest(X, Y).forecast[100:])


def test_series_that_share_a_model_keep_one_order():
    rows = {"X": X[:100], "y": Y[:100], "time": TIME[:100], "series": np.arange(100) % 2}
    jwerm.Forecaster().fit(**rows).partial_fit(X[0], 1.0, time=TIME[98] + HOUR, series=0)
    with pytest.raises(InputError, match="of series '0' is out of order"):
        jwerm.Forecaster(pooled=True, reach=0).fit(**rows).partial_fit(
            X[0], 1.0, time=TIME[98] + HOUR, series=0
        )


def test_one_duplicate_does_not_make_changes_pass_for_new_rows():
    at, y = np.r_[0:60, 59:100], np.insert(Y[:100], 59, 0)
    assert jwerm.Forecaster().fit(X[at], Y[at], time=TIME[at]).n_samples_seen_ == 100
    forecaster = jwerm.Forecaster(reach=0).fit(X[at], y, time=TIME[at])
    np.testing.assert_array_equal(
        forecaster.forecast_, jwerm.backtest(X[at], y, time=TIME[at]).forecast
    )
    assert forecaster.partial_fit(X[at], y, time=TIME[at]).n_samples_seen_ == 101
    with pytest.raises(InputError, match="given twice"):
        forecaster.partial_fit(X[:40], Y[:40], time=np.tile(TIME[100:120], 2))
    with pytest.raises(InputError, match="before with other features"):
        forecaster.partial_fit(X[0], Y[99], time=TIME[99])
    with pytest.raises(InputError, match=r"given twice.*shared_times=True"):
        forecaster.partial_fit(X[:2], Y[:2], time=TIME[100])


def test_declared_shared_times_may_come_row_by_row():
    time, forecaster = np.arange(60) // 2, jwerm.Forecaster(shared_times=True)
    found = [
        forecaster.partial_fit(X[t : t + 1], Y[t : t + 1], time=time[t]).forecast_[0]
        for t in range(60)
    ]
    np.testing.assert_allclose(found, jwerm.backtest(X[:60], Y[:60], time=time).forecast)
    with pytest.raises(InputError, match="given twice"):
        jwerm.Forecaster(shared_times=False).fit(X[:60], Y[:60], time=time)


def test_equal_rows_of_one_time_are_never_dropped():
    x, y, time = np.arange(100) % 2, np.arange(100) % 3 // 2, np.arange(100) // 10
    forecaster = jwerm.Forecaster().fit(x[:95], y[:95], time=time[:95])
    with pytest.raises(InputError, match="cannot be told from one given before"):
        forecaster.partial_fit(x[95:97], y[95:97], time=9)
    assert forecaster.partial_fit(x[90:], y[90:], time=9).n_samples_seen_ == 100


def test_a_correction_to_the_latest_shared_time_is_not_counted_twice():
    time, changed = np.arange(160) // 4, X + (np.arange(160) == 97)[:, None]
    forecaster = jwerm.Forecaster().fit(X[:100], Y[:100], time=time[:100])
    for at in slice(96, 100), slice(96, 98), slice(96, 104):
        with pytest.raises(InputError, match="at 24 was given before with other features"):
            forecaster.partial_fit(changed[at], Y[at], time=time[at])
    assert forecaster.partial_fit(X[96:], Y[96:], time=time[96:]).n_samples_seen_ == 160


@pytest.mark.parametrize("revised", [[97], [96, 97, 98, 99]])
@pytest.mark.parametrize("asks_again", [False, True])
def test_revised_asking_rows_of_a_shared_time_replace_the_old_ones(revised, asks_again):
    time, guessed = np.arange(160) // 4, X + np.isin(np.arange(160), revised)[:, None]
    forecaster = jwerm.Forecaster().fit(X[:96], Y[:96], time=time[:96])
    forecaster.partial_fit(guessed[96:98], None, time=24).partial_fit(guessed[98], None, time=24)
    assert forecaster.partial_fit(guessed[99], None, time=24).n_samples_seen_ == 100
    if asks_again:
        assert forecaster.partial_fit(X[96:100], None, time=24).n_samples_seen_ == 100
    assert forecaster.partial_fit(X[96:], Y[96:], time=time[96:]).n_samples_seen_ == 160
    np.testing.assert_allclose(forecaster.forecast_, jwerm.backtest(X, Y, time=time).forecast[96:])


def test_a_correction_in_a_window_does_not_join_a_shared_time():
    time, changed = np.arange(160) // 4, X + (np.arange(160) == 97)[:, None]
    forecaster = jwerm.Forecaster().fit(X[:98], Y[:98], time=time[:98])
    with pytest.raises(InputError, match="at 24 was given before with other features"):
        forecaster.partial_fit(changed[80:], Y[80:], time=time[80:])
    assert forecaster.partial_fit(X[80:], Y[80:], time=time[80:]).n_samples_seen_ == 160


def test_weights_are_not_forgotten_after_the_fit():
    import pandas as pd

    frame = pd.DataFrame(X, columns=list("abc")).assign(t=TIME, w=1e5 + np.arange(160) * 1e4)
    whole = jwerm.backtest(frame, Y, time="t", sample_weight="w").forecast
    forecaster = jwerm.Forecaster(time="t").fit(frame[:100], Y[:100], "w")
    np.testing.assert_array_equal(
        forecaster.partial_fit(frame[100:150], Y[100:150]).forecast_, whole[100:150]
    )
    assert forecaster.partial_fit(frame.iloc[150], Y[150]).forecast_ == whole[150]
    with pytest.raises(InputError, match="give sample_weight for these too"):
        forecaster.partial_fit(X[151], Y[151], time=TIME[151])
    assert forecaster.partial_fit(X[151], None, time=TIME[151]).forecast_ == whole[151]


def test_threads_and_copies_lose_nothing():
    forecaster = jwerm.Forecaster().fit(X, Y, time=TIME, series=np.arange(160) % 4)
    twin = copy(forecaster)

    def feed(series):
        for t in range(8):
            forecaster.partial_fit(X[t], Y[t], time=TIME[-1] + (1 + t) * HOUR, series=series)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(4)))
    assert (forecaster.n_samples_seen_, twin.n_samples_seen_) == (192, 160)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ((X * 1e-200, Y), "too small"),
        ((X, Y, 0 * Y), "zero in every row"),
        ((X * np.nan, Y), "no usable"),
    ],
)
def test_fit_checks_its_rows_as_a_backtest_does(rows, message):
    with pytest.raises(InputError, match=message):
        jwerm.Forecaster().fit(*rows)


def test_score_is_over_the_rows_with_a_forecast():
    forecast = fitted(160).forecast_[31:]
    wanted = 1 - np.mean((forecast - Y[31:]) ** 2) / Y[31:].var()
    assert fitted(160).score(X, Y, time=TIME) == pytest.approx(wanted)


def test_clone_pipelines_and_feature_names():
    import pandas as pd
    from sklearn.base import clone, is_regressor
    from sklearn.exceptions import NotFittedError
    from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    frame = pd.DataFrame(X, columns=list("abc")).assign(t=TIME)
    forecaster = jwerm.Forecaster(jwerm.Window(["2d", "9d"]), time="t", level=[90]).fit(
        frame[:150], Y[:150]
    )
    assert (forecaster.feature_names_in_.tolist(), forecaster.n_features_in_) == (list("abc"), 3)
    assert is_regressor(forecaster)
    twin = clone(forecaster)
    assert twin.get_params()["level"] == [90]
    with pytest.raises(NotFittedError):
        twin.predict(frame)
    np.testing.assert_array_equal(
        twin.fit(frame[:150], Y[:150]).predict(frame[150:][list("tcba")]),
        forecaster.predict(frame[150:]),
    )
    with pytest.raises(InputError, match="settings have changed"):
        twin.set_params(delay=2).partial_fit(frame[150:], Y[150:])

    piped = make_pipeline(StandardScaler(), jwerm.Forecaster()).fit(X[:150], Y[:150])
    np.testing.assert_allclose(
        piped.predict(X[150:]), jwerm.backtest(X[:150], Y[:150]).predict(X[150:])
    )
    search = GridSearchCV(
        piped, {"forecaster__select": ["mix", "leader"]}, cv=TimeSeriesSplit(2, test_size=9)
    )
    assert search.fit(X, Y).best_score_ > 0.5


@pytest.mark.parametrize("classifier", [False, True])
def test_scorers_of_probabilities(classifier):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score
    from sklearn.model_selection import FixedThresholdClassifier, TimeSeriesSplit, cross_val_score

    settings = {"model": LogisticRegression()} if classifier else {"loss": "logistic"}
    forecaster, y = jwerm.Forecaster(jwerm.Expanding(), **settings), 1 * (np.median(Y) < Y)
    assert not hasattr(forecaster, "classes_")
    split = TimeSeriesSplit(2, test_size=40)
    chances = [
        (y[test], jwerm.backtest(X[fit], y[fit], jwerm.Expanding(), **settings).predict(X[test]))
        for fit, test in split.split(X)
    ]
    for name, score, sign in ("neg_log_loss", log_loss, -1), ("roc_auc", roc_auc_score, 1):
        found = cross_val_score(forecaster, X, y, scoring=name, cv=split, error_score="raise")
        np.testing.assert_allclose(found, [sign * score(*pair) for pair in chances])
    labelling = FixedThresholdClassifier(forecaster, threshold=0.5)
    for name, score in ("accuracy", accuracy_score), ("f1", f1_score):
        found = cross_val_score(labelling, X, y, scoring=name, cv=split, error_score="raise")
        np.testing.assert_allclose(found, [score(own, chance >= 0.5) for own, chance in chances])
    chance = forecaster.fit(X, y).predict(X[:5])
    np.testing.assert_array_equal(forecaster.predict_proba(X[:5]), np.c_[1 - chance, chance])
    assert forecaster.classes_.tolist() == [0, 1]
    assert not any(hasattr(fitted(), name) for name in ("predict_proba", "classes_"))


def test_the_settings_of_a_model_are_parameters():
    from sklearn.linear_model import Ridge

    for model, given, wanted in (
        (None, {"ridge": 1}, jwerm.Linear(1)),
        (jwerm.Linear([0, 2], 3), {"intercept": False}, jwerm.Linear([0, 2], 3, False)),
        (jwerm.Basis("step", limits=(0, 1)), {"size": 4}, jwerm.Basis("step", 4, limits=(0, 1))),
        ("spline:5", {"ridge": 2}, jwerm.Basis("spline", 5, ridge=2)),
        (jwerm.MLP(steps=9), {"width": 3}, jwerm.MLP(3, steps=9)),
        (
            jwerm.Estimator(Ridge(), jobs=1),
            {"estimator__alpha": 5},
            jwerm.Estimator(Ridge(5), jobs=1),
        ),
    ):
        before, named = repr(model), {f"model__{name}": value for name, value in given.items()}
        forecaster = jwerm.Forecaster(model=model).set_params(delay=2, **named)
        assert (repr(forecaster.model), forecaster.delay, repr(model)) == (repr(wanted), 2, before)
        assert named.keys() <= forecaster.get_params().keys()
    assert jwerm.Forecaster().set_params(model=Ridge(), model__alpha=5).model.alpha == 5
    with pytest.raises(InputError, match="Linear has no parameter 'alpha'; choose from ridge"):
        jwerm.Forecaster().set_params(model__alpha=1)


@pytest.mark.parametrize("kind", ["linear", "basis", "estimator"])
def test_a_search_over_a_models_settings(kind):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

    make, name = {
        "linear": (jwerm.Linear, "model__ridge"),
        "basis": (lambda ridge: jwerm.Basis(size=4, ridge=ridge), "model__ridge"),
        "estimator": (lambda ridge: jwerm.Estimator(Ridge(ridge)), "model__estimator__alpha"),
    }[kind]
    forecaster, ridges = jwerm.Forecaster(jwerm.Expanding(), make(7), select="leader"), [1e4, 0.1]
    search = GridSearchCV(forecaster, {name: ridges}, cv=TimeSeriesSplit(2, test_size=9)).fit(X, Y)
    direct = (jwerm.Forecaster(jwerm.Expanding(), make(r), select="leader") for r in ridges)
    wanted = [own.fit(X[:151], Y[:151]).score(X[151:], Y[151:]) for own in direct]
    np.testing.assert_allclose(search.cv_results_["split1_test_score"], wanted)
    assert search.best_params_ == {name: 0.1}
