"""Calls that all the processes of a job make together."""

import inspect
import os
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import compress
from pathlib import Path
from typing import ParamSpec, TypeVar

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


def collective(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that takes ``devices``, or an estimator's method, use those of a whole job.

    Its arguments are first compared between the processes. Outside such a function, work stays in
    one process, and sweeps stay on its CPU.
    """
    signature = inspect.signature(function)
    is_method = "self" in signature.parameters

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        given = (vars(args[0]) if is_method else kwargs).get("devices")
        if given is None or len((devices := Devices.of(given)).counts) == 1:
            with in_bulk():
                return function(*args, **kwargs)
        with in_bulk(), exchange.session() as session:
            if session.has_agreed:  # One collective function is calling another.
                return function(*args, **kwargs)
            call = signature.bind(*args, **kwargs)
            _require_agreement(wrapped.__qualname__, _comparable(call, devices))
            session.has_agreed = True
            try:
                return function(*call.args, **call.kwargs)
            finally:
                session.has_agreed = False

    return wrapped


def _comparable(call: inspect.BoundArguments, devices: Devices) -> dict[str, object]:
    """Name all that must be equal in every process. The call's iterators become lists."""
    call.apply_defaults()
    for name, value in call.arguments.items():
        if isinstance(value, Iterator):  # Comparing it would use it up.
            call.arguments[name] = list(value)
    arguments = dict(call.arguments)
    if "self" in arguments:
        arguments |= arguments.pop("self").get_params(deep=False)
    if isinstance(source := arguments.get("X"), str) and os.path.exists(source):
        arguments["X"] = Path(source)
    return arguments | {
        "devices": devices.counts,
        "progress": None,
        "checkpoint": arguments.get("checkpoint") is None,  # It compares its own contents.
        "the versions of jwerm and jax": (jwerm.__version__, jax.__version__),
    }


def _require_agreement(step: str, arguments: dict[str, object]) -> None:
    own = np.array([fingerprint(value) for value in arguments.values()])
    digests = np.array([theirs for (theirs,) in exchange.gather((step, list(arguments)), [own])])
    for process, differs in enumerate(digests != digests[0]):
        if differs.any():
            raise InputError(
                f"Processes 0 and {process} differ in {', '.join(compress(arguments, differs))}; "
                "give every process the same data and settings."
            )
