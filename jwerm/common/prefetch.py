"""Keeps a second core busy while the first works on a block."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from threading import local
from typing import Any, TypeVar

T = TypeVar("T")


class Pool(ThreadPoolExecutor):
    """Python closes its pools when the main thread ends. A later caller does the work itself."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError as error:
            if "cannot schedule" not in str(error):
                raise
        done: Future[T] = Future()
        try:
            done.set_result(fn(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done


class _Own(local):
    """Each thread keeps its helper. A new one each time would fill another of malloc's arenas."""

    def __init__(self) -> None:
        self.helper = Pool(1, "jwerm")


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
