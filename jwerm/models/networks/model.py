"""The settings of a network and of its training. Flax and optax load only with a learner."""

import copy
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeAlias, TypeGuard, cast

import numpy as np
from jaxtyping import Float, PyTree

from jwerm.backends import Engine, devices_of, named
from jwerm.common import checks
from jwerm.common.arguments import Numbers
from jwerm.common.arrays import Reals, crossed, is_traced, namespace
from jwerm.common.checks import above
from jwerm.errors import InputError
from jwerm.losses import Loss
from jwerm.models.learner import Learner
from jwerm.models.model import Model, Setup
from jwerm.models.networks.architecture import MOST_DEPTH, MOST_WIDTH, Architecture
from jwerm.models.networks.sizing import Sizing
from jwerm.models.traced import TracedLearner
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
    A feature that it reads as a code, as ``nn.Embed`` does, is given as it is. So is an X with more
    axes, in its own shape. A module that takes only integers gets those.
    Lists of ``module``, ``learning_rate``, ``weight_decay`` and ``seed`` are crossed, in that
    order.

    Args:
        module: An instance of the module, or a list of them. If its ``__call__`` takes ``train``,
            ``training`` or ``deterministic``, that is set.
        steps: Minibatches in a fit that starts afresh.
        batch_size: Rows in a minibatch. They are drawn in proportion to their weights. With None,
            every step takes all the rows, and the fit has a derivative by the weights.
        learning_rate: The peak rate of the default optimiser, Adam with a warm-up and a decay to 0.
        optimiser: An optax ``GradientTransformation`` in its place, with a rate of its own.
        seed: For the initial parameters and the minibatches. By default, the run's ``seed``.
        weight_decay: Pulls the parameters towards zero, and harder the shorter the memory.
        refit_steps: Minibatches in a fit that continues from the last. By default a fifth of
            ``steps``, and more while the memory is filling.
        start: What training starts from in place of random numbers: ``fitted[g].parameters``,
            ``fitted.parameters`` for a start for each scheme, or bare variables.
        dtype: ``"float32"`` or ``"float64"``, which the network computes in.
        scale: Whether the features are standardised. ``"auto"`` is so if X is a table.
    """

    is_costly = crosses_seeds = takes_vector_loss = takes_any_shape = True
    sizing = Sizing()
    _default_learning_rate = 0.01

    def __init__(
        self,
        module: FlaxModule | Sequence[FlaxModule],
        steps: int = 1000,
        batch_size: int | None = 64,
        learning_rate: Numbers | None = None,
        optimiser: Optimiser = None,
        seed: Numbers | None = None,
        *,
        weight_decay: Numbers = 0,
        refit_steps: int | None = None,
        start: PyTree = None,
        dtype: str = "float32",
        scale: bool | str = "auto",
    ) -> None:
        if not _are_modules(module):
            raise InputError(
                f"module is {module!r:.60}; give an instance of a flax.linen or flax.nnx Module, "
                "or a list of them."
            )
        self.module = list(module) if isinstance(module, Sequence) else module
        if start is not None and len(self._modules) > 1:
            raise InputError("start is given with several modules; give it with one.")
        self.scale = scale if checks.is_auto(scale) else checks.flag("scale", scale)
        self._set_training(
            steps,
            batch_size,
            learning_rate,
            optimiser,
            seed,
            weight_decay,
            refit_steps,
            start,
            dtype,
        )

    def _set_training(
        self,
        steps: int,
        batch_size: int | None,
        learning_rate: Numbers | None,
        optimiser: Optimiser,
        seed: Numbers | None,
        weight_decay: Numbers,
        refit_steps: int | None,
        start: PyTree,
        dtype: str,
    ) -> None:
        checks.require_concrete(
            steps=steps, refit_steps=refit_steps, batch_size=batch_size, seed=seed
        )
        self.steps = checks.integer("steps", steps, 1, _MOST_STEPS)
        if refit_steps is not None:
            refit_steps = checks.integer("refit_steps", refit_steps, 1, _MOST_STEPS)
        self.refit_steps = refit_steps
        if batch_size is not None:
            batch_size = checks.integer("batch_size", batch_size, 1, 2**20)
        self.batch_size = batch_size
        self.start = tuple(start) if isinstance(start, list) else start  # A list would be crossed.
        self.dtype = checks.choice("dtype", dtype, ("float32", "float64"))
        self.optimiser = optimiser
        self.learning_rate = None
        if optimiser is None:
            rate = self._default_learning_rate if learning_rate is None else learning_rate
            remedy = "a positive, finite rate, such as 0.01"
            self.learning_rate = _listed(checks.parameter("learning_rate", rate, above(0), remedy))
        else:
            _require_optimiser(optimiser, learning_rate)
        weight_decay = checks.parameter(
            "weight_decay", weight_decay, lambda v: (v >= 0) & (v < 1e30), "a number, 0 or more"
        )
        self.weight_decay = _listed(weight_decay)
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
        lists = self._own_lists()
        rates = {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay}
        for name, values in rates.items():
            if values is not None:
                lists[name] = namespace(values).array(values, float)
        lists["seed"] = np.array(self.seed or _checked_seeds(seeds))
        total = math.prod(map(len, lists.values()))
        if total > _MOST_SETTINGS:
            raise InputError(f"The network's lists cross to {total:,} settings; shorten them.")
        return crossed(**lists)

    @property
    def _modules(self) -> list[FlaxModule]:
        return self.module if isinstance(self.module, list) else [self.module]

    def _own_lists(self) -> dict[str, np.ndarray]:
        return {"module": np.arange(len(self.module))} if isinstance(self.module, list) else {}

    def _parts(self) -> list[Self]:
        """Split it into models of one module each."""
        parts = [copy.copy(self) for _ in self._modules]
        for part, module in zip(parts, self._modules, strict=True):
            part.module = module
        return parts

    def is_searched(self, loss: Loss) -> bool:
        return True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        return named(engine, "xla")

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        from jwerm.models.networks.learner import NetworkLearner

        return NetworkLearner(self._trainers_for(weights, setup), weights, setup)

    def traced_learner(self, weights: Weights, setup: Setup) -> TracedLearner:
        from jwerm.models.networks.traced import TracedNetworks

        return TracedNetworks(self._trainers_for(weights, setup), weights, setup)

    def _trainers_for(self, weights: Weights, setup: Setup) -> list["NetworkTrainer"]:
        from jwerm.models.networks.trainer import NetworkTrainer

        shape, devices = setup.shape or (setup.features,), devices_of(setup.engine)
        return [
            NetworkTrainer(part, setup.loss, setup.seeds, shape, len(weights), devices)
            for part in self._parts()
        ]

    def architecture(self, shape: tuple[int, ...], outputs: int) -> Architecture:
        """Make what is trained, for rows of features of this shape and so many outputs."""
        from jwerm.models.networks.modules import Interface, wrap

        is_scaled = len(shape) == 1 if self.scale == "auto" else bool(self.scale)
        return wrap(self.module, Interface(shape, outputs, np.dtype(self.dtype), is_scaled))

    def requirements(self, shape: tuple[int, ...]) -> dict[str, str]:
        """Say what each piece of the user's code must do, for the message if training fails."""
        module = (
            f"turn an array of shape (rows, {', '.join(map(str, shape))}) into each row's "
            "prediction, and take `train` if it has dropout or batch statistics"
        )
        return {"module": module} | self._optimiser_requirements()

    def _optimiser_requirements(self) -> dict[str, str]:
        if self.optimiser is None:
            return {}
        return {"optimiser": f"work under jax.jit on {self.dtype} parameters"}

    def __repr__(self) -> str:
        given = {name: repr(value) for name, value in self.arguments.items()}
        unsaid = {"dtype": "'float32'", "scale": "'auto'", "batch_size": ""}
        shown = {name: text for name, text in given.items() if text != unsaid.get(name, "None")}
        if "module" in shown:
            modules = ", ".join(f"{type(module).__name__}(...)" for module in self._modules)
            shown["module"] = modules if len(self._modules) == 1 else f"[{modules}]"
        shown |= dict.fromkeys(shown.keys() & {"optimiser", "start"}, "...")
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
        batch_size: Rows in a minibatch. They are drawn in proportion to their weights. With None,
            every step takes all the rows, and the fit has a derivative by the weights.
        learning_rate: The peak rate of the default optimiser, Adam with a warm-up and a decay to 0.
        optimiser: An optax ``GradientTransformation`` in its place, with a rate of its own.
        seed: For the initial parameters and the minibatches. By default, the run's ``seed``.
        weight_decay: Pulls the parameters towards zero, and harder the shorter the memory.
        refit_steps: Minibatches in a fit that continues from the last. By default a fifth of
            ``steps``, and more while the memory is filling.
        start: What training starts from in place of random numbers: ``fitted[g].parameters``,
            ``fitted.parameters`` for a start for each scheme, or bare variables.
        dtype: ``"float32"`` or ``"float64"``, which the network computes in.
        smoothness: How many derivatives the size rule takes the truth to have.
        size_constant: The size rule's factor.
        max_width: Where an ``"auto"`` width stops growing.
        bound: No parameter goes beyond it in size. ``"auto"`` is the width, or 10 if that is more.
    """

    takes_any_shape = False
    _default_learning_rate = 0.02

    def __init__(
        self,
        width: Sizes = "auto",
        depth: Sizes = 2,
        steps: int = 1000,
        batch_size: int | None = 64,
        learning_rate: Numbers | None = None,
        optimiser: Optimiser = None,
        seed: Numbers | None = None,
        *,
        weight_decay: Numbers = 1,
        refit_steps: int | None = None,
        start: PyTree = None,
        dtype: str = "float32",
        smoothness: float = 2,
        size_constant: float = 12,
        max_width: int = 256,
        bound: float | str | None = "auto",
    ) -> None:
        checks.require_concrete(width=width, depth=depth, bound=bound, max_width=max_width)
        checks.require_concrete(smoothness=smoothness, size_constant=size_constant)
        self.width = checks.sizes("width", width, MOST_WIDTH)
        self.depth = checks.sizes("depth", depth, MOST_DEPTH)
        self._set_training(
            steps,
            batch_size,
            learning_rate,
            optimiser,
            seed,
            weight_decay,
            refit_steps,
            start,
            dtype,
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
        self.sizing = Sizing(self.smoothness, self.size_constant, self.max_width, bound)

    def _parts(self) -> list[Self]:
        return [self]

    def _own_lists(self) -> dict[str, np.ndarray]:
        return {
            name: np.array([np.nan if size == "auto" else size for size in sizes], float)
            for name, sizes in (("width", self.width), ("depth", self.depth))
        }

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        from jwerm.models.networks.learner import MLPLearner

        return MLPLearner(self._trainers_for(weights, setup), weights, setup)

    def architecture(self, shape: tuple[int, ...], outputs: int) -> Architecture:
        from jwerm.models.networks.masked import PaddedMLP

        return PaddedMLP(shape[0], outputs=outputs, dtype=np.dtype(self.dtype))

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
        return self.sizing.sizes(np.nan_to_num(np.column_stack([width, depth])), n_eff, features)

    def limit(self, width: float) -> float:
        """Give the size beyond which no parameter of a network of this width may go."""
        return float(self.sizing.limit(np.asarray(width)))

    def requirements(self, shape: tuple[int, ...]) -> dict[str, str]:
        return self._optimiser_requirements()


def as_network(value: object) -> Network | None:
    """Wrap a flax module or a list of them. A `Network` stays as it is, and all else gives None."""
    if isinstance(value, Network):
        return value
    return Network(value) if _are_modules(value) else None


def _are_modules(value: object) -> TypeGuard[FlaxModule | Sequence[FlaxModule]]:
    modules = value if isinstance(value, list | tuple) else [value]
    return bool(modules) and all(map(_is_module, modules))


def _listed(values: Reals) -> list[float]:
    return list(values) if is_traced(values) else values.tolist()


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
