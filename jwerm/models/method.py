"""A model with its loss: what is fitted under each weighting scheme, and by which sweep."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jwerm.backends import Engine, devices_of, host_of, named
from jwerm.common.arrays import Integers, Reals
from jwerm.common.checks import parameter, whole
from jwerm.common.durations import Unit
from jwerm.data.clock import Clock
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Logistic, Loss, require_loss
from jwerm.models.age_weights import AgeWeights
from jwerm.models.basis.learner import BasisLearner
from jwerm.models.basis.model import KINDS, Basis
from jwerm.models.estimator.learner import EstimatorLearner
from jwerm.models.estimator.model import Estimator, boosted_trees
from jwerm.models.learner import Learner
from jwerm.models.linear.batches import is_refitted
from jwerm.models.linear.convex import ConvexLearner
from jwerm.models.linear.least_squares import LeastSquaresLearner
from jwerm.models.linear.model import Linear, Penalties
from jwerm.models.networks import MLP, Network, as_network
from jwerm.models.networks.learner import NetworkLearner
from jwerm.weights import Family, Weights

Model = Linear | Basis | Network | Estimator
NAMES = "linear", *KINDS, "mlp", "trees"


class Feed(NamedTuple):
    """What a sweep must know of its rows."""

    features: int
    clock: Clock
    max_rows: int | None
    weighted: bool
    first_rows: int  # No knots are placed before there are so many.
    names: tuple[str, ...] | None
    one_design: bool = False
    design: Reals | None = None


@dataclass(frozen=True)
class Method:
    model: Model
    loss: Loss = SQUARED
    seed: tuple[int, ...] = (0,)
    chosen: Penalties | None = None  # In place of a linear model's own, which are a full cross.
    patience: float = 1e300  # See `ConvexLearner`.

    @classmethod
    def of(cls, model: Any, loss: Any, seed: Any) -> "Method":
        remedy = "a whole number from 0 to 2**31 - 1"
        valid = parameter("seed", 0 if seed is None else seed, whole(0, 2**31 - 1), remedy)
        loss = None if loss is None else require_loss("loss", loss)
        model = _model(model, loss or SQUARED)
        odds = isinstance(model, Estimator) and model.gives_probabilities
        loss = loss or (Logistic() if odds else SQUARED)
        if not loss.has_slope:
            raise InputError(
                f"The loss {loss.name} has no slope to learn from; train on another, such as "
                "logistic, and give this one as a backtest's score."
            )
        if isinstance(model, Estimator) and isinstance(loss, Logistic) and not odds:
            raise InputError(
                f"The logistic loss needs probabilities, and {type(model.estimator).__name__} has "
                "no predict_proba; choose a classifier that has, or another loss."
            )
        if isinstance(model, Linear) and loss != SQUARED and model.radius.min() < np.inf:
            raise InputError(f"radius is for the squared loss; under {loss.name}, give a ridge.")
        if len(valid) > 1 and not isinstance(model, Network):
            raise InputError(f"seed is {seed!r:.60}, but only networks cross seeds; give one.")
        return cls(model, loss, tuple(valid.astype(int).tolist()))

    @property
    def is_linear(self) -> bool:
        return isinstance(self.model, Linear)

    @property
    def has_leverage(self) -> bool:
        return isinstance(self.model, Linear | Basis)

    @property
    def is_least_squares(self) -> bool:
        return self.is_linear and self.loss == SQUARED

    @property
    def is_costly(self) -> bool:
        """Whether a fit at every row is out of the question."""
        return isinstance(self.model, Network | Estimator)

    @property
    def is_searched(self) -> bool:
        """Whether a fit can go wrong, so that its sweep reports `Trouble`."""
        return self.is_costly or self.loss != SQUARED

    @property
    def intercept(self) -> bool:
        return not isinstance(self.model, Linear) or self.model.intercept

    @property
    def settings(self) -> dict[str, np.ndarray]:
        """Columns with one entry for each setting. NaN is ``"auto"``."""
        model = self.model
        if isinstance(model, Linear):
            return self.penalties._asdict()
        if isinstance(model, Network):
            return model.settings(self.seed)
        return model.settings if isinstance(model, Basis) else {}

    @property
    def count(self) -> int:
        return len(next(iter(self.settings.values()), [0]))

    @property
    def penalties(self) -> Penalties:
        return self.chosen or (self.model if isinstance(self.model, Linear) else Linear()).penalties

    def first(self) -> "Method":
        """With its first setting alone."""
        if isinstance(self.model, Basis | Network):
            return replace(self, model=self.model.first(), seed=self.seed[:1])
        return replace(self, chosen=self.penalties.first)

    def engine_name(self, engine: Engine) -> str:
        """What makes the fits."""
        searched = self.loss.form is None and not self.is_costly
        if isinstance(self.model, Estimator):
            return engine.name
        if self.loss != SQUARED and not self.is_costly:
            engine = host_of(engine)
        return named(engine, "xla" if searched or isinstance(self.model, Network) else None)

    def is_capped(self, family: Family) -> bool:
        """Whether a family is fitted from rows, so that ``max_rows`` binds it."""
        return self.is_searched or is_refitted(family)

    def sweep(
        self,
        weights: Weights,
        feed: Feed,
        engine: Engine,
        paced: tuple[Unit, Penalties] | None = None,
    ) -> Learner:
        model, fading = self.model, AgeWeights(weights, feed.clock, feed.max_rows)
        intercept = self.intercept
        if not feed.features and (not intercept or isinstance(model, Estimator)):
            raise InputError(
                "An estimator needs features; give X."
                if intercept
                else "There are no features and no intercept, so nothing to fit; give one."
            )

        def linear(penalties: Penalties, columns: int, only: Integers | None = None) -> Learner:
            shared = penalties, intercept, columns, engine
            if self.loss != SQUARED:
                return ConvexLearner(fading, *shared, self.loss, self.patience, only)
            return LeastSquaresLearner(
                weights,
                *shared,
                clock=feed.clock,
                max_rows=feed.max_rows,
                weighted=feed.weighted or only is not None,
                one_design=feed.one_design and only is None,
                design=feed.design,
                paced=paced,
                only=only,
            )

        if isinstance(model, Basis):
            if self.loss == SQUARED:  # Its sizes must not follow a cap that binds only profiles.
                fading = AgeWeights(weights, feed.clock, None)
            return BasisLearner(model, fading, feed.features, linear, feed.first_rows, self.loss)
        if isinstance(model, Network):
            return NetworkLearner(
                model, fading, feed.features, self.loss, self.seed, devices_of(engine)
            )
        if isinstance(model, Estimator):
            return EstimatorLearner(
                model, fading, feed.features, self.seed[0], feed.names, self.loss
            )
        return linear(self.penalties, feed.features)


def _model(given: Any, loss: Loss) -> Model:
    if given is None or isinstance(given, Model):
        return given or Linear()
    if not isinstance(given, str):
        return as_network(given) or Estimator(given)
    name, colon, size = given.strip().lower().partition(":")
    if name in KINDS and (size.isdecimal() or not colon):
        return Basis(name, int(size) if size else "auto")
    if colon or name not in NAMES:
        raise InputError(
            f"model is {given!r:.60}; choose from {', '.join(NAMES)}. A basis may have a size, as "
            "in spline:8."
        )
    return {"linear": Linear, "mlp": MLP}.get(name, lambda: boosted_trees(loss))()
