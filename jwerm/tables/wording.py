"""Compare a user's names, and show them in messages."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from jwerm.errors import InputError


def fold(name: str) -> str:
    """Reduce a name to what a person would call the same name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def no_such_column(wanted: str, names: Sequence[str]) -> InputError:
    """Build the error for a name that is not in the header."""
    hint = nearest(wanted, names)
    return InputError(
        f"No column is named {quote(wanted)}.{hint} The header has {listing(names)}; "
        "give one of these names, or add a header row if the file has none."
    )


def nearest(wanted: str, names: Iterable[str]) -> str:
    """Word a sentence, led by a space, that suggests the closest name if one is close."""
    folded = {fold(name): name for name in names}
    close = difflib.get_close_matches(fold(wanted), folded, n=1, cutoff=0.5)
    return f" Did you mean {quote(folded[close[0]])}?" if close else ""


def quote(text: str) -> str:
    """Show a user's text in a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Iterable[str]) -> str:
    """Show the first few names."""
    shown = [quote(name) for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")
