import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jwerm

RNG = np.random.default_rng(0)
X = RNG.normal(size=200)
SKY = np.array(["sun", "rain", "wind"], object)[np.digitize(X + RNG.normal(size=200), [-1, 1])]
SKY[170::5], SKY[-1] = "fog", None
TABLE = pd.DataFrame({"day": pd.date_range("2024", periods=200), "x": X, "sky": SKY})
BACKTEST = "backtest f.csv --target sky --loss multinomial"


def test_a_file_and_an_update_with_a_new_class_give_the_librarys_numbers(command):
    expected = jwerm.backtest(TABLE, "sky", loss="multinomial")
    TABLE[:150][::-1].to_csv("f.csv", index=False)
    code, out, err = command(f"{BACKTEST} --save s.npz --out o.csv")
    assert (code, err) == (0, "")
    assert "named the right class" in out
    written = pd.read_csv("o.csv")[::-1]
    assert written.sky.tolist() == SKY[:150].tolist()
    assert written.forecast[1:].tolist() == expected.forecast[1:150].tolist()

    TABLE[140:].replace({"sky": {"sun": "Sun"}}).to_csv("g.csv", index=False)
    code, out, _ = command("update s.npz g.csv --out o.parquet --json")
    assert "New classes: 'fog'." in json.loads(out)["notes"]
    assert json.loads(out)["forecasts"][0]["forecast"] == expected.forecast[-1]
    chances = pd.read_parquet("o.parquet")[["p(fog)", "p(rain)", "p(sun)", "p(wind)"]]
    np.testing.assert_allclose(chances, expected.probabilities[140:], atol=1e-9)


def test_the_report_has_the_verdict_and_the_command(command):
    TABLE.to_csv("f.csv", index=False)
    assert command(f"{BACKTEST} --report r.html")[0] == 0
    page = Path("r.html").read_text(encoding="utf-8")
    assert f"right class in {jwerm.backtest(TABLE, 'sky', loss='multinomial').accuracy:.1%}" in page
    assert f"<pre>jwerm {BACKTEST}</pre>" in page


def test_a_target_of_words_without_the_loss_is_told_of_it(command):
    TABLE.to_csv("f.csv", index=False)
    TABLE.astype({"sky": "category"}).to_parquet("f.parquet")
    for file in "f.csv", "f.parquet":
        assert "give --loss multinomial" in command(f"backtest {file} --target sky")[2]
    TABLE.assign(x=[*X[1:], "lost"]).to_csv("f.csv", index=False)
    assert "give --missing lost" in command("backtest f.csv --target x")[2]


def test_whole_numbers_are_labels(command):
    table = TABLE.assign(sky=TABLE.sky.map({"sun": 10, "rain": 2, "wind": -1, "fog": 999}))
    table.to_csv("f.csv", index=False)
    found = json.loads(command(f"{BACKTEST} --json")[1])
    assert found["classes"] == [-1, 2, 10, 999]
    assert found["accuracy"] == pytest.approx(
        jwerm.backtest(table, "sky", loss="multinomial").accuracy
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target sky --weights-out w.csv", "--weights-out is not for"),
        ("--target sky --current-window 10", "--current-window is not for"),
        ("--target sky --lags 1", "classes are not numbers"),
        ("--target x", "continuous"),
    ],
)
def test_bad_options_get_one_message(command, options, message):
    TABLE.to_csv("f.csv", index=False)
    code, _, err = command(f"backtest f.csv --loss multinomial {options}")
    assert code != 0
    assert message in err
