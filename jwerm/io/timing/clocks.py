"""Read clock times and their offsets from UTC, each distinct cell once."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np

from jwerm.errors import InputError
from jwerm.io.arrow import Column, encode, matches, pc, unique
from jwerm.io.sheet import RawSheet

MINUTE = 60 * 10**6
HOUR = 60 * MINUTE
DAY = 24 * HOUR

CLOCK_FORMATS = [
    clock + zone
    for zone in ("", "%z")
    for clock in ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S%p", "%I:%M%p", "%I%p")
]
_ENDING_LETTERS = 7  # Enough to hold an offset such as +01:00.
_BARE_HOUR = r"(\d+[-/.]\w+[-/.]\d+) (?:HE ?)?(\d\d?)"
_ZONED = r".*:\d\d.*(z|utc|gmt|[-+]\d\d:?(\d\d)?)"


def parse_each(text: Column, parse: Callable[[str], int]) -> tuple[np.ndarray, int | None]:
    """Parse each distinct string once. Also return the first row that fails, if one does."""
    distinct, codes = encode(text)
    values = []
    for cell in distinct:
        try:
            values.append(parse(cell))
        except (ValueError, re.error):
            return codes, int((codes == len(values)).argmax())
    return np.array(values, np.int64)[codes], None


def first_parses(text: Column, parse: Callable[[str], int]) -> bool:
    """Tell whether the first cell can be parsed, which rules out most spellings cheaply."""
    _, unread = parse_each(text[:1], parse)
    return unread is None


def instant(pattern: str, text: str, *, as_written: bool = False) -> int:
    """Return microseconds since 1970. A clock time with no date falls on 1 January 1900."""
    # Arrow's own strptime is faster, but reads 30 February as a day in March.
    moment = datetime.strptime(text, pattern)
    zone = UTC if as_written else moment.tzinfo or UTC
    since = moment.replace(tzinfo=zone) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1)


def with_minutes(text: Column) -> Column:
    """Write a bare hour after a date as a clock time: ``01``, ``HE01`` or ``1 a.m.``."""
    if matches(text[:1], _BARE_HOUR)[0]:
        return pc.replace_substring_regex(text, f"^{_BARE_HOUR}$", r"\1 \2:00")
    if not matches(text[:1], r".*( \d\d? ?[ap]m\b|[ap]\.m\.).*")[0]:
        return text
    text = pc.replace_substring_regex(text, r"(?i)([ap])\.m\.", r"\1m")
    return pc.replace_substring_regex(text, r"(?i)( \d\d?) ?([ap]m)\b", r"\1:00 \2")


def since_midnight(text: str) -> int:
    """Return a clock time in microseconds, in UTC if it has a zone. ``24:00`` ends the day."""
    if plain := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", text):
        return int(plain[1]) * HOUR + int(plain[2]) * MINUTE + int(plain[3] or 0) * 10**6
    text = re.sub(r"(UTC|GMT)(?=[-+])", "", text.replace(" ", ""))
    text = re.sub(r"(DST|X|\*)$", "", text)  # These mark the hour that comes twice.
    text = re.sub(r"(UTC|GMT)$", "Z", re.sub(r"([-+]\d\d)$", r"\g<1>00", text))
    text, days = re.subn(r"^24(?=:00(:00(\.0+)?)?($|[-+Z]))", "00", text)
    for pattern in ("", *CLOCK_FORMATS):
        try:
            return instant(pattern, text) - instant("", "") + days * DAY
        except ValueError:
            continue
    raise ValueError(text)


def offsets(text: Column) -> np.ndarray:
    """Return how far ahead of UTC each cell is, given that every one ends in a zone."""
    ticks, _ = parse_each(pc.utf8_slice_codeunits(text, -_ENDING_LETTERS), _offset)
    return ticks.view("m8[us]")


def are_zoned(sheet: RawSheet, name: str, clocks: Column) -> bool:
    """Tell whether the clock times have a zone, and refuse a mixture."""
    if not matches(unique(clocks), _ZONED).any():
        return False
    zoned = matches(clocks, _ZONED)
    if not zoned.all():
        raise InputError(
            f"{sheet.cell(name, zoned.argmin())}, which has no time zone, unlike "
            f"{sheet.place(zoned.argmax())}; give every time a zone, or none."
        )
    return True


def _offset(ending: str) -> int:
    if not (found := re.search(r"([-+])(\d\d):?(\d\d)?$", ending)):
        return 0
    sign, hours, minutes = found.groups()
    size = int(hours) * HOUR + int(minutes or 0) * MINUTE
    return -size if sign == "-" else size
