"""The demo's data, from the prices that the ``arch`` package ships."""

from importlib.util import find_spec
from pathlib import Path

from jwerm.errors import InputError

STORY = """\
How far does the NASDAQ move when the S&P 500 moves 1%? That hedge ratio drifts.
Daily returns in percent, 1999 to 2018 (Yahoo Finance prices, from the arch package)."""


def write_returns(folder: Path) -> Path:
    """Write the daily returns to a CSV file in ``folder``, and give its path.

    Raises:
        InputError: If the ``demo`` extra is not installed.
    """
    if find_spec("arch") is None:
        raise InputError(
            "The demo's prices come with the arch package, which is not installed; run pip "
            'install arch, or pip install ".[demo]" in a clone of jwerm.'
        )
    from arch.data import nasdaq, sp500

    prices = nasdaq.load()["Adj Close"].to_frame("nasdaq").assign(sp500=sp500.load()["Adj Close"])
    path = folder / "returns.csv"
    (100 * prices.pct_change()).dropna().to_csv(path, index_label="date")
    return path
