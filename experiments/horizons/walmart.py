"""Walmart's stores, 13 weeks ahead from every origin that has two full years behind it."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from experiments.horizons import own
from experiments.horizons.rivals import Rivals
from experiments.horizons.tasks import KEY, Task
from experiments.markdown import print_header, print_row

HORIZON, YEAR = 13, 52
NAMES = {"Store": "series", "Date": "time", "Weekly_Sales": "y"}


def report(path: Path, rivals: Rivals | None) -> None:
    table = pd.read_csv(path, parse_dates=["Date"]).rename(columns=NAMES)
    table = table.sort_values(KEY, ignore_index=True)
    held_out = range(table.time.nunique() - 2 * YEAR, HORIZON - 1, -1)
    sales = Task(table[[*KEY, "y"]], HORIZON, YEAR, held_out)
    past_only = table.columns.drop([*KEY, "y", "Holiday_Flag"]).tolist()
    whole = replace(sales, table=table, past_only=past_only)
    found = {
        "jwerm, sales alone": own.forecast(sales).values,
        "jwerm, every column": own.forecast(whole).values,
    }
    if rivals:
        found["MSTL"] = rivals.forecast("MSTL", sales)
    found["Seasonal naive"] = sales.seasonal_naive()
    columns = "MAE", "MASE", "WAPE", "WAPE, step 1", f"WAPE, step {HORIZON}"
    print_header(f"Walmart, {HORIZON} weeks from {len(held_out)} origins", "Forecast", columns)
    actual = sales.actual()
    for name, values in found.items():
        errors = abs(values - actual)
        wapes = (
            f"{errors[..., at].sum() / actual[..., at].sum():.2%}" for at in (slice(None), 0, -1)
        )
        print_row(name, [f"{errors.mean():,.0f}", f"{sales.mase(values):.3f}", *wapes])
