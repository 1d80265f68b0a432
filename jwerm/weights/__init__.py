"""Weighting schemes: how much a row counts, by its age."""

from jwerm.weights.custom import CustomFamily
from jwerm.weights.families import Brown, Expanding, Exponential, PowerLaw, Profile, Window
from jwerm.weights.grid import (
    Family,
    Grid,
    Weights,
    counts_time,
    has_traced_parameters,
    require_rows,
    require_weights,
)

__all__ = [
    "Brown",
    "CustomFamily",
    "Expanding",
    "Exponential",
    "Family",
    "Grid",
    "PowerLaw",
    "Profile",
    "Weights",
    "Window",
    "counts_time",
    "has_traced_parameters",
    "require_rows",
    "require_weights",
]
