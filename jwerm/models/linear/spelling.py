"""A linear model's settings as text, such as ``l1=1,10:bounds=0,none:total=1``."""

from jwerm.errors import InputError
from jwerm.models.linear.constraints import Pair
from jwerm.models.linear.model import Linear

_LISTS = "ridge", "anchor", "radius", "l1", "total"
_NAMES = *_LISTS, "bounds", "intercept"
_FLAGS = {"yes": True, "true": True, "no": False, "false": False}


def read_linear(text: str) -> Linear:
    """Make the model that some settings spell. Colons part them, and commas part their numbers."""
    given: dict[str, str] = {}
    for setting in text.replace(" ", "").split(":"):
        name, _, value = setting.partition("=")
        if name not in _NAMES or not value:
            raise InputError(
                f"model has {setting!r:.60}; give each setting as name=value, as in "
                f"linear:l1=1,10:total=1. The names are {', '.join(_NAMES)}."
            )
        if name in given:
            raise InputError(f"model has {name} twice; part a list's numbers by commas.")
        given[name] = value
    bounds = _bounds(given.pop("bounds", "none,none"))
    if (intercept := given.pop("intercept", "yes")) not in _FLAGS:
        raise InputError(f"model has intercept={intercept:.60}; give yes or no.")
    lists = {name: [_number(name, own) for own in text.split(",")] for name, text in given.items()}
    return Linear(**lists, intercept=_FLAGS[intercept], bounds=bounds)


def _bounds(text: str) -> Pair:
    if text.count(",") != 1:
        raise InputError(
            f"model has bounds={text:.60}; give the low end and the high one, as in bounds=0,0.2 "
            "or bounds=0,none."
        )
    low, high = (None if end in ("", "none") else _number("bounds", end) for end in text.split(","))
    return low, high


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(
            f"model has {text!r:.60} for {name}; give numbers, and a colon before the next setting."
        ) from None
