"""A progress bar that appears only once a run has turned out to be long."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from jwerm.features.data import Arrivals, Data
from jwerm.ragged import Index

PATIENCE = 1.5
"""Seconds before the bar appears."""


def blocks_with_progress(data: Data, size: int, show: bool) -> Iterator[tuple[Index, Arrivals]]:
    """Blocks of rows, each with its place in the input.

    The bar goes to standard error if that is a terminal, or to a notebook.
    """
    deadline, bar = time.monotonic() + PATIENCE, None
    with ExitStack() as stack:
        for run in data.blocks(size):
            if show and bar is None and time.monotonic() >= deadline:
                from rich.console import Console
                from rich.progress import Progress

                console = Console(stderr=True)
                hidden = not (console.is_terminal or console.is_jupyter)
                bar = Progress(
                    console=console, transient=True, disable=hidden, redirect_stdout=False
                )
                stack.enter_context(bar).add_task("Refitting", total=len(data))
            if bar is not None:
                bar.update(bar.task_ids[0], completed=run.start)
            yield data.at(run), data.read(data.at(run))
