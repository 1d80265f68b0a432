"""Decides which column of X is the time, and checks that no column is given two roles."""

from collections.abc import Collection, Mapping

from jwerm.common.text import listing, quote
from jwerm.data.design.splitting import Kinds, numbers_in
from jwerm.data.indexes import are_dates_newest_first
from jwerm.data.numbered_dates import compact_dates, is_named_date, is_named_unix, unix_times
from jwerm.errors import InputError

_SAMPLE = 100_000
_LONGEST_LIST = 32  # A longer list holds values, not the names of columns.


def require_clear_roles(
    arguments: Mapping[str, object], features: Collection[str], columns: Collection[str]
) -> None:
    """Refuse the target in another role, and a list of names where only one may stand."""
    listed = {role: _columns_listed(value, columns) for role, value in arguments.items()}
    if listed["y"]:
        raise InputError(
            f"y lists the columns {listing(listed['y'])}; name one as text, or for several "
            "targets give their table as y and leave them out of X."
        )
    if listed["time"]:
        raise InputError(
            f"time lists the columns {listing(listed['time'])}; name one as text, after joining "
            "the parts of a time into one column of timestamps."
        )
    if len(set(key := listed["series"])) < len(key):
        raise InputError(f"series is {key!r:.80}, which names a column twice; give it once.")
    if not isinstance(target := arguments["y"], str):
        return
    for role, value in arguments.items():
        is_target = target in listed[role] or (isinstance(value, str) and value == target)
        if role != "y" and is_target:
            raise InputError(f"{role} names {quote(target)}, which is the target; name another.")
    if target in features:
        raise InputError(
            f"features has {quote(target)}, which is the target; to use its past, give lags."
        )


def time_column(
    X: object, kinds: Kinds, taken: Collection[str], used: Collection[str], judged: bool
) -> str | None:
    """Find the one column of dates in a table that has no other time.

    Args:
        taken: The columns that have another role.
        used: Those that the user asked for as features.
        judged: Whether columns are chosen, and not all used as they stand.
    """
    spare = [name for name in kinds.columns if name not in taken]
    dates = [name for name in kinds.dates if name in spare]
    dates = dates or [name for name in kinds.dated_text if name in spare and name not in used]
    if not dates:
        spare = [name for name in spare if name not in used and name not in kinds.text]
        numbers = numbers_in(X, spare, _SAMPLE)
        dates = [
            name
            for name, values in numbers.items()
            if judged
            and (
                (is_named_date(name) and compact_dates(values) is not None)
                or (is_named_unix(name) and unix_times(values) is not None)
            )
        ]
        backwards = [name for name, values in numbers.items() if are_dates_newest_first(values)]
        if backwards and not dates:
            raise InputError(
                f"Column {quote(backwards[0])} of X looks like dates that run backwards; name it "
                "as the time, or list it among the features if it is none."
            )
    if len(dates) > 1:
        raise InputError(f"X has dates in {listing(dates)}; name one of them as the time.")
    return dates[0] if dates else None


def _columns_listed(value: object, columns: Collection[str]) -> list[str]:
    """Give a list if all its items are the names of columns."""
    if not isinstance(value, list | tuple) or len(value) > _LONGEST_LIST:
        return []
    names = [name for name in value if isinstance(name, str) and name in columns]
    return names if len(names) == len(value) else []
