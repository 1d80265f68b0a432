"""Holds BLAS to one thread, for its rounding depends on how many it has."""

import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


class _Limit:
    """The limit is the whole process's, so it is lifted only when its last holder leaves."""

    def __init__(self) -> None:
        self._lock, self._holders, self._restoring = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Generator[None]:
        with self._lock:
            if not self._holders:
                self._restoring.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._restoring.close()


@cache
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _Limit().held
