"""The transfer forecaster: in pieces and through files it equals one run, and obeys its delay."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeRegressor

import jwerm
from jwerm import InputError, transfer
from jwerm.simulate import hyperplanes
from jwerm.transfer.base_models import learner
from jwerm.transfer.detectors import DETECTORS, detect

W = 20
FEATURES = [f"x{j}" for j in range(10)]
PAPER = {"preset": "paper", "model": jwerm.Linear(), "drift_threshold": 0.6}


def long_table(rows=300):
    """Streams that join and leave, on uneven clocks, with shared times and missing values."""
    rng, parts = np.random.default_rng(0), []
    streams = hyperplanes(3, rows, segment=90, concepts=2, shared=2, noise=0.05)
    for name, start, (X, y) in zip("cab", (0, 0, 130), streams, strict=True):
        days = start + rng.integers(0, 3, rows).cumsum()
        part = pd.DataFrame(X, columns=FEATURES).assign(y=y, home=name)
        part["day"] = np.datetime64("2020-01-01") + days.astype("m8[D]")
        part.loc[rng.random(rows) < 0.02, "x3"] = np.nan
        part.loc[rng.random(rows) < 0.02, "y"] = np.nan
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def run(table, **options):
    streams = {
        name: (own[[*FEATURES, "day"]], own.y) for name, own in table.groupby("home", sort=False)
    }
    return transfer.run(streams, window=W, time="day", **options)


def add(live, rows):
    return live.partial_fit(rows, "y", time="day", series="home")


def pieces(table, cuts):
    days = (table.day - table.day.min()).dt.days
    return [table[days.between(start, stop - 1)] for start, stop in pairwise([0, *cuts, 9999])]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delay": 3, "detector": "awpro", "distance": "predictions", "sender_filter": True},
        {"delay": "4d", "selection": "cs-thresh", "model": DecisionTreeRegressor(max_depth=2)},
        PAPER | {"delay": 2, "detector": "repro"},
    ],
    ids=["default", "count", "duration", "paper"],
)
def test_pieces_with_saves_between_equal_one_run(options, tmp_path):
    table, path = long_table(), tmp_path / "state.npz"
    whole, live = run(table, **options), transfer.Forecaster(window=W, **options)
    found = np.empty(len(table))
    for at, piece in enumerate(pieces(table, [3, 100, 101, 140, 215, 216, 330])):
        rows = piece.sort_values("home", kind="stable")  # The streams come in another order.
        found[rows.index] = add(live, rows).forecast_
        if at % 2:
            live.save(path)
            live = transfer.Forecaster.load(path)
    np.testing.assert_allclose(found, np.concatenate(whole.predictions), rtol=0, atol=1e-8)
    assert (whole.by_stream.models_sent > 0).all()
    order = [live.result_.names.index(name) for name in whole.names]
    for column in ("r2", "detector_r2", "models_used", "models_sent", "calculations"):
        np.testing.assert_allclose(live.result_.by_stream[column][order], whole.by_stream[column])


@pytest.mark.parametrize("detector", DETECTORS)
def test_a_detector_goes_on_from_its_record(detector):
    X, y = hyperplanes(1, 1300, segment=330, concepts=2, shared=1, noise=0.05)[0]
    options = {"learn": learner(jwerm.Linear()), "window": 40, "threshold": 0.6}
    whole, record = detect(X, y, detector, **options).record, None
    for rows in [*range(0, 1300, 7), 1300]:
        record = detect(X[:rows], y[:rows], detector, **options, earlier=record).record
    assert len(whole.switches) > 3
    for name in ("models", "switches", "recent", "successions", "marks"):
        np.testing.assert_array_equal(getattr(record, name), getattr(whole, name))


@pytest.mark.parametrize("options", [{"delay": 5}, {"delay": "5d"}, PAPER | {"delay": 5}])
def test_no_target_is_used_before_its_delay_has_passed(options):
    table, now = long_table(), np.datetime64("2020-08-01")
    if options["delay"] == 5:  # By then, a stream's last four times before now are unknown.
        past = table[table.day < now].groupby("home").day
        is_unknown = table.day >= table.home.map(past.agg(lambda days: days.unique()[-4]))
    else:
        is_unknown = table.day > now - np.timedelta64(5, "D")
    whole = run(table, **options)
    other = run(table.assign(y=table.y.mask(is_unknown, 5 - table.y)), **options)
    first, second = np.concatenate(whole.predictions), np.concatenate(other.predictions)
    np.testing.assert_array_equal(second[table.day <= now], first[table.day <= now])
    soon = table.day <= now + np.timedelta64(3, "D")
    assert "preset" in options or not np.allclose(second[soon], first[soon], equal_nan=True)
    if whole.alone:
        own = table[table.home == "c"]
        alone = jwerm.backtest(own[FEATURES], own.y, time=own.day, delay=options["delay"])
        np.testing.assert_allclose(whole.alone[0], alone.forecast, atol=1e-9)


def test_late_targets_late_streams_and_revisions_end_as_one_run(tmp_path):
    table = long_table(200)
    expected = np.concatenate(run(table, delay=2).predictions)
    first, last = pieces(table[table.home != "b"], [180])
    live = add(transfer.Forecaster(window=W, delay=2), first.assign(y=first.y + (first.index == 7)))
    assert add(live, last.assign(y=np.nan)).cautions_ == []
    assert add(live, last).cautions_ == []
    assert add(live, table[table.home == "b"]).cautions_[0] == "New series: 'b'."
    revised, afresh = add(live, first).cautions_
    assert revised.startswith("1 row was revised or late")
    assert f"had 'y' as {first.y[7] + 1:.15g}, and now has it as {first.y[7]:.15g}." in revised
    assert "run again from their start" in afresh
    [kept] = add(live, table.assign(y=np.nan, x1=np.nan)).cautions_
    assert f"({len(table)} in all) has a blank, but keeps the value" in kept
    np.testing.assert_allclose(live.forecast_, expected, rtol=0, atol=1e-8)
    assert live.n_samples_seen_ == len(table)


def test_targets_that_come_on_time_never_need_a_run_from_the_start():
    """The streams take turns, so the clock moves on many times within one stream's delay."""
    x, noise = np.random.default_rng(0).normal(size=(2, 1500))
    time, y = np.arange(1500), np.where(np.arange(1500) < 1400, x + noise, np.nan)
    live = transfer.Forecaster(delay=5).partial_fit(x, y, time=time, series=time % 20)
    late = slice(1400, 1420)
    live.partial_fit(x[late], x[late], time=time[late], series=time[late] % 20)
    assert live.cautions_ == []


def test_predict_gives_the_next_forecasts_and_changes_nothing():
    streams = hyperplanes(2, 150, segment=90, noise=0.05)
    expected = np.array(transfer.run(streams, window=W, delay=2).predictions)
    X, y = (np.stack(own, axis=1) for own in zip(*streams, strict=True))
    step, name = np.divmod(np.arange(2 * 147), 2)
    live = transfer.Forecaster(window=W, delay=2)
    live.partial_fit(X[:147].reshape(-1, 10), y[:147].ravel(), time=step, series=name)
    for step in (147, 148):
        live.predict(9 * X[step], time=step, series=[0, 1])
        np.testing.assert_allclose(
            live.predict(X[step], series=[0, 1]), expected[:, step], atol=1e-8
        )
        for name in (1, 0):  # One stream's target does not reach the other at the same time.
            live.partial_fit(X[step, name], y[step, name], time=step, series=name)
            assert live.forecast_ == pytest.approx([expected[name, step]], abs=1e-8)


def test_predict_without_any_times_equals_partial_fit():
    x, noise = np.random.default_rng(0).normal(size=(2, 103))
    y = 2 * x + noise
    live = transfer.Forecaster(window=W, delay=3).partial_fit(x[:100], y[:100])
    [expected] = transfer.run([(x, y)], window=W, delay=3).predictions
    np.testing.assert_allclose(live.predict(x[100:]), expected[100:], rtol=0, atol=1e-8)


def two_streams():
    x, noise = np.random.default_rng(0).normal(size=(2, 160))
    step, home = np.divmod(np.arange(160), 2)
    day = np.datetime64("2020-01-01") + step.astype("m8[D]")
    return pd.DataFrame({"x": x, "y": 2 * x + noise, "day": day, "home": home})


def started(rows, **options):
    return add(transfer.Forecaster(window=W, **options), rows)


@pytest.mark.parametrize("target", [1.0, np.nan])
def test_a_mistyped_year_is_refused_unless_it_is_allowed(target):
    table = two_streams()
    mistyped = table[-1:].assign(day=np.datetime64("2200-03-21"), y=target)
    live = started(table)
    for forecaster, rows in (live, mistyped), (transfer.Forecaster(), pd.concat([table, mistyped])):
        with pytest.raises(InputError, match=r"row at 2200-03-21 of series '1' comes .* allow_gap"):
            add(forecaster, rows)
    assert live.n_samples_seen_ == 160
    assert live.partial_fit(mistyped, "y", allow_gap=True).n_samples_seen_ == 161


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_code_is_noted_then_refused_and_can_be_declared_afterwards(column, tmp_path):
    table = two_streams()
    table.loc[150:158:2, column] = -999
    live = started(table[:150])
    for stop in (152, 154, 156, 158):
        *clipped, outlier, code = add(live, table[stop - 2 : stop]).cautions_
        assert len(clipped) == (column == "x")
        assert "of series '0' has a value far outside the past, and was not learnt from" in outlier
        assert f"Column {column!r} holds -999, which was taken for a missing-value code" in code
    with pytest.raises(InputError, match=r"holds -999 again and again.*missing=\[-999\]"):
        add(live, table[158:])
    live.set_params(missing=-999).save(tmp_path / "state.npz")
    live = add(transfer.Forecaster.load(tmp_path / "state.npz"), table[158:])
    assert live.cautions_ == []
    expected = started(table.replace({column: -999}, np.nan)).result_.predictions
    np.testing.assert_allclose(live.result_.predictions, expected, rtol=0, atol=1e-8)
    assert "-999" not in "".join(started(table, missing="none").cautions_)


@pytest.mark.parametrize(("value", "delay"), [(-999, 1), (500, 4)])
def test_one_wrong_target_is_the_same_as_a_blank(value, delay):
    table = two_streams()
    wrong, blank = (
        started(table.assign(y=table.y.mask(table.index == 81, own)), delay=delay)
        for own in (value, np.nan)
    )
    np.testing.assert_allclose(wrong.forecast_, blank.forecast_, rtol=0, atol=1e-8)
    assert np.flatnonzero(wrong.result_.set_aside[1]).tolist() == [40]
    assert "far outside the past: 1 row of '1'" in " ".join(str(wrong.result_).split())


@pytest.mark.parametrize(
    ("row", "column", "value"), [(150, 1, 50), (150, 1, 1e4), (1, 1, -999), (3, 3, -999)]
)
def test_a_wrong_feature_or_first_row_does_no_lasting_harm(row, column, value):
    """The first 31 rows are judged together, so a cell among them counts until they are known."""
    table = np.random.default_rng(0).normal(size=(3, 400, 4))
    y = table[..., 3] = table @ [1, 2, -1, 0.2]
    table[0, row, column] = value
    result = transfer.run([(own[:, :3], own[:, 3]) for own in table])
    errors = np.abs(result.predictions - y)[:, max(row + 1, 32) :]
    assert errors.max() < 1  # That is five deviations of the noise.
    assert np.flatnonzero(result.set_aside).tolist() == [row]
    assert result.scored[0].argmax() == 90


@pytest.mark.parametrize("delay", [1, 3])
def test_the_screen_does_not_look_ahead(delay, tmp_path):
    """Each piece is forecast before the later rows exist. Stream 1 starts late."""
    table, path = two_streams().query("home == 0 or index > 20"), tmp_path / "state.npz"
    table.loc[[8, 31, 110], "y"] = -999, 700, 900
    table.loc[[12, 121, 123, 125, 127], "x"] = 1e4
    whole, live, said = started(table, delay=delay), transfer.Forecaster(window=W, delay=delay), []
    found = []
    for at, piece in enumerate(pieces(table, [7, 30, 31, 32, 34, 42, 56, 62, 64])):
        found.append(add(live, piece).forecast_)
        said += [note for note in live.cautions_ if "2020-01-16 of series '1'" in note]
        if at % 4 == 1:
            live.save(path)
            live = transfer.Forecaster.load(path)
    np.testing.assert_allclose(np.concatenate(found), whole.forecast_, rtol=0, atol=1e-8)
    assert len(said) == 1


def test_run_refuses_a_code_that_recurs_and_the_paper_learns_from_an_outlier():
    x, y = two_streams()[["x", "y"]].to_numpy().T
    coded = np.where(np.arange(160) % 25 == 24, -999, y)
    streams = {"z": (x, y), "a": (x, coded)}
    with pytest.raises(InputError, match=r"holds -999 again and again, as in 'a'"):
        transfer.run(streams, window=W)
    assert not transfer.run(streams, window=W, missing=-999).scored[1][149]
    published = transfer.run([(x[:60], coded[:60])], window=W, **PAPER)
    assert not published.set_aside[0].any()
    assert np.nanmin(published.predictions) < -20


def test_a_removed_stream_leaves_no_trace():
    table = two_streams()
    live = started(table[:150])
    for names, message in ([2], "There is no stream '2'"), ([0, 1], "No stream would be left"):
        with pytest.raises(InputError, match=message):
            live.remove(names)
    own = table[table.home == 1]
    add(live.remove(0), own[75:])
    expected = transfer.run([(own.x, own.y)], window=W).predictions
    np.testing.assert_allclose(live.result_.predictions, expected, rtol=0, atol=1e-8)


def test_bad_calls_are_named_and_change_nothing(tmp_path):
    table, path = long_table(40), tmp_path / "state.npz"
    live = transfer.Forecaster(window=W)
    with pytest.raises(NotFittedError):
        live.predict([1.0])
    with pytest.raises(InputError, match="Sharing needs time"):
        live.partial_fit(table[FEATURES], table.y, series=table.home)
    with pytest.raises(InputError, match="delay is 0"):
        transfer.Forecaster(delay=0)
    with pytest.raises(InputError, match="model is 'liner'"):
        transfer.Forecaster(model="liner")
    with pytest.raises(InputError, match="plain numbers"):
        transfer.Forecaster(delay="2d").partial_fit([1.0, 2], [1.0, 2], time=[1, 2])
    live.partial_fit(table, "y", time="day", series="home", allow_gap=True).save(path)
    with pytest.raises(InputError, match="shares its time with rows that are held"):
        add(live, table[table.duplicated(["home", "day"])])
    with pytest.raises(InputError, match="x9"):
        add(live, table.drop(columns="x9"))
    assert live.n_samples_seen_ == len(table)
    with transfer.Forecaster.updating(path) as other:
        other.notes_["by"] = "another"
    with pytest.raises(InputError, match="has changed since"):
        live.save(path)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match="damaged"):
        transfer.Forecaster.load(path)
