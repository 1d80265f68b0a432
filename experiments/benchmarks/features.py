"""Each public feature that no other section times, on a small input and on one ten times as large.

The commands run in this process, so that importing does not hide their growth.
"""

import io
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import jwerm
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import Target, seconds
from jwerm import simulate, theory, transfer
from jwerm.cli.app import app

GRID = jwerm.Exponential(np.geomspace(32, 1024, 4)) + jwerm.Window([100, 400])
WINDOW = jwerm.Window(200)
LINEAR, QUADRATIC, CUBIC = 12, 120, 1200
"""Refitting from all rows at each row is quadratic, and so is a distance between each pair of
models. Clustering the models is cubic."""
REFITTED = 40
"""Under other losses, the default's baseline is refitted at every row up to 2,048, and then as its
rows grow by 1/2,048. So it reads 37 times as many rows in a history of 10,000 as of 1,000."""


class Feature(NamedTuple):
    name: str
    rows: int
    """Of the small input."""
    run: Callable[[Inputs], object]
    bound: int = LINEAR
    """On the time of the large input over that of the small."""


class Stretched(jwerm.CustomFamily):
    scale: jax.Array

    def __call__(self, age: jax.Array) -> jax.Array:
        return jnp.exp(-jnp.sqrt(age / self.scale[:, None]))


backtest = partial(jwerm.backtest, progress=False)
fit = partial(jwerm.fit, progress=False)
walk = partial(jwerm.walk_forward, progress=False)
rolling = partial(jwerm.rolling, weights=GRID, progress=False)
forecast = partial(jwerm.forecast, progress=False)
shared = partial(transfer.run, progress=False)


def _log_cosh(prediction: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.logaddexp(prediction - target, target - prediction)


def _entropy(logits: jax.Array, target: jax.Array) -> jax.Array:
    return -nn.log_softmax(logits)[target.astype(int)]


def _halves(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return frame[: len(frame) // 2], frame[len(frame) // 2 :]


def _resumed(
    live: jwerm.Forecaster | jwerm.MultiStepForecaster, frame: pd.DataFrame, folder: Path
) -> None:
    """Fit half the rows, save, load, and add the rest."""
    past, later = _halves(frame)
    live.fit(past, "y").save(folder / "state.npz", overwrite=True)
    type(live).load(folder / "state.npz").partial_fit(later, "y")


def _transfer_resumed(d: Inputs) -> None:
    past, later = _halves(d.homes)
    live = transfer.Forecaster().partial_fit(past, "y", time="time", series="home")
    live.save(d.folder / "state.npz", overwrite=True)
    type(live).load(d.folder / "state.npz").partial_fit(later, "y", time="time", series="home")


def _revised(d: Inputs) -> None:
    live = jwerm.Forecaster(time="time").fit(d.hourly, "y")
    live.partial_fit(d.hourly[-5:].assign(y=0.0), "y")


def _clusters(d: Inputs) -> np.ndarray:
    atlas = transfer.Atlas([transfer.components(X[:, 1:], X[:, 0], most=4) for X in d.windows])
    return transfer.cluster(transfer.affinity(atlas.distances))


def _rate(rows: int, hypotheses: theory.Hypotheses) -> theory.Rate:
    mixing, weights = theory.Geometric(0.5), theory.WeightClass(GRID, rows)
    return theory.smallest_rate(theory.Setting(weights, hypotheses, beta=mixing, rho=mixing))


def _bounds(d: Inputs) -> None:
    rate, drift = _rate(d.rows, theory.ScalarClass()), theory.smooth_drift(GRID, d.rows, 1e-4, 1)
    theory.out_of_sample(rate, drift), theory.best_memory(rate, drift, ratio=1)
    theory.closed_form_rate(rate.setting, "i")


def _drifts(d: Inputs) -> None:
    theory.drift_from_distances(GRID, abs(d.y)), theory.break_drift(GRID, d.rows, d.rows // 2, 1)
    theory.density_ratio(GRID, abs(d.X)), theory.variance_discrepancy(GRID, abs(d.y))


def _tail(d: Inputs) -> np.ndarray:
    mixing = theory.Polynomial(3)
    return theory.bernstein_tail(GRID, d.rows, 0.2, largest=1, variance=1, beta=mixing, rho=mixing)


def _command(line: str, *files: Path) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app([*line.split(), *map(str, files)], standalone_mode=False)


def _backtest_command(file: str, d: Inputs) -> None:
    _command("backtest --target y --json --out", d.folder / "out.csv", d.file(file, d.hourly))


def _updated(line: str, frames: list[pd.DataFrame], d: Inputs) -> None:
    """Update the state that a command saved from the first half of each table."""
    name = line.split()[0]
    state = d.folder / f"{name}.npz"
    if not state.exists():
        past = [d.file(f"{name}{i}.parquet", _halves(own)[0]) for i, own in enumerate(frames)]
        _command(f"{line} --save", state, *past)
    _command("update --dry-run", state, *_files(name, frames, d))


def _files(name: str, frames: list[pd.DataFrame], d: Inputs) -> list[Path]:
    return [d.file(f"{name}{i}.csv", frame) for i, frame in enumerate(frames)]


def _homes(d: Inputs) -> list[pd.DataFrame]:
    return [home.drop(columns="home") for _, home in d.homes.groupby("home")]


FITS = [
    Feature("`fit` and `predict`", 20_000, lambda d: fit(d.X, d.y, GRID).predict(d.X)),
    Feature(
        "Coefficients and leverage",
        10_000,
        lambda d: walk(d.X, d.y, GRID, keep=("coefficients", "leverage")),
    ),
    Feature(
        "`Expanding` and `Brown`",
        10_000,
        lambda d: walk(d.X, d.y, jwerm.Expanding() + jwerm.Brown(0.01)),
    ),
    Feature("`PowerLaw`", 400, lambda d: walk(d.X, d.y, jwerm.PowerLaw([0.5, 1])), QUADRATIC),
    Feature("`Profile`", 2000, lambda d: walk(d.X, d.y, jwerm.Profile(np.arange(100.0, 0, -1)))),
    Feature("`CustomFamily`", 400, lambda d: walk(d.X, d.y, Stretched(scale=[5, 50])), QUADRATIC),
    Feature("Ridge and anchor", 10_000, lambda d: walk(d.X, d.y, GRID, jwerm.Linear(1, 1))),
    Feature("Radius", 2000, lambda d: walk(d.X, d.y, GRID, jwerm.Linear(radius=1))),
    Feature("Lasso", 2000, lambda d: walk(d.X, d.y, GRID, jwerm.Linear(l1=10))),
    Feature(
        "Bounds and a total",
        2000,
        lambda d: walk(d.X, d.y, GRID, jwerm.Linear(bounds=(0, 1), total=1)),
    ),
    Feature("White's errors", 400, lambda d: rolling(d.X, d.y, errors="white")),
    Feature("Newey-West errors", 400, lambda d: rolling(d.X, d.y, errors="newey-west")),
    Feature(
        "Clustered errors",
        400,
        lambda d: rolling(d.X, d.y, time=d.days, series=d.shops, pooled=True),
    ),
    Feature(
        "`weighted_risk` at every origin",
        20_000,
        lambda d: jwerm.weighted_risk(d.y**2, GRID, every_origin=True),
    ),
]
BACKTESTS = [
    Feature("Pinball loss", 1000, lambda d: backtest(d.X, d.y, loss=jwerm.Pinball(0.9)), REFITTED),
    Feature("Poisson loss", 1000, lambda d: backtest(d.X, d.counts, loss="poisson"), REFITTED),
    Feature("Gamma loss", 1000, lambda d: backtest(d.X, 1 + d.counts, loss="gamma"), REFITTED),
    Feature(
        "A loss of one's own", 200, lambda d: backtest(d.X, d.y, WINDOW, loss=_log_cosh), QUADRATIC
    ),
    Feature("Four classes", 1000, lambda d: backtest(d.X, d.classes, loss="multinomial")),
    Feature(
        "Four classes, exact fits", 500, lambda d: walk(d.X, d.classes, GRID, loss="multinomial")
    ),
    Feature("`Kalman`", 5000, lambda d: backtest(d.X, d.y, model="kalman")),
    Feature("Step basis", 1000, lambda d: backtest(d.X[:, 0], d.y, model="step")),
    Feature("Fourier basis of size 5", 1000, lambda d: backtest(d.X, d.y, model="fourier:5")),
    Feature("Polynomial basis", 1000, lambda d: backtest(d.X, d.y, model="polynomial")),
    Feature("ReLU layer", 2000, lambda d: backtest(d.X, d.y, model="relu")),
    Feature(
        "`Network` with a `VectorLoss`",
        2000,
        lambda d: fit(d.X, d.classes, GRID, nn.Dense(4), loss=jwerm.VectorLoss(_entropy, 4)),
    ),
    Feature("`Estimator`", 500, lambda d: backtest(d.X, d.y, GRID, Ridge())),
    Feature(
        "Trees, at four refits",
        1000,
        lambda d: backtest(d.X, d.y, WINDOW, "trees", refit_every=d.rows // 4),
    ),
    Feature("Following the leader", 5000, lambda d: backtest(d.X, d.y, select="leader")),
    Feature(
        "Lags and a calendar",
        2000,
        lambda d: backtest(d.hourly, "y", lags=[1, 24], calendar="auto"),
    ),
    Feature(
        "Categories",
        2000,
        lambda d: backtest(d.hourly.assign(shop=d.shops), "y", categories="shop"),
    ),
    Feature(
        "A panel of 20 series", 5000, lambda d: backtest(d.X, d.y, time=d.days, series=d.shops)
    ),
    Feature(
        "The same, pooled",
        5000,
        lambda d: backtest(d.X, d.y, time=d.days, series=d.shops, pooled=True),
    ),
    Feature(
        "`changes` and `sources`", 5000, lambda d: ((r := backtest(d.X, d.y)).changes, r.sources)
    ),
    Feature(
        "`near_best` and `turnover`",
        5000,
        lambda d: ((r := backtest(d.X, d.y, keep="coefficients")).near_best, r.turnover),
    ),
    Feature(
        "A checkpoint", 5000, lambda d: backtest(d.X, d.y, checkpoint=d.folder / f"{uuid4()}.npz")
    ),
    Feature("`combine`", 20_000, lambda d: jwerm.combine(d.forecasts, d.y)),
]
FORECASTS = [
    Feature("`forecast`, a longer series", 1000, lambda d: forecast(d.demand, "y", 24)),
    Feature("`forecast`, more series", 2000, lambda d: forecast(d.sales, horizon=14).to_pandas()),
    Feature(
        "`Forecaster`: save, load, update",
        5000,
        lambda d: _resumed(jwerm.Forecaster(time="time"), d.hourly, d.folder),
    ),
    Feature("`Forecaster`: fit and revise", 5000, _revised),
    Feature(
        "`MultiStepForecaster`: save, load, update",
        2000,
        lambda d: _resumed(jwerm.MultiStepForecaster(horizon=14), d.sales, d.folder),
    ),
    Feature("`transfer.Forecaster`: save, load, update", 1500, _transfer_resumed),
    Feature("Transfer under the paper's preset", 1500, lambda d: shared(d.streams, preset="paper")),
    Feature("Transfer with RePro", 1500, lambda d: shared(d.streams, "repro")),
    Feature("Components, an `Atlas` and clusters", 3000, _clusters, CUBIC),
    Feature(
        "`prediction_distances`",
        10_000,
        lambda d: transfer.prediction_distances(d.windows[..., 0]),
        QUADRATIC,
    ),
]
REPORTS = [
    Feature("Report of a backtest", 2000, lambda d: jwerm.report.render(d.backtest)),
    Feature("Report of classes", 1000, lambda d: jwerm.report.render(d.class_backtest)),
    Feature("Report of a forecast", 2000, lambda d: jwerm.report.render(d.forecast)),
    Feature("Plot of a transfer", 1500, lambda d: d.transfer.plot().savefig(io.BytesIO())),
]
STUDIES = [
    Feature(
        "`simulate.regression`",
        20_000,
        lambda d: simulate.regression(
            d.rows, drift=simulate.RandomWalk(0.01), mixing=theory.Geometric(0.5)
        ),
    ),
    Feature(
        "`simulate.autoregression`",
        10_000,
        lambda d: simulate.autoregression(d.rows, lambda t: 0.9 - t),
    ),
    Feature(
        "`Sample.errors`", 2000, lambda d: simulate.regression(d.rows, replicates=10).errors(GRID)
    ),
    Feature("`simulate.hyperplanes`", 20_000, lambda d: simulate.hyperplanes(2, d.rows // 2)),
    Feature("`simulate.heating`", 5000, lambda d: simulate.heating(2, d.rows // 96)),
    Feature("`theory`: rates and bounds", 10_000, _bounds),
    Feature(
        "`theory`: the rate of networks", 10_000, lambda d: _rate(d.rows, theory.NetworkClass(4))
    ),
    Feature("`theory`: drift", 10_000, _drifts),
    Feature("`theory.bernstein_tail`", 10_000, _tail),
]
COMMANDS = [
    Feature("`jwerm backtest`, CSV", 2000, partial(_backtest_command, "table.csv")),
    Feature("`jwerm backtest`, Parquet", 2000, partial(_backtest_command, "table.parquet")),
    Feature("`jwerm backtest`, Excel", 500, partial(_backtest_command, "table.xlsx")),
    Feature(
        "`jwerm forecast`",
        2000,
        lambda d: _command("forecast --horizon 14", *_files("forecast", [d.sales], d)),
    ),
    Feature(
        "`jwerm combine`",
        5000,
        lambda d: _command("combine --target y", *_files("combine", [d.rivals], d)),
    ),
    Feature(
        "`jwerm transfer`",
        1500,
        lambda d: _command("transfer --target y", *_files("transfer", _homes(d), d)),
    ),
    Feature(
        "`jwerm update` of a backtest",
        2000,
        lambda d: _updated("backtest --target y", [d.hourly], d),
    ),
    Feature(
        "`jwerm update` of a forecast",
        2000,
        lambda d: _updated("forecast --horizon 14", [d.sales], d),
    ),
    Feature(
        "`jwerm update` of a transfer",
        1500,
        lambda d: _updated("transfer --target y", _homes(d), d),
    ),
]
FEATURES = [*FITS, *BACKTESTS, *FORECASTS, *REPORTS, *STUDIES, *COMMANDS]


def _seconds(run: Callable[[Inputs], object], rows: int) -> float:
    """The first run warms up and makes the inputs, so it is not the best."""
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", jwerm.FitWarning)
        return seconds(partial(run, Inputs(rows, Path(folder))), 2, span=0.2)


def growth() -> list[Target]:
    print("\n| Feature | Rows | Seconds | At ten times the rows |\n|---|--:|--:|--:|")
    targets = []
    for name, rows, run, bound in FEATURES:
        small, large = _seconds(run, rows), _seconds(run, 10 * rows)
        print(f"| {name} | {rows:,} | {small:.2g} | {large:.2g} |", flush=True)
        targets.append(Target(f"{name}, ten times the rows: time", large / small, high=bound))
    demo = _seconds(lambda d: _command("demo --report", d.folder / "demo.html"), 100)
    print(f"| `jwerm demo` | | {demo:.2g} | |")
    print(f"| `jwerm info` | | {seconds(partial(_command, 'info'), 2, span=0):.2g} | |")
    return targets
