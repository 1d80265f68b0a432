"""The command line. JAX is imported only once a command needs it."""

import atexit
import gc
import os
import threading

_INTERRUPTED = 130  # The status with which typer exits after Ctrl-C.
_GRACE = 0.5
"""Seconds for which an interrupted process waits for its other threads."""


def main() -> None:
    """Run the command."""
    # Looking through JAX's objects, as they are imported and at exit, would take half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from jwerm.cli import app

    try:
        app.main()
    except SystemExit as stop:
        # Drafts and locks are gone by now, but Python would wait for a kernel that is running.
        if stop.code == _INTERRUPTED:
            timer = threading.Timer(_GRACE, os._exit, [_INTERRUPTED])
            timer.daemon = True
            timer.start()
        raise
