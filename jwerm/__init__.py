"""How much of the past should a model remember?

Names are imported on first use, so that ``jwerm --help`` does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jwerm.errors import FitWarning, InputError

if TYPE_CHECKING:
    from jwerm import models, report, simulate, theory, transfer
    from jwerm.api.backtest import backtest
    from jwerm.api.class_backtest import ClassBacktest
    from jwerm.api.combine import Combination, combine
    from jwerm.api.fit import fit
    from jwerm.api.fit_result import Fit
    from jwerm.api.forecast import forecast
    from jwerm.api.forecast_result import Forecast
    from jwerm.api.forecaster import Forecaster
    from jwerm.api.multi_step import MultiStepForecaster
    from jwerm.api.result import Backtest
    from jwerm.api.rolling import Rolling, rolling
    from jwerm.api.walk_forward import WalkForward, walk_forward
    from jwerm.api.walk_forward_risk import walk_forward_risk
    from jwerm.evaluation.gain import Gain
    from jwerm.losses import Huber, Pinball, VectorLoss
    from jwerm.models.basis.model import Basis
    from jwerm.models.estimator.model import Estimator
    from jwerm.models.kalman.model import Kalman
    from jwerm.models.linear.model import Linear
    from jwerm.models.networks import MLP, Network, NetworkParameters
    from jwerm.online.aggregators.gradient import Gradient
    from jwerm.risk import weighted_risk
    from jwerm.transfer.angles import principal_angles
    from jwerm.weights import (
        Brown,
        CustomFamily,
        Expanding,
        Exponential,
        PowerLaw,
        Profile,
        Weights,
        Window,
    )

__version__ = "0.2.0"

__all__ = [
    "MLP",
    "Backtest",
    "Basis",
    "Brown",
    "ClassBacktest",
    "Combination",
    "CustomFamily",
    "Estimator",
    "Expanding",
    "Exponential",
    "Fit",
    "FitWarning",
    "Forecast",
    "Forecaster",
    "Gain",
    "Gradient",
    "Huber",
    "InputError",
    "Kalman",
    "Linear",
    "MultiStepForecaster",
    "Network",
    "NetworkParameters",
    "Pinball",
    "PowerLaw",
    "Profile",
    "Rolling",
    "VectorLoss",
    "WalkForward",
    "Weights",
    "Window",
    "backtest",
    "combine",
    "fit",
    "forecast",
    "models",
    "principal_angles",
    "report",
    "rolling",
    "simulate",
    "theory",
    "transfer",
    "walk_forward",
    "walk_forward_risk",
    "weighted_risk",
]

_PACKAGES = ("models", "report", "simulate", "theory", "transfer")
_HOMES = {
    "api.backtest": ["backtest"],
    "api.class_backtest": ["ClassBacktest"],
    "api.combine": ["Combination", "combine"],
    "api.fit": ["fit"],
    "api.fit_result": ["Fit"],
    "api.forecast": ["forecast"],
    "api.forecast_result": ["Forecast"],
    "api.multi_step": ["MultiStepForecaster"],
    "api.result": ["Backtest"],
    "api.rolling": ["Rolling", "rolling"],
    "api.walk_forward": ["WalkForward", "walk_forward"],
    "api.walk_forward_risk": ["walk_forward_risk"],
    "losses": ["Huber", "Pinball", "VectorLoss"],
    "models.basis.model": ["Basis"],
    "models.estimator.model": ["Estimator"],
    "models.kalman.model": ["Kalman"],
    "models.linear.model": ["Linear"],
    "models.networks": ["MLP", "Network", "NetworkParameters"],
    "api.forecaster": ["Forecaster"],
    "risk": ["weighted_risk"],
    "evaluation.gain": ["Gain"],
    "online.aggregators.gradient": ["Gradient"],
    "transfer.angles": ["principal_angles"],
    "weights": [
        "Brown",
        "CustomFamily",
        "Expanding",
        "Exponential",
        "PowerLaw",
        "Profile",
        "Weights",
        "Window",
    ],
}


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"jwerm.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"jwerm.{home}"), name))
    raise AttributeError(f"module 'jwerm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
