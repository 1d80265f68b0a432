"""Wording that every layer needs: a user's names made safe to show, and counts of things."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def plural(noun: str, count: int | str) -> str:
    return noun if count in (1, "1") else f"{noun}s"


def counted(count: int | str, noun: str) -> str:
    """Such as ``1,200 rows``. The count may be spelt already."""
    return f"{count if isinstance(count, str) else format(count, ',')} {plural(noun, count)}"


def about(count: float, noun: str) -> str:
    """The same to two digits, or whole from 10 on."""
    return counted(f"{count:,.0f}" if count >= 10 else f"{count:.2g}", noun)
