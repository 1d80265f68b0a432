"""The library's refusals in the words of the command line: its options, and a file's rows."""

import re
from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.io import Table

AGAIN = "run jwerm backtest --save again"
PHRASES = {
    r"^(delay|seed|select|model|memory|engine|devices|level|reach)(\[\d+\])? is ": r"--\1 is ",
    r"^(lags|calendar|features|categories) (is|has|needs|would) ": r"--\1 \2 ",
    r"choose fewer features and lags": "choose fewer with --features and --lags",
    r"name a panel's labels as the series, or leave out the lags": (
        "name a panel's labels with --series, or leave out --lags"
    ),
    r"^refit_every is ": "--refit-every is ",
    r"^sample_weight is ": "The --weight column is ",
    r"^(Column .*?) of [Xy] ": r"\1 ",
    r"give X\.$": "name some with --features or --lags.",
    r"give time as dates or timestamps": "name a column of dates with --time",
    r"name it as the time, or list it among the features": (
        "name it with --time, or list it in --features"
    ),
    r"came first; give it\.$": "came first; name its column with --time.",
    r'memory="series"': "--memory series",
    r', "gradient" or a jwerm\.Gradient': ' or "gradient"',
    r"is for Linear ": "is for the linear model ",
    r" \(Expanding\(\) keeps all rows\)": "",
    r"put NaN there if the value is missing": "declare the value with --missing",
    r"missing=\[(.*?)\]": r"--missing \1",
    r'missing="none"': "--missing none",
    r"allow_gap=True": "--allow-gap",
    r"If rows may share a time, fit with shared_times=True": (
        f"If both rows are real, {AGAIN} on a history that has them"
    ),
    r"fit again with that delay": f"{AGAIN} with that --delay",
    r"fit again": AGAIN,
    r"saved score_by": "saved score",
    r"give it again, as in Forecaster\.load.*": "update the state from Python.",
}
"""Patterns of what is Python's in a message, each with what takes its place."""


def reworded(text: str) -> str:
    """Put a message of the library in the words of the command line."""
    for pattern, words in PHRASES.items():
        text = re.sub(pattern, words, text)
    return text


@contextmanager
def in_options() -> Generator[None]:
    """Within this block, a refusal names only options that the command has."""
    try:
        yield
    except InputError as error:
        error.args = (reworded(str(error)),)
        raise


@contextmanager
def in_rows_of(table: "Table") -> Generator[None]:
    """Within this block, a refusal names a row by its place in the file, and not in time."""
    try:
        yield
    except InputError as error:
        text = re.sub(
            r" in row (\d+)", lambda row: f" in data row {table.order[int(row[1])] + 1}", str(error)
        )
        error.args = (text,)
        raise
