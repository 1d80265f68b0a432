"""The command line. JAX is imported only once a command needs it."""

from jwerm.cli.app import main

__all__ = ["main"]
