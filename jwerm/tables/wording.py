"""Compare a user's names, and show them in messages."""

from collections.abc import Sequence

from jwerm.errors import InputError
from jwerm.text import fold, listing, nearest, quote  # noqa: F401


def no_such_column(wanted: str, names: Sequence[str]) -> InputError:
    """Build the error for a name that is not in the header."""
    hint = nearest(wanted, names)
    return InputError(
        f"No column is named {quote(wanted)}.{hint} The header has {listing(names)}; "
        "give one of these names, or add a header row if the file has none."
    )
