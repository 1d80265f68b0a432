"""Read dates that a spreadsheet left as counts of days."""

import numpy as np

from jwerm.common.text import fold, quote
from jwerm.errors import InputError
from jwerm.io.sheet import RawSheet
from jwerm.io.timing.dates import Times

# Values of --date-format that are not strptime formats.
EXCEL, PLAIN = "excel", "number"

_DATE_WORDS = {"date", "dates", "datetime", "timestamp", "datum", "fecha"}
_FIRST, _LAST = 61, 2_958_465  # Excel counts a 29 February 1900, and stops at the year 9999.


def is_named_date(name: str) -> bool:
    """Tell whether a name says that its column holds dates, as "Sales to date" does not."""
    return not _DATE_WORDS.isdisjoint(fold(name).strip("<>").replace("to date", "").split())


def could_be_serials(name: str, numbers: np.ndarray) -> bool:
    """Tell whether a column is named as dates and holds day counts from 1908 to 2119."""
    return is_named_date(name) and bool(numbers.min() >= 3000 and 10_000 <= numbers.max() <= 80_000)


def guess_serials(sheet: RawSheet, name: str, numbers: np.ndarray) -> Times:
    """Read day counts as Excel's, if they end in years in which no other count is likely."""
    # R and Stata count from 1970 and 1960, so their dates up to 2040 lie below this.
    if 30_000 <= numbers.max() <= 60_000:
        return read_serials(sheet, name, numbers)
    raise InputError(
        f"{sheet.cell(name, 0)}, which may be Excel's way to write {_day(sheet, numbers[0])} or "
        f"some other count; give --date-format {EXCEL} or --date-format {PLAIN}."
    )


def read_serials(sheet: RawSheet, name: str, numbers: np.ndarray) -> Times:
    """Read days since the sheet's epoch. A fraction is the time of day, to the second."""
    if (wrong := (numbers < _FIRST) | (numbers > _LAST)).any():
        raise InputError(
            f"{sheet.cell(name, wrong.argmax())}, which is not a date as Excel counts them; "
            "correct the cell or --date-format."
        )
    values = np.datetime64(sheet.epoch, "s") + np.rint(numbers * 86_400.0).astype("m8[s]")
    note = (
        f"Column {quote(name)} was read as Excel's count of days, so {numbers[0]:g} is "
        f"{_day(sheet, numbers[0])}; --date-format {PLAIN} keeps the numbers."
    )
    return Times(values.astype("M8[us]"), date_format=EXCEL, notes=(note,))


def _day(sheet: RawSheet, serial: float) -> str:
    return str(np.datetime64(sheet.epoch) + np.timedelta64(int(serial), "D"))
