"""The xla engine: ``jit``, ``vmap`` and ``scan``. The readable reference, for any device."""

from jwerm.backends.xla.engine import Xla

__all__ = ["Xla"]
