"""Two rivals that a user would pick: a Kalman filter fitted by likelihood, and LightGBM."""

import warnings

import numpy as np
from scipy.optimize import minimize

from jwerm.common.arrays import Reals

FIRST_FIT, GROWTH = 64, 1.25
LIKELIHOOD_ROWS = 1000
"""The filter's variances are fitted to at most so many of the latest rows."""


def kalman(X: Reals, y: Reals, delay: int) -> Reals:
    """statsmodels' filter of a wandering level and slopes, with an autoregressive error.

    Its variances and persistence are fitted afresh each time that the history grows eightfold.
    """
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    class Regression(MLEModel):
        def __init__(self, design: Reals, target: Reals) -> None:
            k = design.shape[1]
            super().__init__(target, k, initialization="approximate_diffuse", loglikelihood_burn=k)
            self.ssm.initial_variance = 100
            self["design"], self["selection"] = design.T[None].copy(), np.eye(k)

        def update(self, params: Reals, *_: object, **__: object) -> Reals:
            noise, level, error, slopes = np.exp(params[:4])
            self["obs_cov", 0, 0] = noise
            self["transition"] = np.diag([1, np.tanh(params[4]), *[1] * (self.k_states - 2)])
            self["state_cov"] = np.diag([level, error, *[slopes] * (self.k_states - 2)])
            return params

    forecast, known, params = (
        np.full(len(y), np.nan),
        FIRST_FIT // 2,
        np.array([-2, -6, -2, -9, 1.0]),
    )
    while known + delay <= len(y):
        end = min(8 * known + delay - 1, len(y))
        spreads = X[:known].std(axis=0)
        standard = (X[:end] - X[:known].mean(axis=0)) / np.where(spreads > 0, spreads, 1)
        design, unit = np.column_stack([np.ones((end, 2)), standard]), y[:known].std() or 1
        target = (y[:end] - y[:known].mean()) / unit
        latest = slice(max(known - LIKELIHOOD_ROWS, 0), known)
        past = Regression(design[latest], target[latest])
        bounds = [(-16, 2)] * 4 + [(0, 3)]
        params = minimize(lambda v, past=past: -past.loglike(v), params, bounds=bounds, tol=1e-4).x
        whole = Regression(design, target)
        whole.ssm.set_conserve_memory(memory_no_predicted_cov=True, memory_no_filtered_cov=True)
        states = whole.filter(params, return_ssm=True).filtered_state.T[known - 1 : end - delay]
        states[:, 1] *= np.tanh(params[4]) ** delay
        asked = slice(known + delay - 1, end)
        forecast[asked] = y[:known].mean() + unit * (states * design[asked]).sum(axis=1)
        known *= 8
    return _or_running_mean(forecast, y, delay)


def lightgbm(X: Reals, y: Reals, delay: int) -> Reals:
    """LightGBM's defaults, refitted each time that the history grows by a quarter."""
    from lightgbm import LGBMRegressor

    forecast, known = np.full(len(y), np.nan), FIRST_FIT
    while known + delay <= len(y):
        later = int(GROWTH * known)
        asked = slice(known + delay - 1, later + delay - 1)
        with warnings.catch_warnings(action="ignore"):
            fitted = LGBMRegressor(verbose=-1, n_jobs=1).fit(X[:known], y[:known])
            forecast[asked] = fitted.predict(X[asked])
        known = later
    return _or_running_mean(forecast, y, delay)


def _or_running_mean(forecast: Reals, y: Reals, delay: int) -> Reals:
    means = np.append(np.full(delay, np.nan), y.cumsum() / np.arange(1, len(y) + 1))[: len(y)]
    return np.where(np.isnan(forecast), means, forecast)
