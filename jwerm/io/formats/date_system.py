"""Tell which day a workbook counts its dates from. calamine does not expose this."""

import re
import zipfile
from datetime import date
from io import BytesIO
from typing import IO

from jwerm.io.sheet import EPOCH_1900

EPOCH_1904 = date(1904, 1, 1)

# The records Date1904, set to 1, and CalcPrecision, which always follows it.
_XLS_1904 = re.compile(rb"\x22\0\x02\0\x01\0\x0e\0\x02\0")
_XLSX_1904 = re.compile(rb"""workbookPr\s[^>]*\bdate1904\s*=\s*["'](1|true)""")
_ODS_EPOCH = re.compile(rb"""null-date\s[^>]*\bdate-value\s*=\s*["']([-\d]{10})""")
_XLSB_PROPERTIES = 0x99  # The record BrtWbProp, whose lowest bit says 1904.


def epoch_of(file: IO[bytes]) -> date:
    """Return the day that a workbook's count of 0 stands for."""
    if file.read(2) != b"PK":
        return EPOCH_1904 if _XLS_1904.search(file.read()) else EPOCH_1900
    with zipfile.ZipFile(file) as archive:
        members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        if name := members.get("xl/workbook.xml"):
            return EPOCH_1904 if _XLSX_1904.search(archive.read(name)) else EPOCH_1900
        if name := members.get("xl/workbook.bin"):
            return EPOCH_1904 if _binary_flags(BytesIO(archive.read(name))) & 1 else EPOCH_1900
        day = _ODS_EPOCH.search(archive.read(members["content.xml"]))
        return date.fromisoformat(day[1].decode()) if day else EPOCH_1900


def _binary_flags(stream: BytesIO) -> int:
    """Step through the records of a binary workbook, each a kind, a length and a body."""

    def integer() -> int:
        (byte,) = stream.read(1)
        return byte if byte < 0x80 else byte - 0x80 + (integer() << 7)

    while stream.tell() < len(stream.getbuffer()):
        kind, body = integer(), stream.read(integer())
        if kind == _XLSB_PROPERTIES:
            return body[0]
    return 0
