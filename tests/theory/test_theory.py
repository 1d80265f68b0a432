"""The paper's quantities against dense weights, root finding, greedy nets and Markov chains."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, linprog
from scipy.special import zeta

from jwerm import MLP, Brown, Expanding, Exponential, InputError, PowerLaw, Profile, Window, theory
from jwerm.theory import (
    Geometric,
    Independent,
    LinearClass,
    NetworkClass,
    Polynomial,
    ScalarClass,
    Setting,
    StepClass,
    WeightClass,
    sums,
)

PLAIN = Window([1, 7, 90]) + Exponential([2, 15]) + PowerLaw(0.8) + Profile([3, 0, 1]) + Expanding()
SIGNED = PLAIN + Brown([0.3, 0.02]) + Profile([2, -1])
MODELS = [LinearClass(3), LinearClass(2, 0.3, 0.45), StepClass(slope=300), NetworkClass(2)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sums, "_WEIGHTS_AT_ONCE", 80)


def vectors(grid, n, first):
    """Every member of the class, padded with zeros for the future."""
    return np.vstack([np.pad(grid.matrix(t), ((0, 0), (0, n - t))) for t in range(first, n + 1)])


def setting_of(weights, model=MODELS[1], **options):
    return Setting(weights, model, **{"beta": Geometric(0.3), "rho": Geometric(0.5)} | options)


def slack(rate, norm, r):
    """By how much r passes conditions (2) and (3), written as in the paper."""
    s = rate.setting
    w, h = s.weights, s.hypotheses
    balls = w.covering(w.c_w**3 / (64 * (1 + w.c_1 * rate.lipschitz)))
    k_w = 4 + math.log(balls) + 2 * h.log_covering(norm**2 / (32 * w.c_1), norm)
    if np.ndim(norm):
        assert_allclose(s.k_w(norm, rate.lipschitz), k_w)
    spike = np.minimum(2, h.c_p * r / np.maximum(h.c_inf(norm), 1e-100))
    second = k_w * norm**2 * (h.c_p**2 * s.k_rho + s.m_beta * w.b_w * spike)
    return r**2 / np.maximum(second, 4 * s.c_l * h.approximation(norm) ** 2) - 1


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (Independent(), 0),
        (Geometric(0), 0),
        (Geometric(0.9, 7), np.minimum(1, 7 * 0.9 ** np.arange(1, 999)).sum()),
        (Geometric(0.5, 0.2), 0.2),
        (Polynomial(1.1), zeta(1.1) - 1),
        (Polynomial(2, 10, 5), 12 + 500 * zeta(2, 23)),
        (Polynomial(300, 1e3), ((1 + np.arange(1, 999) / 1e3) ** -300).sum()),
        (Polynomial(1), np.inf),
        ([1, 0.5, 0.25, 0], 0.75),
        (lambda k: 1.0 * (k == 365), 1),
        (lambda k: (1 + k / 10) ** -1.5, 10**1.5 * zeta(1.5, 11)),
    ],
)
def test_k_rho(profile, expected):
    assert_allclose(theory.k_rho(profile), 1 + 2 * expected, rtol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 30, 2000])
def test_m_beta_is_the_first_block_length_that_is_enough(n):
    lags, table = np.arange(2001), [1, 0.9, 0, 0.5]
    for profile, values in [
        (Independent(), lags == 0),
        (Geometric(0.8, 3), np.minimum(1, 3 * 0.8**lags)),
        (Polynomial(1.5, 4, 2), np.minimum(1, 2 * (1 + lags / 4) ** -1.5)),
        (table, np.pad(table, (0, 1997), mode="edge")),
        (np.ones_like, np.ones(2001)),
    ]:
        expected = next((m for m in range(1, n) if n / m * values[m] <= 0.07), n)
        assert theory.m_beta(profile, n, 0.07) == expected
        if isinstance(profile, theory.Mixing):
            assert_allclose(profile(lags), values)


@pytest.mark.parametrize(("n", "first"), [(1, 1), (40, 40), (40, 17), (40, 1)])
def test_class_constants(n, first, small_blocks):
    found, w = WeightClass(SIGNED, n, first=first), vectors(SIGNED, n, first)
    norms = np.linalg.norm(w, axis=1)
    assert_allclose(
        [found.c_1, found.c_w, found.b_w, found.largest_norm, found.covering(1e-9)],
        [abs(w).sum(1).max(), norms.min(), (abs(w).max(1) / norms**2).max(), norms.max(), len(w)],
    )
    assert_allclose(found.norms, norms[-len(SIGNED) :])


@pytest.mark.parametrize(
    ("one", "many"),
    [
        (Window(3), Window(np.arange(1, 9))),
        (Exponential(theta=2), Exponential(theta=np.linspace(0, 2, 60))),
        (Exponential(theta=1e-9), Exponential(theta=np.linspace(0, 1e-9, 3))),
        (Brown(0.5), Brown(np.linspace(1e-9, 1 - 1e-9, 60))),
    ],
)
@pytest.mark.parametrize(("n", "first"), [(1, 1), (8, 8), (8, 1)])
def test_whole_families_against_a_greedy_net(one, many, n, first):
    whole, w = WeightClass(one, n, first=first, whole_families=True), vectors(many, n, first)
    norms = np.linalg.norm(w, axis=1)
    assert abs(w).sum(1).max() <= whole.c_1 + 1e-12
    assert (abs(w).max(1) / norms**2).max() <= whole.b_w + 1e-12
    assert_allclose([whole.c_w, whole.largest_norm], [norms.min(), norms.max()], rtol=1e-6)
    for epsilon in (0.02, 0.4, 1000):
        left, balls = w, 0
        while len(left):
            left, balls = left[abs(left - left[0]).sum(1) > epsilon], balls + 1
        assert balls <= whole.covering(epsilon)


def test_coverings_are_those_of_appendix_d():
    def covering(grid, epsilon, first):
        return WeightClass(grid, 10, first=first, whole_families=True).covering(epsilon)

    assert covering(Window(3), 0.1, 1) == len(
        np.unique(vectors(Window(range(1, 11)), 10, 1), axis=0)
    )
    assert covering(Exponential(theta=[1, 2]), 0.5, 10) == 3 * 2 * 9 / 0.5
    assert covering(Brown(0.5) + Window(2) + PowerLaw([1, 2]), 0.5, 10) == 60 * 10 / 0.5 + 10 + 2
    assert covering(Exponential(theta=1), 12, 1) == sum(max(1, t / 4) for t in range(10))


def test_example_4_1_holds_and_is_attained():
    z = np.random.default_rng(0).uniform(-0.7, 0.7, (3, 50, 2)) * [[[1, 1]], [[1, 0.3]], [[0.5, 1]]]
    moments, angle = np.einsum("lip,liq->lpq", z, z) / 50, np.linspace(0, np.pi, 2000)
    model = LinearClass.from_moments(moments)
    # Each unit coefficient vector has sup-norm 1 over the unit ball.
    l2 = np.sqrt(((z @ [np.cos(angle), np.sin(angle)]) ** 2).mean(axis=1))
    assert_allclose([model.c_inf(1), model.c_p], [l2.min(), l2.max() / l2.min()], rtol=1e-4)
    assert (ScalarClass().c_p, ScalarClass().c_inf(0.1)) == (1, 1)
    assert_allclose(LinearClass(3, radius=2).log_covering([0.1, 7], 1), [math.log(60**3), 0])


def test_the_classes_of_section_5():
    norm, steps = np.array([1000, 1001.0]) ** -0.5, StepClass(slope=2)
    assert steps.size(norm).tolist() == [10, 11]
    cell = np.arange(1100) // 100 == 0
    assert_allclose(steps.c_inf(norm[1]), cell.mean() ** 0.5)
    assert_allclose(steps.approximation(norm), [2 / 10, 2 / 11])
    assert_allclose(steps.log_covering(0.3, norm), np.log([1e10, 1e11]))
    network = NetworkClass(2, MLP(smoothness=1, size_constant=4))  # 4 * 10_000 ** (1 / 4) units
    assert network.size(0.01) == (20, 2)
    assert_allclose(network.log_covering(0.1, 0.01), 40**2 * math.log(20 * 20 / 0.1))
    assert_allclose(network.approximation(0.01), 1 / 40)
    n, log = 1000, math.log(1000)
    m = theory.m_beta(Geometric(0.3), n, 0.05)
    for model, expected in [
        (MODELS[1], 2 * log / n + 4 * m**2 * log**2 / 0.3 / n**2),
        (steps, log / n ** (2 / 3) + m**2 * log**2 / n),
        (network, (log + m * log) / n**0.5),
    ]:
        found = theory.model_order(setting_of(WeightClass(Expanding(), n), model))
        assert_allclose(found.learning_order, [expected])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("lipschitz", [None, 3])
def test_the_smallest_rate_against_root_finding_and_a_linear_program(model, lipschitz):
    grid = Window([1, 8, 9, 27, 28, 5000, 9000]) + Brown(0.2)
    rate = theory.smallest_rate(setting_of(WeightClass(grid, 9000), model, c_l=2), lipschitz)
    u = np.sort(np.linalg.norm(grid.matrix(9000), axis=1))
    roots = [brentq(lambda r, v=v: slack(rate, v, r), 1e-9, 1e9, xtol=1e-10) for v in u]
    rise = np.diff(np.eye(len(u)), axis=0)
    limits = np.append(0 * u[1:], (lipschitz or 1e12) * np.diff(u))
    best = linprog(
        np.ones(len(u)), np.vstack([-rise, rise]), limits, bounds=[(r, None) for r in roots]
    )
    assert_allclose(rate(u), best.x, rtol=1e-6)
    assert_allclose(rate.lipschitz, lipschitz or (np.diff(best.x) / np.diff(u)).max(), rtol=1e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("whole", [True, False])
def test_rates_hold_between_their_knots(model, whole):
    grid = Exponential(np.geomspace(0.1, 1e5, 20)) + Brown(0.1)
    weights = WeightClass(grid, 20_000, first=1, whole_families=whole)
    assert weights.all_norms is None
    setting, u = setting_of(weights, model), np.geomspace(weights.c_w, 1, 20_001)
    parts = ["i", "ii"] if model.c_inf(1) else ["i"]
    smallest = theory.smallest_rate(setting)
    for rate in [smallest, *(theory.closed_form_rate(setting, part) for part in parts)]:
        r = rate(u)
        assert -1e-12 <= slack(rate, u, r).min() < (np.inf if rate.a == 1 else 0.01)
        assert (np.diff(r) / np.diff(u)).min() >= 0
        assert (np.diff(r) / np.diff(u)).max() <= rate.lipschitz * (1 + 1e-6)
        assert np.log(smallest(u) / r).mean() <= 0.01


def test_the_closed_forms_are_those_of_proposition_4_3():
    setting = setting_of(WeightClass(Window([100, 1000]), 1000), StepClass())
    u, m, log = np.array([0.1, 0.05]), setting.m_beta, math.log(1000)
    one, two = (theory.closed_form_rate(setting, part) for part in ("i", "ii"))
    assert_allclose(one(u), u ** (2 / 3) * (one.a * (3 + m) * log) ** 0.5)
    spike = m * 10**0.5
    assert_allclose(
        two(u), u ** (2 / 3) * (two.a * 3 * log) ** 0.5 + two.a * spike * u ** (4 / 3) * log
    )


def test_drift_bounds_against_dense_weights(small_blocks):
    n, rng = 40, np.random.default_rng(1)
    ratio, chosen = 1 + rng.random(len(PLAIN)), rng.integers(len(PLAIN), size=33)
    at, size = np.array([30, 0, 40, 12, 41, 12]), rng.random(6)
    level = (at <= np.arange(n + 1)[:, None]) @ size
    for call, arguments, distances in [
        (theory.smooth_drift, (0.3, 0.7), lambda t: 0.3 * (t - np.arange(t)) ** 0.7),
        (theory.break_drift, (at, size), lambda t: level[t] - level[:t]),
    ]:
        dense = np.array([(ratio * (PLAIN.matrix(t) @ distances(t))) ** 2 for t in range(8, n + 1)])
        assert_allclose(call(PLAIN, n, *arguments, ratio), dense[-1])
        assert_allclose(theory.drift_from_distances(PLAIN, distances(n), ratio), dense[-1])
        along = call(PLAIN, n, *arguments, ratio, chosen=chosen)
        assert_allclose(along, dense[np.arange(33), chosen], atol=1e-20)
    variances = rng.random(n + 1)
    expected = variances[-1] - SIGNED.matrix(n) @ variances[:-1]
    assert_allclose(theory.variance_discrepancy(SIGNED, variances), expected)


def test_a_break_counts_every_row_of_the_old_regime():
    # Rows 6 to 9 predict row 10. The paper's share of old rows would be 0, 0, 1/4 and 3/4.
    shares = [theory.break_drift(Window(4), 10, at, 1)[0] ** 0.5 for at in (6, 7, 8, 10, 11)]
    assert shares == [0, 0.25, 0.5, 1, 0]
    assert_allclose(theory.break_drift(Brown(0.1), 20, 20, 2), 4)  # Not yet negative.


def test_lemma_4_6_bounds_the_true_drift_under_covariate_shift(small_blocks):
    rng = np.random.default_rng(2)
    p = rng.dirichlet(np.ones(4), size=31)
    p[-1] = [0.2, 0.3, 0.5, 0]
    h, w = np.cumsum(rng.random((31, 4)), axis=0), PLAIN.matrix(30)
    true = (w @ (p * h)[:-1] / (w @ p[:-1]) - h[-1]) ** 2 @ p[-1]
    ratio = theory.density_ratio(PLAIN, p)
    assert_allclose(ratio, [(p[:-1][v > 0] / (v @ p[:-1]))[:, :3].max() for v in w])
    bound = theory.drift_from_distances(PLAIN, np.sqrt((h[:-1] - h[-1]) ** 2 @ p[-1]), ratio)
    assert (true <= bound * (1 + 1e-12)).all()
    assert_allclose(bound[0], true[0])
    assert theory.density_ratio(Window([1, 2]), [[1, 1], [2, 0], [1, 1]]).tolist() == [np.inf, 2]


def test_risk_orders_and_their_wording(small_blocks):
    n, chosen = 30, np.random.default_rng(3).integers(len(PLAIN), size=21)
    rate = theory.smallest_rate(setting_of(WeightClass(PLAIN, n, first=10), delta=0.01))
    dense = np.array([rate(np.linalg.norm(PLAIN.matrix(t), axis=1)) for t in range(10, n + 1)])
    dense = dense**2 * math.log(100) ** 2
    drift, along = np.arange(len(PLAIN)), np.arange(21)
    for found, learning, drift_order in [
        (theory.out_of_sample(rate, drift), dense[-1], drift),
        (theory.time_uniform(rate, chosen, along), dense[along, chosen].sum(), 210),
        (theory.learning_error(rate), dense[-1], None),
    ]:
        assert_allclose(found.learning_order, learning)
        assert np.array_equal(found.drift_order, drift_order)
        assert "probability 0.98.\nUp to unknown constants, so not a numeric guarantee" in str(
            found
        )


def test_the_best_memory_balances_learning_and_drift():
    # With C_inf = 0 the order is c / s + ratio * (kappa * s / 2)**2, where c grows as log(s).
    n, grid = 20_000, Window(np.unique(np.geomspace(100, 20_000, 120).round()))
    rate = theory.smallest_rate(setting_of(WeightClass(grid, n), LinearClass(1)))
    drift = theory.smooth_drift(grid, n, 1e-3, 1)
    for ratio in (1, 1000):
        best = theory.best_memory(rate, drift, ratio=ratio)
        c = theory.learning_error(rate).learning_order[best.index] * best.n_eff_order
        assert_allclose(best.n_eff_order, (2 * c / ratio / 1e-6) ** (1 / 3), rtol=0.06)
        assert (best.scheme, best.at_edge) == (f"Window(size={best.n_eff_order:.0f})", False)
        assert "Only its scaling is meaningful" in str(best)
    assert theory.best_memory(rate, 0, ratio=1).at_edge


@pytest.mark.parametrize("ratio", [0, 0.6])
def test_bernstein_is_not_violated_by_a_markov_chain(ratio):
    # A chain of signs that keeps its state with chance (1 + ratio) / 2 has these exact profiles.
    n, grid = 600, Window(400) + Exponential(100) + Brown(0.004)
    flips = np.random.default_rng(4).random((3000, n)) < [0.5, *[(1 - ratio) / 2] * (n - 1)]
    means = abs(np.cumprod(1.0 - 2 * flips, axis=1) @ grid.matrix(n).T)
    law = {"largest": 1, "variance": 1, "beta": Geometric(ratio, 0.5), "rho": Geometric(ratio)}
    s = np.linspace(0.02, 1, 50)
    tail = theory.bernstein_tail(grid, n, s, **law)
    assert ((means[:, :, None] > s).mean(axis=0) <= tail).all()
    assert (tail[:, -1] < 0.4).all()
    w, m = grid.matrix(n)[:, :, None], np.arange(1, 60)[:, None, None]
    below = 8 * (w**2).sum(1) * (1 + ratio) / (1 - ratio) + 3 * m * abs(w).max(1) * s
    by_block = np.minimum(4 * np.exp(-(s**2) / below) + n / m * ratio**m / 2, 1)
    assert_allclose(tail, by_block.min(axis=0))
    assert_allclose(theory.bernstein_tail(grid, n, s, **law, block=20), by_block[19])


def test_bernstein_needs_its_coupling_term():
    # One time in a million, all 990 rows share one fair sign. Otherwise each has its own.
    law = {"largest": 1, "variance": 1, "rho": [1, *[1e-6] * 989, 0], "block": 1}
    lemma_a_2 = theory.bernstein_tail(Expanding(), 990, 0.9, beta=Independent(), **law)
    assert lemma_a_2 < 1e-6 < theory.bernstein_tail(Expanding(), 990, 0.9, beta=[1, 2e-6], **law)


def test_memory_does_not_grow_with_the_history():
    grid, n = Window(np.arange(1, 51) * 2000), 100_000
    tracemalloc.start()
    WeightClass(grid, n, first=n - 10_000)
    theory.smooth_drift(grid, n, 1, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(grid) * n * 8 / 2


class Negative(theory.Hypotheses):
    def log_covering(self, epsilon, norm):
        return -norm


def small(model=MODELS[0], n=20, **options):
    return setting_of(WeightClass(Window([4, 9]), n), model, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Geometric(1), "ratio is 1"),
        (lambda: Polynomial(2)(np.array([1, -1])), r"lags\[1\] is -1"),
        (lambda: theory.k_rho(lambda k: 1 / (1 + k)), "may diverge"),
        (lambda: theory.k_rho([1, 0.5]), "rho ends at 0.5"),
        (lambda: theory.k_rho([0.5, 0]), "start the table with 1"),
        (lambda: theory.k_rho(Independent), "is a class"),
        (lambda: theory.k_rho(lambda k: math.exp(-k)), "rho failed on an array"),
        (lambda: theory.m_beta(lambda k: -k, 9, 0.1), "beta is -5 at lag 5"),
        (lambda: theory.smooth_drift(SIGNED, 40, 1, 1), r"Scheme 8, Brown\(theta=0.3\), has neg"),
        (lambda: theory.break_drift(Profile([2, -1]), 9, 3, 1), "negative weights"),
        (lambda: theory.drift_from_distances(Brown(0.5), np.ones(9)), "negative weights"),
        (lambda: theory.density_ratio(Brown(0.5), np.ones((9, 2))), "negative weights"),
        (lambda: theory.smooth_drift(Window("3d"), 9, 1, 1), "knows only rows"),
        (lambda: theory.smooth_drift(PLAIN, 9, 1, 1, 0.5), "density_ratio is 0.5"),
        (lambda: theory.smooth_drift(PLAIN, 9, 1, 1, chosen=[0, 8]), r"chosen\[1\] is 8"),
        (lambda: theory.break_drift(PLAIN, 9, [1, 2, 3], [1, 2]), "size has 2 entries"),
        (lambda: theory.variance_discrepancy(PLAIN, [1, np.nan]), r"variances\[1\] is nan"),
        (lambda: WeightClass(Profile([0, 1]), 9, first=1), "sum to 0 over 1 rows"),
        (lambda: WeightClass(Profile([1e200]), 9), "too large"),
        (lambda: WeightClass(PLAIN, 9, first=10), "first is 10"),
        (lambda: WeightClass(PowerLaw(1), 9, whole_families=True), "no family"),
        (lambda: LinearClass(4, 0.5), "smallest is 0.5"),
        (lambda: LinearClass.from_moments([np.eye(2)]), "trace of 2"),
        (lambda: NetworkClass(1, MLP(width=[4, 8])), "one width"),
        (lambda: setting_of(PLAIN), r"WeightClass\(grid, n\)"),
        (lambda: small(delta=0.5), "delta is 0.5"),
        (lambda: small(rho=Polynomial(1)), "diverges"),
        (lambda: theory.smallest_rate(small(Negative())), "Negative.log_covering"),
        (lambda: theory.smallest_rate(small())(9), "norm is 9"),
        (lambda: theory.closed_form_rate(small(), "ii"), "C_inf, which is 0"),
        (lambda: theory.closed_form_rate(small(n=1), "i"), "n is 1"),
        (lambda: theory.out_of_sample(theory.smallest_rate(small()), [1]), "2 in all"),
        (lambda: theory.time_uniform(theory.smallest_rate(small()), [0, 1], 0), "first=19"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_infinite_density_ratio_bounds_nothing_and_spares_the_other_schemes():
    found = theory.break_drift(Window([2, 4]), 4, 2, 1, density_ratio=[np.inf, 1])
    assert found.tolist() == [np.inf, 0.25]


@pytest.mark.parametrize("model", [MLP(width=4), MLP(max_width=8)])
def test_a_network_that_does_not_grow_has_no_order_from_section_5(model):
    weights, none = theory.WeightClass(Window(10_000), 10_000), theory.Independent()
    setting = theory.Setting(weights, theory.NetworkClass(2, model), beta=none, rho=none)
    with pytest.raises(InputError, match="fixed or at its limit"):
        theory.model_order(setting)
