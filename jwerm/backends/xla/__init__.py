"""The xla engine: ``jit``, ``vmap`` and ``scan``. It runs on any device."""

from jwerm.backends.xla.engine import Xla

__all__ = ["Xla"]
