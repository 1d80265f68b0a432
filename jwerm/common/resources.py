"""The memory and the cores that this process may use, and the refusal of work that needs more."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from jwerm.errors import InputError

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class _Version(NamedTuple):
    """The names that one version of cgroups gives to the accounts of a group's memory."""

    limit: str
    usage: str
    cache: tuple[str, ...]  # In memory.stat. The kernel frees these pages before it kills.


_VERSIONS = {  # By the controller, which also names its folder. Version 2 names none.
    "": _Version("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _Version(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def require_room(needed: float, what: str, remedy: str) -> None:
    """Refuse work that needs more bytes than are free now."""
    if needed < 1 << 28:
        return
    if needed > (free := free_memory()):
        raise InputError(
            f"{what} would need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; "
            f"{remedy}."
        )


def free_memory() -> int:
    """Count the bytes that are free, on the machine and within a container's or a job's limit."""
    try:
        from psutil import virtual_memory
    except ImportError:  # The GPU's benchmark runs from a checkout, with nothing installed.
        return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_free_in_cgroups()])
    return min([virtual_memory().available, *_free_in_cgroups()])


def cores() -> int:
    """Count the cores that this process may use, within its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def _free_in_cgroups() -> Iterator[int]:
    """Give what is left under each limit, for this process's group and for those above it."""
    if not _MEMBERSHIPS.exists():
        return
    for line in _MEMBERSHIPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if (version := _VERSIONS.get(controller)) is None:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for folder in (_CGROUPS / controller / group for group in (own, *own.parents)):
            # A container mounts only part of the tree, and a group with no limit says "max".
            with suppress(OSError, ValueError):
                limit = int((folder / version.limit).read_text())
                used = int((folder / version.usage).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cached = sum(int(stat.get(name, 0)) for name in version.cache)
                yield max(limit - used + cached, 0)
