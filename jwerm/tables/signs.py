"""Take a currency sign, a per cent sign or accounting brackets off a column of numbers."""

import re
import unicodedata

from jwerm.tables.arrow import Column, all_match, pc

_DIGITS = r"[\d.,][\d.,' ]*"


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
