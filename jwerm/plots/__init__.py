"""Figures from plain arrays. Nothing here uses pyplot or changes matplotlib's settings."""

from jwerm.plots.affinity import draw_affinity
from jwerm.plots.key import Key
from jwerm.plots.serving import NO_MODEL, Lanes, draw_serving

__all__ = ["NO_MODEL", "Key", "Lanes", "draw_affinity", "draw_serving"]
