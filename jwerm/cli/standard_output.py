"""A standard output that says clearly when it cannot be written."""

import io
import os
import sys
from collections.abc import Generator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO

from jwerm.errors import InputError


@contextmanager
def checked() -> Generator[None]:
    """Within this block, what is printed is either delivered at once or an `InputError`."""
    if sys.stdout is None:
        raise InputError(f"Standard output is closed; to discard it, send it to {os.devnull}.")
    try:
        with redirect_stdout(_Checked(sys.stdout)):
            yield
    finally:
        try:
            sys.stdout.flush()
        except OSError:  # Python would try again as it exits, and print a second error.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())


class _Checked(io.TextIOBase):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str, /) -> int:
        # On Windows, a redirected output has a code page, which may lack a letter of some name.
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(str.encode(text, encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except BrokenPipeError:  # The reader has left, as `head` does. Typer exits quietly.
            raise
        except OSError as error:
            raise InputError(
                f"Standard output cannot be written ({error.strerror}); send it somewhere else."
            ) from None
        return len(text)
