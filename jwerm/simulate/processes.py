"""A regression whose truth, inputs and noise may each drift, and an autoregression."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from jwerm.common.arrays import Flags, Reals, jax_settings
from jwerm.common.checks import choice, count, integer, not_negative, number, numbers, whole
from jwerm.common.resources import require_room
from jwerm.errors import InputError
from jwerm.simulate import gaussian
from jwerm.simulate.drift import Drift, directions
from jwerm.simulate.laws import Lags, Normal, Uniform
from jwerm.simulate.sample import Sample
from jwerm.simulate.shapes import Plane, Waves
from jwerm.simulate.streams import generators
from jwerm.theory.mixing import as_mixing

_INPUTS = {"uniform": Uniform, "normal": Normal}
_MOST_LAGS = 30


def regression(
    rows: int,
    features: int = 4,
    *,
    drift: Drift | Sequence[Drift] | None = None,
    smoothness: float | None = None,
    signal: float = 1,
    noise: Any = 1,
    inputs: str = "uniform",
    shift: Any = 0,
    mixing: Any = None,
    replicates: int | Sequence[int] = 1,
    seed: int = 0,
) -> Sample:
    """Draw ``y_t = h_t(x_t) + noise_t * e_t``, with standard normal ``e``.

    Args:
        features: 0 leaves a level alone.
        drift: How ``h`` moves. The paths of a list are added.
        smoothness: None makes ``h`` linear. A number ``s`` makes it a sum of waves whose height
            falls as frequency to the power ``-s``, so that it has about ``s`` derivatives.
        signal: The L2 norm of ``h`` at row 0.
        noise: The standard deviation: a number, one for each of ``rows + 1`` rows, or a function
            of the time as it runs from 0 to 1.
        inputs: ``"uniform"`` on the unit cube, or standard ``"normal"``.
        shift: Covariate shift: each feature's density is multiplied by ``exp(shift * z)`` at the
            standard score ``z``, which moves a normal's mean by ``shift``. A number is reached
            evenly from 0; an array or a function is read as for ``noise``.
        mixing: A profile from ``jwerm.theory``. The inputs and the noise are then driven by
            Gaussian sequences with this autocorrelation, so it is their rho-mixing coefficient.
        replicates: How many, or a list or range of their numbers. A replicate depends on its
            number and the seed, and not on which others are drawn.

    Example:
        >>> from jwerm import Window
        >>> from jwerm.simulate import Breaks
        >>> sample = regression(1000, drift=Breaks(at=900, size=2), replicates=50)
        >>> sample.errors(Window([100, 200])).drift.mean(axis=0).round(2).tolist()
        [0.0, 1.0]
    """
    rows = count("rows", rows)
    features = integer("features", features, 0, 1000)
    chosen, seed = _replicates(replicates, rows, features), integer("seed", seed, 0, 2**53)
    signal = not_negative("signal", signal)
    noise = _over_time("noise", noise, rows, lambda v: (v >= 0) & (v < 1e30), "of 0 or more")
    inputs = choice("inputs", inputs, _INPUTS)
    path = _over_time("shift", shift, rows, lambda v: np.abs(v) <= 100, "from -100 to 100")
    if not (callable(shift) or np.ndim(shift)):
        path = path * np.linspace(0, 1, rows + 1)
    law = _INPUTS[inputs](path)
    if smoothness is not None:
        remedy = "a positive number, or None for a linear truth"
        smoothness = number("smoothness", smoothness, lambda s: (s > 0) & (s < 1e3), remedy)
        if not 1 <= features <= 100:
            raise InputError(f"features is {features}; give a smooth truth from 1 to 100.")
    dimension = 1 + features if smoothness is None else 2
    paths = [part.path(rows, dimension) for part in _drifts(drift)]
    draw = (
        gaussian.independent(rows)
        if mixing is None
        else gaussian.correlated(rows, as_mixing("mixing", mixing))
    )

    X, (truth, y) = np.empty((len(chosen), rows, features)), np.empty((2, len(chosen), rows))
    coefficients, shapes = np.empty((len(chosen), rows + 1 if paths else 1, dimension)), []
    for i, replicate in enumerate(chosen):
        for_inputs, for_noise, for_truth, *for_drift = generators(seed, replicate, 3 + len(paths))
        if smoothness is None:
            shapes.append(Plane(features, law.centre, law.spread))
            place = signal * directions(for_truth, 1, dimension)
        else:
            shapes.append(Waves(for_truth, features, smoothness, law.to_cube))
            place = np.array([[signal, 0]])
        for walk, rng in zip(paths, for_drift, strict=True):
            place = place + walk(rng)
        coefficients[i] = place @ shapes[i].orthonormal()
        normal = draw(for_inputs, features).T
        X[i] = law.from_normal(normal, slice(rows))
        truth[i] = np.einsum("tk,tk->t", shapes[i](X[i]), coefficients[i, :rows])
        y[i] = truth[i] + noise[:-1] * draw(for_noise, 1)[0]
    coefficients = np.broadcast_to(coefficients, (len(chosen), rows + 1, dimension))
    return Sample(X, y, truth, noise, coefficients, shapes, law, seed)


def autoregression(
    rows: int,
    coefficients: Any,
    *,
    noise: Any = 1,
    replicates: int | Sequence[int] = 1,
    seed: int = 0,
) -> Sample:
    """Draw ``y_t = sum_j coefficients_tj * y_(t - j) + noise_t * e_t``. The features are the lags.

    The series starts in the stationary law of row 0. The other arguments are those of
    :func:`regression`.

    Args:
        coefficients: One for each lag, the nearest first; an array with such a row for each of
            ``rows + 1`` rows; or a function from the time, 0 to 1, to such a row.
    """
    rows = count("rows", rows)
    slopes = _lag_coefficients(coefficients, rows)
    lags = slopes.shape[1]
    chosen, seed = _replicates(replicates, rows, lags), integer("seed", seed, 0, 2**53)
    noise = _over_time("noise", noise, rows, lambda v: (v > 1e-30) & (v < 1e30), "above 0")
    steps = np.tile(np.eye(lags, k=-1), (rows + 1, 1, 1))
    steps[:, 0] = slopes
    changed = np.flatnonzero(np.r_[True, np.diff(slopes, axis=0).any(axis=1)])
    if (wild := changed[np.abs(np.linalg.eigvals(steps[changed])).max(axis=1) > 1 - 1e-9]).size:
        raise InputError(
            f"coefficients is {slopes[wild[0]].tolist()} at row {wild[0]:,}, which is not "
            "stationary; give smaller ones."
        )
    first = np.eye(lags)[0]
    spread = linalg.solve_discrete_lyapunov(steps[0], np.diag(first) * noise[0] ** 2)
    shocks = np.array([generators(seed, n, 2)[1].standard_normal(lags + rows + 1) for n in chosen])

    def advance(now: Any, row: Any) -> Any:
        (X, covariance), (step, scale, shock) = now, row
        covariance = step @ covariance @ step.T + jnp.diag(first) * scale**2
        return (X @ step.T + scale * jnp.outer(shock, first), covariance), now

    with jax_settings():
        start = shocks[:, :lags] @ np.linalg.cholesky(spread).T, spread
        X, spreads = map(
            np.asarray, jax.lax.scan(advance, start, (steps, noise, shocks[:, lags:].T))[1]
        )
    if (wild := np.flatnonzero(~(spreads[:, 0, 0] < 1e80))).size:
        raise InputError(f"The series explodes by row {wild[0]:,}; let coefficients change slowly.")
    X, y = np.ascontiguousarray(X[:-1].swapaxes(0, 1)), np.ascontiguousarray(X[1:, :, 0].T)
    truth = np.einsum("rtj,tj->rt", X, slopes[:-1])
    full = np.broadcast_to(np.pad(slopes, [(0, 0), (1, 0)]), (len(chosen), rows + 1, 1 + lags))
    return Sample(X, y, truth, noise, full, [Plane(lags)] * len(chosen), Lags(spreads), seed)


def _replicates(replicates: Any, rows: int, features: int) -> Sequence[int]:
    if isinstance(replicates, Sequence) or np.ndim(replicates):
        found = numbers("replicates", replicates, whole(0, 2**32 - 1), "whole numbers from 0", 1)
        chosen = found.astype(np.int64).tolist()
    else:
        chosen = range(count("replicates", replicates, "1 or more, or a list of their numbers"))
    require_room(
        8 * rows * (2 * features + 3) * (len(chosen) + 4),
        f"{len(chosen):,} replicates of {rows:,} rows",
        "draw a few at a time, as with replicates=range(100, 200)",
    )
    return chosen


def _drifts(drift: Any) -> Sequence[Drift]:
    parts = [] if drift is None else drift if isinstance(drift, list | tuple) else [drift]
    if not all(isinstance(part, Drift) for part in parts):
        raise InputError(
            f"drift is {drift!r:.60}; give Smooth, RandomWalk, Breaks or Regimes from "
            "jwerm.simulate, or a list of them."
        )
    return parts


def _at_each_time(given: Any, rows: int) -> Any:
    return [given(time) for time in np.linspace(0, 1, rows + 1)] if callable(given) else given


def _over_time(
    name: str, given: Any, rows: int, valid: Callable[[Reals], Flags], remedy: str
) -> Reals:
    """A value for each row and for the next."""
    values = _at_each_time(given, rows)
    path = numbers(name, values, valid, f"finite numbers {remedy}")
    if path.shape not in ((), (rows + 1,)):
        raise InputError(
            f"{name} has {path.size:,} values; give {rows + 1:,}, one for each row and the next."
        )
    return np.broadcast_to(path, rows + 1)


def _lag_coefficients(given: Any, rows: int) -> Reals:
    values = _at_each_time(given, rows)
    table = numbers("coefficients", values, np.isfinite, "finite numbers")
    if table.ndim == 1 and callable(given):
        table = table[:, None]  # One lag, over time.
    if table.shape == (rows + 1,):
        raise InputError(
            f"coefficients has {rows + 1:,} values, which may be lags or times; give shape "
            "(1, lags) or (rows + 1, 1)."
        )
    table = np.atleast_2d(table)
    if table.ndim > 2 or len(table) not in (1, rows + 1) or table.shape[1] > _MOST_LAGS:
        raise InputError(
            f"coefficients has shape {np.shape(table)}; give one for each of at most {_MOST_LAGS} "
            f"lags, or an array of shape ({rows + 1}, lags)."
        )
    return np.broadcast_to(table, (rows + 1, table.shape[1]))
