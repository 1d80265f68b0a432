"""A backtest as one HTML page, which needs no network and no script."""

from jwerm.report.context import Context
from jwerm.report.page import render, write

__all__ = ["Context", "render", "write"]
