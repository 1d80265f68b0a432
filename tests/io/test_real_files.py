"""Files as they were published agree with the same series prepared by other means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jwerm.errors import InputError
from jwerm.io import read_table

ILI = {"target": "UNWEIGHTED_ILI", "series": "REGION"}
EPEX = ["date", "price", "a", "b", "c", "d"]
OCCUPANCY = {"temp": "Temperature", "humidity": "Humidity", "light": "Light", "co2": "CO2"}

# Each file's options, and what must be added once it has been refused.
FILES = {
    "AirQualityUCI.csv": ({"target": "CO(GT)"}, {"missing": ["-200"]}),
    "SeoulBikeData.csv": ({"target": "Rented Bike Count"}, {}),
    "F-F_Research_Data_Factors_daily.CSV": ({"target": "Mkt-RF"}, {}),
    "Walmart_Store_sales.csv": ({"target": "Weekly_Sales", "series": "Store"}, {}),
    "ILINetSTATES.csv": (ILI, {"missing": ["X"]}),
    "PredictorData2022.xlsx": ({"target": "CRSP_SPvw"}, {"sheet": "Monthly"}),
    "datatest.txt": ({"target": "Occupancy"}, {}),
    "datatraining.txt": ({"target": "Occupancy"}, {}),
    "datatest2.txt": ({"target": "Occupancy"}, {}),
    "epex_hour19.csv": ({"target": "price"}, {"columns": EPEX}),
    "victoria_daily.csv": ({"target": "demand"}, {}),
}


@pytest.fixture
def read(reference_data):
    def read(name, **more):
        options, remedy = FILES[name]
        table = read_table(reference_data("files") / name, **options, **remedy, **more)
        assert table.doubt is None
        series = {} if table.series is None else {"series": table.series}
        return pd.DataFrame({"time": table.time, **series, "y": table.target, **table.features})

    return read


@pytest.fixture
def agree(reference_data):
    """Every row of the prepared set is among those read, with the same values."""

    def agree(frame, name, columns):
        prepared = pd.read_parquet(reference_data("drift") / f"{name}.parquet")
        keys = [key for key in ("time", "series") if key in prepared]
        own = prepared[keys].merge(frame, how="left", on=keys, validate="one_to_one")
        for theirs, ours in {"y": "y", **columns}.items():
            assert_allclose(own[ours], prepared[theirs], rtol=1e-9, atol=1e-12, equal_nan=False)

    return agree


def test_every_file_is_listed(reference_data):
    assert {path.name for path in reference_data("files").iterdir()} == FILES.keys()


@pytest.mark.parametrize("name", [name for name, (_, remedy) in FILES.items() if remedy])
def test_a_refusal_names_the_option_that_settles_it(reference_data, name):
    from jwerm.cli.arguments import require_no_codes

    options, remedy = FILES[name]
    ((option, value),) = remedy.items()
    shown = {"missing": value[0], "sheet": repr(value), "columns": ""}[option]
    with pytest.raises(InputError, match=f"--{option} {shown}"):
        require_no_codes(read_table(reference_data("files") / name, **options))


def test_air_quality(read, agree):
    frame = read("AirQualityUCI.csv")
    columns = {"s1_co": "PT08.S1(CO)", "temp": "T", "rel_humidity": "RH", "abs_humidity": "AH"}
    agree(frame, "air_quality_co", columns)
    assert len(frame[["y", *columns.values()]].dropna()) == 7344


def test_seoul(read, agree):
    frame = read("SeoulBikeData.csv")
    columns = {"temp": "Temperature(°C)", "wind": "Wind speed (m/s)"}
    agree(frame.assign(y=np.log1p(frame.y)), "seoul_bike", columns)
    assert frame["Functioning Day"].sum() == 8465


def test_market(read, agree):
    frame = read("F-F_Research_Data_Factors_daily.CSV")
    agree(frame.assign(SMB=frame.SMB.shift()), "ff_market_daily", {"smb_lag1": "SMB"})


def test_walmart(read, agree):
    frame = read("Walmart_Store_sales.csv")
    frame = frame.assign(y=np.log(frame.y), series="store_" + frame.series.str.zfill(2))
    agree(frame, "walmart_panel", {"holiday": "Holiday_Flag", "temp_f": "Temperature"})


def test_influenza(read, agree):
    # The file lacks the 53rd week that would show its calendar; the set dates weeks by Saturday.
    frame = read("ILINetSTATES.csv", time="YEAR,epiweek=WEEK")
    saturdays = frame.time + pd.Timedelta("6D")
    agree(frame.assign(y=np.log1p(frame.y), time=saturdays), "ili_states_panel", {})
    unasked = read("ILINetSTATES.csv")
    assert unasked.drop(columns="time").equals(frame.drop(columns="time"))
    assert unasked.time.nunique() == frame.time.nunique()


def test_equity_premium(read, agree):
    frame = read("PredictorData2022.xlsx")
    frame = frame.assign(y=100 * (frame.y - frame.Rfree), tbl=frame.tbl.shift())
    agree(frame, "equity_premium_monthly", {"tbill": "tbl"})


def test_occupancy(read, agree):
    frame = pd.concat([read(name) for name in FILES if name.endswith(".txt")])
    agree(frame, "occupancy_binary", OCCUPANCY)


def test_prices(read, agree):
    agree(read("epex_hour19.csv"), "epex_price_combination", {"lear_a": "a", "lear_d": "d"})


def test_victoria(read, reference_data):
    frame = read("victoria_daily.csv")
    plain = pd.read_csv(reference_data("files") / "victoria_daily.csv", parse_dates=["date"])
    assert (frame.time == plain.date).all()
    expected = plain.assign(holiday=plain.holiday == "Y")[["demand", "rainfall", "holiday"]]
    assert_allclose(frame[["y", "rainfall", "holiday"]], expected.astype(float))


def test_no_prepared_set_seems_to_hold_a_code(reference_data):
    for path in reference_data("drift").glob("*.parquet"):
        assert read_table(path, target="y", time="time").features
