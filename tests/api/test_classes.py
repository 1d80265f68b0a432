import pickle
import re
import statistics

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, precision_recall_fscore_support
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import jwerm
from jwerm import InputError
from jwerm.backends import library
from jwerm.online.classes import tallies

LOSS = {"loss": "multinomial"}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
SCORES = X @ [[2, -2, 0], [0, 1, -2]] + RNG.gumbel(size=(400, 3))
EARLY = np.array(["sun", "rain", "wind"])[SCORES.argmax(axis=1)]
Y = np.where((np.arange(400) >= 200) & (X[:, 0] > 0.8), "fog", EARLY)  # It sorts first.
FIRST_FOG = int((Y == "fog").argmax())
GRID = jwerm.Window(150) + jwerm.Expanding()
CLASSIFIERS = [LogisticRegression(), GaussianNB()]
MODELS = {
    "default": {},
    "linear": {"weights": GRID, "model": jwerm.Linear(ridge=1)},
    "estimator": {"weights": GRID, "model": GaussianNB(), "refit_every": 50},
    "estimators": {"weights": GRID, "model": CLASSIFIERS, "refit_every": 100},
    "network": {"weights": GRID, "model": jwerm.MLP(4, 1, steps=100), "refit_every": 100},
}


@pytest.mark.parametrize("ridge", [0, 3])
def test_linear_fits_match_scikit_learn(ridge):
    wide = X * [1e3, 1e-3] + [1e6, 0]
    grid = jwerm.Exponential(80) + jwerm.Window(300)
    fitted = jwerm.fit(wide, EARLY, grid, jwerm.Linear(ridge), **LOSS)
    assert fitted.classes.tolist() == ["rain", "sun", "wind"]
    age, scaled = np.arange(400)[::-1], X / X.std(axis=0)
    for g, weights in enumerate([0.5 ** (age / 80), age < 300]):
        peer = LogisticRegression(
            C=1 / (2 * ridge) if ridge else np.inf, tol=1e-12, solver="newton-cg"
        )
        peer.fit(scaled, EARLY, weights)
        np.testing.assert_allclose(
            fitted.predict(wide)[..., g], peer.predict_proba(scaled), atol=1e-7
        )
        slopes = fitted[g].parameters["slopes"] * wide.std(axis=0)
        np.testing.assert_allclose(slopes, peer.coef_, atol=1e-6)


def test_a_list_of_classifiers_matches_scikit_learn_with_the_classes_in_its_order():
    peers = [LogisticRegression(), GaussianNB(priors=[0.7, 0.1, 0.15, 0.05])]
    fitted = jwerm.fit(X, Y, GRID, peers, **LOSS)
    for g, rows in enumerate([150, 150, 400, 400]):
        expected = peers[g % 2].fit(X[-rows:], Y[-rows:]).predict_proba(X[:9])
        np.testing.assert_allclose(fitted.predict(X[:9])[..., g], expected, atol=1e-9)


def test_a_row_that_a_classifier_refuses_spoils_no_other():
    levels = (X > 0).astype(float)
    settings = {"model": CategoricalNB(), "refit_every": 100, **LOSS}
    expected = jwerm.walk_forward(levels, EARLY, GRID, **settings).predictions.copy()
    levels[390, 0], expected[390] = 7, np.nan
    with pytest.warns(jwerm.FitWarning, match="IndexError"):
        walk = jwerm.walk_forward(levels, EARLY, GRID, **settings)
    np.testing.assert_array_equal(walk.predictions, expected)


def test_a_forecaster_says_why_its_classifier_has_no_fit():
    with pytest.warns(jwerm.FitWarning, match="'C' parameter"):
        jwerm.Forecaster(GRID, LogisticRegression(C=-1), refit_every=100, **LOSS).fit(X, Y)


def test_a_linear_fit_predicts_under_jit():
    fitted = jwerm.fit(X, Y, GRID, jwerm.Linear(1), **LOSS)
    traced = jax.jit(lambda fit, rows: fit.predict(rows))(fitted, X[:5])
    np.testing.assert_allclose(traced, fitted.predict(X[:5]), atol=1e-4)


def test_separable_classes_and_collinear_features():
    labels = np.digitize(X[:, 0], [-0.5, 0.5])
    with pytest.warns(jwerm.FitWarning, match="separable"):
        fitted = jwerm.fit(X, labels, jwerm.Expanding(), **LOSS)
    assert (fitted[0].predict(X).argmax(axis=1) == labels).mean() > 0.98
    doubled = np.c_[X, 2 * X[:, 0], np.full(400, 0.1)]
    both = (jwerm.fit(own, EARLY, GRID, **LOSS).predict(own) for own in (X, doubled))
    np.testing.assert_allclose(*both, atol=1e-8)


def test_a_walk_forward_gives_no_chance_to_a_class_outside_the_window():
    labels = Y[::-1]
    found = jwerm.walk_forward(X, labels, jwerm.Window(100), GaussianNB(), refit_every=50, **LOSS)
    peer = GaussianNB().fit(X[250:350], labels[250:350])
    expected = np.pad(peer.predict_proba(X[350:]), ((0, 0), (1, 0)))
    np.testing.assert_allclose(found.predictions[350:, :, 0], expected, atol=1e-12)


def test_a_flax_module_has_an_output_for_each_class():
    network = jwerm.Network(nn.Dense(3), steps=300, batch_size=None, learning_rate=0.1)
    fitted = jwerm.fit(X, EARLY, jwerm.Expanding(), network, **LOSS)
    peer = LogisticRegression(C=np.inf).fit(X, EARLY)
    np.testing.assert_allclose(fitted[0].predict(X), peer.predict_proba(X), atol=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_a_forecaster_that_meets_a_class_late_equals_the_backtest(model, tmp_path):
    """It cannot know of the class, so this also shows that the backtest does not look ahead."""
    settings, time = {**MODELS[model], **LOSS, "delay": 3}, np.arange(400)
    result = jwerm.backtest(X, Y, time=time, **settings)
    live = jwerm.Forecaster(**settings).fit(X[:170], Y[:170], time=time[:170])
    assert live.classes_.tolist() == ["rain", "sun", "wind"]
    np.testing.assert_allclose(live.probabilities_, result.probabilities[:170, 1:], atol=1e-9)
    assert not result.probabilities[3 : FIRST_FOG + 3, 0].any()
    assert result.probabilities[FIRST_FOG + 3 :, 0].all()

    code = {"model": settings["model"]} if "estimator" in model else {}
    for at in slice(170, 263), slice(263, 264), slice(264, 400):
        live.save(tmp_path / "state.npz")
        live = jwerm.Forecaster.load(tmp_path / "state.npz", **code)
        live.partial_fit(X[at], Y[at], time=time[at])
        np.testing.assert_allclose(live.probabilities_, result.probabilities[at], atol=1e-9)
        assert live.forecast_.tolist() == result.forecast[at].tolist()
        assert ("New classes: 'fog'." in live.cautions_) == (at.start == 170)
    np.testing.assert_allclose(live.predict_proba(X[:3]), result.predict_proba(X[:3]), atol=1e-9)


@pytest.mark.parametrize("panel", [{}, {"pooled": True}, {"memory": "shared"}])
def test_later_labels_of_a_panel_change_no_earlier_forecast(panel):
    keys = {"time": np.arange(400) // 2, "series": np.arange(400) % 2}
    first = jwerm.backtest(X, Y, delay=2, **keys, **panel, **LOSS)
    other = jwerm.backtest(X, [*Y[:300], *["zzz"] * 100], delay=2, **keys, **panel, **LOSS)
    np.testing.assert_allclose(other.probabilities[:304, :4], first.probabilities[:304], atol=1e-12)
    assert other.probabilities[304:, 4].all()
    live = jwerm.Forecaster(delay=2, **panel, **LOSS)
    for at in slice(0, 20), slice(20, 150), slice(150, 400):
        live.partial_fit(X[at], Y[at], **{name: own[at] for name, own in keys.items()})
    np.testing.assert_allclose(live.probabilities_, first.probabilities[150:], atol=1e-9)
    assert first.by_series.rows.sum() == first.scored.sum()


@pytest.mark.parametrize(
    "panel",
    [
        {"pooled": True},
        {"pooled": True, "delay": 3, "refit_every": 2, "engine": "xla"},
        {"pooled": True, **MODELS["linear"], "refit_every": 20},
        {"memory": "shared"},
        None,
    ],
)
def test_the_order_of_rows_within_a_time_changes_nothing(panel):
    time, weights = np.arange(400) // 7, np.linspace(1, 3, 400)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "t": time, "w": weights})
    keys = {"time": "t", "sample_weight": "w", "features": ["a", "b"]}
    keys |= {} if panel is None else {**panel, "series": "s"}
    table["s"], table.loc[250, "a"], table.loc[90, "y"] = np.arange(400) % 7, 1e9, None
    order = np.lexsort((np.random.default_rng(1).random(400), time))
    first, other = (jwerm.backtest(own, "y", **keys, **LOSS) for own in (table, table.iloc[order]))
    np.testing.assert_allclose(other.probabilities, first.probabilities[order], 0, 1e-12)
    assert other.forecast.tolist() == first.forecast[order].tolist()
    assert other.accuracies == pytest.approx(first.accuracies)
    assert other.baselines == pytest.approx(first.baselines)


def test_the_last_class_of_rows_that_share_a_time_is_their_commonest():
    result = jwerm.backtest(X, EARLY, time=np.arange(400) // 4, **LOSS)
    last, repeated = None, []
    for labels in EARLY.reshape(-1, 4).tolist():
        repeated += [own == last for own in labels]
        last = modes[0] if len(modes := statistics.multimode(labels)) == 1 else last
    assert result.accuracies["last class"] == pytest.approx(np.mean(repeated, where=result.scored))


@pytest.mark.parametrize("half_life", [np.inf, 8, 0.01])
def test_fading_sums_weigh_each_row_by_the_rows_with_a_later_time(half_life):
    time, terms = np.sort(np.random.default_rng(3).integers(0, 150, 400)), np.abs(X)
    found = tallies.fading_sums(np.ones(2), terms, tallies.ticks_of(time), half_life)
    for known in np.searchsorted(time, [5, 70, 150]):
        ages = (time[:known] > time[:known, None]).sum(axis=1)
        expected = 0.5 ** (known / half_life) + 0.5 ** (ages / half_life) @ terms[:known]
        np.testing.assert_allclose(found[known], expected, rtol=1e-10)


def test_a_few_large_times_are_enough_to_learn_from():
    rng = np.random.default_rng(0)
    features, rows = rng.normal(size=(4000, 3)), np.arange(4000)
    scores = 3 * features @ rng.normal(size=(3, 6))
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    result = jwerm.backtest(features, labels, time=rows // 250, **LOSS)
    truth, at = scipy.special.softmax(scores, axis=1), result.scored
    assert result.baseline_loss < 1.1 * log_loss(labels[at], truth[at])


@pytest.mark.parametrize("level", library.levels())
def test_the_kernel_equals_the_reference(level, monkeypatch):
    monkeypatch.setenv("JWERM_SIMD", level)
    rng = np.random.default_rng(2)
    time, series = np.sort(rng.geometric(0.03, 400)), rng.integers(0, 2, 400)
    weights = rng.choice([0, 0.5, 1, 4], 400)
    for width in 0, 2, 9:
        features = np.c_[X, 1e3 + rng.normal(size=(400, 6)), np.ones(400)][:, :width]
        features[[40, 300], :1] = np.nan
        keys = {"time": time, "series": series, "sample_weight": weights, "delay": 2, **LOSS}
        native, reference = (
            jwerm.backtest(features if width else None, Y, engine=engine, **keys)
            for engine in ("native", "xla")
        )
        np.testing.assert_allclose(native.probabilities, reference.probabilities, atol=1e-9)
        np.testing.assert_allclose(native.loss, reference.loss, rtol=1e-9)


@pytest.mark.parametrize("keys", [{}, {"time": np.arange(400) // 2, "series": np.arange(400) % 2}])
def test_a_forecaster_that_backtests_runs_its_rows_once_and_goes_on(keys, monkeypatch, tmp_path):
    whole, rows, step = jwerm.backtest(X, Y, **keys, **LOSS), [], tallies.Tallies.step
    monkeypatch.setattr(
        tallies.Tallies, "step", lambda own, at: rows.append(len(at.new.time)) or step(own, at)
    )
    early, late = ({k: own[at] for k, own in keys.items()} for at in (slice(300), slice(300, None)))
    live = jwerm.Forecaster(reach=5, **LOSS)
    result = live.backtest(X[:300], Y[:300], **early)
    assert 300 <= sum(rows) <= 320  # Only those within the reach are run again.
    np.testing.assert_allclose(result.probabilities, whole.probabilities[:300], atol=1e-9)
    np.testing.assert_array_equal(live.probabilities_, result.probabilities)
    live.save(tmp_path / "state.npz")
    live = jwerm.Forecaster.load(tmp_path / "state.npz").partial_fit(X[300:], Y[300:], **late)
    np.testing.assert_allclose(live.probabilities_, whole.probabilities[300:], atol=1e-9)


def test_text_without_the_loss_is_told_of_it_but_a_stray_word_is_not():
    table = pd.DataFrame({"x": X[:, 0], "y": Y})
    for call in (
        lambda: jwerm.backtest(table, "y"),
        lambda: jwerm.fit(X, pd.Series(Y, dtype="category"), GRID, loss="logistic"),
        lambda: jwerm.Forecaster().fit(X, [None] * 300 + list(Y[300:])),
    ):
        with pytest.raises(InputError, match=r'holds the text .*give loss="multinomial"'):
            call()
    for arguments in (X, [*X[1:, 0], "n/a"]), (np.c_[Y], X[:, 0]):
        with pytest.raises(InputError, match="convert the column to numbers"):
            jwerm.backtest(*arguments)


def test_the_plots_end_at_the_results_figures_and_the_report_has_each_class():
    labels, weights = np.char.add("<", Y), np.linspace(1, 3, 400)
    keys = {"time": np.arange(400)[::-1] // 2, "series": np.arange(400) % 2, "pooled": True}
    result = jwerm.backtest(X, labels, score_weight=weights, **keys, **LOSS)
    ends = [axes.lines[-1].get_ydata()[-1] for axes in result.plot("gain").axes]
    saved = [100 * (1 - result.forecast_loss / own) for own in result.baselines.values()]
    assert ends == pytest.approx(saved)
    with pytest.raises(InputError, match="choose among 'accuracy', 'gain'"):
        result.plot("memory")

    page, at = jwerm.report.render(result), result.scored
    peer = precision_recall_fscore_support(
        labels[at], result.forecast[at].astype(str), sample_weight=weights[at]
    )
    for label, precision, recall, *_ in zip(result.classes, *peer, strict=True):
        (line,) = (line for line in page.splitlines() if f"<bdi>&lt;{label[1:]}<" in line)
        assert re.findall(r"[\d.]+%", line) == [f"{recall:.1%}", f"{precision:.1%}"]


def test_a_revised_label_a_blank_one_and_a_new_level():
    day = pd.date_range("2024", periods=200)
    table = pd.DataFrame({"day": day, "x": X[:200, 0], "y": EARLY[:200], "shop": ["a", "b"] * 100})
    table.loc[190:, "shop"] = "c"
    blank = table.assign(y=table.y.where(table.index < 198))
    live = jwerm.Forecaster(time="day", **LOSS).fit(blank[:150], "y").partial_fit(blank[150:], "y")
    assert set(live.forecast_[-2:]) <= set(EARLY)
    table.loc[180, "y"] = "hail"
    live = pickle.loads(pickle.dumps(live)).partial_fit(table[170:], "y")
    assert any("had another class" in caution for caution in live.cautions_)
    whole = jwerm.Forecaster(time="day", **LOSS).fit(table, "y")
    np.testing.assert_allclose(live.probabilities_, whole.probabilities_[170:], atol=1e-9)


def test_single_rows_from_the_very_first():
    live = jwerm.Forecaster(**LOSS).partial_fit({"x": [0.0]}, None, time=[0])
    assert np.isnan(live.forecast_).all()
    for t in range(4):
        live.partial_fit({"x": X[t, 0]}, EARLY[t], time=t)
    whole = jwerm.Forecaster(**LOSS).fit({"x": X[:4, 0]}, EARLY[:4], time=np.arange(4))
    np.testing.assert_allclose(live.predict_proba({"x": 1.0}), whole.predict_proba({"x": 1.0}))


def test_calls_that_take_no_labels_refuse_the_loss():
    codes = SCORES.argmax(axis=1)
    for call in (
        lambda: jwerm.walk_forward_risk(X, codes, GRID, **LOSS),
        lambda: jwerm.walk_forward_risk(X, codes, GRID, score="multinomial"),
        lambda: jax.jit(lambda rows: jwerm.fit(rows, codes, GRID, **LOSS))(X),
    ):
        with pytest.raises(InputError, match="multinomial"):
            call()


def test_the_figures_are_those_of_the_probabilities():
    weights = np.linspace(1, 3, 400)
    result = jwerm.backtest(X, Y, score_weight=weights, **LOSS)
    rows = np.flatnonzero(result.scored)
    assert result.new.tolist() == [FIRST_FOG]
    old = rows[rows != FIRST_FOG]
    expected = log_loss(Y[old], result.probabilities[old], sample_weight=weights[old])
    assert result.forecast_loss == pytest.approx(expected)
    assert result.gain.estimate == pytest.approx(1 - expected / result.baseline_loss)
    right, repeated = result.forecast[rows] == Y[rows], Y[rows - 1] == Y[rows]
    assert result.accuracy == pytest.approx(np.average(right, weights=weights[rows]))
    assert result.accuracies["last class"] == pytest.approx(
        np.average(repeated, weights=weights[rows])
    )
    assert f"right class in {result.accuracy:.1%}" in str(result)


def test_the_default_nears_the_truth_and_follows_a_change():
    rng = np.random.default_rng(1)
    features = rng.normal(size=(4000, 3))
    scores = features @ rng.normal(size=(3, 4)) * np.where(np.arange(4000) < 2000, 1, -1)[:, None]
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    result, late = jwerm.backtest(features, labels, **LOSS), slice(2500, None)
    best = log_loss(labels[late], np.exp(scores[late]) / np.exp(scores[late]).sum(axis=1)[:, None])
    assert log_loss(labels[late], result.probabilities[late]) < 1.04 * best
    assert result.gain.low > 0.1


def test_one_stray_label_does_not_become_the_forecast():
    """Among even classes nothing settles the tallies' powers, which once made a rare one likely."""
    rng = np.random.default_rng(6)
    features = rng.normal(size=(1000, 3))
    labels = (2 * features + rng.gumbel(size=(1000, 3))).argmax(axis=1)
    labels[860] = 3
    assert not (jwerm.backtest(features, labels, **LOSS).forecast == 3).any()


@pytest.mark.parametrize("delay", [1, 2])
def test_classes_that_come_in_runs_need_no_features(delay):
    labels = np.tile(np.repeat(["a", "b", "c"], 5), 60)
    result = jwerm.backtest(None, labels, delay=delay, **LOSS)
    assert (result.forecast == labels)[300:].mean() >= (0.93 if delay == 1 else 0.85)


def test_a_feature_that_is_the_label_is_named():
    labels = 10 * SCORES.argmax(axis=1)[::-1] ** 2
    result = jwerm.backtest({"a": X[:, 0], "copy": labels}, labels, **LOSS)
    assert [own.features for own in result.giveaways] == [("copy",)]


def test_no_label_is_an_outlier_but_a_feature_may_be():
    labels, features = np.where(np.arange(400) == 100, 9999, 1), X.copy()
    features[200, 0] = 1e9
    assert jwerm.backtest(features, labels, **LOSS).set_aside.tolist() == [200]


@pytest.mark.parametrize(
    "form",
    [
        lambda y: (X, pd.Series(y, dtype="category")),
        lambda y: (X, pd.Series(y, dtype="string")),
        lambda y: (X, pl.Series(list(y), dtype=pl.Categorical)),
        lambda y: (pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": list(y)}), "y"),
        lambda y: ({"a": X[:, 0], "b": X[:, 1], "y": y}, "y"),
        lambda y: (X, [{"rain": -1, "sun": 2.0, "wind": 7, None: np.nan}[own] for own in y]),
    ],
)
def test_every_form_of_labels_gives_the_same(form):
    labels = np.where(np.arange(400) % 50 == 7, None, EARLY.astype(object))
    expected = jwerm.backtest(X, labels, **LOSS).probabilities
    np.testing.assert_array_equal(jwerm.backtest(*form(labels), **LOSS).probabilities, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": X[:, 0]}, "continuous"),
        ({"y": [1, *Y[1:]]}, "mix text and numbers"),
        ({"y": np.eye(400)[:, :3]}, "one label a row"),
        ({"y": pd.Series(Y, np.arange(400) + 1), "X": pd.DataFrame(X)}, "different indexes"),
        ({"lags": [1]}, "classes are not numbers"),
        ({"level": 90}, "itself a probability"),
        ({"select": "leader"}, "always mixed"),
        ({"score": "squared"}, "multinomial loss alone"),
        ({"current": jwerm.Window(9)}, "current is not for"),
        ({"model": jwerm.Linear(anchor=1)}, "takes no anchor"),
        ({"model": jwerm.Linear(l1=[0, 1])}, "takes no l1"),
        ({"model": jwerm.Linear(bounds=(0, None))}, "takes no bounds"),
        ({"model": jwerm.Linear(total=1)}, "takes no total"),
        ({"model": [GaussianNB(), LogisticRegression(class_weight={0: 9})]}, "names classes"),
        ({"model": [Ridge(), Ridge(2)]}, "no predict_proba"),
        ({"model": GaussianNB(), "keep": "coefficients"}, "Estimator under the multinomial loss"),
        ({"model": "kalman"}, "cannot be trained"),
        ({"model": Ridge()}, "no predict_proba"),
        ({"model": "mlp", "loss": "multinomial:3"}, "has outputs for 3"),
        ({"weights": jwerm.Brown(0.1)}, "negative weights"),
    ],
)
def test_what_does_not_suit_classes_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        jwerm.backtest(**{"X": X, "y": Y, **LOSS, **arguments})
