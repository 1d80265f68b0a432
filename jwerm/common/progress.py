"""A progress bar that appears only once a run has turned out to be long."""

import time
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE = 1.5
"""Seconds before the bar appears."""

_RUNNING: ContextVar["Bar | None"] = ContextVar("bar", default=None)


class Bar:
    """A bar that goes to standard error if that is a terminal, or to a notebook."""

    def __init__(self, total: int, show: bool, stack: ExitStack) -> None:
        self._total = total
        self._stack = stack
        self._part = slice(0, total)
        self._deadline = time.monotonic() + PATIENCE if show else float("inf")
        self._shown: Progress | None = None

    def begin(self, part: slice) -> None:
        """Start on a part of the total. All before it is done."""
        self._part = part
        self.move(0)

    def move(self, share: float) -> None:
        """Say how much of the present part is done."""
        if self._shown is None and time.monotonic() >= self._deadline:
            self._shown = self._show()
        if self._shown is not None:
            done = self._part.start + share * (self._part.stop - self._part.start)
            self._shown.update(self._shown.task_ids[0], completed=done)

    def _show(self) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        hidden = not (console.is_terminal or console.is_jupyter)
        bar = Progress(console=console, transient=True, disable=hidden, redirect_stdout=False)
        self._stack.enter_context(bar)
        bar.add_task("Refitting", total=self._total)
        return bar


@contextmanager
def running(total: int, show: bool) -> Generator[Bar]:
    with ExitStack() as stack:
        bar = Bar(total, show, stack)
        token = _RUNNING.set(bar)
        stack.callback(_RUNNING.reset, token)
        yield bar


def report(share: float) -> None:
    """Say how much of the present part is done, if any run is listening."""
    if bar := _RUNNING.get():
        bar.move(share)
