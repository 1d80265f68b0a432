"""The file of plans: rows to come, with the features that are known ahead."""

from dataclasses import replace
from pathlib import Path

from jwerm import io
from jwerm.cli import arguments
from jwerm.cli.rewording import IN_FUTURE
from jwerm.common.text import fold, listing
from jwerm.errors import InputError
from jwerm.io import Table
from jwerm.io.layout import Layout


def read(path: Path, history: Layout, decimal: str | None, current: str | None = None) -> Table:
    """Read ``--future`` like the history. The user's ``current`` forecast is no feature."""
    like = replace(history.keeping(lambda name: name != current), sheet=None)
    try:
        return io.read_table(path, like=like, plans=True, decimal=decimal)
    except InputError as error:
        raise InputError(f"{IN_FUTURE}{error}") from None


def columns(plans: Table) -> dict[str, object]:
    """Give the plans as the library takes them."""
    X = arguments.table_rows(plans)["X"]
    return {name: values for name, values in X.items() if name != plans.target_name}


def notes(plans: Table | None) -> list[str]:
    """Say how ``--future`` was read."""
    found = [] if plans is None else [*plans.notes, *on_unused(plans)]
    return [f"{IN_FUTURE}{note}" for note in found]


def unused(plans: Table) -> list[str]:
    used = [*plans.layout.inputs, *([] if arguments.has_targets(plans) else [plans.target_name])]
    return [name for name in plans.column_order if fold(name) not in map(fold, used)]


def on_unused(plans: Table) -> list[str]:
    """Name the columns that are no feature, for one of them may be a feature that is misspelt."""
    names = unused(plans)
    return [f"Not used, as they are not among the features: {listing(names)}."] if names else []
