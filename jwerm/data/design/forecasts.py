"""Reads a table whose columns are forecasts of its target."""

import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace

from jwerm.common.text import counted, listing, quote
from jwerm.data.design.choosing import Names, Request
from jwerm.data.design.reading import Built, Given, read_first
from jwerm.data.missing import Missing
from jwerm.errors import InputError

_ARGUMENTS = {r"(?<![\w'\"])X(?![\w'\"])": "forecasts", r"^features\b": "inputs"}


def read_forecasts(given: Given, inputs: Names, missing: Missing, needs_time: bool) -> Built:
    """Choose the columns as a backtest chooses features, but keep gaps and take no categories."""
    request = Request.checked(inputs, None, None, None, 1, pooled=False)
    built = read_first(given, request, missing, needs_time)
    design = built.design
    if design.levels and inputs is not None:
        raise InputError(
            f"Column {quote(next(iter(design.levels)))} of X holds text; give forecasts as numbers."
        )
    sparse = [name for name, reason in design.left_out.items() if reason.startswith("is missing")]
    if sparse or design.levels:
        left_out = {name: reason for name, reason in design.left_out.items() if name not in sparse}
        left_out |= dict.fromkeys(design.levels, "holds text")
        request = request._replace(features=[*design.numbers, *sparse])
        built = read_first(given, request, missing, needs_time)
        built = built._replace(design=replace(built.design, left_out=left_out))
    schema = built.data.schema
    if schema.many_targets:
        raise InputError(f"y has {schema.count} columns; give one target, and series for a panel.")
    if schema.width < 2:
        unused = built.design.left_out
        raise InputError(
            f"There is nothing to combine in {counted(schema.width, 'column')} of forecasts"
            f"{f', after leaving out {listing(unused)}' if unused else ''}; give at least two."
        )
    return built


@contextmanager
def called_forecasts() -> Generator[None]:
    """Within this block, a refusal by the readers names the arguments as ``combine`` does."""
    try:
        yield
    except InputError as error:
        text = str(error)
        for pattern, name in _ARGUMENTS.items():
            text = re.sub(pattern, name, text)
        error.args = (text,)
        raise
