"""A command's outputs: their checks, and the order in which they reach the user and the disk."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jwerm.common import atomic
from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm import Forecaster, MultiStepForecaster, transfer

_SUFFIXES = {"--report": (".html", ".htm"), "--save": (".npz",)}


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any long work, an output that cannot or must not be written."""
    from jwerm import io

    io.check_outputs(outputs, [*filter(None, inputs)], _SUFFIXES)


def require_save(reach: str | None, save: Path | None) -> None:
    if reach is not None and save is None:
        raise InputError("--reach is a setting of the saved state; give --save too.")


@contextmanager
def delivered(
    text: str,
    forecaster: "Forecaster | MultiStepForecaster | transfer.Forecaster | None",
    state: Path | None,
) -> Generator[None]:
    """Put the files that a block writes in place, then print the text, then move the state on.

    All the files are drafted first, so a full disk replaces none of them. Wherever the run stops
    after that, a state that has moved on has its outputs.
    """
    with atomic.together():
        if forecaster is not None and state is not None:
            forecaster.save(state)
        with atomic.together():
            yield
        try:
            print(f"{text}\n", end="")  # In one write, so that a reader like `head` can take it.
        except BrokenPipeError:
            if state is None:
                raise
            raise InputError(
                f"Standard output was closed, so {state} was left as it was; send the output to a "
                "file, and run the command again."
            ) from None
