"""How much of the past should a model remember?

Names are imported on first use, so that ``jwerm --help`` does not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jwerm.errors import InputError

if TYPE_CHECKING:
    from jwerm.backtesting.backtest import backtest
    from jwerm.backtesting.fitting import Fit, fit
    from jwerm.backtesting.result import Backtest
    from jwerm.backtesting.walk import WalkForward, walk_forward
    from jwerm.models import Linear
    from jwerm.risk import weighted_risk
    from jwerm.weights import Brown, Expanding, Exponential, PowerLaw, Profile, Weights, Window

__version__ = "0.1.0"

__all__ = [
    "Backtest",
    "Brown",
    "Expanding",
    "Exponential",
    "Fit",
    "InputError",
    "Linear",
    "PowerLaw",
    "Profile",
    "WalkForward",
    "Weights",
    "Window",
    "backtest",
    "fit",
    "walk_forward",
    "weighted_risk",
]

_HOMES = {
    "backtesting.backtest": ["backtest"],
    "backtesting.fitting": ["Fit", "fit"],
    "backtesting.result": ["Backtest"],
    "backtesting.walk": ["WalkForward", "walk_forward"],
    "models": ["Linear"],
    "risk": ["weighted_risk"],
    "weights": ["Brown", "Expanding", "Exponential", "PowerLaw", "Profile", "Weights", "Window"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"jwerm.{home}"), name))
    raise AttributeError(f"module 'jwerm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
