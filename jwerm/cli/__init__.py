"""The command line. JAX is imported only once a command needs it."""

import atexit
import gc


def main() -> None:
    """The start of a process."""
    # Looking through JAX's objects, as they are imported and at exit, would take half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from jwerm.cli import app

    app.main()
