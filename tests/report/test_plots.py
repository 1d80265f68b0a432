"""What the plots draw, read back from their artists."""

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import jwerm
from jwerm.report.plots import course, memory, style

ROWS = 400


@pytest.fixture(scope="module")
def run():
    x, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    y = np.linspace(-2, 2, ROWS) * x + noise
    y[-2:] = np.nan
    time = np.datetime64("2020-01-01") + np.timedelta64(7, "D") * np.arange(ROWS)
    return jwerm.backtest(x, y, time=time, level=90, progress=False), x, y


@pytest.fixture(scope="module")
def panel():
    import pandas as pd

    x, noise = np.random.default_rng(1).normal(size=(2, 200))
    names = np.tile(["a", "$\\frac{$ 東京"], 100)
    y = pd.Series(x + noise + 100 * (names == "a"), name="_y $")
    return jwerm.backtest(pd.DataFrame({"$x^$": x}), y, series=names, progress=False), y.to_numpy()


def lines(axes, **wanted):
    return [
        k for k in axes.lines if all(matplotlib.artist.getp(k, n) == v for n, v in wanted.items())
    ]


def test_the_gain_is_the_running_difference_of_squared_errors(run):
    result, x, y = run
    rows = np.flatnonzero(result.scored)
    full = np.array([np.polyval(np.polyfit(x[:t], y[:t], 1), x[t]) for t in rows])
    plots = result.plot("gain").axes
    mean = y.cumsum()[rows - 1] / rows  # It is the strongest baseline.
    for axes, rival in zip(plots, [full, y[rows - 1], mean], strict=True):
        theirs, ours = (rival - y[rows]) ** 2, (result.forecast[rows] - y[rows]) ** 2
        days, drawn = axes.lines[-1].get_data()
        expected = dict(
            zip(18262 + 7 * rows, 100 * (theirs - ours).cumsum() / theirs.sum(), strict=True)
        )
        np.testing.assert_allclose(drawn, [expected[day] for day in days], atol=1e-6)
        assert days[-1] == max(expected)


def test_error_against_memory_marks_the_best_and_its_equals(run):
    result = run[0]
    (axes,) = result.plot("memory").axes
    shares, best = 100 * result.loss / result.baseline_loss, result.loss.argmin()
    (diamond,), (rings,) = lines(axes, marker="D"), lines(axes, markerfacecolor="white")
    expected = np.log2(result.schemes.half_life[best]), shares[best]
    np.testing.assert_allclose(diamond.get_xydata(), [expected])
    low, high = axes.get_ylim()
    np.testing.assert_allclose(rings.get_ydata(), shares[result.near_best & (shares <= high)])
    (level,) = lines(axes, color=style.BLUE)
    assert level.get_ydata()[0] == pytest.approx(100 * result.forecast_loss / result.baseline_loss)
    assert low < shares.min() < 100 < high


def test_a_hopeless_memory_does_not_flatten_the_rest():
    loss, memories = np.array([5e6, 4e3, 120, 80, 95, 100]), np.array([1, 2, 4, 8, 16, np.inf])
    errors = memory.SchemeLosses(memories, loss, np.zeros(6, int), loss < 90, 3)
    memory.draw_errors(axes := Figure().add_subplot(), errors, 82, 100, "%")
    assert 120 < axes.get_ylim()[1] < 130
    assert lines(axes, marker="^")[0].get_xdata().tolist() == [0, 1]


def test_the_calendar_stands_where_the_rows_say(run):
    (axes,) = run[0].plot("path").axes[:1]
    weeks = {text.get_text()[2:]: 2 ** text.get_position()[1] for text in axes.texts}
    assert weeks["1 year"] == pytest.approx(365.25 / 7)


def test_forecasts_show_the_latest_rows_and_those_awaited(run):
    result, _, y = run
    whole, latest = result.plot("forecasts").axes
    np.testing.assert_array_equal(whole.lines[0].get_ydata(), y)
    np.testing.assert_array_equal(latest.lines[0].get_ydata(), y[-62:])
    np.testing.assert_array_equal(lines(latest, marker="D")[0].get_ydata(), result.forecast[-2:])
    band = latest.collections[0].get_paths()[0].vertices[:, 1]
    assert set(band) == set(np.ravel([end[-62:] for end in result.interval(90)]))


def test_a_series_is_chosen_by_name_and_names_stay_text(panel):
    result, y = panel
    (axes,) = result.plot("forecasts", series="a").axes
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), y[::2])
    figure = result.plot("forecasts", "coefficients", series="$\\frac{$ 東京")
    assert figure.axes[0].get_title("left").startswith("_y $ in $\\frac{$ ")
    assert figure.axes[1].get_title("left") == "$x^$"
    assert figure._repr_png_().startswith(b"\x89PNG")  # As mathematics, these would raise.


@pytest.mark.parametrize("rows", [1500, 10_000])
def test_the_coefficients_that_drift_come_first(rows):
    rng, share = np.random.default_rng(0), np.arange(rows) / rows
    names = "large", "twin", "other twin", "rare", "idle", "plain", "slides", "breaks"
    X = dict(zip(names, rng.normal(size=(8, rows)), strict=True))
    X["other twin"] = X["twin"] + 0.02 * X["other twin"]  # Both have very noisy coefficients.
    X["rare"] = 1.0 * (rng.random(rows) < 10 / rows)
    y = 100 * X["large"] + X["twin"] + X["rare"] + X["plain"] + rng.normal(size=rows)
    y += (2 * share - 1) * X["slides"] + 1.5 * (share > 0.8) * X["breaks"]
    X["slides"], X["idle"] = 1e6 * X["slides"], 1e-6 * X["idle"]
    figure = jwerm.backtest(X, y, progress=False).plot("coefficients")
    assert {axes.get_title("left") for axes in figure.axes[:2]} == {"slides", "breaks"}


def test_all_plots_leave_the_settings_alone(run, tmp_path):
    before = matplotlib.rcParams.copy()
    figure = run[0].plot()
    figure.savefig(tmp_path / "plots.svg")
    assert len(figure.subfigs) == 5
    assert figure.canvas.manager is None  # pyplot would have given it one.
    assert dict.__eq__(matplotlib.rcParams, before)


def test_what_cannot_be_plotted_is_refused(run, panel):
    with pytest.raises(jwerm.InputError, match="no plot 'gains'; choose among 'memory'"):
        run[0].plot("gains")
    with pytest.raises(jwerm.InputError, match="has only one"):
        run[0].plot(series="a")
    with pytest.raises(jwerm.InputError, match="no series 'b'"):
        panel[0].plot(series="b")


def test_slices_keep_every_spike_in_its_place():
    x, y = np.arange(10.0**6), np.zeros(10**6)
    y[[123_457, 876_543, 5]] = 9, -4, np.nan
    at, low, high = course.extremes(x, y)
    assert len(at) == course.SLICES
    assert (high.max(), low.min()) == (9, -4)
    np.testing.assert_allclose(at[[high.argmax(), low.argmin()]], [123_457, 876_543], atol=2000)


def test_a_wild_value_is_pointed_to_and_flattens_nothing():
    y = np.sin(np.arange(200.0))
    y[50] = 1e12
    shown = course.Forecasts(np.arange(200), y, np.zeros(200), [], np.zeros(200, bool))
    course.draw_forecasts(axes := Figure().add_subplot(), shown, dots=True)
    assert shown.has_strays
    assert axes.get_ylim()[1] < 1.2
    assert set(lines(axes, marker="^")[0].get_xdata()) == {50}


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(0, 5e4, "20k"), (-0.004, 0.001, "\N{MINUS SIGN}0.002"), (1200, 1900, "1,400"), (5, 5, "5.0")],
)
def test_ticks_are_plain_numbers(low, high, expected):
    style.value_axis(axes := Figure().add_subplot(), low, high)
    assert expected in [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.parametrize(
    ("step", "expected"),
    [("1 m", "10:00"), ("1 h", "02 Mar"), ("60 D", "2026"), ("1 ns", "0.00004 ms")],
)
def test_ticks_name_their_times(step, expected):
    count, unit = step.split()
    time = np.datetime64("2021-03-01T09:30") + np.arange(61) * np.timedelta64(int(count), unit)
    style.time_axis(axes := Figure().add_subplot(), time)
    assert expected in [label.get_text() for label in axes.get_xticklabels()]
