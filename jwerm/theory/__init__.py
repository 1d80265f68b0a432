"""The quantities in Brock and Nagler, "Fast Rates for Nonstationary Weighted Risk Minimization".

Their risk bounds hold up to unknown constants, and come back as ``UpToConstants``.
"""

from jwerm.theory.bernstein import bernstein_tail
from jwerm.theory.drift import (
    break_drift,
    density_ratio,
    drift_from_distances,
    smooth_drift,
    variance_discrepancy,
)
from jwerm.theory.hypotheses import Hypotheses, LinearClass, NetworkClass, ScalarClass, StepClass
from jwerm.theory.mixing import Geometric, Independent, Mixing, Polynomial, k_rho, m_beta
from jwerm.theory.orders import (
    BestMemory,
    UpToConstants,
    best_memory,
    learning_error,
    model_order,
    out_of_sample,
    time_uniform,
)
from jwerm.theory.rates import Rate, closed_form_rate, smallest_rate
from jwerm.theory.setting import Setting
from jwerm.theory.weight_classes import WeightClass

__all__ = [
    "BestMemory",
    "Geometric",
    "Hypotheses",
    "Independent",
    "LinearClass",
    "Mixing",
    "NetworkClass",
    "Polynomial",
    "Rate",
    "ScalarClass",
    "Setting",
    "StepClass",
    "UpToConstants",
    "WeightClass",
    "bernstein_tail",
    "best_memory",
    "break_drift",
    "closed_form_rate",
    "density_ratio",
    "drift_from_distances",
    "k_rho",
    "learning_error",
    "m_beta",
    "model_order",
    "out_of_sample",
    "smallest_rate",
    "smooth_drift",
    "time_uniform",
    "variance_discrepancy",
]
