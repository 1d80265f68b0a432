"""The detectors against a row-by-row transcription of the method, and their base models."""

import math
from collections import Counter

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVR
from sklearn.tree import ExtraTreeRegressor

import jwerm
from jwerm.transfer.base_models import Opaque, learner
from jwerm.transfer.detectors import DETECTORS, detect, state
from jwerm.transfer.detectors.adwin import first_alarm

LINEAR = learner(jwerm.Linear(ridge=0.1), 0)


def recurring(seed, rows=2500, noise=0.3):
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(rows, 3)), 2 * rng.normal(size=(4, 3))
    order = rng.choice([1, 1, 1, 2], rows).cumsum() % 4
    concept = np.repeat(order, rng.integers(25, 260, rows))[:rows]
    # A small shift makes rival models of one concept, so that the order of the search matters.
    shift = np.repeat(rng.normal(size=rows), 150)[:rows]
    return X, (X * slopes[concept]).sum(axis=1) + noise * (shift + rng.normal(size=rows))


def run(X, y, detector, learn=LINEAR, **options):
    return detect(X, y, detector, learn, **{"window": 30, "threshold": 0.6} | options)


def facts(history, known=math.inf):
    """What a history says of the first rows."""

    def by_then(count):
        return count if count is not None and count <= known else None

    models = [(m.start, m.end, by_then(m.sent), by_then(m.stable)) for m in history.models]
    switches = zip(history.switches, history.in_force, history.since, strict=True)
    return [m for m in models if m[1] <= known], [s for s in switches if s[0] <= known]


class Histogram:
    """ADWIN, a value at a time. `add` gives the number of values after a change."""

    def __init__(self, grace, delta=0.02):
        self.values, self.sizes, self.grace, self.delta = [], [], grace, delta

    def add(self, value):
        self.values.append(value)
        self.sizes.append(size := 1)
        while self.sizes.count(size) == 3:
            at = self.sizes.index(size)
            self.sizes[at : at + 2] = [size := 2 * size]
        if (n := len(self.values)) <= self.grace:
            return None
        mean, n0 = sum(self.values) / n, 0
        v = sum([x * x for x in self.values]) / n - mean**2
        L = math.log(2 * math.log(n) / self.delta)
        for size in self.sizes:
            n0 += size
            if min(n0, n1 := n - n0) >= 10:
                m = 1 / (n0 - 4) + 1 / (n1 - 4)
                gap = sum(self.values[:n0]) / n0 - sum(self.values[n0:]) / n1
                if abs(gap) > math.sqrt(2 * m * v * L) + 2 * m * L / 3:
                    return n1
        return None


def transcription(X, y, detector, W, threshold, tolerance, original):
    """The `facts` of the published method, and how often each of its branches was taken."""
    errors, models, use, switches, taken = [], [], Counter(), [], Counter()
    moves, move, f, streak, buffer, after, adwin = [], None, None, 0, [], None, Histogram(W)

    def r2(model, rows):
        return 1 - np.mean(errors[model][rows] ** 2) / np.var(y[rows])

    def last_stable():
        return next((m for _, m, _ in reversed(switches) if use[m] >= 2 * W), None)

    def switch(model, rows):
        nonlocal f, streak, move
        if model != f:
            if move and streak < 2 * W:
                moves.remove(move)
            if move := last_stable() is not None and (last_stable(), model):
                moves.append(move)
            switches.append((rows[-1] + 1, model, rows[0]))
            f, streak = model, 0
        return True

    def fit(rows):
        errors.append(np.abs(LINEAR(X[rows], y[rows]).predict(X) - y))
        models.append([rows[0], rows[-1] + 1, None, None])
        switch(len(models) - 1, rows)

    def reuse(rows, least_use):
        counts = Counter(b for a, b in moves if a == last_stable())
        if move and streak < 2 * W and move[0] == last_stable():
            counts[move[1]] -= 1
        most = max(counts.values(), default=0)
        usual = [m for m, c in counts.items() if c == most > 0 and c / counts.total() >= 0.5]
        served = [m for m in use if use[m] >= least_use]
        best = [max(c, key=lambda m: r2(m, rows), default=None) for c in (usual, served)]
        for step, model in zip(("successor", "best"), best, strict=True):
            if model is not None and r2(model, rows) >= threshold:
                taken[step] += step == "best" or model != best[1]
                return switch(model, rows)
        return False

    for t in range(W - 1, len(y)):
        if f is None:
            fit(list(range(W)))
            continue
        use[f], streak = use[f] + 1, streak + 1
        for slot, count in ((2, streak), (3, use[f])):
            if count == 2 * W and models[f][slot] is None:
                models[f][slot] = t + 1
        if original and t == W:
            continue
        if detector == "repro":
            buffer.append(t)
            while buffer and errors[f][buffer[0]] <= tolerance:
                buffer.pop(0)
            if len(buffer) == W:
                if r2(f, buffer) < threshold and not reuse(buffer, W):
                    fit(buffer)
                buffer.pop(0)
            continue
        if alarm := after is None and adwin.add(float(errors[f][t])):
            after = list(range(t + 1 - alarm, t + 1))
        elif after is None:
            continue
        else:
            after.append(t)
        if len(after) >= W:
            if detector == "adwin" or not reuse(after[-W:], W):
                fit(after[-W:])
            after, adwin = None, Histogram(W)
        elif detector == "awpro" and alarm and reuse(after, 2 * W):
            after, adwin, taken["at once"] = None, Histogram(W), 1
        elif detector == "awpro" and (
            alarm >= W // 2 if alarm else len(after) == W // 2 and not original
        ):
            fit(after)
            taken["temporary"] += 1
    return ([tuple(model) for model in models], switches), +taken


@pytest.mark.parametrize(
    ("detector", "branches"),
    [
        ("repro", {"successor", "best"}),
        ("adwin", set()),
        ("awpro", {"successor", "best", "at once", "temporary"}),
    ],
)
def test_detectors_match_a_transcription(detector, branches):
    taken = Counter()
    for seed, window, threshold in [(0, 30, 0.6), (1, 25, 0.8), (3, 20, 0.3)]:
        (X, y), original = recurring(seed, noise=0.6), seed == 0
        expected, more = transcription(X, y, detector, window, threshold, 0.5, original)
        options = {"window": window, "threshold": threshold, "tolerance": 0.5, "scale_free": False}
        assert facts(run(X, y, detector, original=original, **options)) == expected
        assert len(expected[1]) > 5
        taken += more
    assert set(taken) == branches


def test_adwin_raises_its_alarms_when_rivers_does():
    from river import drift

    for seed in range(20):
        values = np.random.default_rng(seed).normal(size=4096) + (np.arange(4096) > 150 * seed + 40)
        # Its bound has n - 4 only if the least sub-window is 5.
        theirs = drift.ADWIN(0.02, clock=1, max_buckets=2, min_window_length=5, grace_period=30)
        raised = next(
            t for t, x in enumerate(values, 1) if theirs.update(x) or theirs.drift_detected
        )
        assert first_alarm(iter(values.reshape(-1, 256)), 30, 0.02, least=5).raised == raised


def test_adwin_matches_a_histogram_on_long_windows():
    for seed in range(4):
        rng, histogram = np.random.default_rng(seed), Histogram(30)
        values = rng.normal(size=1024) + 0.7 * (np.arange(1024) > 250 + 130 * seed)
        raised, newer = next(
            (t, n1) for t, value in enumerate(values.tolist(), 1) if (n1 := histogram.add(value))
        )
        assert first_alarm(iter(values.reshape(-1, 64)), 30, 0.02) == (raised - newer, raised)


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("scale_free", [False, True])
def test_no_detector_looks_ahead(detector, scale_free):
    X, y = recurring(4, rows=900)
    whole = run(X, y, detector, scale_free=scale_free)
    events = {*whole.switches[:6], *(m.sent for m in whole.models if m.sent)}
    assert len(events) > 6
    for k in sorted({0, *events, *(k - 1 for k in events)}):
        cut = run(X[:k], y[:k], detector, scale_free=scale_free)
        wild = np.where(np.arange(k + 40) < k, 1, -1e9)
        other = np.resize(X, (k + 40, 3)) * wild[:, None], np.resize(y, k + 40) * wild
        changed = run(*other, detector, scale_free=scale_free)
        assert facts(cut) == facts(changed, k) == facts(whole, k)
        for a, b in zip(cut.models, whole.models, strict=False):
            assert np.array_equal(a.model.coefficients, b.model.coefficients)


@pytest.mark.parametrize("detector", DETECTORS)
def test_opaque_models_get_the_same_history_from_batches_that_ignore_the_end(detector):
    X, y = recurring(5, rows=1200)
    batches = []

    def learn(X, y):
        model = LINEAR(X, y)
        return Opaque(lambda X: batches.append(len(X)) or model.predict(X))

    assert facts(run(X, y, detector, learn)) == facts(run(X, y, detector))
    assert len({rows for rows in batches if rows > 30}) == 1
    assert min(batches) >= 10


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_default_ignores_the_targets_units_and_origin(detector):
    X, y = recurring(6)
    expected = facts(run(X, y, detector))
    assert len(expected[1]) > 10
    for scale, origin in [(1e-9, 0), (-1e7, 3), (1, 1e7)]:
        assert facts(run(X, scale * y + origin, detector)) == expected


def test_a_clear_change_is_found_within_a_few_rows_and_dated():
    rng = np.random.default_rng(0)
    X, changes = rng.random((3000, 10)), np.arange(500, 3000, 500)
    y = np.where(np.arange(3000) // 500 % 2, X[:, 0], X[:, 1]) + 1e-3 * rng.normal(size=3000)
    fresh, reused = run(X, y, "adwin"), run(X, y, "awpro")
    assert np.isin(fresh.since[1:] - changes, range(3)).all()
    assert np.isin(reused.switches[-4:] - changes[1:], range(10, 13)).all()
    assert reused.in_force.tolist() == [0, 1, 2, 0, 2, 0, 2]
    assert [m.sent is None for m in reused.models] == [False, True, False]


@pytest.mark.parametrize("freedom", [1, 3, 100])
def test_noise_seldom_raises_an_alarm(freedom):
    rng = np.random.default_rng(freedom)
    X = rng.random((30_000, 2))
    assert len(run(X, X[:, 0] + rng.standard_t(freedom, len(X)), "adwin").models) <= 3


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_constant_target_without_features_keeps_its_model_until_it_moves(detector):
    y = np.where(np.arange(700) < 400, 0.1, 0.7)
    history = run(np.empty((700, 0)), y, detector)
    assert history.switches[1] > 400
    assert history.models[history.in_force[-1]].model.coefficients.tolist() == [0.7]


def test_only_recent_models_are_recalled(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 4))
    y = X[np.arange(1000), np.arange(1000) // 200 % 4]
    assert run(X, y, "awpro").in_force[-1] == 0
    monkeypatch.setattr(state, "RECALLED", 3)
    assert run(X, y, "awpro").in_force[-1] > 0


def awkward(kind):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 4 if kind == "wide" else 30, 5))
    y = X @ rng.normal(size=5) + rng.normal(size=len(X))
    if kind == "constant":
        X[:, 0], X[:, 1], X[:, 2] = 0, 0.1, (X[:, 2] + 1000.3) - X[:, 2]
    if kind == "collinear":
        X[:, 0] = 1e4 + 3 * X[:, 1] - X[:, 2]
        new[:, 0] += 1e4
    if kind == "offset":
        X, new = (rows * [1, 1e-8, 1e8, 1, 1] + [1e8, 0, 0, -1e6, 0] for rows in (X, new))
    return X, y, np.vstack([X, new])


@pytest.mark.parametrize("kind", ["plain", "constant", "collinear", "offset", "wide"])
def test_linear_base_models_match_fit(kind):
    X, y, new = awkward(kind)
    expected = jwerm.fit(X, y, jwerm.Expanding(), jwerm.Linear(ridge=[0, 2])).predict(new)
    for ridge, column in zip([0, 2], expected.T, strict=True):
        model = learner(jwerm.Linear(ridge=ridge), 0)(X, y)
        np.testing.assert_allclose(model.predict(new), column, atol=1e-6)
        assert all(model.predict(new[:m])[-1] == model.predict(new)[m - 1] for m in range(1, 9))


@pytest.mark.parametrize(
    ("model", "affine"),
    [(jwerm.Linear(ridge=1, anchor=2, intercept=False), True), ("spline:4", False)],
)
def test_jwerms_other_models_match_fit(model, affine):
    X, y, new = awkward("plain")
    frozen = learner(model, 0)(X, y)
    expected = jwerm.fit(X, y, jwerm.Expanding(), model).predict(new)[:, 0]
    np.testing.assert_allclose(frozen.predict(new), expected, atol=1e-9)
    assert (frozen.coefficients is not None) == affine


class Floored(Ridge):
    def predict(self, X):
        return np.maximum(super().predict(X), -1000)


@pytest.mark.parametrize(
    ("estimator", "affine"),
    [
        (SVR(kernel="linear", C=0.1), True),
        (make_pipeline(StandardScaler(copy=False), Ridge()), True),
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), False),
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), False),
        (PoissonRegressor(), False),
        (Floored(), False),
        (SVR(), False),
    ],
)
def test_an_estimator_predicts_as_it_would_alone(estimator, affine):
    X, y, new = awkward("plain")
    frozen = learner(estimator, 0)(X, np.abs(y))
    assert not hasattr(estimator, "n_features_in_")
    assert np.array_equal(X, new[: len(X)])
    assert (frozen.coefficients is not None) == affine
    expected = estimator.fit(X.copy(), np.abs(y)).predict(9 * new)
    np.testing.assert_allclose(frozen.predict(9 * new), expected, atol=1e-9)


def test_estimators_are_seeded():
    X, y, new = awkward("plain")
    tree = ExtraTreeRegressor()
    a, b, c = (
        learner(model, seed)(X, y).predict(new).tolist()
        for model, seed in [(tree, 1), (jwerm.Estimator(tree), 1), (tree, 2)]
    )
    assert a == b != c
    assert tree.random_state is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge, "give an instance"),
        (StandardScaler(), "give an instance"),
        ("svr", "choose from"),
        (LogisticRegression(), "does not regress"),
        (jwerm.Estimator(LogisticRegression()), "does not regress"),
        (jwerm.Linear(ridge=[0, 1]), "2 settings"),
        (KNeighborsRegressor(40), "KNeighborsRegressor could not be fitted to a window of 30 rows"),
        (make_pipeline(OneHotEncoder(), Ridge()), "could not predict a row .*unknown categories"),
    ],
)
def test_an_unusable_model_is_refused(model, message):
    X, y, new = awkward("plain")
    with pytest.raises(jwerm.InputError, match=message):
        learner(model, 0)(X, y).predict(new[-1:])


def test_a_fit_that_does_not_converge_is_reported_once():
    X, y, _ = awkward("plain")
    learn = learner(SVR(max_iter=1), 0)
    with pytest.warns(jwerm.FitWarning, match="SVR did not converge") as caught:
        learn(X, y), learn(X, -y)
    assert len(caught) == 1
