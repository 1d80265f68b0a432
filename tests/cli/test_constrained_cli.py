"""The linear model's settings in ``--model``, and ``--coefficients-out``."""

import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm import Linear
from jwerm.models.named import require_model

RETURNS = np.random.default_rng(0).normal(size=(150, 4))
TABLE = pd.DataFrame(RETURNS[:, :3], columns=["a", "b", "c"]).assign(
    day=pd.date_range("2024", periods=150), y=RETURNS @ [0.7, 0.5, -0.2, 0.1]
)
BACKTEST = "backtest f.csv --target y"


@pytest.mark.parametrize("saving", ["", "--save s.npz"])
def test_an_index_is_tracked_from_a_file(command, saving):
    TABLE[::-1].to_csv("f.csv", index=False)
    model = "--model linear:bounds=0,none:total=1:intercept=no"
    code, out, err = command(f"{BACKTEST} {model} --coefficients-out w.csv {saving}")
    assert (code, err) == (0, "")
    written = pd.read_csv("w.csv")[::-1]
    holdings = written[["coef_a", "coef_b", "coef_c"]]
    # The third is held at 0, and the first two share the 0.2 by which they exceed the total.
    np.testing.assert_allclose(holdings.iloc[-1], [0.6, 0.4, 0], atol=0.05)
    np.testing.assert_allclose(holdings[40:].sum(axis=1), 1)
    np.testing.assert_allclose(written.turnover[41:], holdings.diff().abs().sum(axis=1)[41:])
    assert f"turnover is {written.turnover.mean():.3g} a row" in out
    tracker = Linear(intercept=False, bounds=(0, None), total=1)
    result = jwerm.backtest(TABLE, "y", model=tracker, keep="mix_coefficients")
    np.testing.assert_allclose(holdings, result.mix_coefficients[:, 1:], atol=1e-9)
    if saving:
        assert command("update s.npz f.csv")[0] == 0


def test_settings_in_text_make_the_same_model_and_displace_the_default():
    spelt = require_model("Linear: l1=1,10 : ridge=2 : bounds=,0.5 : total=1,2")
    assert spelt.arguments == Linear(2, l1=[1, 10], bounds=(None, 0.5), total=[1, 2]).arguments
    assert set(jwerm.backtest(TABLE, "y", model="linear:ridge=7").schemes.ridge) == {7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model linear:5", "--model has '5'; give each setting as name=value"),
        ("--model linear:l1=1,total=1", "has 'total=1' for l1"),
        ("--model linear:l1=1:l1=2", "has l1 twice"),
        ("--model linear:l1=-1", "In --model, l1 is -1"),
        ("--model linear:bounds=0", "give the low end and the high one"),
        ("--model linear:intercept=0", "give yes or no"),
        ("--model spline --coefficients-out w.csv", "--coefficients-out is given, but Basis"),
        ("--loss multinomial --coefficients-out w.csv", "--coefficients-out is not for"),
    ],
)
def test_bad_settings_get_one_message(command, options, message):
    TABLE.to_csv("f.csv", index=False)
    code, _, err = command(f"{BACKTEST} {options}")
    assert code != 0
    assert message in err
