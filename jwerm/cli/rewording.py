"""The library's refusals in the words of the command line: its options, and a file's rows."""

import re
from collections.abc import Generator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.io import Table

AGAIN = "run jwerm {command} --save again"
IN_FUTURE = "In --future: "
PHRASES = {
    r"^(delay|seed|select|model|memory|engine|devices|level|reach)(\[\d+\])? is ": r"--\1 is ",
    r"^(horizon|season)(\[\d+\])? is ": r"--\1 is ",
    r"^(lags|calendar|features|categories) (is|has|needs|would) ": r"--\1 \2 ",
    r"^(No column is named 'y'\..*); give one of these names": (
        r"\1; if that is to be the target, give --target one of these names"
    ),
    r"^(ridge|anchor|radius|l1|bounds|total)(\[\d+\])? (is|has) ": r"In --model, \1 \3 ",
    r"^model has ": "--model has ",
    r"^keep names mix_coefficients, but": "--coefficients-out is given, but",
    r"^score_from is ": "--score-from is ",
    r"^current (is|has|must) ": r"--current \1 ",
    r"^future has ": "--future has ",
    r"^In future: ": IN_FUTURE,
    r"or a shorter horizon": "or a shorter --horizon",
    r"give a longer reach, or forecast afresh from": (f"give a longer --reach, or {AGAIN} on"),
    r"(choose fewer|tell their series apart) with (features|series)\.": r"\1 with --\2.",
    r"leave out time to count in rows": "remove the column of times to count in rows",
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


def reworded(text: str, command: str = "backtest") -> str:
    """Put a message of the library in the words of the command line, or of one ``command``."""
    for pattern, words in PHRASES.items():
        text = re.sub(pattern, words.format(command=command), text)
    return text


@contextmanager
def in_options(command: str = "backtest") -> Generator[None]:
    """Within this block, a refusal names only options that the command has."""
    try:
        yield
    except InputError as error:
        error.args = (reworded(str(error), command),)
        raise


@contextmanager
def in_rows_of(table: "Table", plans: "Table | None" = None) -> Generator[None]:
    """Within this block, a refusal names a row by its place in the file, and not in time."""
    try:
        yield
    except InputError as error:
        order = (plans if plans and str(error).startswith("In future") else table).order
        text = re.sub(
            r" in row (\d+)", lambda row: f" in data row {order[int(row[1])] + 1}", str(error)
        )
        error.args = (text,)
        raise
