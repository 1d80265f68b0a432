"""Keeps a second core busy while the first works on a block."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def one_ahead(items: Iterable[T], wanted: bool = True) -> Iterator[T]:
    """The same items. While the caller works on one, a thread makes the next.

    An error in making an item is raised where that item would have come.
    """
    if not wanted:
        yield from items
        return
    boxed, context = ([item] for item in items), copy_context()
    with ThreadPoolExecutor(1, "jwerm") as thread:
        coming = thread.submit(context.run, next, boxed, None)
        while box := coming.result():
            coming = thread.submit(context.run, next, boxed, None)
            yield box.pop()
