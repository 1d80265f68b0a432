"""Hands work to other threads, so that a second core is busy while the first works on a block."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import TypeVar

from jwerm.common.resources import cores

T = TypeVar("T")
R = TypeVar("R")

_IN_POOL = ContextVar("in_pool", default=False)


def start(pool: ThreadPoolExecutor, work: Callable[[], R]) -> Callable[[], R]:
    """Start work in a pool, and return a function that waits for its result.

    Python closes its pools when the main thread ends. A later caller does the work itself.
    """
    try:
        return pool.submit(work).result
    except RuntimeError as error:
        if "cannot schedule" not in str(error):  # Work that is queued must not run twice.
            raise
        return work


def map_in(pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Like ``list(pool.map(work, items))``, but it also works after the main thread has ended."""
    waits = [start(pool, partial(work, item)) for item in items]
    return [wait() for wait in waits]


def on_all_cores(work: Callable[[T], R], items: Sequence[T], wanted: bool = True) -> list[R]:
    """Share the items among the process's pool. If the work calls this again, it runs in turn."""
    if len(items) < 2 or not wanted or _IN_POOL.get():
        return [work(item) for item in items]
    context = copy_context()
    context.run(_IN_POOL.set, True)
    return map_in(_pool(os.getpid()), lambda item: context.copy().run(work, item), items)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keep one pool a process, because a new thread would have to fault its memory in afresh."""
    return ThreadPoolExecutor(cores())


class _PerThread(threading.local):
    """Each thread keeps its helper. A new one each time would fill another of malloc's arenas."""

    def __init__(self) -> None:
        self.helper = ThreadPoolExecutor(1, "jwerm")


_THREAD = _PerThread()


def beside(work: Callable[[], R], wanted: bool = True) -> Callable[[], R]:
    """Start work on this thread's helper, and return a function that waits for its result."""
    return start(_THREAD.helper, partial(copy_context().run, work)) if wanted else work


def one_ahead(items: Iterable[T], wanted: bool = True) -> Iterator[T]:
    """Yield the same items. While the caller works on one, a thread makes the next.

    An error in making an item is raised where that item would have come.
    """
    if not wanted:
        yield from items
        return
    boxed = ((item,) for item in items)  # An item may be None, which here marks the end.
    context, helper = copy_context(), _THREAD.helper

    def make_next() -> tuple[T] | None:
        return context.run(lambda: next(boxed, None))

    wait = start(helper, make_next)
    while (box := wait()) is not None:
        wait = start(helper, make_next)
        yield box[0]
