"""Choosing among schemes with no look-ahead."""

from jwerm.selection.mix import Mix, tamed

__all__ = ["Mix", "tamed"]
