"""The generators of several streams draw what the manual says."""

import pickle
from itertools import pairwise

import numpy as np
import pytest

from jwerm import InputError
from jwerm.simulate import heating, hyperplanes, weather
from jwerm.simulate.heating import thermostat


def test_a_stream_is_a_pair_that_keeps_its_truth_through_a_pickle():
    stream = hyperplanes(1, 30)[0]
    X, y = copy = pickle.loads(pickle.dumps(stream))
    np.testing.assert_array_equal(X, stream.X)
    np.testing.assert_array_equal(y, stream.y)
    np.testing.assert_array_equal(copy.truth, stream.truth)
    np.testing.assert_array_equal(copy.concept, stream.concept)
    assert copy.time is None


@pytest.mark.parametrize("drift", ["sudden", "gradual"])
def test_the_digits_of_a_concept_are_the_features_that_it_averages(drift):
    for stream in hyperplanes(3, 333, drift=drift, segment=20, noise=None):
        digits = [[int(digit) for digit in f"{concept:03}"] for concept in stream.concept]
        assert all(three == sorted(three) for three in digits)
        assert stream.X.shape == (333, 10)
        expected = [sum(x[three]) / 3 for x, three in zip(stream.X, digits, strict=True)]
        np.testing.assert_allclose(stream.truth, expected)
        np.testing.assert_array_equal(stream.y, stream.truth)


@pytest.mark.parametrize("shared", [0, 3, 5])
@pytest.mark.parametrize(("recurring", "distinct"), [(True, 5), (False, 20)])
def test_neighbours_share_so_many_concepts(recurring, distinct, shared):
    streams = hyperplanes(6, 200, segment=10, recurring=recurring, shared=shared)
    for stream in streams:
        turns = stream.concept[: distinct * 10 : 10]
        assert len(set(turns)) == distinct
        np.testing.assert_array_equal(stream.concept, np.resize(turns, 20).repeat(10))
    for a, b in pairwise(streams):
        assert len(set(a.concept) & set(b.concept)) == shared * distinct // 5


def test_every_possible_concept_can_be_used():
    stream = hyperplanes(1, 220, segment=1, recurring=False)[0]
    assert len(set(stream.concept)) == 220


def test_a_gradual_drift_moves_over_in_a_hundred_rows():
    cycles = hyperplanes(1, 110 * 400, drift="gradual", segment=10)[0].concept.reshape(-1, 110)
    moved = cycles != cycles[:, :1]
    assert not moved[:, :11].any()
    assert (cycles[:-1] == cycles[1:, :1])[moved[:-1]].all()
    by_tens = moved[:, 10:].mean(axis=0).reshape(10, 10).mean(axis=1)
    np.testing.assert_allclose(by_tens, np.arange(10) / 10 + 0.045, atol=0.025)


def test_a_last_transition_leads_to_a_fresh_concept():
    stream = hyperplanes(1, 550, drift="gradual", segment=10, recurring=False)[0]
    assert len(set(stream.concept)) == 6


def test_the_noises():
    paper, code, uniform = (
        hyperplanes(1, 20_000, **options)[0] for options in ({}, {"noise": "code"}, {"noise": 0.3})
    )
    sizes, counts = np.unique((paper.y - paper.truth).round(9), return_counts=True)
    assert sizes.tolist() == [-0.1, 0, 0.1]
    np.testing.assert_allclose(counts / 20_000, [0.05, 0.9, 0.05], atol=0.006)
    raised = code.y != code.truth
    assert raised.mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_allclose(code.y[raised], (code.truth[raised] + 0.05).clip(0, 1))
    quartiles = np.quantile(uniform.y - uniform.truth, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, np.linspace(-0.3, 0.3, 5), atol=0.01)


@pytest.mark.parametrize("fault", ["failure", "intermittent", "deterioration"])
def test_a_fault_spoils_one_relevant_feature_and_not_the_target(fault):
    for sound, faulty in zip(hyperplanes(8, 4000), hyperplanes(8, 4000, fault=fault), strict=True):
        np.testing.assert_array_equal(faulty.y, sound.y)
        changed = faulty.X != sound.X
        (sensor,), spoilt = np.flatnonzero(changed.any(axis=0)), changed.any(axis=1)
        assert any(str(sensor) in f"{concept:03}" for concept in set(sound.concept[spoilt]))
        if fault == "deterioration":
            error = (faulty.X - sound.X)[:, sensor].reshape(4, -1)
            bounds = [error.max(axis=1), -error.min(axis=1)]
            np.testing.assert_allclose(bounds, [[0.05, 0.1, 0.15, 0.2]] * 2, atol=0.02)
            continue
        assert not faulty.X[spoilt, sensor].any()
        if fault == "failure":
            assert np.diff(spoilt).sum() == 1
            assert spoilt[-1]
        else:
            assert spoilt.mean() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    "draw",
    [
        lambda n, seed: hyperplanes(n, 700, drift="gradual", fault="failure", seed=seed),
        lambda n, seed: hyperplanes(n, 100, segment=7, recurring=False, seed=seed),
        lambda n, seed: heating(n, 3, seed=seed),
    ],
)
def test_a_stream_depends_on_the_seed_and_not_on_later_streams(draw):
    for few, many, other in zip(draw(2, 0), draw(4, 0), draw(2, 1), strict=False):
        np.testing.assert_array_equal(np.column_stack(few), np.column_stack(many))
        assert (few.y != other.y).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"streams": 0}, "streams is 0"),
        ({"rows": 2.5}, "rows is 2.5"),
        ({"drift": "slow"}, 'choose "sudden" or "gradual"'),
        ({"fault": ["failure"]}, '"deterioration" or None'),
        ({"noise": "loud"}, "size of uniform noise"),
        ({"noise": -1}, "noise is -1"),
        ({"recurring": "no"}, "True or False"),
        ({"concepts": 2}, "shared is 3; .* concepts, which is 2"),
        ({"features": 2}, "allows 4 concepts, .* need 7"),
        ({"recurring": False, "segment": 10}, "a longer segment"),
        ({"seed": -1}, "seed is -1"),
        ({"rows": 10**13}, "GB of memory"),
        ({"streams": 10**12, "rows": 1}, "GB of memory"),
    ],
)
def test_hyperplanes_refuse(options, message):
    with pytest.raises(InputError, match=message):
        hyperplanes(**options)


def steady(days, **columns):
    """A table of like days, from Monday 1 January 2024."""
    like = {"minimum": 2.0, "maximum": 12.0, "rain": 0.0}
    date = np.datetime64("2024-01-01") + np.arange(days).astype("m8[D]")
    return {"date": date} | {name: np.full(days, value) for name, value in like.items()} | columns


def test_the_schedule_explains_the_published_homes(reference_data):
    files = sorted(reference_data("heating").glob("*.csv"))
    assert len(files) == 5
    table = np.vstack(
        [np.loadtxt(f, delimiter=",", skiprows=1, usecols=range(1, 6)) for f in files]
    )
    (target, on), y = thermostat(table[:, :4]), table[:, 4]
    assert 1 - np.mean((y - target) ** 2) / y.var() == pytest.approx(0.995, abs=0.002)
    # Nothing is left but the noise, whose variance is 1/2 in half of the heated rows.
    np.testing.assert_array_equal(y[~on], target[~on])
    assert np.mean((y - target)[on] ** 2) == pytest.approx(0.25, abs=0.015)
    assert np.mean(y[on] == target[on]) == pytest.approx(0.5, abs=0.01)


def test_the_schedule_at_its_edges():
    # The clock, the temperature, rain, the day, and the target.
    cases = np.array(
        [
            (500, 7, 1, 0, 12),
            (530, 7, 1, 0, 24),
            (700, 8, 1, 4, 20),
            (700, 16, 0, 4, 16),
            (730, 8, 0, 4, 8),
            (1830, 9, 1, 2, 22),
            (2030, 16, 1, 2, 21),
            (2100, 9, 1, 2, 9),
            (2300, 9, 1, 2, 14),
            (2330, 9, 1, 2, 9),
            (530, 9, 1, 5, 9),
            (830, 11, 1, 5, 18),
            (1330, 11, 1, 6, 14),
            (1630, 11, 0, 6, 14),
            (1900, 9, 1, 6, 20),
            (1900, 10, 1, 6, 19),
            (2330, 7, 0, 6, 11),
            (2400, 7, 0, 6, 12),
        ],
        dtype=float,
    )
    np.testing.assert_array_equal(thermostat(cases[:, :4])[0], cases[:, 4])


def test_the_features_of_a_home_tell_its_time():
    homes = heating(2, 9, start=["2024-02-25", "1969-12-28"])
    assert [str(home.time[0])[:16] for home in homes] == ["2024-02-25T00:30", "1969-12-28T00:30"]
    for home in homes:
        assert home.X.shape == (9 * 48, 4)
        assert home.concept is None
        assert (np.diff(home.time) == np.timedelta64(30, "m")).all()
        for moment, (clock, _, _, day) in zip(home.time.tolist(), home.X, strict=True):
            midnight = moment.hour == moment.minute == 0
            assert clock == (2400 if midnight else int(f"{moment:%H%M}"))
            assert day == (moment.weekday() - midnight) % 7


def test_a_target_has_noise_half_the_time_that_the_heating_is_on():
    home = heating(1)[0]
    noise, off = home.y - home.truth, home.truth == home.X[:, 1]
    assert not noise[off].any()
    assert np.mean(noise[~off] != 0) == pytest.approx(0.5, abs=0.02)
    assert noise[noise != 0].var() == pytest.approx(0.5, abs=0.04)


def test_a_day_runs_from_its_minimum_to_its_maximum_and_on_to_the_next():
    table = steady(3, minimum=[2, -10, 2], maximum=[12, 20, 12])
    # The third day is absent, so the second stands in for it.
    table["date"][2] += np.timedelta64(1, "D")
    outside = np.array([home.X[:, 1] for home in heating(100, 3, weather=table)])
    course = np.median(outside, axis=0).reshape(3, 48)
    # The sun rises at about 8:10, and 23:00 is halfway from 14:00 to then.
    expected = [[2, 7, 12, 1], [-10, 5, 20, 5], [2, 7, 12, 7]]
    np.testing.assert_allclose(course[:, [15, 21, 27, 45]], expected, atol=0.8)
    assert np.abs(np.diff(course.ravel()[27:64])).max() < 1.3  # No jump at midnight.
    assert outside.var(axis=0).mean() == pytest.approx(0.3**2 + 0.3 * 0.5, rel=0.15)


def test_rain_follows_the_day_and_the_month():
    rain = np.r_[np.full(31, 1.0), np.resize([0, 8.0], 28)]
    flags = np.mean([h.X[:, 2] for h in heating(10, None, weather=steady(59, rain=rain))], axis=0)
    shares = [flags[(rain == amount).repeat(48)].mean() for amount in (0, 1, 8)]
    # The months' means are 1 and 4, and three flags in ten are flipped.
    np.testing.assert_allclose(shares, 0.3 + 0.4 * np.array([0, 0.4, 3.4]) / 3.6, atol=0.015)


def test_homes_under_one_sky_share_no_row():
    rows = np.vstack([home.X for home in heating(4, 20, weather=weather(30))])
    assert len(np.unique(rows, axis=0)) == 4 * 20 * 48


def test_homes_start_apart_unless_told():
    assert len({home.time[0] for home in heating(3, 1)}) == 3
    late, whole = heating(
        2, None, weather=[steady(9), steady(4)], start=["2024-01-08", "2024-01-01"]
    )
    assert (late.X[0, 3], len(late.y), len(whole.y)) == (0, 2 * 48, 4 * 48)


def test_data_frames_are_read_like_a_dict():
    import pandas as pd

    table = weather(6)
    expected, frame = heating(1, 5, weather=table)[0], pd.DataFrame(table).assign(station="north")
    text = frame.assign(date=table["date"].astype(str))
    for given in (frame, frame[::-1], frame.set_index("date"), text):
        home = heating(1, 5, weather=given)[0]
        np.testing.assert_array_equal(home.X, expected.X)
        np.testing.assert_array_equal(home.time, expected.time)


def test_generated_weather_has_seasons_and_spells():
    date, low, high, rain = weather(365 * 30).values()
    month, middle = date.astype("M8[M]").astype(int) % 12, (low + high) / 2
    usual = np.array([middle[month == m].mean() for m in range(12)])
    np.testing.assert_allclose(usual[[0, 6]], [5.5, 17.5], atol=0.6)
    for series, persistence in ((middle - usual[month], 0.7), (rain > 0, 1 / 3)):
        assert np.corrcoef(series[1:], series[:-1])[0, 1] == pytest.approx(persistence, abs=0.04)
    assert (low < high).all()
    assert np.mean(rain > 0) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"days": None}, "days is None"),
        ({"days": 10**12}, "GB of memory"),
        ({"streams": 10**12}, "GB of memory"),
        ({"start": "soon"}, "start cannot be read as dates: .* 'soon'"),
        ({"start": 2024}, "start holds no dates"),
        ({"start": "2024-01-01T00:00+01:00"}, "start has a time zone"),
        ({"start": ["2024-01-01"] * 3}, "3 dates for 2 streams"),
        ({"weather": "weather.csv"}, "no column 'date'"),
        ({"weather": [steady(2)]}, "list of 1 and streams is 2"),
        ({"weather": [steady(2), steady(1)]}, r"weather\[1\] has 1 from 2024-01-01 on"),
        ({"weather": steady(0)}, "holds no dates"),
        ({"weather": steady(2), "start": "2023-12-31"}, "2024-01-01 to 2024-01-02"),
        ({"weather": steady(2, date=["2024-01-01"])}, "1 dates for 2 rows"),
        ({"weather": steady(2, date=["2024-01-01"] * 2)}, "several rows for 2024-01-01"),
        ({"weather": steady(2, minimum=[1, None])}, "'minimum' of weather is nan in row 1"),
        ({"weather": steady(2, maximum=[290, 9])}, "'maximum' of weather is 290 in row 0"),
        ({"weather": steady(2, maximum=[9, 1])}, "that day's minimum"),
        ({"weather": steady(2, rain=[0, -1])}, "'rain' of weather is -1"),
        ({"weather": steady(2, rain=[0, "trace"])}, "the text 'trace'"),
    ],
)
def test_heating_refuses(options, message):
    with pytest.raises(InputError, match=message):
        heating(**{"streams": 2, "days": 2} | options)


def test_weather_refuses():
    with pytest.raises(InputError, match="GB of memory"):
        weather(10**13)
    with pytest.raises(InputError, match="start has 2 dates"):
        weather(start=["2024-01-01"] * 2)
