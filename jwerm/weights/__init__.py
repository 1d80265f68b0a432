"""Weighting schemes: how much a row counts, by its age."""

from jwerm.weights.families import Brown, Expanding, Exponential, PowerLaw, Profile, Window
from jwerm.weights.grid import Family, Grid, Weights, counts_time, require_rows, require_weights

__all__ = [
    "Brown",
    "Expanding",
    "Exponential",
    "Family",
    "Grid",
    "PowerLaw",
    "Profile",
    "Weights",
    "Window",
    "counts_time",
    "require_rows",
    "require_weights",
]
