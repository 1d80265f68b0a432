"""A panel that is stepped a chunk of series at a time gives what it gives in one piece."""

import numpy as np
import pytest

import jwerm
from jwerm.errors import InputError
from jwerm.evaluation.evaluation import Evaluation
from jwerm.online import chunks
from jwerm.persist import checkpoint

LENGTHS = [60, 45, 3, 70, 150, 40, 55]


def panel():
    rng = np.random.default_rng(0)
    time = np.concatenate([np.arange(length) for length in LENGTHS])
    series = np.arange(len(LENGTHS)).repeat(LENGTHS)
    X = rng.normal(size=(len(time), 2))
    y = X[:, 0] * np.cos(time / 20) + series + rng.normal(size=len(time))
    y[[30, 300]] = np.nan, 1e6
    order = time.argsort(kind="stable")
    return X[order], y[order], {"time": time[order], "series": series[order]}


def assert_same(result, expected):
    for name in "forecast", "scored", "set_aside", "predictions", "half_lives", "half_life":
        np.testing.assert_equal(getattr(result, name), getattr(expected, name), name)
    np.testing.assert_equal(result.experts.share, expected.experts.share)
    np.testing.assert_equal(result.trail.coefficients, expected.trail.coefficients)
    # Totals are added up in another order.
    np.testing.assert_allclose(result.loss_by_series, expected.loss_by_series, rtol=1e-12)
    assert result.baselines == pytest.approx(expected.baselines, rel=1e-12)
    assert str(result) == str(expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"delay": 2, "level": 80, "current": jwerm.Window(20), "keep": "predictions"},
        {"select": "gradient", "refit_every": 3},
    ],
)
def test_chunks_change_no_number(settings, native, blocks_of, monkeypatch):
    X, y, columns = panel()
    whole = jwerm.backtest(X, y, **columns, **settings, engine=native)
    monkeypatch.setattr(chunks, "SERIES_IN_CHUNK", 3)
    blocks_of(100)
    result = jwerm.backtest(X, y, **columns, **settings, engine=native)
    assert_same(result, whole)

    later = {"time": np.arange(200, 221), "series": np.arange(21) % 7}
    np.testing.assert_equal(result.predict(X[:21], **later), whole.predict(X[:21], **later))
    with pytest.raises(InputError, match="Series '7' has no model"):
        result.predict(X[:1], time=[200], series=[7])


def test_many_targets_may_come_back_to_a_chunk(native, monkeypatch):
    monkeypatch.setattr("jwerm.data.rows._ROWS_IN_TILE", 16)
    X, y = np.split(np.random.default_rng(0).normal(size=(70, 7)), [2], axis=1)
    whole = jwerm.backtest(X, y, engine=native)
    monkeypatch.setattr(chunks, "SERIES_IN_CHUNK", 2)
    result = jwerm.backtest(X, y, engine=native)
    assert_same(result, whole)
    np.testing.assert_equal(result.predict(X[:20]), whole.predict(X[:20]))


def test_a_checkpoint_goes_on_from_between_two_chunks(native, tmp_path, monkeypatch):
    X, y, columns = panel()
    settings = columns | {"engine": native, "checkpoint": tmp_path / "run"}
    whole, update, fed = jwerm.backtest(X, y, **settings), Evaluation.update, []

    def stopped_at_the_second(self, state, output):
        fed.append(len(output.block.rows.series))
        if len(fed) == 2:
            raise KeyboardInterrupt
        return update(self, state, output)

    monkeypatch.setattr(chunks, "SERIES_IN_CHUNK", 3)
    monkeypatch.setattr(checkpoint, "SECONDS", 0)
    monkeypatch.setattr(Evaluation, "update", stopped_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        jwerm.backtest(X, y, **settings)
    assert_same(jwerm.backtest(X, y, **settings), whole)
    assert fed == [108, 260, 260, 55]
