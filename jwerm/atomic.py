"""Replace a file whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from jwerm.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Generator[BinaryIO]:
    """Open a draft that takes the place of ``path`` when the block ends without an error.

    A symbolic link is followed, and an earlier file's permissions are kept. After any failure
    the earlier file is as it was and no draft is left.

    Raises:
        InputError: If the file cannot be written.
    """
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise InputError(f"The output {path} is not a writable file; choose another name.")
        # In a folder of its own, the draft gets the usual permissions and is still private.
        with tempfile.TemporaryDirectory(prefix=".jwerm-", dir=real.parent) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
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
