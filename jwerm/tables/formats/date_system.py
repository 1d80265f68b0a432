"""Tell which day a workbook counts its dates from. calamine knows, but does not say."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date
from io import BytesIO
from typing import IO
from xml.etree import ElementTree

from jwerm.tables.sheet import EPOCH_1900

EPOCH_1904 = date(1904, 1, 1)

# The records Date1904, set to 1, and CalcPrecision, which always follows it.
_XLS_1904 = re.compile(rb"\x22\0\x02\0\x01\0\x0e\0\x02\0")
_XLSB_PROPERTIES = 0x99  # The record BrtWbProp, whose lowest bit says 1904.


def epoch_of(file: IO[bytes]) -> date:
    """Return the day that a workbook's count of 0 stands for, and go back to the first byte."""
    try:
        if file.read(2) != b"PK":
            return EPOCH_1904 if _XLS_1904.search(file.read()) else EPOCH_1900
        with zipfile.ZipFile(file) as archive:
            return _epoch_in(archive)
    finally:
        file.seek(0)


def _epoch_in(archive: zipfile.ZipFile) -> date:
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if name := members.get("xl/workbook.xml"):
        flag = _attribute(archive.open(name), "date1904", before="sheets")
        return EPOCH_1904 if flag in ("1", "true") else EPOCH_1900
    if name := members.get("xl/workbook.bin"):
        records = _records(archive.read(name))
        properties = next((body for kind, body in records if kind == _XLSB_PROPERTIES), b"\0")
        return EPOCH_1904 if properties[0] & 1 else EPOCH_1900
    if name := members.get("content.xml"):
        day = _attribute(archive.open(name), "date-value", before="table")  # Of the null date.
        return date.fromisoformat(day[:10]) if day else EPOCH_1900
    return EPOCH_1900


def _attribute(xml: IO[bytes], name: str, before: str) -> str | None:
    """Return the first value of an attribute, in any namespace, that precedes an element."""
    with xml:
        for _, element in ElementTree.iterparse(xml, ["start"]):
            if element.tag.rpartition("}")[2] == before:
                break
            for key, value in element.attrib.items():
                if key.rpartition("}")[2] == name:
                    return value
    return None


def _records(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Go through the kinds and the bodies of the records in a part of a binary workbook."""
    stream = BytesIO(content)

    def integer() -> int:
        value = 0
        for shift in range(0, 28, 7):
            (byte,) = stream.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    while stream.tell() < len(content):
        yield integer(), stream.read(integer())
