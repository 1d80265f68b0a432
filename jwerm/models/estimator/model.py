"""The user's own estimator, and how to hand it weights."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

from jwerm.common.checks import count, flag
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Logistic, Loss
from jwerm.models.estimator.learner import EstimatorLearner
from jwerm.models.estimator.worker import Job
from jwerm.models.learner import Learner
from jwerm.models.model import Model, Setup
from jwerm.weights import Weights


class Regressor(Protocol):
    """An estimator by scikit-learn's conventions."""

    @property
    def fit(self) -> Callable[..., object]: ...

    @property
    def predict(self) -> Callable[..., object]: ...


class Estimator(Model):
    """Settings for anything whose ``fit`` takes ``sample_weight``. A bare one gets the defaults.

    The estimator is copied for each fit and never changed. It is given the rows that carry weight,
    with weights that sum to their n_eff.

    Args:
        estimator: A regressor, a classifier of 0 and 1, or a pipeline that ends in one.
        jobs: How many fits to run at once. By default, one for each core once a run proves long.
        signed: Whether it is right under negative weights. Few are, and most do not say so.
    """

    is_costly = keeps_objects = judges_cadences = True

    def __init__(
        self, estimator: Regressor, *, jobs: int | None = None, signed: bool = False
    ) -> None:
        if isinstance(estimator, type) or not all(
            hasattr(type(estimator), method) for method in ("fit", "predict")
        ):
            raise InputError(
                f"model is {estimator!r:.60}; give an instance such as jwerm.Linear(), "
                "jwerm.Basis() or jwerm.MLP(), a flax module, or an estimator with fit and predict."
            )
        signed = flag("signed", signed)
        self.estimator, self.signed, self._keyword = estimator, signed, _keyword(estimator)
        self.jobs = (
            jobs if jobs in (None, -1) else count("jobs", jobs, "1 or more, or -1 for all cores")
        )

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    @property
    def classifies(self) -> bool:
        from sklearn.base import BaseEstimator, is_classifier

        known = isinstance(self.estimator, BaseEstimator)
        return self.gives_probabilities or (known and is_classifier(self.estimator))

    def checked_loss(self, loss: Loss | None) -> Loss:
        if loss is None:
            return Logistic() if self.gives_probabilities else SQUARED
        if loss.predicts_probability and not self.gives_probabilities:
            raise InputError(
                f"The logistic loss needs probabilities, and {type(self.estimator).__name__} has "
                "no predict_proba; choose a classifier that has, or another loss."
            )
        return loss

    def is_searched(self, loss: Loss) -> bool:
        return True

    def learner(self, weights: Weights, setup: Setup) -> Learner:
        if not setup.features:
            raise InputError("An estimator needs features; give X.")
        job = self.job(setup.seeds[0], setup.names, setup.loss)
        return EstimatorLearner(job, weights, setup, signed=self.signed, jobs=self.jobs)

    def job(self, seed: int, names: tuple[str, ...] | None, loss: Loss) -> Job:
        """With a seed, one thread and no log, wherever the user has left those open."""
        from sklearn import clone

        from jwerm.models.estimator.weighted_pipeline import weight_inner_pipelines

        estimator, given = clone(self.estimator, safe=False), {}
        if hasattr(estimator, "set_params"):
            weight_inner_pipelines(estimator)
            given = estimator.get_params()
        for part in estimator, *given.values():
            if _logs_unasked(part):
                part.set_params(verbose=-1)
        for key in (key for key, value in given.items() if value is None):
            owner, _, name = key.rpartition("__")
            # To scikit-learn's own, no number of jobs means one, and some object to being told.
            foreign = not type(given.get(owner, estimator)).__module__.startswith("sklearn.")
            if name == "random_state" or (name == "n_jobs" and foreign):
                estimator.set_params(**{key: seed if name == "random_state" else 1})
        by_name = type(estimator).__module__.startswith("sklearn.") and find_spec("pandas")
        names = names if by_name else None
        kinds = (kind for part in (estimator, *given.values()) for kind in type(part).__mro__)
        by_sgd = any(kind.__name__ == "BaseSGD" for kind in kinds)
        counts = loss.predicts_counts
        return Job(estimator, self._keyword, self.classifies, counts, by_sgd, seed, names)

    def __repr__(self) -> str:
        return f"Estimator({self.estimator!r}, jobs={self.jobs}, signed={self.signed})"


def boosted_trees(loss: Loss) -> Estimator:
    """scikit-learn's. Early stopping would hold out a random tenth of a long history."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    regressor = partial(HistGradientBoostingRegressor, early_stopping=False)
    if loss.predicts_probability:
        return Estimator(HistGradientBoostingClassifier(early_stopping=False))
    if loss.aims_at is not None:
        return Estimator(regressor("quantile", quantile=loss.aims_at))
    names = {"squared": "squared_error", "absolute": "absolute_error", "poisson": "poisson"}
    if loss.kind not in names:
        raise InputError(
            f"The trees cannot be trained on the loss {loss.name}; choose squared, absolute, "
            "logistic, pinball or poisson."
        )
    return Estimator(regressor(names[loss.kind]))


def _logs_unasked(part: object) -> bool:
    """LightGBM writes to standard output at every fit, unless one of two settings is given."""
    packages = {kind.__module__.partition(".")[0] for kind in type(part).__mro__}
    if "lightgbm" not in packages or not hasattr(part, "get_params"):
        return False
    return {"verbose", "verbosity"}.isdisjoint(vars(part))


def _keyword(estimator: Any) -> str:
    """A pipeline hands weights to its last step, and a wrapper to what it wraps."""
    if isinstance(steps := getattr(estimator, "steps", None), list):
        return f"{steps[-1][0]}__{_keyword(steps[-1][1])}"
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        inner = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
        members = [model for _, model in getattr(estimator, "estimators", None) or ()]
        keywords = [_keyword(model) for model in inner + members if hasattr(model, "fit")]
        # An ensemble gives one keyword to all its members, whose pipelines are made to take it.
        return keywords[0] if keywords and not members else "sample_weight"
    raise InputError(
        f"The fit method of {type(estimator).__name__} takes no sample_weight, so it cannot "
        "forget; choose an estimator whose fit does."
    )
