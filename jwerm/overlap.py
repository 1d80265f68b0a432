"""Keeps a second core busy while the first works on a block."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from threading import local
from typing import TypeVar

T = TypeVar("T")


class _Own(local):
    """Each thread keeps its helper. A new one each time would fill another of malloc's arenas."""

    def __init__(self) -> None:
        self.helper = ThreadPoolExecutor(1, "jwerm")


_OWN = _Own()


def one_ahead(items: Iterable[T], wanted: bool = True) -> Iterator[T]:
    """The same items. While the caller works on one, a thread makes the next.

    An error in making an item is raised where that item would have come.
    """
    if not wanted:
        yield from items
        return
    boxed, context, helper = ((item,) for item in items), copy_context(), _OWN.helper

    def make() -> tuple[T] | None:
        return context.run(lambda: next(boxed, None))

    coming = helper.submit(make)
    while box := coming.result():
        coming = helper.submit(make)
        yield box[0]
