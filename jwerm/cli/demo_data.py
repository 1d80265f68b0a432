"""The demo's data, from the prices that the ``arch`` package ships."""

from pathlib import Path

STORY = """\
How far does the NASDAQ move when the S&P 500 moves 1%? That hedge ratio drifts.
Daily returns in percent, 1999 to 2018 (Yahoo Finance prices, from the arch package)."""


def write_returns(folder: Path) -> Path:
    from arch.data import nasdaq, sp500

    prices = nasdaq.load()["Adj Close"].to_frame("nasdaq").assign(sp500=sp500.load()["Adj Close"])
    path = folder / "returns.csv"
    (100 * prices.pct_change()).dropna().to_csv(path, index_label="date")
    return path
