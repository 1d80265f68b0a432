"""Take currency and per cent signs, accounting brackets, and K, M and B off numbers."""

import re
import unicodedata

from jwerm.io.arrow import Column, all_match, matches, pc

_DIGITS = r"[\d.,][\d.,' ]*(?:e\d+ ?)?"
_POWERS = {"k": 3, "m": 6, "mn": 6, "mm": 6, "b": 9, "bn": 9, "t": 12, "tn": 12}
_LEAD, _TRAIL = r"[-+(]?(?:[A-Z]{0,2}\p{Sc})? ?[-+(]?[\d.,' ]*\d", r" ?\p{Sc}?\)?"
SCALED = rf"{_LEAD}(?P<suffix> ?(?:{'|'.join(_POWERS)})?){_TRAIL}"
# Alone, these are thousands and millions; m, t and a K that stands apart are as likely units.
_PLAIN_SUFFIXES = {"K", "k", "M", "B", "bn", " bn", "mn", " mn"}


def expand_suffixes(text: Column) -> Column | None:
    """Write ``1.5K`` as ``1.5e3``, if the tidy cells show that their letters are no units."""
    found = pc.struct_field(pc.extract_regex(text, f"(?i)^{SCALED}$"), "suffix")
    suffixes = set(found.drop_null().unique().to_pylist()) - {"", " "}
    if not suffixes or found.null_count - text.null_count > 0.1 * (len(text) - text.null_count):
        return None
    powers = {_POWERS[suffix.strip().lower()] for suffix in suffixes}
    is_money = matches(text, r".*\p{Sc}.*").any()
    if not is_money and any(suffix.strip() == "mm" for suffix in suffixes):
        return None
    if not (is_money or len(powers) > 1 or suffixes <= _PLAIN_SUFFIXES):
        return None
    # One 5M among 4.8 and 5.1 is a flag or a slip.
    small = matches(text, r"-?\d{1,3}([.,]\d\d?)?") & ~matches(text, r"[0.,]+")
    if 3 not in powers and small.any():
        return None
    for suffix in suffixes:
        power = _POWERS[suffix.strip().lower()]
        text = pc.replace_substring_regex(text, rf"^({_LEAD}){suffix}({_TRAIL})$", rf"\1e{power}\2")
    return text


def strip_signs(text: Column) -> tuple[Column, str] | None:
    """Return the bare numbers and their unit, if every cell of the tidy ``text`` is written alike.

    The unit is a currency sign, ``%``, or nothing if only brackets were taken off.
    """
    first = "".join(text.drop_null()[:1].to_pylist())[:100]
    unit = next((c for c in first if c == "%" or unicodedata.category(c) == "Sc"), "")
    if unit == "%":
        amounts = [f"{_DIGITS}%"]
    elif unit:
        if found := re.search(rf"[A-Z]{{1,2}}{re.escape(unit)}", first):  # R$, US$
            unit = found[0]
        amounts = [f"{re.escape(unit)} ?{_DIGITS}", f"{_DIGITS}{re.escape(unit)}"]
    else:
        amounts = [_DIGITS]
    forms = [form for amount in amounts for form in (f"[-+]? ?{amount}", rf"\( ?{amount} ?\)")]
    if sign := re.escape(unit):
        forms += [rf"\({_DIGITS}\) ?{sign}"]
    if unit not in ("", "%"):  # A dash after the sign is how accounts write zero.
        forms += [rf"{sign} ?([-+]{_DIGITS}|\({_DIGITS}\)|-)", f"- ?{sign}"]
    if not first or not all_match(text, "|".join(forms)):
        return None
    if not unit and not pc.any(pc.starts_with(text, "(")).as_py():
        return None

    if unit:
        text = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, ""))
    text = pc.replace_substring_regex(text, r"^(?:\(|- ) *(.*?) *\)?$", r"-\1")
    text = pc.replace_substring_regex(pc.utf8_ltrim(text, "+ "), "^-$", "0")
    if unit == "%":  # Exact, where dividing by 100 would round twice.
        text = pc.replace_substring_regex(text, r"^(.+)$", r"\1e-2")
    return text, unit
