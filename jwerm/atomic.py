"""Replace files whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from jwerm.errors import InputError

_HELD: ContextVar[ExitStack | None] = ContextVar("drafts", default=None)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Generator[BinaryIO]:
    """Open a draft that takes the place of ``path`` when the block ends without an error.

    A symbolic link is followed, and an earlier file's permissions are kept. After any failure
    the earlier file is as it was and no draft is left.

    Raises:
        InputError: If the file cannot be written.
    """
    with ExitStack() as own, (_HELD.get() or own).enter_context(_draft(path)).open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def together() -> Generator[None]:
    """Hold back the drafts of this block until all are whole, so that a failure replaces none."""
    with ExitStack() as drafts:
        drafts.callback(_HELD.reset, _HELD.set(drafts))
        yield


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Generator[Path]:
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise InputError(f"The output {path} is not a writable file; choose another name.")
        # In a folder of its own, the draft gets the usual permissions and is still private.
        with tempfile.TemporaryDirectory(prefix=".jwerm-", dir=real.parent) as folder:
            yield (draft := Path(folder, "draft"))
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
    except OSError as error:
        raise unwritable(path, error) from None


def unwritable(path: str | os.PathLike[str], error: OSError) -> InputError:
    """Build the error for a write that the system refused."""
    return InputError(
        f"The output {path} cannot be written ({error.strerror or error}); choose another place."
    )
