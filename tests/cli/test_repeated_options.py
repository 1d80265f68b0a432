"""An option that is given twice is never dropped."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jwerm import InputError
from jwerm.cli.app import app


def test_lists_add_up(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=[*"abcy"])
    frame.to_csv(file := tmp_path / "rows.csv", index=False)

    def written(options):
        words = ["backtest", str(file), "--target", "y", "--out", str(out := tmp_path / "out.csv")]
        assert CliRunner().invoke(app, words + options.split()).exit_code == 0
        return out.read_text()

    repeated = "--lags 1 --features a --lags=7 --level 80 --features b --level 95 --target y"
    assert written(repeated) == written("--lags 1,7 --features a,b --level 80,95")


@pytest.mark.parametrize(
    "words",
    [
        "backtest rows.csv --target y --delay 1 --delay=2",
        "update state.npz rows.csv --out a.csv --out b.csv",
        "transfer a.csv b.csv --target y --target z",
        "demo --engine native --engine auto",
    ],
)
def test_other_values_must_agree(words):
    with pytest.raises(InputError, match="is given twice"):
        CliRunner().invoke(app, words.split(), catch_exceptions=False)
