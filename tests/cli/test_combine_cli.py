import json

import numpy as np
import pandas as pd
import pytest

import jwerm

RNG = np.random.default_rng(0)
Y = 50 + RNG.normal(size=200)
X = Y[:, None] + RNG.normal(size=(200, 3)) * [1, 2, 2]
X[:150, 2], X[70, 0], Y[-2:] = np.nan, 500, np.nan
TABLE = pd.DataFrame(X, columns=["a", "=b", "c"]).assign(y=Y)


def test_a_file_newest_first_gives_the_librarys_numbers(command):
    table = TABLE.assign(day=pd.date_range("2024", periods=200), shop="=1+1", n=range(200))
    table[::-1].to_csv("f.csv", index=False)
    code, out, err = command("combine f.csv --target y --series shop --delay 2d --json --out o.csv")
    expected, found = jwerm.combine(X, Y, 2), json.loads(out)
    assert (code, err, found["left_out"]) == (0, "", {"n": "counts the rows"})
    assert found["gain"] == pytest.approx(expected.gain._asdict())
    assert found["by_input"][0]["wild"] == [{"time": "2024-03-11", "series": "=1+1", "value": 500}]
    assert [row["forecast"] for row in found["forecasts"]] == pytest.approx(expected.forecast[-2:])
    written = pd.read_csv("o.csv")[::-1]
    assert set(written.shop) == {"'=1+1"}
    numbers = written[["forecast", "share_a", "share_=b", "share_c"]]
    np.testing.assert_allclose(numbers, np.c_[expected.forecast, expected.shares], rtol=1e-9)


def test_the_text_counts_the_files_rows_and_has_only_the_named_inputs(command):
    TABLE.assign(w=2.5).to_csv("f.csv", index=False)
    code, out, _ = command("combine f.csv --target y --forecasts A --forecasts =b --weight w")
    assert code == 0
    assert "1 outlier of 'a', in row 71." in out
    assert "\n  c " not in out
    assert out.splitlines()[-1].startswith("200 ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--forecasts a", "give at least two"),
        ("--forecasts a,y", "remove it from --forecasts"),
        ("--memory shared", "--memory is for panels"),
        ("--delay 2d", "name a column of dates with --time"),
    ],
)
def test_bad_options_get_one_message(command, options, message):
    TABLE.to_csv("f.csv", index=False)
    code, out, err = command(f"combine f.csv --target y {options}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
