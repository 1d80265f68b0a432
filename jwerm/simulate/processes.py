"""A regression whose truth, inputs and noise may each drift, and an autoregression."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from scipy import linalg

from jwerm.common.arrays import Flags, Reals, jax_settings
from jwerm.common.checks import choice, count, integer, not_negative, number, numbers, whole
from jwerm.common.resources import require_room
from jwerm.errors import InputError
from jwerm.simulate import gaussian
from jwerm.simulate.drift import Drift, directions
from jwerm.simulate.laws import CentredGaussian, Normal, Uniform
from jwerm.simulate.sample import Sample
from jwerm.simulate.shapes import Plane, Waves
from jwerm.simulate.streams import generators
from jwerm.theory.mixing import MixingLike, as_mixing

OverTime: TypeAlias = ArrayLike | Callable[[float], ArrayLike]
"""A value for all rows, one for each row and the next, or a function of the time from 0 to 1."""

_LagState: TypeAlias = tuple[Float[Array, "replicates lags"], Float[Array, "lags lags"]]

_INPUTS = {"uniform": Uniform, "normal": Normal}
_MOST_LAGS = 30


def regression(
    rows: int,
    features: int = 4,
    *,
    drift: Drift | Sequence[Drift] | None = None,
    smoothness: float | None = None,
    signal: float = 1,
    noise: OverTime = 1,
    inputs: str = "uniform",
    shift: OverTime = 0,
    mixing: MixingLike | None = None,
    replicates: int | Sequence[int] = 1,
    seed: int = 0,
) -> Sample:
    """Draw ``y_t = h_t(x_t) + noise_t * e_t``, with standard normal ``e``.

    Args:
        rows: The number of rows in each replicate.
        features: The number of features. With 0, ``h`` is only a level.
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
        seed: The seed of the random numbers.

    Example:
        >>> from jwerm import Window
        >>> from jwerm.simulate import Breaks
        >>> sample = regression(1000, drift=Breaks(at=900, size=2), replicates=50)
        >>> sample.errors(Window([100, 200])).drift.mean(axis=0).round(2).tolist()
        [0.0, 1.0]
    """
    rows = count("rows", rows)
    features = integer("features", features, 0, 1000)
    chosen = _replicates(replicates, rows, features)
    seed = integer("seed", seed, 0, 2**53)
    signal = not_negative("signal", signal)
    deviations = _over_time("noise", noise, rows, lambda v: (v >= 0) & (v < 1e30), "of 0 or more")
    inputs = choice("inputs", inputs, _INPUTS)
    shifts = _over_time("shift", shift, rows, lambda v: np.abs(v) <= 100, "from -100 to 100")
    if not (callable(shift) or np.ndim(shift)):
        shifts = shifts * np.linspace(0, 1, rows + 1)
    law = _INPUTS[inputs](shifts)
    if smoothness is not None:
        remedy = "a positive number, or None for a linear truth"
        smoothness = number("smoothness", smoothness, lambda s: (s > 0) & (s < 1e3), remedy)
        if not 1 <= features <= 100:
            raise InputError(f"features is {features}; give a smooth truth from 1 to 100.")
    dimension = 1 + features if smoothness is None else 2
    paths = [part.path(rows, dimension) for part in _drifts(drift)]
    if mixing is None:
        draw = gaussian.independent(rows)
    else:
        draw = gaussian.correlated(rows, as_mixing("mixing", mixing))

    X = np.empty((len(chosen), rows, features))
    truth, y = np.empty((2, len(chosen), rows))
    coefficients = np.empty((len(chosen), rows + 1 if paths else 1, dimension))
    shapes = []
    for i, replicate in enumerate(chosen):
        for_inputs, for_noise, for_truth, *for_drift = generators(seed, replicate, 3 + len(paths))
        if smoothness is None:
            shapes.append(Plane(features, law.centre, law.spread))
            coordinates = signal * directions(for_truth, 1, dimension)
        else:
            shapes.append(Waves(for_truth, features, smoothness, law.to_cube))
            coordinates = np.array([[signal, 0]])
        for draw_path, rng in zip(paths, for_drift, strict=True):
            coordinates = coordinates + draw_path(rng)
        coefficients[i] = coordinates @ shapes[i].orthonormal()
        X[i] = law.from_normal(draw(for_inputs, features).T, slice(rows))
        truth[i] = np.einsum("tk,tk->t", shapes[i](X[i]), coefficients[i, :rows])
        y[i] = truth[i] + deviations[:-1] * draw(for_noise, 1)[0]
    coefficients = np.broadcast_to(coefficients, (len(chosen), rows + 1, dimension))
    return Sample(X, y, truth, deviations, coefficients, shapes, law, seed)


def autoregression(
    rows: int,
    coefficients: OverTime,
    *,
    noise: OverTime = 1,
    replicates: int | Sequence[int] = 1,
    seed: int = 0,
) -> Sample:
    """Draw ``y_t = sum_j coefficients_tj * y_(t - j) + noise_t * e_t``. The features are the lags.

    The series starts in the stationary law of row 0.

    Args:
        rows: The number of rows in each replicate.
        coefficients: One for each lag, the nearest first; an array with such a row for each of
            ``rows + 1`` rows; or a function from the time, 0 to 1, to such a row.
        noise: The standard deviation: a number, one for each of ``rows + 1`` rows, or a function
            of the time.
        replicates: How many, or a list or range of their numbers, as in `regression`.
        seed: The seed of the random numbers.
    """
    rows = count("rows", rows)
    slopes = _lag_coefficients(coefficients, rows)
    lags = slopes.shape[1]
    chosen = _replicates(replicates, rows, lags)
    seed = integer("seed", seed, 0, 2**53)
    deviations = _over_time("noise", noise, rows, lambda v: (v > 1e-30) & (v < 1e30), "above 0")
    transitions = _companion_matrices(slopes)
    for_noise = [generators(seed, replicate, 2)[1] for replicate in chosen]
    shocks = np.array([rng.standard_normal(lags + rows + 1) for rng in for_noise])

    states, covariances = _run_autoregression(transitions, deviations, shocks)
    if (exploded := np.flatnonzero(~(covariances[:, 0, 0] < 1e80))).size:
        raise InputError(
            f"The series explodes by row {exploded[0]:,}; let coefficients change slowly."
        )
    X = np.ascontiguousarray(states[:-1].swapaxes(0, 1))
    y = np.ascontiguousarray(states[1:, :, 0].T)
    truth = np.einsum("rtj,tj->rt", X, slopes[:-1])
    with_intercept = np.pad(slopes, [(0, 0), (1, 0)])
    by_replicate = np.broadcast_to(with_intercept, (len(chosen), rows + 1, 1 + lags))
    shapes = [Plane(lags)] * len(chosen)
    return Sample(X, y, truth, deviations, by_replicate, shapes, CentredGaussian(covariances), seed)


def _companion_matrices(
    slopes: Float[np.ndarray, "rows+1 lags"],
) -> Float[np.ndarray, "rows+1 lags lags"]:
    """Give the matrix that moves the lags on at each row. Refuse one that is not stationary."""
    matrices = np.tile(np.eye(slopes.shape[1], k=-1), (len(slopes), 1, 1))
    matrices[:, 0] = slopes
    changed = np.flatnonzero(np.r_[True, np.diff(slopes, axis=0).any(axis=1)])
    radius = np.abs(np.linalg.eigvals(matrices[changed])).max(axis=1)
    if (bad := changed[radius > 1 - 1e-9]).size:
        raise InputError(
            f"coefficients is {slopes[bad[0]].tolist()} at row {bad[0]:,}, which is not "
            "stationary; give smaller ones."
        )
    return matrices


def _run_autoregression(
    transitions: Float[np.ndarray, "rows+1 lags lags"],
    deviations: Float[np.ndarray, " rows+1"],
    shocks: Float[np.ndarray, "replicates lags+rows+1"],
) -> tuple[Float[np.ndarray, "rows+1 replicates lags"], Float[np.ndarray, "rows+1 lags lags"]]:
    """Give the lags at each row, and their covariance. The first shocks draw the start."""
    lags = transitions.shape[-1]
    newest = np.eye(lags)[0]
    stationary = linalg.solve_discrete_lyapunov(
        transitions[0], np.diag(newest) * deviations[0] ** 2
    )

    def advance(state: _LagState, row: tuple[Array, Array, Array]) -> tuple[_LagState, _LagState]:
        X, covariance = state
        transition, deviation, shock = row
        covariance = transition @ covariance @ transition.T + jnp.diag(newest) * deviation**2
        X = X @ transition.T + deviation * jnp.outer(shock, newest)
        return (X, covariance), state

    with jax_settings():
        start = shocks[:, :lags] @ np.linalg.cholesky(stationary).T, stationary
        by_row = transitions, deviations, shocks[:, lags:].T
        _, (states, covariances) = jax.lax.scan(advance, *jax.device_put((start, by_row)))
        return np.asarray(states), np.asarray(covariances)


def _replicates(replicates: int | Sequence[int], rows: int, features: int) -> Sequence[int]:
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


def _drifts(drift: object) -> list[Drift]:
    if drift is None:
        return []
    given = drift if isinstance(drift, list | tuple) else [drift]
    parts = [part for part in given if isinstance(part, Drift)]
    if len(parts) < len(given):
        raise InputError(
            f"drift is {drift!r:.60}; give Smooth, RandomWalk, Breaks or Regimes from "
            "jwerm.simulate, or a list of them."
        )
    return parts


def _at_each_time(given: OverTime, rows: int) -> ArrayLike | list[ArrayLike]:
    if not callable(given):
        return given
    function = cast(Callable[[float], ArrayLike], given)
    return [function(time) for time in np.linspace(0, 1, rows + 1)]


def _over_time(
    name: str, given: OverTime, rows: int, valid: Callable[[Reals], Flags], remedy: str
) -> Float[np.ndarray, " rows+1"]:
    """Check a value for each row and for the next."""
    values = _at_each_time(given, rows)
    path = numbers(name, values, valid, f"finite numbers {remedy}")
    if path.shape not in ((), (rows + 1,)):
        raise InputError(
            f"{name} has {path.size:,} values; give {rows + 1:,}, one for each row and the next."
        )
    return np.broadcast_to(path, rows + 1)


def _lag_coefficients(given: OverTime, rows: int) -> Float[np.ndarray, "rows+1 lags"]:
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
