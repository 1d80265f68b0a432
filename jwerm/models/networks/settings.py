"""The settings of a network and of its training."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np

from jwerm.backends import Engine, devices_of, named
from jwerm.common.arrays import Reals, crossed
from jwerm.common.checks import above, integer, is_auto, number, parameter, sizes, whole
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.learner import Learner
from jwerm.models.model import Model, Setup
from jwerm.weights import Weights

if TYPE_CHECKING:
    from jwerm.models.networks.trainer import NetworkTrainer

WIDEST, DEEPEST, MOST_SETTINGS = 16384, 64, 1_000_000


class FlaxModule(Protocol):
    """A module of ``flax.linen`` or ``flax.nnx``."""

    @property
    def __call__(self) -> Callable[..., object]: ...


class Network(Model):
    """Your own flax module (``linen`` or ``nnx``), trained under every weighting scheme.

    It is called with standardised features, ``(rows, p)`` in float32, and returns one number a row.
    A feature that it reads as a code, as ``nn.Embed`` does, is given as it is.
    Lists of ``learning_rate``, ``weight_decay`` and ``seed`` are crossed, in that order.

    Args:
        module: If its ``__call__`` takes ``train``, ``training`` or ``deterministic``, that is set.
        steps: Minibatches in a fit that starts afresh.
        batch_size: Rows in a minibatch. They are drawn in proportion to their weights.
        learning_rate: The peak rate of the default optimiser, Adam with a warm-up and a decay to 0.
        optimiser: An optax ``GradientTransformation`` in its place, with a rate of its own.
        seed: For the initial parameters and the minibatches. By default, the run's ``seed``.
        weight_decay: Pulls the parameters towards zero, and harder the shorter the memory.
        refit_steps: Minibatches in a fit that continues from the last. By default a fifth of
            ``steps``, and more while the memory is filling.
    """

    is_costly = crosses_seeds = True
    _usual_rate = 0.01

    def __init__(
        self,
        module: Any,
        steps: int = 1000,
        batch_size: int = 64,
        learning_rate: Any = None,
        optimiser: Any = None,
        seed: Any = None,
        *,
        weight_decay: Any = 0,
        refit_steps: int | None = None,
    ) -> None:
        if not _is_module(module):
            raise InputError(
                f"module is {module!r:.60}; give an instance of a flax.linen or flax.nnx Module."
            )
        self.module = module
        self._train(steps, batch_size, learning_rate, optimiser, seed, weight_decay, refit_steps)

    def _train(
        self,
        steps: Any,
        batch_size: Any,
        learning_rate: Any,
        optimiser: Any,
        seed: Any,
        weight_decay: Any,
        refit_steps: Any,
    ) -> None:
        self.steps = integer("steps", steps, 1, 10**8)
        self.refit_steps = (
            None if refit_steps is None else integer("refit_steps", refit_steps, 1, 10**8)
        )
        self.batch_size = integer("batch_size", batch_size, 1, 2**20)
        self.optimiser = _optimiser(optimiser, learning_rate)
        self.learning_rate = None
        if optimiser is None:
            rate = self._usual_rate if learning_rate is None else learning_rate
            remedy = "a positive, finite rate, such as 0.01"
            self.learning_rate = parameter("learning_rate", rate, above(0), remedy).tolist()
        self.weight_decay = parameter(
            "weight_decay", weight_decay, lambda v: (v >= 0) & (v < 1e30), "a number, 0 or more"
        ).tolist()
        self.seed = None if seed is None else _seeds(seed)

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords that build the same model."""
        values = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        return {k: v[0] if isinstance(v, list) and len(v) == 1 else v for k, v in values.items()}

    def plain(self) -> Self:
        """The same model with only the first entry of every list."""
        given = self.arguments
        return type(self)(**{k: v[0] if isinstance(v, list) else v for k, v in given.items()})

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        """One entry a setting. A size that is ``"auto"`` is NaN."""
        lists = {
            name: np.array([np.nan if value == "auto" else value for value in values], float)
            for name in ("width", "depth", "learning_rate", "weight_decay")
            if (values := getattr(self, name, None))
        }
        lists["seed"] = np.array(self.seed or _seeds(seeds))
        if (total := np.prod([float(len(v)) for v in lists.values()])) > MOST_SETTINGS:
            raise InputError(f"The network's lists cross to {total:,.0f} settings; shorten them.")
        return crossed(**lists)

    def is_searched(self, loss: Loss) -> bool:
        return True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        return named(engine, "xla")

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        from jwerm.models.networks.learner import NetworkLearner

        devices = devices_of(setup.engine)
        trainer = self.trainer(setup.loss, setup.seeds, setup.features, len(weights), devices)
        return NetworkLearner(trainer, weights, setup)

    def trainer(
        self, loss: Loss, seed: Sequence[int], features: int, weightings: int, devices: Any = None
    ) -> "NetworkTrainer":
        from jwerm.models.networks.trainer import NetworkTrainer

        return NetworkTrainer(self, loss, seed, features, weightings, devices)

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.arguments.items() if value is not None}
        if "module" in shown:
            shown["module"] = f"{type(self.module).__name__}(...)"
        if "optimiser" in shown:
            shown["optimiser"] = "..."
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in shown.items())})"


class MLP(Network):
    """ReLU networks, with every scheme, size and seed trained in one batch.

    An ``"auto"`` size follows section 5.3 of Brock and Nagler. With ``d`` features::

        width * depth = size_constant * n_eff ** (d / (2 * (2 * smoothness + d)))

    Lists of ``width``, ``depth``, ``learning_rate``, ``weight_decay`` and ``seed`` are crossed, in
    that order. The arguments that are not explained here are those of ``Network``.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        smoothness: How many derivatives the size rule takes the truth to have.
        size_constant: The size rule's factor.
        max_width: Where an ``"auto"`` width stops growing.
        bound: No parameter goes beyond it in size. ``"auto"`` is the width, or 10 if that is more.
    """

    _usual_rate = 0.02

    def __init__(
        self,
        width: Any = "auto",
        depth: Any = 2,
        steps: int = 1000,
        batch_size: int = 64,
        learning_rate: Any = None,
        optimiser: Any = None,
        seed: Any = None,
        *,
        weight_decay: Any = 1,
        refit_steps: int | None = None,
        smoothness: float = 2,
        size_constant: float = 12,
        max_width: int = 256,
        bound: float | str | None = "auto",
    ) -> None:
        self.width = sizes("width", width, WIDEST)
        self.depth = sizes("depth", depth, DEEPEST)
        self._train(steps, batch_size, learning_rate, optimiser, seed, weight_decay, refit_steps)
        self.smoothness = number("smoothness", smoothness, above(0), "a positive number, such as 2")
        self.size_constant = number("size_constant", size_constant, above(0), "a positive factor")
        self.max_width = integer("max_width", max_width, 1, WIDEST)
        self.bound = bound
        if bound is not None and not is_auto(bound):
            self.bound = number("bound", bound, above(0), 'a positive size, "auto" or None')

    def sized(self, width: Reals, depth: Reals, n_eff: Reals, features: int) -> Reals:
        """(networks, 2): the widths and depths, with the size rule in place of NaN."""
        power = features / (2 * (2 * self.smoothness + features))
        units = self.size_constant * np.maximum(n_eff, 1) ** power
        layers = np.where(np.isnan(width), np.maximum(np.log(units) / 2, 2), units / width)
        depth = np.where(np.isnan(depth), layers.round().clip(1, 8), depth)
        width = np.where(np.isnan(width), (units / depth).round().clip(1, self.max_width), width)
        return np.column_stack([width, depth])

    def limit(self, width: float) -> float:
        return max(width, 10) if isinstance(self.bound, str) else self.bound or np.inf


def as_network(value: Any) -> Network | None:
    """A ``Network`` for one or for a bare flax module, and None for anything else."""
    if isinstance(value, Network):
        return value
    return Network(value) if _is_module(value) else None


def _is_module(value: Any) -> bool:
    loaded = (sys.modules.get(name) for name in ("flax.linen", "flax.nnx"))
    return any(isinstance(value, api.Module) for api in loaded if api)


def _seeds(given: Any) -> list[int]:
    remedy = "a whole number from 0 to 2**53"
    return parameter("seed", given, whole(0, 2**53), remedy).astype(np.int64).tolist()


def _optimiser(given: Any, learning_rate: Any) -> Any:
    if given is None:
        return None
    methods = (getattr(given, name, None) for name in ("init", "update"))
    if isinstance(given, type) or not all(map(callable, methods)):
        raise InputError(
            f"optimiser is {given!r:.60}; give an optax GradientTransformation, such as "
            "optax.adam(1e-3)."
        )
    if learning_rate is not None:
        raise InputError(
            "learning_rate is for the default optimiser, and yours has its own; leave one out."
        )
    return given
