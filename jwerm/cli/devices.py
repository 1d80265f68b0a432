"""``--devices``: one command run on several devices, or by several processes."""

import os
import sys
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Annotated, ParamSpec

from jwerm.cli.options import option
from jwerm.common.text import printable
from jwerm.errors import InputError

Devices = Annotated[str | None, option("Split the work over all devices, or so many.", "all|N")]
P = ParamSpec("P")


def read(given: str | None) -> str | int | None:
    """Read ``--devices`` as the library takes it."""
    text = None if given is None else given.strip().lower()
    if text is None or text == "all":
        return text
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise InputError(f"--devices is {given!r:.60}; give all, or a number of devices.")
    return int(text)


def is_first(given: str | None) -> bool:
    """Tell whether this is the process that prints, and writes the files."""
    if given is None:
        return True
    import jax

    return jax.process_index() == 0


def shared(command: Callable[P, None]) -> Callable[P, None]:
    """If the command's ``devices`` are those of a job, an error in any process ends them all."""

    @wraps(command)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> None:
        option = kwargs.get("devices")
        if not isinstance(option, str) or (given := read(option)) is None:
            return command(*args, **kwargs)
        from jwerm.backends.sharding import Devices, exchange

        try:
            with ExitStack() as stack:
                with _quiet():
                    if len(Devices.of(given).counts) > 1:
                        stack.enter_context(exchange.session())
                command(*args, **kwargs)
        except exchange.LostProcessError as error:
            print(f"jwerm: {printable(str(error))}", file=sys.stderr, flush=True)
            os._exit(1)  # On an ordinary exit, JAX would wait for the process that is gone.

    return wrapped


@contextmanager
def _quiet() -> Generator[None]:
    """Gloo, which connects the processes, announces that on standard output."""
    kept = os.dup(1)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
