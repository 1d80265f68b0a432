"""The settings of a network and of its training. Flax and optax load only with a learner."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeAlias, TypeGuard, cast

import numpy as np
from jaxtyping import Float

from jwerm.backends import Engine, devices_of, named
from jwerm.common import checks
from jwerm.common.arguments import Numbers
from jwerm.common.arrays import crossed
from jwerm.common.checks import above
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.learner import Learner
from jwerm.models.model import Model, Setup
from jwerm.models.networks.architecture import MOST_DEPTH, MOST_WIDTH, Architecture
from jwerm.weights import Weights

if TYPE_CHECKING:
    import optax

    from jwerm.models.networks.trainer import NetworkTrainer

Sizes: TypeAlias = Numbers | str | Sequence[int | str]
"""A whole number or ``"auto"``, or a list of those that is crossed into the grid."""
Optimiser: TypeAlias = "optax.GradientTransformation | None"

_MOST_SETTINGS = 1_000_000
_MOST_STEPS = 10**8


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
        module: An instance of the module. If its ``__call__`` takes ``train``, ``training`` or
            ``deterministic``, that is set.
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
    _default_learning_rate = 0.01

    def __init__(
        self,
        module: FlaxModule,
        steps: int = 1000,
        batch_size: int = 64,
        learning_rate: Numbers | None = None,
        optimiser: Optimiser = None,
        seed: Numbers | None = None,
        *,
        weight_decay: Numbers = 0,
        refit_steps: int | None = None,
    ) -> None:
        if not _is_module(module):
            raise InputError(
                f"module is {module!r:.60}; give an instance of a flax.linen or flax.nnx Module."
            )
        self.module = module
        self._set_training(
            steps, batch_size, learning_rate, optimiser, seed, weight_decay, refit_steps
        )

    def _set_training(
        self,
        steps: int,
        batch_size: int,
        learning_rate: Numbers | None,
        optimiser: Optimiser,
        seed: Numbers | None,
        weight_decay: Numbers,
        refit_steps: int | None,
    ) -> None:
        self.steps = checks.integer("steps", steps, 1, _MOST_STEPS)
        if refit_steps is not None:
            refit_steps = checks.integer("refit_steps", refit_steps, 1, _MOST_STEPS)
        self.refit_steps = refit_steps
        self.batch_size = checks.integer("batch_size", batch_size, 1, 2**20)
        self.optimiser = optimiser
        self.learning_rate = None
        if optimiser is None:
            rate = self._default_learning_rate if learning_rate is None else learning_rate
            remedy = "a positive, finite rate, such as 0.01"
            self.learning_rate = checks.parameter("learning_rate", rate, above(0), remedy).tolist()
        else:
            _require_optimiser(optimiser, learning_rate)
        self.weight_decay = checks.parameter(
            "weight_decay", weight_decay, lambda v: (v >= 0) & (v < 1e30), "a number, 0 or more"
        ).tolist()
        self.seed = None if seed is None else _checked_seeds(seed)

    @property
    def arguments(self) -> dict[str, object]:
        return {
            name: value[0] if isinstance(value, list) and len(value) == 1 else value
            for name, value in super().arguments.items()
        }

    def plain(self) -> Self:
        """Give the same model with only the first entry of every list."""
        firsts = {
            name: value[0] if isinstance(value, list) else value
            for name, value in self.arguments.items()
        }
        return cast(Callable[..., Self], type(self))(**firsts)

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        lists = self._size_lists()
        if self.learning_rate is not None:
            lists["learning_rate"] = np.array(self.learning_rate, float)
        lists["weight_decay"] = np.array(self.weight_decay, float)
        lists["seed"] = np.array(self.seed or _checked_seeds(seeds))
        total = math.prod(map(len, lists.values()))
        if total > _MOST_SETTINGS:
            raise InputError(f"The network's lists cross to {total:,} settings; shorten them.")
        return crossed(**lists)

    def _size_lists(self) -> dict[str, np.ndarray]:
        return {}

    def is_searched(self, loss: Loss) -> bool:
        return True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        return named(engine, "xla")

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        from jwerm.models.networks.learner import NetworkLearner

        return NetworkLearner(self._trainer_for(weights, setup), weights, setup)

    def _trainer_for(self, weights: Weights, setup: Setup) -> "NetworkTrainer":
        from jwerm.models.networks.trainer import NetworkTrainer

        devices = devices_of(setup.engine)
        return NetworkTrainer(self, setup.loss, setup.seeds, setup.features, len(weights), devices)

    def architecture(self, features: int) -> Architecture:
        """Make what is trained, for rows with so many features."""
        from jwerm.models.networks.modules import wrap

        return wrap(self.module, features)

    def network_sizes(
        self, settings: dict[str, np.ndarray], n_eff: Float[np.ndarray, " networks"], features: int
    ) -> Float[np.ndarray, "networks 2"]:
        """Give each network's width and depth. A module has its own, so both count as 1.

        Args:
            settings: Each network's entry in each column of `settings`.
            n_eff: The effective number of rows that each is to be trained on.
            features: How many features a row has.
        """
        return np.ones((len(n_eff), 2))

    def limit(self, width: float) -> float:
        """Give the size beyond which no parameter of a network of this width may go."""
        return np.inf

    def requirements(self, features: int) -> dict[str, str]:
        """Say what each piece of the user's code must do, for the message if training fails."""
        module = (
            f"turn an array of shape (rows, {features}) into one number a row, and take `train` "
            "if it has dropout or batch statistics"
        )
        return {"module": module} | self._optimiser_requirements()

    def _optimiser_requirements(self) -> dict[str, str]:
        if self.optimiser is None:
            return {}
        return {"optimiser": "work under jax.jit on float32 parameters"}

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.arguments.items() if value is not None}
        if "module" in shown:
            shown["module"] = f"{type(self.module).__name__}(...)"
        if "optimiser" in shown:
            shown["optimiser"] = "..."
        arguments = ", ".join(f"{name}={text}" for name, text in shown.items())
        return f"{type(self).__name__}({arguments})"


class MLP(Network):
    """ReLU networks, with every scheme, size and seed trained in one batch.

    An ``"auto"`` size follows section 5.3 of Brock and Nagler. With ``d`` features::

        width * depth = size_constant * n_eff ** (d / (2 * (2 * smoothness + d)))

    Lists of ``width``, ``depth``, ``learning_rate``, ``weight_decay`` and ``seed`` are crossed, in
    that order.

    Args:
        width: Units in each hidden layer.
        depth: Hidden layers.
        steps: Minibatches in a fit that starts afresh.
        batch_size: Rows in a minibatch. They are drawn in proportion to their weights.
        learning_rate: The peak rate of the default optimiser, Adam with a warm-up and a decay to 0.
        optimiser: An optax ``GradientTransformation`` in its place, with a rate of its own.
        seed: For the initial parameters and the minibatches. By default, the run's ``seed``.
        weight_decay: Pulls the parameters towards zero, and harder the shorter the memory.
        refit_steps: Minibatches in a fit that continues from the last. By default a fifth of
            ``steps``, and more while the memory is filling.
        smoothness: How many derivatives the size rule takes the truth to have.
        size_constant: The size rule's factor.
        max_width: Where an ``"auto"`` width stops growing.
        bound: No parameter goes beyond it in size. ``"auto"`` is the width, or 10 if that is more.
    """

    _default_learning_rate = 0.02

    def __init__(
        self,
        width: Sizes = "auto",
        depth: Sizes = 2,
        steps: int = 1000,
        batch_size: int = 64,
        learning_rate: Numbers | None = None,
        optimiser: Optimiser = None,
        seed: Numbers | None = None,
        *,
        weight_decay: Numbers = 1,
        refit_steps: int | None = None,
        smoothness: float = 2,
        size_constant: float = 12,
        max_width: int = 256,
        bound: float | str | None = "auto",
    ) -> None:
        self.width = checks.sizes("width", width, MOST_WIDTH)
        self.depth = checks.sizes("depth", depth, MOST_DEPTH)
        self._set_training(
            steps, batch_size, learning_rate, optimiser, seed, weight_decay, refit_steps
        )
        self.smoothness = checks.number(
            "smoothness", smoothness, above(0), "a positive number, such as 2"
        )
        self.size_constant = checks.number(
            "size_constant", size_constant, above(0), "a positive factor"
        )
        self.max_width = checks.integer("max_width", max_width, 1, MOST_WIDTH)
        if bound is not None and not checks.is_auto(bound):
            bound = checks.number("bound", bound, above(0), 'a positive size, "auto" or None')
        self.bound = bound

    def _size_lists(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([np.nan if size == "auto" else size for size in sizes], float)
            for name, sizes in (("width", self.width), ("depth", self.depth))
        }

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        from jwerm.models.networks.learner import MLPLearner

        return MLPLearner(self._trainer_for(weights, setup), weights, setup)

    def architecture(self, features: int) -> Architecture:
        from jwerm.models.networks.masked import PaddedMLP

        return PaddedMLP(features)

    def network_sizes(
        self, settings: dict[str, np.ndarray], n_eff: Float[np.ndarray, " networks"], features: int
    ) -> Float[np.ndarray, "networks 2"]:
        return self.sized(settings["width"], settings["depth"], n_eff, features)

    def sized(
        self,
        width: Float[np.ndarray, " networks"],
        depth: Float[np.ndarray, " networks"],
        n_eff: Float[np.ndarray, " networks"],
        features: int,
    ) -> Float[np.ndarray, "networks 2"]:
        """Give each network's width and depth, by the size rule wherever one is NaN.

        Args:
            width: The widths that were asked for.
            depth: The depths that were asked for.
            n_eff: The effective number of rows that each network is to be trained on.
            features: How many features a row has.
        """
        power = features / (2 * (2 * self.smoothness + features))
        units = self.size_constant * np.maximum(n_eff, 1) ** power
        layers = np.where(np.isnan(width), np.maximum(np.log(units) / 2, 2), units / width)
        depth = np.where(np.isnan(depth), layers.round().clip(1, 8), depth)
        width = np.where(np.isnan(width), (units / depth).round().clip(1, self.max_width), width)
        return np.column_stack([width, depth])

    def limit(self, width: float) -> float:
        if self.bound is None:
            return np.inf
        return max(width, 10) if isinstance(self.bound, str) else self.bound

    def requirements(self, features: int) -> dict[str, str]:
        return self._optimiser_requirements()


def as_network(value: object) -> Network | None:
    """Wrap a bare flax module. A `Network` stays as it is, and anything else gives None."""
    if isinstance(value, Network):
        return value
    return Network(value) if _is_module(value) else None


def _is_module(value: object) -> TypeGuard[FlaxModule]:
    """Tell without importing flax, since whoever has a module has done that."""
    loaded = (sys.modules.get(name) for name in ("flax.linen", "flax.nnx"))
    return any(isinstance(value, api.Module) for api in loaded if api)


def _checked_seeds(given: Numbers) -> list[int]:
    remedy = "a whole number from 0 to 2**53"
    return checks.parameter("seed", given, checks.whole(0, 2**53), remedy).astype(np.int64).tolist()


def _require_optimiser(given: object, learning_rate: Numbers | None) -> None:
    has_methods = all(callable(getattr(given, name, None)) for name in ("init", "update"))
    if isinstance(given, type) or not has_methods:
        raise InputError(
            f"optimiser is {given!r:.60}; give an optax GradientTransformation, such as "
            "optax.adam(1e-3)."
        )
    if learning_rate is not None:
        raise InputError(
            "learning_rate is for the default optimiser, and yours has its own; leave one out."
        )
