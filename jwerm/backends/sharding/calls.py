"""Calls that all the processes of a job make together."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

import jwerm
from jwerm.backends.placement import in_bulk
from jwerm.backends.sharding import exchange
from jwerm.backends.sharding.devices import Devices
from jwerm.backends.sharding.fingerprint import fingerprint
from jwerm.errors import InputError

P = ParamSpec("P")
R = TypeVar("R")
_AGREED = ContextVar("agreed", default=False)


def collective(function: Callable[P, R]) -> Callable[P, R]:
    """Lets a function that takes ``devices``, or an estimator's method, use those of a whole job.

    Its arguments are first compared between the processes. Elsewhere, work stays in one process,
    and sweeps stay on its CPU.
    """
    signature = inspect.signature(function)
    is_method = "self" in signature.parameters

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        given = (vars(args[0]) if is_method else kwargs).get("devices")
        if given is None or _AGREED.get() or len((devices := Devices.of(given)).counts) == 1:
            with in_bulk():
                return function(*args, **kwargs)
        token = _AGREED.set(True)
        try:
            with in_bulk(), exchange.session():
                call = signature.bind(*args, **kwargs)
                call.apply_defaults()
                once = {k: list(v) for k, v in call.arguments.items() if isinstance(v, Iterator)}
                call.arguments.update(once)
                named = dict(call.arguments)
                named |= named.pop("self").get_params(deep=False) if is_method else {}
                _agree(wrapped.__qualname__, named | {"devices": devices.counts, "progress": None})
                return function(*call.args, **call.kwargs)
        finally:
            _AGREED.reset(token)

    return wrapped


def _agree(step: str, arguments: dict[str, Any]) -> None:
    if isinstance(source := arguments.get("X"), str) and os.path.exists(source):
        arguments["X"] = Path(source)
    arguments["checkpoint"] = arguments.get("checkpoint") is None  # It compares its own contents.
    arguments["the versions of jwerm and jax"] = jwerm.__version__, jax.__version__
    own = np.array([fingerprint(value) for value in arguments.values()])
    digests = np.array([found for (found,) in exchange.gather((step, list(arguments)), [own])])
    for process, differs in enumerate(digests != digests[0]):
        if names := [name for name, odd in zip(arguments, differs, strict=True) if odd]:
            raise InputError(
                f"Processes 0 and {process} differ in {', '.join(names)}; give every process the "
                "same data and settings."
            )
