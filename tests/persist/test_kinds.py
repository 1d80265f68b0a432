"""Each `load` reads its own kind of state, and names the class that reads any other."""

import builtins

import numpy as np
import pytest

import jwerm
from jwerm import InputError

CLASSES = {
    "jwerm.Forecaster": jwerm.Forecaster,
    "jwerm.MultiStepForecaster": jwerm.MultiStepForecaster,
    "jwerm.transfer.Forecaster": jwerm.transfer.Forecaster,
}


@pytest.mark.parametrize("saved_by", CLASSES)
def test_a_file_is_opened_once_and_its_kind_is_named(saved_by, tmp_path, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    kind, path = CLASSES[saved_by], tmp_path / "state.npz"
    if kind is jwerm.MultiStepForecaster:
        kind(horizon=2).fit(None, y).save(path)
    else:
        kind().partial_fit(x, y).save(path)
    opened, real_open = [], open

    def counting(file, *arguments, **options):
        opened.append(file)
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(builtins, "open", counting)
    for loader in CLASSES.values():
        if loader is kind or (loader, kind) == (jwerm.Forecaster, jwerm.MultiStepForecaster):
            assert type(loader.load(path)) is kind
        else:
            with pytest.raises(InputError, match=f"read it with {saved_by}.load"):
                loader.load(path)
    assert opened.count(path) == len(CLASSES)
