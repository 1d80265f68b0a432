"""Replace files whole or not at all, and keep two runs from using one file."""

import os
import shutil
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from jwerm.errors import InputError

_DRAFTS: ContextVar[ExitStack | None] = ContextVar("drafts", default=None)
_LOCKS: ContextVar[frozenset[tuple[int, int, Path]]] = ContextVar("locks", default=frozenset())


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Generator[BinaryIO]:
    """Open a draft that takes the place of ``path`` when the block ends without an error.

    A symbolic link is followed, and an earlier file's permissions are kept. After any failure
    the earlier file is as it was and no draft is left.

    Raises:
        InputError: If the file cannot be written.
    """
    with ExitStack() as own:
        # Within `together`, the draft is put in place only when that block ends.
        drafts = _DRAFTS.get() or own
        with drafts.enter_context(_draft(path)).open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())


@contextmanager
def together() -> Generator[None]:
    """Hold back the drafts of this block until all are whole, so that a failure replaces none.

    A block within the block puts its own drafts in place when it ends, and so before the others.
    """
    with ExitStack() as drafts:
        token = _DRAFTS.set(drafts)
        drafts.callback(_DRAFTS.reset, token)
        yield


@contextmanager
def locked(path: str | os.PathLike[str], *, wait: bool) -> Generator[None]:
    """Keep other runs that lock ``path`` out for the length of a block. It need not exist.

    The lock is on a file beside it, so ``path`` itself may be replaced meanwhile. The system frees
    the lock however the process ends. Where a file system has no ``flock``, filelock lets the
    presence of that file stand for the lock.

    Args:
        wait: Whether to wait for another run to finish, rather than raise. A thread that holds
            the lock already does not wait for itself.

    Raises:
        InputError: If another run holds the lock and ``wait`` is false, or it cannot be taken.
    """
    import filelock

    file = lock_file_of(path)
    holder = os.getpid(), threading.get_ident(), file
    if wait and holder in _LOCKS.get():
        yield
        return
    lock = filelock.FileLock(file, blocking=wait)
    try:
        file.parent.stat()  # filelock would create the folders of a mistyped path.
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"{path} is in use by a run that is still going; wait for that, or choose another "
            f"path. If no run is going, delete {file}."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be written under a lock ({error.strerror or error}); choose a place "
            "that can be written, on a file system that has locks."
        ) from None
    earlier = _LOCKS.set(_LOCKS.get() | {holder})
    try:
        yield
    finally:
        _LOCKS.reset(earlier)
        # filelock leaves its file behind. A run that has just opened it sees that it is gone, and
        # makes another. Windows refuses to delete it while it is open.
        with suppress(OSError):
            file.unlink()
        lock.release()


def lock_file_of(path: str | os.PathLike[str]) -> Path:
    """Name the file that `locked` keeps beside a path. Symbolic links to one file share it."""
    return Path(f"{os.path.realpath(path)}.jwerm-lock")


@contextmanager
def _draft(path: str | os.PathLike[str]) -> Generator[Path]:
    real = Path(os.path.realpath(path))
    try:
        if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
            raise InputError(f"The output {path} is not a writable file; choose another name.")
        # In a folder of its own, the draft gets the usual permissions and is still private.
        with tempfile.TemporaryDirectory(prefix=".jwerm-", dir=real.parent) as folder:
            draft = Path(folder, "draft")
            yield draft
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
        _sync_folder(real.parent)
    except OSError as error:
        raise unwritable(path, error) from None


def _sync_folder(folder: Path) -> None:
    """Make a renaming outlast a power cut, so that files are replaced in their order even then."""
    with suppress(OSError):  # Windows and some file systems cannot do this.
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def unwritable(path: str | os.PathLike[str], error: OSError) -> InputError:
    """Build the error for a write that the system refused."""
    return InputError(
        f"The output {path} cannot be written ({error.strerror or error}); choose another place."
    )
