"""What a model tells the pipeline. A new model subclasses `Model`, in a file of its own."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from jwerm.backends import Engine
from jwerm.common.arrays import Flags, Reals
from jwerm.common.durations import Unit
from jwerm.common.specs import HasSpec
from jwerm.data.clock import NO_CLOCK, Clock
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Loss
from jwerm.models.learner import Learner
from jwerm.models.traced import TracedLearner
from jwerm.weights import Family, Weights


class Setup(NamedTuple):
    """What a learner must know of the run.

    Attributes:
        loss: The loss to train on.
        features: How many features a row has.
        engine: What runs the kernels.
        clock: What the rows' times stand for.
        seeds: The run's seeds.
        max_rows: A model that is refitted from rows sees no more than so many of the newest.
        names: The features' names, if they have any.
        weighted: Whether rows may have weights other than 0 and 1.
        first_rows: A model that places knots waits for so many complete rows.
        one_design: Whether the series are targets on the same features.
        design: Those features, if each row holds only its place in this table.
        tuned: Asks for one more scheme, whose half-life in this unit comes with the rows.
        shape: That of one row's features, if X has more than two axes. Rows come flattened.
        classes: Under the multinomial loss, how many there are. No fit may depend on that.
        class_order: Their codes, in the order of their labels.
        shifts: The places of the features that only shift the intercept.
    """

    loss: Loss
    features: int
    engine: Engine
    clock: Clock = NO_CLOCK
    seeds: tuple[int, ...] = (0,)
    max_rows: int | None = None
    names: tuple[str, ...] | None = None
    weighted: bool = True
    first_rows: int = 1
    one_design: bool = False
    design: Reals | None = None
    tuned: Unit | None = None
    shape: tuple[int, ...] | None = None
    classes: int = 1
    class_order: tuple[int, ...] = ()
    shifts: tuple[int, ...] = ()


class Model(HasSpec, ABC):
    """The settings of a model. It never changes, and its learner does the fitting.

    Only `learner` must be written. Keep each argument of the constructor in an attribute of the
    same name, as a dataclass does, for `spec` is made from those, and by its spec a saved
    forecaster or a checkpoint knows the model again.

    Attributes:
        is_costly: Whether a fit at every row is out of the question, so that the cadence grows.
        has_coefficients: Whether its learner gives an intercept and one slope a feature.
        has_leverage: Whether its learner gives each query's leverage.
        bounds_leverage: Whether penalties keep that small, so that the mix need not ask for it.
        places_knots: Whether its columns are laid out from the first rows.
        crosses_seeds: Whether a list of seeds is crossed into the grid.
        takes_any_shape: Whether X may have more than two axes.
        takes_vector_loss: Whether it can be trained on a loss of several outputs.
        keeps_objects: Whether its fits are Python objects, which a checkpoint cannot hold.
        judges_cadences: Whether its learner can say what slower cadences would have predicted.
        forgets_by_itself: Whether its settings, and not the weights, say how much it remembers.
        expected_statuses: What is bound to befall some of its fits, and is not worth a remark.
    """

    is_costly: ClassVar[bool] = False
    has_coefficients: ClassVar[bool] = False
    has_leverage: ClassVar[bool] = False
    bounds_leverage: ClassVar[bool] = False
    places_knots: ClassVar[bool] = False
    crosses_seeds: ClassVar[bool] = False
    takes_any_shape: ClassVar[bool] = False
    takes_vector_loss: ClassVar[bool] = False
    keeps_objects: ClassVar[bool] = False
    judges_cadences: ClassVar[bool] = False
    forgets_by_itself: ClassVar[bool] = False
    expected_statuses: ClassVar[tuple[str, ...]] = ()
    intercept: bool = True

    @abstractmethod
    def learner(self, weights: Weights, setup: Setup) -> Learner:
        """Make the learner of every weighting crossed with every one of the `settings`."""

    def traced_learner(self, weights: Weights, setup: Setup) -> TracedLearner:
        """Make the same schemes' learner for ``jit``, ``vmap`` and ``grad``."""
        raise InputError(
            f"{type(self).__name__} cannot be traced, for it is not written in JAX; call it "
            "outside jit, vmap and grad, or choose Linear, Basis, MLP or a flax module."
        )

    def settings(self, seeds: Sequence[int] = (0,)) -> dict[str, np.ndarray]:
        """Give the columns that are crossed with the weights, with one entry a setting.

        They appear in ``result.schemes``. NaN stands for ``"auto"``.
        """
        return {}

    @property
    def arguments(self) -> dict[str, object]:
        """The keywords that build the same model."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @property
    def name(self) -> str:
        """What a message calls it."""
        return type(self).__name__

    def plain(self) -> "Model":
        """Give the model that baselines are fitted with. They use its first setting."""
        return self

    @property
    def counts_time(self) -> bool:
        """Whether a setting is a duration, so that the rows need times."""
        return False

    @property
    def remembering(self) -> Flags | bool:
        """Which of its settings forget nothing by themselves."""
        return True

    def scaled_penalties(self, features: int, rows_a_step: float) -> dict[str, Reals]:
        """Give those of its `settings` that follow the size of the table, as they then are."""
        return {}

    def with_full_history(self) -> Self:
        """Add a last setting that forgets nothing, if it has none."""
        return self

    def memories(self, weights: Weights) -> Weights:
        """Give the weights that its fits amount to: one for each weighting, or for each scheme."""
        return weights

    @property
    def classifies(self) -> bool:
        """Whether it takes only targets of 0 and 1, whatever the loss."""
        return False

    @property
    def gives_probabilities(self) -> bool:
        """Whether it predicts the chance of a 1, whatever the loss."""
        return False

    def checked_loss(self, loss: Loss | None) -> Loss:
        """Give the loss to train on, and refuse one that the model cannot take."""
        return loss or SQUARED

    def is_least_squares(self, loss: Loss) -> bool:
        """Whether it is the linear model under the squared loss."""
        return False

    def is_searched(self, loss: Loss) -> bool:
        """Whether a fit can go wrong, so that its learner gives each one's status."""
        return False

    def is_capped(self, family: Family, loss: Loss) -> bool:
        """Whether a family is fitted from rows, so that ``max_rows`` binds it."""
        return True

    def engine_name(self, engine: Engine, loss: Loss) -> str:
        """Name what makes the fits."""
        return engine.name
