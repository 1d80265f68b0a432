"""Files of format version 1 load whole and go on. The oracle is what their own release forecast."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import released

import jwerm
from jwerm import InputError

UNCHANGED = {"leader", "gradient", "windows"}


@pytest.fixture
def unpacked(tmp_path):
    """Gives the path of a case's state, and the release's forecasts."""

    def unpack(name):
        with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "released-v1.zip") as archive:
            forecasts = np.load(archive.extract(f"{name}.npy", tmp_path))
            return Path(archive.extract(f"{name}.npz", tmp_path)), forecasts

    return unpack


def loaded(name, path):
    code = {"model": released.CASES[name]["model"]} if name == "module" else {}
    return jwerm.Forecaster.load(path, **code)


def assert_about_as_good(found, release, y, name=""):
    """Wherever the release had a forecast there is one, and their mean loss is within a tenth."""
    had, errors = np.isfinite(release), np.array([y - found, y - release])
    assert np.isfinite(found[had]).all()
    losses = np.maximum(0.8 * errors, -0.2 * errors) if name == "pinball" else errors**2
    own, theirs = losses[:, had].mean(axis=1)
    assert own < 1.1 * theirs


@pytest.mark.parametrize("name", released.CASES)
def test_every_kind_of_forecaster_goes_on(name, unpacked):
    (path, release), (X, y, saved) = unpacked(name), released.rows_of(name)
    forecaster, settings = loaded(name, path), dict(released.CASES[name])
    if name == "named-linear":  # It meant plain least squares.
        settings["model"] = jwerm.Linear()
    if "level" in settings:
        assert forecaster.levels_ == tuple(np.atleast_1d(settings["level"]))
    wanted = jwerm.Forecaster(**settings).get_params(deep=False)
    assert repr(forecaster.get_params(deep=False)) == repr(wanted)
    assert (forecaster.n_samples_seen_, forecaster.feature_names_in_.tolist()) == (
        saved,
        ["x", "price"],
    )

    forecaster.save(path)
    again = loaded(name, path)
    for own in forecaster, again:
        own.partial_fit(*released.part(X, y, slice(saved, None)))
    np.testing.assert_allclose(again.forecast_, forecaster.forecast_, rtol=1e-9)
    if name in UNCHANGED:
        np.testing.assert_allclose(forecaster.forecast_, release, rtol=1e-7)
    assert_about_as_good(forecaster.forecast_, release, y[saved:], name)
    for level in forecaster.levels_:
        low, high = forecaster.interval(level)
        assert abs(np.mean((low <= y[saved:]) & (y[saved:] <= high)) - level / 100) < 0.1


@pytest.mark.parametrize("name", ["dated", "panel", "pooled"])
def test_old_rows_are_still_known(name, unpacked):
    (path, _), (X, y, saved) = unpacked(name), released.rows_of(name)
    forecaster = loaded(name, path)
    with pytest.raises(InputError, match="given before with another target"):
        forecaster.partial_fit(X, y + (np.arange(len(y)) == 100))
    with pytest.raises(InputError, match="allow_gap"):
        forecaster.partial_fit(*released.part(X | {"t": 10 * X["t"]}, y, slice(saved, None)))
    assert forecaster.partial_fit(X, y).n_samples_seen_ == len(y)


@pytest.mark.parametrize("name", ["dated", "panel", "pooled"])
def test_the_reach_begins_where_the_file_was_loaded(name, unpacked):
    (path, _), (X, y, saved) = unpacked(name), released.rows_of(name)
    rows = slice(saved + 20)
    forecaster = loaded(name, path).partial_fit(*released.part(X, y, rows))
    with pytest.raises(InputError, match="The reach is"):
        forecaster.partial_fit(*released.part(X, y + (np.arange(len(y)) == saved - 1), rows))
    revised = y + (np.arange(len(y)) == saved + 10)
    expected = loaded(name, path).partial_fit(X, revised).forecast_
    np.testing.assert_allclose(forecaster.partial_fit(X, revised).forecast_, expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["default", "half-lives", "young", "logistic", "spline", "mlp"])
def test_a_feature_can_be_added(name, unpacked):
    (path, _), (X, y, saved) = unpacked(name), released.rows_of(name)
    later, y = released.part(X, y, slice(saved, saved + 16))
    wider = loaded(name, path).add_features("flag").partial_fit(later | {"flag": 0 * y}, y)
    expected = loaded(name, path).partial_fit(later, y).forecast_
    np.testing.assert_allclose(wider.forecast_, expected, rtol=0.02 if name == "mlp" else 1e-7)


@pytest.fixture
def update(command):
    def update(state, table):
        table.to_csv("in.csv", index=False)
        code, out, err = command(f"update {state} in.csv --out out.csv --json")
        return (json.loads(out), pd.read_csv("out.csv").forecast.to_numpy()) if not code else err

    return update


@pytest.mark.parametrize("name", released.COMMANDS)
@pytest.mark.parametrize("again", [False, True])
def test_a_state_that_the_command_saved_goes_on(name, again, unpacked, update):
    """Its next three days come first, so that some rows stay open; or else the whole table."""
    (path, release), (table, first) = unpacked(name), released.table_of(name)
    options, known = released.COMMANDS[name][0], first.y.count()
    assert jwerm.Forecaster.load(path).n_samples_seen_ == len(first)
    cuts = [0] if again else [known, known + 3 * table.day.value_counts().max()]
    runs = [update(path, table[a:b]) for a, b in zip(cuts, [*cuts[1:], None], strict=True)]
    assert sum(said["new_rows"] for said, _ in runs) == len(table) - len(first)
    found = np.concatenate([forecasts for _, forecasts in runs])[known - len(table) :]
    release, y = release[known:], table.y[known:].to_numpy()
    if "leader" in options:
        np.testing.assert_allclose(found, release, rtol=1e-7)
    if name == "new-levels":  # What hail did before was learnt without it, and must fade.
        found, release, y = found[60:], release[60:], y[60:]
        assert np.mean((found - y) ** 2) < 0.2 * 3**2 * np.var(table.sky[known:] == "hail")
    else:
        assert_about_as_good(found, release, y)
    assert update(path, table)[0]["new_rows"] == 0


def test_the_row_that_was_asked_about_may_be_revised(unpacked, update):
    (path, release), (table, _) = unpacked("asked-one"), released.table_of("asked-one")
    revised = update(path, table[240:241].assign(x=9, y=np.nan))[1]
    assert revised - release[240] > 10
    np.testing.assert_allclose(update(path, table[240:])[1], release[240:], rtol=1e-7)


def test_rows_that_had_left_the_log_are_checked_only_all_together(unpacked, update):
    (path, _), (table, _) = unpacked("long"), released.table_of("long")
    assert "of series 'a' up to 2024-03-28 differ from the history, or are too old" in update(
        path, table[100:]
    )
    changed = table.assign(y=table.y + (table.index == 10))
    assert "2024-01-01 of series 'a' up to 2024-03-28 are too old to be told" in update(
        path, changed
    )
    assert update(path, table[176:])[0]["new_rows"] == 120  # Series 'b' has gone on already.
    changed = table.assign(y=table.y + (table.index == 200))
    assert "2024-04-10 of series 'a' is not as it was" in update(path, changed[176:])


@pytest.mark.parametrize("name", ["dated", "asked-pooled", "gradient"])
def test_a_damaged_file_is_refused_or_harmless(name, unpacked):
    from test_saving import assert_damage_is_refused_or_harmless

    assert_damage_is_refused_or_harmless(unpacked(name)[0])
