"""A backtest or a forecast in words, in plots, and as one HTML page that needs no network.

The page is imported on first use, so that printing a verdict does not wait for matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jwerm.report.context import Context

if TYPE_CHECKING:
    from jwerm.report.page import render, write

__all__ = ["Context", "render", "write"]


def __getattr__(name: str) -> object:
    if name in __all__:
        return getattr(import_module("jwerm.report.page"), name)
    raise AttributeError(f"module 'jwerm.report' has no attribute {name!r}")
