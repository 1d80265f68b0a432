"""river's online regressors, each told a row's target only once the delay has passed."""

from collections.abc import Callable
from functools import partial

import numpy as np
from river import base, linear_model, optim, preprocessing, tree
from threadpoolctl import threadpool_limits

from jwerm.common.arrays import Reals


def _standardised(model: base.Regressor) -> base.Regressor:
    return preprocessing.StandardScaler() | preprocessing.TargetStandardScaler(model)


def _gradient_descent() -> base.Regressor:
    # river's default, a fixed step, diverges on outlying features.
    return linear_model.LinearRegression(optim.AdaGrad(0.1), intercept_lr=0.1)


def _bayesian(smoothing: float | None) -> base.Regressor:
    # Both priors are weak: alpha is the first precision, and smoothing makes each row lighter.
    # A wider covariance loses digits in river's rank-one updates when features are large.
    alpha = 1e-4 if smoothing is None else 1e-6
    return linear_model.BayesianLinearRegression(alpha=alpha, smoothing=smoothing)


def _tree() -> base.Regressor:
    return tree.HoeffdingAdaptiveTreeRegressor(leaf_model=_gradient_descent(), seed=0)


MODELS: dict[str, Callable[[], base.Regressor]] = {
    "river linear": lambda: _standardised(_gradient_descent()),
    "river Bayes": partial(_bayesian, None),
    "river Bayes 0.999": partial(_bayesian, 0.999),
    "river Bayes 0.99": partial(_bayesian, 0.99),
    "river tree": lambda: _standardised(_tree()),
}


def forecast(name: str, X: Reals, y: Reals, delay: int) -> Reals:
    model, forecasts = MODELS[name](), np.full(len(y), np.nan)
    if isinstance(model, linear_model.BayesianLinearRegression):
        X = np.column_stack([np.ones(len(y)), X])
    rows, targets = [dict(enumerate(row)) for row in X.tolist()], y.tolist()
    with threadpool_limits(1):
        for row in range(delay, len(y)):
            model.learn_one(rows[row - delay], targets[row - delay])
            forecasts[row] = model.predict_one(rows[row])
    return forecasts
