"""From what a user gives as ``loss`` or ``score`` to a `Loss`."""

from collections.abc import Callable
from functools import wraps
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr

from jwerm.common.arrays import is_traced, jax_settings, standard_promotion
from jwerm.errors import InputError
from jwerm.losses.base import Loss
from jwerm.losses.builtin import Absolute, Huber, Logistic, Pinball, Poisson, Squared, ZeroOne
from jwerm.losses.custom import Custom, LossFunction
from jwerm.losses.gamma import Gamma
from jwerm.losses.multinomial import Multinomial

LossChoice: TypeAlias = Loss | str | LossFunction | None
"""A loss, its name, or a JAX function of one prediction and one target."""

_BY_NAME: dict[str, Callable[..., Loss]] = {
    loss.kind: loss for loss in (Squared, Huber, Logistic, Pinball, Poisson, Absolute, ZeroOne)
} | {"gamma": Gamma, "qlike": Gamma, "multinomial": Multinomial}


def require_loss(argument: str, given: LossChoice) -> Loss:
    """Make a loss from a function, or from a name such as ``"logistic"`` or ``"pinball:0.9"``.

    Args:
        argument: The name of the user's argument, for the error message.
        given: Its value.
    """
    if isinstance(given, Loss):
        return given
    if isinstance(given, str):
        name, _, parameter = given.strip().lower().replace("_", "-").partition(":")
        if name in _BY_NAME and not parameter:
            return _BY_NAME[name]()
        if name == Multinomial.kind and parameter.isdecimal():
            return Multinomial(int(parameter))
        if name in (Huber.kind, Pinball.kind):
            return _BY_NAME[name](_number_if_possible(parameter))
    elif callable(given) and not isinstance(given, type):
        return _traceable(argument, given)
    raise InputError(
        f"{argument} is {given!r:.60}; choose from {', '.join(_BY_NAME)}. Two take a number, as "
        "in huber:2.5 and pinball:0.9. In Python it may also be a JAX function."
    )


def _number_if_possible(text: str) -> float | str:
    """Leave other text as it is, for the loss to refuse in its own words."""
    try:
        return float(text)
    except ValueError:
        return text


def _traceable(argument: str, function: LossFunction) -> Custom:
    try:
        with jax_settings():
            traced, result = jax.make_jaxpr(function, return_shape=True)(*_scalars())
            shape = result.shape
            hash(function)
    except Exception as error:
        raise InputError(
            f"The {argument} function failed on one prediction and one target "
            f"({type(error).__name__}: {str(error).splitlines()[0]:.120}); write it as "
            "f(prediction, target) with jax.numpy."
        ) from error
    if shape != ():
        raise InputError(
            f"The {argument} function gave shape {shape} for one prediction; return one number."
        )
    return _with_closure(function) if is_traced(traced.consts) else Custom(function)


def _with_closure(function: LossFunction) -> Custom:
    """Make arguments of the traced values that a function closes over, so gradients reach them."""
    with standard_promotion():
        traced = jax.make_jaxpr(function)(*_scalars())
    program, dtype = traced.jaxpr, jnp.result_type(float)

    @wraps(function, assigned=["__name__"], updated=[])
    def opened(prediction: jax.Array, target: jax.Array, *values: jax.Array) -> jax.Array:
        (loss,) = eval_jaxpr(program, values, prediction.astype(dtype), target.astype(dtype))
        return loss

    return Custom(opened, tuple(traced.consts))


def _scalars() -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((), jnp.result_type(float))] * 2
