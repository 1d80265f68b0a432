"""One bad series does not stop the others of a panel, and series that end are named."""

import json

import numpy as np
import pandas as pd
import pytest

import jwerm
from jwerm import InputError

DAYS = pd.date_range("2023-01-02", periods=220)
SETTINGS = {"weights": jwerm.Exponential([10, 100]), "time": "day", "series": "shop", "lags": [1]}


def shops():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": DAYS.repeat(4), "shop": [*"abcd"] * len(DAYS)})
    table["x"], table["sky"] = rng.normal(size=len(table)), rng.choice(["sun", "rain"], len(table))
    return table.assign(y=10 + table.x + rng.normal(size=len(table)))


TABLE = shops()
FIRST, NEXT = TABLE[:800], TABLE[800:840]
FAULTS = {
    "another 'y'.* The reach is 120 days": TABLE[1:2].assign(y=0.0),
    "other features": TABLE[41:42].assign(x=0.0),
    "2032-01-01 .* comes": TABLE[801:802].assign(day=pd.Timestamp("2032-01-01"), sky="hail"),
    "given twice": TABLE[801:802].assign(x=0.0),
    "out of order": TABLE[1:2].assign(day=pd.Timestamp("2022-12-01")),
}


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("message", FAULTS)
def test_a_refused_series_is_skipped_as_if_it_had_not_been_given(message, pooled):
    forecaster = jwerm.Forecaster(**SETTINGS, pooled=pooled).fit(FIRST, "y")
    call = pd.concat([FAULTS[message], NEXT])
    with pytest.raises(InputError, match=message) as error:
        forecaster.partial_fit(call, "y")
    assert forecaster.n_samples_seen_ == len(FIRST)

    forecaster.partial_fit(call, "y", on_error="skip")
    assert forecaster.refused_ == {"b": str(error.value)}
    assert not any("Ended" in caution or "hail" in caution for caution in forecaster.cautions_)
    is_taken = (call.shop != "b").to_numpy()
    fresh = jwerm.backtest(pd.concat([FIRST, call[is_taken]]), "y", **SETTINGS, pooled=pooled)
    np.testing.assert_allclose(forecaster.forecast_[is_taken], fresh.forecast[800:], rtol=1e-9)
    assert np.isnan(forecaster.forecast_[~is_taken]).all()

    # Once it is mended, the series catches up.
    assert forecaster.partial_fit(TABLE[800:], "y", on_error="skip").refused_ == {}
    fresh = jwerm.backtest(TABLE, "y", **SETTINGS, pooled=pooled)
    np.testing.assert_allclose(forecaster.forecast_, fresh.forecast[800:], rtol=1e-9)


def test_each_of_several_series_gets_its_own_cause_and_a_new_one_is_not_added():
    forecaster = jwerm.Forecaster(**SETTINGS).fit(FIRST, "y")
    far = NEXT[:1].assign(shop="aa", day=pd.Timestamp("2032-01-01"))
    call = pd.concat([far, TABLE[42:44].assign(x=0.0), NEXT, NEXT[-1:].assign(shop="e")])
    forecaster.partial_fit(call, "y", on_error="skip")
    assert list(forecaster.refused_) == ["aa", "c", "d"]
    assert all(f"series {name!r}" in text for name, text in forecaster.refused_.items())
    assert forecaster.schema_.series == (*"abcde",)
    assert forecaster.n_samples_seen_ == 821

    assert list(forecaster.partial_fit(far, "y", on_error="skip").refused_) == ["aa"]
    assert forecaster.n_samples_seen_ == 821


def test_a_recurring_code_stops_only_its_series():
    forecaster = jwerm.Forecaster(**SETTINGS).fit(FIRST, "y")
    forecaster.partial_fit(NEXT.assign(x=NEXT.x.mask(NEXT.shop == "c", -999)), "y", on_error="skip")
    assert list(forecaster.refused_) == ["c"]
    assert "missing=[-999]" in forecaster.refused_["c"]


def test_what_is_no_fault_of_one_series_is_still_raised():
    forecaster = jwerm.Forecaster(**SETTINGS).fit(FIRST, "y")
    with pytest.raises(InputError, match="expecting 1 features"):
        forecaster.partial_fit(NEXT.drop(columns="x"), "y", on_error="skip")
    with pytest.raises(InputError, match="on_error is 'ignore'; choose"):
        forecaster.partial_fit(NEXT, "y", on_error="ignore")
    alone = jwerm.Forecaster(SETTINGS["weights"]).fit(None, FIRST.y[:200], time=DAYS[:200])
    with pytest.raises(InputError, match="The reach is"):
        alone.partial_fit(None, [0.0], time=DAYS[:1], on_error="skip")


@pytest.mark.parametrize("pooled", [False, True])
def test_an_ended_series_is_named_once(pooled):
    forecaster, said = jwerm.Forecaster(**SETTINGS, pooled=pooled).fit(FIRST, "y"), []
    table = TABLE[(TABLE.shop != "b") | (TABLE.day <= DAYS[201])]
    table = table.assign(y=table.y.mask((table.shop == "d") & (table.day > DAYS[203])))
    for night in range(200, 207):
        forecaster.partial_fit(table[table.day.between(DAYS[195], DAYS[night])], "y")
        said += [(night, text) for text in forecaster.cautions_ if text.startswith("Ended")]
    assert said == [
        (202, "Ended series, with no target after 2023-07-22 as the others have: 'b'."),
        (204, "Ended series, with no target after 2023-07-24 as the others have: 'd'."),
    ]


def test_the_command_takes_the_other_series_and_exits_with_3(command):
    FIRST.to_csv("first.csv", index=False)
    save = "backtest first.csv --target y --series shop --model linear --reach 30d"
    assert "give --save too" in command(save)[2]
    assert command(f"{save} --save s.npz")[0] == 0
    table = TABLE[:840].copy()
    table.loc[[601, 790], "y"] += 12.5
    table.to_csv("in.csv", index=False)

    code, out, err = command("update s.npz in.csv --out out.csv --json")
    found = json.loads(out)
    assert (code, found["new_rows"], list(found["refused"])) == (3, 30, ["b"])
    assert err == f"jwerm: Series 'b' was refused. {found['refused']['b']}\n"
    assert "run jwerm backtest --save again on the corrected history. The reach is 30d" in err
    assert found["notes"][0].startswith("1 row was revised")
    assert jwerm.Forecaster.load("s.npz").n_samples_seen_ == 830
    forecast = pd.read_csv("out.csv").forecast.where(table.shop != "b")
    fresh = jwerm.backtest(table, "y", model="linear", time="day", series="shop").forecast
    np.testing.assert_allclose(forecast, np.where(table.shop == "b", np.nan, fresh), rtol=1e-6)

    code, out, _ = command("update s.npz in.csv")
    assert code == 3
    assert out.startswith("Of 840 rows, new: 0; known already: 630; refused: 210, of series 'b'.")
