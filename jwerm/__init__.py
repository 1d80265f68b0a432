"""How much of the past should a model remember?

Names are imported on first use, so that ``jwerm --help`` does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jwerm.errors import FitWarning, InputError

if TYPE_CHECKING:
    from jwerm import report, simulate, theory, transfer
    from jwerm.backtesting.backtest import backtest
    from jwerm.backtesting.fitting import Fit, fit
    from jwerm.backtesting.result import Backtest
    from jwerm.backtesting.rolling import Rolling, rolling
    from jwerm.backtesting.walk import WalkForward, walk_forward
    from jwerm.losses import Huber, Pinball
    from jwerm.models.basis import Basis
    from jwerm.models.estimator import Estimator
    from jwerm.models.linear import Linear
    from jwerm.models.networks import MLP, Network
    from jwerm.production.forecaster import Forecaster
    from jwerm.risk import weighted_risk
    from jwerm.selection.gain import Gain
    from jwerm.selection.gradient import Gradient
    from jwerm.transfer.angles import principal_angles
    from jwerm.weights import Brown, Expanding, Exponential, PowerLaw, Profile, Weights, Window

__version__ = "0.2.0"

__all__ = [
    "MLP",
    "Backtest",
    "Basis",
    "Brown",
    "Estimator",
    "Expanding",
    "Exponential",
    "Fit",
    "FitWarning",
    "Forecaster",
    "Gain",
    "Gradient",
    "Huber",
    "InputError",
    "Linear",
    "Network",
    "Pinball",
    "PowerLaw",
    "Profile",
    "Rolling",
    "WalkForward",
    "Weights",
    "Window",
    "backtest",
    "fit",
    "principal_angles",
    "report",
    "rolling",
    "simulate",
    "theory",
    "transfer",
    "walk_forward",
    "weighted_risk",
]

_PACKAGES = ("report", "simulate", "theory", "transfer")
_HOMES = {
    "backtesting.backtest": ["backtest"],
    "backtesting.fitting": ["Fit", "fit"],
    "backtesting.result": ["Backtest"],
    "backtesting.rolling": ["Rolling", "rolling"],
    "backtesting.walk": ["WalkForward", "walk_forward"],
    "losses": ["Huber", "Pinball"],
    "models.basis": ["Basis"],
    "models.estimator": ["Estimator"],
    "models.linear": ["Linear"],
    "models.networks": ["MLP", "Network"],
    "production.forecaster": ["Forecaster"],
    "risk": ["weighted_risk"],
    "selection.gain": ["Gain"],
    "selection.gradient": ["Gradient"],
    "transfer.angles": ["principal_angles"],
    "weights": ["Brown", "Expanding", "Exponential", "PowerLaw", "Profile", "Weights", "Window"],
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"jwerm.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"jwerm.{home}"), name))
    raise AttributeError(f"module 'jwerm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
