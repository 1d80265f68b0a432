"""Take the start of a time that is written as a range, and the name of its zone off it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from jwerm.common.text import listing, quote
from jwerm.errors import InputError
from jwerm.io.arrow import Column, all_match, matches, pc

# Winter's and summer's abbreviations, and a zone that changes between them.
_ZONES = {
    ("WET", "WEST"): "Europe/Lisbon",
    ("GMT", "BST"): "Europe/London",
    ("CET", "CEST"): "Europe/Brussels",
    ("MEZ", "MESZ"): "Europe/Berlin",
    ("EET", "EEST"): "Europe/Athens",
    ("EST", "EDT"): "America/New_York",
    ("CST", "CDT"): "America/Chicago",
    ("MST", "MDT"): "America/Denver",
    ("PST", "PDT"): "America/Los_Angeles",
    ("AEST", "AEDT"): "Australia/Sydney",
}
_NAME = f"(?:UTC|{'|'.join(name for pair in _ZONES for name in pair)})"
_LABEL = rf" ?\(?\b(?P<zone>{_NAME}(?:/{_NAME})?)\)?"
_DASH = "[\N{EN DASH}\N{EM DASH}~]"
_TIME = r"(?:[a-z]{3,9}\.? )?\d{1,4}(?:[-/.:]\w| [a-z]{3}|, \d).*?"
# 31/01/2024 - 14:30 is no range, so an end with no day needs a start with a clock.
_RANGE = (
    rf"(?i)^(?:(?P<start>{_TIME})(?: - | to | ?{_DASH} ?)(?:\d+[-/.]\w+[-/.]\d|.*\d{{4}}).*"
    rf"|(?P<clock>.*\d:\d\d.*?)(?: - | to | ?{_DASH} ?)\d\d?:\d\d.*"
    r"|(?P<iso>\d{4}-\d\d-\d\d[^/]*)/\d{4}-.*)$"
)
_TIGHT = r"^((?:.*[ T])?\d\d?:\d\d)-\d\d?:\d\d$"
_MOST_OFFSETS = 4
_OVERNIGHT = r"(\d\d?)([-/.])(\d\d?)\D(\d+) 2\d:\d\d.* (\d\d?)[-/.](\d\d?)\D\d+ 0?0:00.*"


@dataclass(frozen=True)
class RangeStarts:
    """A column of times, less the ends of its ranges and the names of its zones.

    Attributes:
        text: The cells.
        zone: The zone in which they are local times, if the file names one with summer time.
        notes: What was decided that the user should know.
        day_formats: The format of the day, if a range that passes midnight shows it.
    """

    text: Column
    zone: str | None = None
    notes: tuple[str, ...] = ()
    day_formats: tuple[str, ...] = ()


def range_starts(text: Column) -> Column | None:
    """Cut each range down to its start, or return None if the first cell is no range."""
    if matches(text[:1], _RANGE).any():
        return pc.replace_substring_regex(text, _RANGE, r"\1\2\3")
    if not (matches(text[:1], _TIGHT).any() and all_match(text, _TIGHT)):
        return None
    # 00:00-01:00 may be a time with its offset, but an offset does not keep just ahead of it.
    clocks = pc.replace_substring_regex(text.drop_null(), ".*[ T]", "").unique().to_pylist()
    numbers = np.array([re.findall(r"\d+", clock) for clock in clocks], int)
    starts, ends = numbers[:, :2] @ (60, 1), numbers[:, 2:] @ (60, 1)
    brief = (ends - starts - 1) % (24 * 60) < 60
    is_range = brief.all() or np.unique(ends).size > _MOST_OFFSETS
    return pc.replace_substring_regex(text, _TIGHT, r"\1") if is_range else None


def range_note(name: str) -> str:
    """Say which end of its range dates a row."""
    return f"Column {quote(name)} holds ranges, so each row was dated by its range's start."


def read_starts(name: str, text: Column) -> RangeStarts:
    """Take the ends of ranges and the names of zones off tidy text, if its first cell has any."""
    starts, first = range_starts(text), text[0].as_py()
    if starts is None and not re.search(rf":\d\d.*{_LABEL}$(?<!UTC)", first):
        return RangeStarts(text)
    labels = pc.struct_field(pc.extract_regex(text, f"{_LABEL}(?: |$)"), "zone")
    found = "/".join(labels.drop_null().unique().to_pylist())
    names = set(re.findall(_NAME, found) or re.findall(rf"\b{_NAME}\b", name))
    bare = RangeStarts(pc.replace_substring_regex(starts or text, f"{_LABEL}$", ""))
    if starts is not None:
        bare = replace(bare, notes=(range_note(name),), day_formats=_day_formats(text))
    if not names or not matches(bare.text[:1], r".*[ T]\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?")[0]:
        return bare
    if names <= {"UTC", "GMT"}:
        return replace(bare, text=pc.replace_substring_regex(bare.text, r"^(.+)$", r"\1Z"))
    pair = next((pair for pair in _ZONES if names <= set(pair)), None)
    if pair is None:
        raise InputError(
            f"Column {quote(name)} has times in several zones, {listing(sorted(names))}; "
            "write each with its offset from UTC, as in +01:00."
        )
    winter, summer = pair
    if summer in names:
        return replace(bare, zone=_ZONES[pair])
    # Exports write CET both for the local time all year and for winter time all year.
    note = f"{winter} in {quote(name)} may or may not have summer time, so it sets no zone."
    return replace(bare, notes=(*bare.notes, note))


def _day_formats(ranges: Column) -> tuple[str, ...]:
    """Find the day's format from a range that passes midnight.

    In ``01.01.2024 23:00 - 02.01.2024 00:00``, the field that moves on is the day.
    """
    overnight = ranges.filter(pc.match_substring_regex(ranges, f"^{_OVERNIGHT}"))
    for found in filter(None, map(re.compile(_OVERNIGHT).match, overnight[:5].to_pylist())):
        first, gap, second, year, *end = found.groups()
        moved = int(end[0]) - int(first), int(end[1]) - int(second)
        if fields := {(1, 0): ["%d", "%m"], (0, 1): ["%m", "%d"]}.get(moved):
            return (gap.join([*fields, "%Y" if len(year) == 4 else "%y"]),)
    return ()
