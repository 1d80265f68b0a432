"""The user's own estimator, and how to hand it weights."""

import inspect
from functools import partial
from importlib.util import find_spec

from jwerm.common.checks import count, flag
from jwerm.errors import InputError
from jwerm.losses import SQUARED, Logistic, Loss
from jwerm.models.estimator.learner import EstimatorLearner
from jwerm.models.estimator.worker import EstimatorJob, EstimatorLike
from jwerm.models.learner import Learner
from jwerm.models.model import Model, Setup
from jwerm.weights import Weights


class Estimator(Model):
    """Any estimator whose ``fit`` takes ``sample_weight``, with settings for running it.

    An estimator that is passed as ``model`` by itself gets the default settings. It is copied for
    each fit and never changed. It is given the rows that carry weight, with weights that sum to
    their n_eff.

    Args:
        estimator: A regressor, a classifier of 0 and 1, or a pipeline that ends in one.
        jobs: How many fits to run at once. By default, one for each core once a run proves long.
        signed: Whether it is right under negative weights. Few are, and most do not say so.
        linear: Whether its ``coef_`` and ``intercept_`` are its coefficients. scikit-learn's own
            linear models are recognised without this.
    """

    is_costly = keeps_objects = judges_cadences = True

    def __init__(
        self,
        estimator: EstimatorLike,
        *,
        jobs: int | None = None,
        signed: bool = False,
        linear: bool = False,
    ) -> None:
        if isinstance(estimator, type) or not all(
            hasattr(type(estimator), method) for method in ("fit", "predict")
        ):
            raise InputError(
                f"model is {estimator!r:.60}; give an instance such as jwerm.Linear(), "
                "jwerm.Basis() or jwerm.MLP(), a flax module, or an estimator with fit and predict."
            )
        self.estimator = estimator
        self.signed = flag("signed", signed)
        self.linear = flag("linear", linear)
        self._keyword = _weights_keyword(estimator)
        if jobs not in (None, -1):
            jobs = count("jobs", jobs, "1 or more, or -1 for all cores")
        self.jobs = jobs

    @property
    def has_coefficients(self) -> bool:  # ty: ignore[incompatible-property-override]
        from jwerm.models.estimator.linear import is_linear

        return self.linear or is_linear(self.estimator)

    @property
    def gives_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    @property
    def classifies(self) -> bool:
        from sklearn.base import BaseEstimator, is_classifier

        has_tags = isinstance(self.estimator, BaseEstimator)
        return self.gives_probabilities or (has_tags and is_classifier(self.estimator))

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
        return EstimatorLearner(
            job, weights, setup, signed=self.signed, jobs=self.jobs, linear=self.has_coefficients
        )

    def job(self, seed: int, names: tuple[str, ...] | None, loss: Loss) -> EstimatorJob:
        """Prepare a copy of the estimator for fitting.

        Args:
            seed: For whatever in it has no ``random_state`` of its own.
            names: The features' names, if they have any.
            loss: The loss that the run trains on.
        """
        from sklearn import clone

        from jwerm.models.estimator.weighted_pipeline import weight_inner_pipelines

        estimator = clone(self.estimator, safe=False)
        parameters = {}
        if hasattr(estimator, "set_params"):
            weight_inner_pipelines(estimator)
            parameters = estimator.get_params()
        parts = [estimator, *parameters.values()]
        for part in filter(_logs_unasked, parts):
            part.set_params(verbose=-1)
        if defaults := _repeatable_defaults(estimator, parameters, seed):
            estimator.set_params(**defaults)
        takes_frame = _is_from_sklearn(estimator) and find_spec("pandas") is not None
        return EstimatorJob(
            estimator,
            keyword=self._keyword,
            classifies=self.classifies,
            predicts_counts=loss.predicts_counts,
            penalises_rows=any(map(_is_sgd, parts)),
            seed=seed,
            names=names if takes_frame else None,
        )

    def __repr__(self) -> str:
        return f"Estimator({self.estimator!r}, jobs={self.jobs}, signed={self.signed})"


def boosted_trees(loss: Loss) -> Estimator:
    """Make scikit-learn's gradient-boosted trees for a loss.

    Early stopping is off, for it would hold out a random tenth of a long history.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    regressor = partial(HistGradientBoostingRegressor, early_stopping=False)
    if loss.predicts_probability:
        return Estimator(HistGradientBoostingClassifier(early_stopping=False))
    if loss.aims_at is not None:
        return Estimator(regressor("quantile", quantile=loss.aims_at))
    names = {"squared": "squared_error", "absolute": "absolute_error", "poisson": "poisson"}
    names["gamma"] = "gamma"
    if loss.kind not in names:
        raise InputError(
            f"The trees cannot be trained on the loss {loss.name}; choose squared, absolute, "
            "logistic, pinball, poisson or gamma."
        )
    return Estimator(regressor(names[loss.kind]))


def _repeatable_defaults(
    estimator: EstimatorLike, parameters: dict[str, object], seed: int
) -> dict[str, int]:
    """Choose a seed and one thread for each part whose user has left those open."""
    defaults = {}
    for key, value in parameters.items():
        if value is not None:
            continue
        owner, _, name = key.rpartition("__")
        if name == "random_state":
            defaults[key] = seed
        # To scikit-learn's own, no number of jobs means one, and some object to being told.
        elif name == "n_jobs" and not _is_from_sklearn(parameters.get(owner, estimator)):
            defaults[key] = 1
    return defaults


def _is_from_sklearn(part: object) -> bool:
    return type(part).__module__.startswith("sklearn.")


def _is_sgd(part: object) -> bool:
    return any(base.__name__ == "BaseSGD" for base in type(part).__mro__)


def _logs_unasked(part: object) -> bool:
    """Whether it is LightGBM's, which prints at every fit unless told how verbose to be."""
    is_lightgbm = any(base.__module__.split(".")[0] == "lightgbm" for base in type(part).__mro__)
    if not is_lightgbm or not hasattr(part, "get_params"):
        return False
    return {"verbose", "verbosity"}.isdisjoint(vars(part))


def _weights_keyword(estimator: EstimatorLike) -> str:
    """Name the argument of ``fit`` that takes the weights.

    A pipeline hands them to its last step, and a wrapper to what it wraps.
    """
    steps = getattr(estimator, "steps", None)
    if isinstance(steps, list):
        name, last_step = steps[-1]
        return f"{name}__{_weights_keyword(last_step)}"
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        wrapped = [getattr(estimator, name, None) for name in ("estimator", "regressor")]
        members = [model for _, model in getattr(estimator, "estimators", None) or ()]
        keywords = [_weights_keyword(model) for model in wrapped + members if hasattr(model, "fit")]
        # An ensemble gives one keyword to all its members, whose pipelines are made to take it.
        return keywords[0] if keywords and not members else "sample_weight"
    raise InputError(
        f"The fit method of {type(estimator).__name__} takes no sample_weight, so it cannot "
        "forget; choose an estimator whose fit does."
    )
