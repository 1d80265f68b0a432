"""Decide which columns hold numbers, and which decimal mark the file uses."""

import re
import shlex
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jwerm.common.text import listing, printable, quote
from jwerm.data import spill_arrow
from jwerm.errors import InputError
from jwerm.io.arrow import (
    Column,
    all_match,
    encode,
    from_strings,
    is_text,
    matches,
    null_where,
    pc,
    to_floats,
    to_mask,
    try_cast,
    unique,
)
from jwerm.io.sheet import RawSheet
from jwerm.io.signs import SCALED, expand_suffixes, strip_signs

_MISSING = r"|na|n/[ae]|n\.a\.|#n/a|<na>|-?nan|nat|null|\\n|none|missing|[-?.:]|--|\.\."
_MISSING += "|\N{EN DASH}|\N{EM DASH}"
_FLAG = "true|false|yes|no|[tfyn]"
_MARKS = {".": "point", ",": "comma"}
_GROUPING = {".": ", '", ",": ". '"}


def _number(mark: str) -> str:
    """Build the pattern of a number with this decimal mark; thousands come in strict threes."""
    grouped = "|".join(rf"[1-9]\d{{0,2}}([{gap}]\d{{3}})+" for gap in _GROUPING[mark])
    return rf"[-+]?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity|nan)"


NUMBER = f"({_number('.')}|{_number(',')})"
# "$5" beside "6", "5-" and "5 kg" are not read, but their column is not a text column either.
_NUMBER_LIKE = (
    rf"[-+(<>]?([a-z]{{0,2}}\p{{Sc}})? ?\(?{NUMBER}([-)]| ?[%\p{{Sc}}]| ?°.?| [^\d\s]{{1,5}})?"
)
# Below this share of numbers, a column is text in which a few cells happen to be digits.
_STRAY_NUMBERS = 0.1
# Unless the text is one or two words, such as X, beside this many different numbers.
_MANY_NUMBERS = 10
_SAMPLE = 5000


@dataclass(frozen=True)
class Numbers:
    """What a set of columns turned out to hold.

    Attributes:
        values: The numeric columns, as float64.
        texts: The columns of text.
        reasons: Why each of the others is neither.
        units: The currency or per cent sign of each column that has one.
        decimal: The mark that was given or used, or None if no cell has one.
        notes: What was decided that the user should know.
    """

    values: dict[str, np.ndarray]
    texts: list[str]
    reasons: dict[str, str]
    units: dict[str, str]
    decimal: str | None
    notes: list[str]


def tidy(text: Column) -> Column:
    """Trim cells, simplify look-alike characters, and turn missing-value spellings into null."""
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        text = pc.replace_substring_regex(text, r"\p{No}", r"^\0")  # Or 10² would become 102.
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = pc.replace_substring(text, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = pc.utf8_trim_whitespace(text)
    if (pc.min(pc.binary_length(text)).as_py() or 0) > len("missing"):  # The longest spelling.
        return text
    missing = pc.match_substring_regex(text, f"^(?:{_MISSING})$", ignore_case=True)
    return null_where(missing, text)


def sample(text: Column) -> Column:
    """Return the first cells that are not missing, tidied."""
    return tidy(text.drop_null()[:200]).drop_null()


def spells_missing(cell: str) -> bool:
    """Tell whether a cell is missing without being declared so."""
    return bool(re.fullmatch(_MISSING, cell, re.IGNORECASE))


def read_numbers(
    sheet: RawSheet,
    names: Sequence[str],
    required: Collection[str],
    decimal: str | None,
    usual: str | None,
    target: str | None = None,
) -> Numbers:
    """Convert columns to float64, all with one decimal mark.

    Args:
        sheet: The file.
        names: The columns to try.
        required: Those that must be numeric.
        decimal: The decimal mark, if the user gave it.
        usual: The mark to use if both fit.
        target: The column that could have been read as classes instead.

    Raises:
        InputError: If a required column is not numeric, a column mixes numbers and text,
            or the decimal mark cannot be told.
    """
    values: dict[str, np.ndarray] = {}  # Text that is here is read with the point.
    texts: dict[str, Column] = {}
    words: list[str] = []
    reasons: dict[str, str] = {}
    units: dict[str, str] = {}
    scaled: list[str] = []
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        converted = pool.map(_convert_plain, (sheet.columns[name] for name in names))
    for name, (text, floats) in zip(names, converted, strict=True):
        if floats is None and (full := _expanded(sheet.columns[name], name in required)):
            scaled.append(name)
            text = full
            _, floats = _convert_plain(full)
        if floats is None and text is not None and (stripped := strip_signs(text)):
            bare, units[name] = stripped
            text, floats = _convert_plain(bare)
        if floats is not None:
            values[name] = floats
            if text is not None:
                texts[name] = text
        elif not is_text(sheet.columns[name]):
            reasons[name] = f"holds {sheet.columns[name].type} values, not numbers"
        elif text is None and name not in required:
            words.append(name)
        else:
            text = text or tidy(sheet.columns[name])
            if _holds_numbers(sheet, name, text, name in required, name == target):
                texts[name] = text
            else:
                words.append(name)

    plain = texts.keys() <= values.keys()
    mark, notes = (decimal, []) if decimal else _decimal_mark(sheet, texts, usual, plain=plain)
    if sheet.separator and values.keys() - texts.keys():  # A text file's floats proved the point.
        typed = (sheet.columns[name].type for name in values)
        mark = mark or ("." if pa.float64() in typed else None)
    for name, text in texts.items():
        if mark == "," or name not in values:
            values[name] = _parse(sheet, name, text, mark or ".")

    for name in required:
        if name in reasons:
            raise InputError(f"Column {quote(name)} {reasons[name]}; choose a column of numbers.")
    values = {name: values[name] for name in names if name in values}
    signed = {name: unit for name, unit in units.items() if unit}
    if scaled:
        notes.append(
            f"In {listing(scaled)}, the letters K, M, B and T after a number were read as "
            "thousand, million, billion and trillion."
        )
    return Numbers(values, words, reasons, signed, mark, notes + _unit_notes(units))


def is_numeric(column: Column) -> bool:
    """Tell whether a typed column converts to float64 as it is."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def _unit_notes(units: dict[str, str]) -> list[str]:
    readings = {"%": "as a fraction, so 5% is 0.05", "": "with (5) as -5"}
    notes = []
    for unit in dict.fromkeys(units.values()):
        names = [name for name in units if units[name] == unit]
        reading = readings.get(unit, f"without the sign {unit}")
        notes.append(f"{listing(names)} {'were' if len(names) > 1 else 'was'} read {reading}.")
    return notes


def _convert_plain(column: Column) -> tuple[Column | None, np.ndarray | None]:
    """Return the column's text, if it may hold numbers, and its values, if Arrow can read them."""
    if not is_text(column):
        return None, to_floats(column) if is_numeric(column) else None
    if (floats := try_cast(column, pa.float64())) is None:
        if (flags := _read_flags(column)) is not None:
            return None, flags
        if _holds_only_words(column):
            return None, None
        column = tidy(column)
        floats = try_cast(column, pa.float64())
    return column, None if floats is None else to_floats(floats)


def _expanded(column: Column, required: bool) -> Column | None:
    """Spell out suffixes such as K, unless the cells are more like codes: 3M, 6M, 12M."""
    if not is_text(column) or not matches(sample(column), SCALED).any():
        return None
    text = tidy(column)
    few = len(text.unique()) < _MANY_NUMBERS and all_match(text, r"\d+[a-z]*")
    return None if few and not required else expand_suffixes(text)


def _read_flags(column: Column) -> np.ndarray | None:
    """Read true and false, or yes and no, as 1 and 0. Return None for any other cells."""
    if not all_match(sample(column), _FLAG):
        return None
    cells, codes = encode(column)
    if not all_match(distinct := tidy(from_strings([cell or "" for cell in cells])), _FLAG):
        return None
    return np.where(to_mask(distinct.is_valid()), matches(distinct, "true|yes|[ty]"), np.nan)[codes]


def _holds_only_words(column: Column) -> bool:
    """Tell from the distinct cells that none is a number, which is faster than searching all."""
    for cells in (column[:_SAMPLE], column):
        distinct = tidy(spill_arrow.distinct(cells)).drop_null()
        if matches(distinct, f"true|false|{_NUMBER_LIKE}").any():
            return False
        if len(distinct) > _SAMPLE / 2:
            break
    return True


def _holds_numbers(
    sheet: RawSheet, name: str, text: Column, required: bool, is_target: bool
) -> bool:
    """Tell a column of numbers from a column of text, and refuse a mixture."""
    present = to_mask(text.is_valid())
    numbers, flags = matches(text, NUMBER), matches(text, "true|false")
    if not (present & ~numbers).any():
        return True
    distinct = unique(text).drop_null()
    measured = matches(distinct, NUMBER).sum()
    coded = measured >= _MANY_NUMBERS and len(distinct) - measured <= 2
    share = (flags | matches(text, _NUMBER_LIKE)).sum() / present.sum()
    are_words = share < _STRAY_NUMBERS and not coded
    if are_words and not required:
        return False

    usual = flags if flags.sum() > numbers.sum() else numbers
    row = int((present & ~usual).argmax())
    cell, odd = sheet.columns[name][row].as_py().strip(), text[row : row + 1]
    if matches(odd, SCALED)[0] and cell[-1].isalpha():
        remedy = "its letters may be a unit or a multiple, so write the number in full without them"
    elif cell.startswith(("<", ">")):
        remedy = f"write a number in its place, or give --missing {printable(shlex.quote(cell))}"
    elif matches(odd, _NUMBER_LIKE)[0]:
        remedy = "write it like -1234.5, or give every cell the same currency or per cent sign"
    elif is_target and are_words:
        remedy = (
            "if the column holds classes, give --loss multinomial to jwerm backtest, and otherwise "
            "choose a column of numbers"
        )
    elif "," in cell or len(cell) > 40 or not cell.isprintable():
        remedy = "correct the cell, or leave it empty if the value is missing"
    else:
        remedy = (
            f"give --missing {shlex.quote(cell)} if it marks a missing value, or correct the cell"
        )
    if not required:
        remedy += (
            f". If the column holds categories, give --categories {printable(shlex.quote(name))}; "
            "to leave it out, name the others with --features"
        )
    raise InputError(
        f"{sheet.cell(name, row)}, which is not "
        f"{'true or false' if usual is flags else 'a number'}; {remedy}."
    )


def _decimal_mark(
    sheet: RawSheet, texts: dict[str, Column], usual: str | None, *, plain: bool
) -> tuple[str | None, list[str]]:
    """Find the mark that fits every number, if any has one, and notes on the choice.

    ``plain`` says that Arrow parsed them all.
    """
    if plain and sheet.separator in (",", None) and usual != ",":
        parts = [text[:100] for text in texts.values()] + list(texts.values())
        marked = any(pc.any(pc.match_substring(part, ".")).as_py() for part in parts)
        return "." if marked else None, []
    if not all(all_match(text, _number(",")) for text in texts.values()):
        if not plain:
            _refuse_two_marks(sheet, texts)
        return ".", []
    if not all(all_match(text, _number(".")) for text in texts.values()):
        return ",", []
    for name, text in texts.items():
        if (marked := matches(text, ".*[.,].*")).any():
            cause = (
                f"{sheet.cell(name, marked.argmax())}, in which the mark may part thousands or "
                "decimals, and no other cell settles it"
            )
            if usual is None:
                raise InputError(
                    f"{cause}; give --decimal . or --decimal , to say which is the decimal mark."
                )
            return usual, [f"{cause}; it was read with a decimal {_MARKS[usual]}, as before."]
    return None, []


def _refuse_two_marks(sheet: RawSheet, texts: dict[str, Column]) -> None:
    """Refuse the file if some number needs the comma and another needs the point."""
    misfits = []
    for mark in _MARKS:
        for name, text in texts.items():
            if (wrong := _misfits(text, mark)).any():
                misfits.append(sheet.cell(name, wrong.argmax()))
                break
        else:
            return
    raise InputError(
        f"{misfits[0]}, with a decimal comma. {misfits[1]}, with a decimal point. "
        "Use one mark throughout, or name the columns you want with --features."
    )


def _misfits(text: Column, mark: str) -> np.ndarray:
    return to_mask(text.is_valid()) & ~matches(text, _number(mark))


def _parse(sheet: RawSheet, name: str, text: Column, mark: str) -> np.ndarray:
    if (wrong := _misfits(text, mark)).any():
        raise InputError(
            f"{sheet.cell(name, wrong.argmax())}, which is not a number with a decimal "
            f"{_MARKS[mark]}; correct the cell or change --decimal."
        )
    for gap in _GROUPING[mark]:
        text = pc.replace_substring(text, gap, "")
    return to_floats(pc.replace_substring(text, mark, ".").cast(pa.float64()))
