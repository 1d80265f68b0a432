"""Specs: the one encoding by which saved files, forecasters and checkpoints know a setting."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from oracles import drifting
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jwerm
from jwerm import InputError
from jwerm.common import specs
from jwerm.persist import settings
from jwerm.persist.version_1.settings import as_specs

X, Y = drifting(0, 120)


class Linear(jwerm.Linear):
    """A user's class with the name of one of jwerm's."""


@dataclass
class Own:
    memory: object = 1


def through_json(name, value):
    return {name: json.loads(json.dumps(settings.spec_of(name, value)))}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weights", jwerm.Window(["1mo", "2d", "1.5s"]) + jwerm.Exponential(theta=1 / 3)),
        ("weights", jwerm.Profile([[1, 0.1], [2, 3]]) + jwerm.Expanding()),
        ("model", jwerm.Basis("step", [3, "auto"], limits=[(0, 1), None])),
        ("model", jwerm.MLP([4, 8], seed=3)),
        ("model", jwerm.Estimator(RidgeCV(np.array([0.1, 1], np.float32)), jobs=2)),
        ("model", LogisticRegression(C=np.float32(0.1), class_weight={0: 1.0, 1: np.nan})),
        ("model", make_pipeline(make_column_transformer((StandardScaler(), [0])), RidgeCV((1, 2)))),
        ("select", jwerm.Gradient("9d", steps=2)),
        ("series", ("shop", "item")),
        ("features", np.array(["a", "b"], object)),
    ],
)
def test_a_setting_comes_back_from_its_spec(name, value):
    assert repr(settings.restored(through_json(name, value), {})[name]) == repr(value)


def test_a_users_class_is_not_taken_for_jwerms():
    saved = through_json("model", Linear(2))
    with pytest.raises(InputError, match=r"model \(Linear\) is code"):
        settings.restored(saved, {})
    with pytest.raises(InputError, match=r"model.ridge is 3.0, but was 2.0"):
        settings.restored(saved, {"model": Linear(3)})


@pytest.mark.parametrize(
    "name", ["jwerm.Forecaster", "jwerm.backtest", "sklearn.clone", "os.abort"]
)
def test_a_file_can_name_only_settings_and_estimators(name):
    with pytest.raises(InputError, match="is code"):
        settings.restored({"model": {"class": name, "arguments": {}}}, {})


def test_a_file_cannot_give_a_pipeline_a_memory():
    saved = through_json("model", make_pipeline(RidgeCV()))
    saved["model"]["arguments"]["memory"] = "cache"
    with pytest.raises(ValueError, match="has a memory"):
        settings.restored(saved, {})


def test_code_is_described_by_its_attributes_even_if_it_holds_itself():
    own = Own()
    own.memory = [own, 5]
    assert specs.parts("model", specs.of(own)) == {
        "model": "Own",
        "model.memory": "of length 2",
        "model.memory[0]": "Own",
        "model.memory[1]": "5",
    }


def test_code_of_version_1_is_still_known():
    parts = {"model": "Own", "model.memory": "of length 2"}
    parts |= {"model.memory[0]": "0.1", "model.memory[1]": "range(0, 3)"}
    saved = as_specs({"model": {"code": parts}})
    settings.restored(saved, {"model": Own([np.float32(0.1), range(3)])})
    with pytest.raises(InputError, match=r"memory\[0\] is 0.2, but was 0.1"):
        settings.restored(saved, {"model": Own([0.2, range(3)])})


@pytest.mark.parametrize(
    ("name", "first", "same", "other"),
    [
        ("weights", jwerm.Exponential(9), jwerm.Exponential([9.0]), jwerm.Exponential(theta=9)),
        ("weights", jwerm.Profile(lambda age: 1 + age), None, jwerm.Profile(lambda age: 2 + age)),
        ("model", jwerm.Linear(1), jwerm.Linear([1.0]), jwerm.Linear([1, 2])),
        ("score_by", "huber", jwerm.Huber(1), "huber:2"),
    ],
)
def test_a_forecaster_notices_a_changed_setting(name, first, same, other):
    forecaster = jwerm.Forecaster(**{name: first}).fit(X[:100], Y[:100])
    forecaster.set_params(**{name: same or first}).partial_fit(X[100:110], Y[100:110])
    with pytest.raises(InputError, match="settings have changed"):
        forecaster.set_params(**{name: other}).partial_fit(X[110:], Y[110:])
