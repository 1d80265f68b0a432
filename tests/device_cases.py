"""What test_devices.py runs in other processes, since JAX fixes its devices as it starts.

``python device_cases.py NAME...`` runs those on all devices, and pickles what they give.
"""

import os
import pickle
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import stand_in

import jwerm
from jwerm import backends, simulate, transfer
from jwerm.backends.native import Native
from jwerm.backends.sharding import devices as sharding
from jwerm.transfer import angles

RNG = np.random.default_rng(0)
X = RNG.normal(size=(331, 2))
Y = X[:, 0] * np.linspace(-2, 2, len(X)) + RNG.normal(size=len(X))
Y[[40, 200]] = np.nan
SERIES = RNG.permutation(np.arange(7).repeat([70, 3, 61, 44, 58, 50, 45]))
TIME = np.cumsum(RNG.integers(0, 3, len(X)))
BASES = [RNG.normal(size=(9, 1 + k % 3)) for k in range(71)]
DECAYS = jwerm.Exponential([4, 9, 20, 50, 90, 200, 700])
ALL = "coefficients", "leverage"


def _walk(weights, devices, model=None, y=Y, **settings):
    found = jwerm.walk_forward(X, y, weights, model, keep=ALL, devices=devices, **settings)
    return found.engine, found.predictions, found.coefficients, found.leverage


def decays(devices, **settings):
    return _walk(DECAYS, devices, delay=2, **settings)


def windows(devices, **settings):
    grid = jwerm.Window([12, 20, 45, 80, 150]) + jwerm.PowerLaw([0.5, 2])
    return _walk(grid, devices, jwerm.Linear(ridge=1), **settings)


def panel(devices, **settings):
    grid = jwerm.Exponential("30 steps") + jwerm.Window("90 steps")
    return _walk(grid, devices, jwerm.Linear(ridge=1), series=SERIES, time=TIME, **settings)


def targets(devices):
    return _walk(jwerm.Exponential(30), devices, y=np.c_[Y, -Y, Y**2, X, Y + 1, 2 * Y])


def logistic(devices, **settings):
    y, model = np.where(np.isnan(Y), np.nan, Y > 0), jwerm.Linear(ridge=1, anchor=1)
    settings |= {"loss": "logistic", "refit_every": 25}
    each = _walk(jwerm.Window(40), devices, model, y, series=SERIES, **settings)
    return *_walk(DECAYS, devices, model, y, **settings), *each[1:]


def risk(devices):
    def of(grid):
        return jwerm.walk_forward_risk(X, Y, grid, warm_up=10, devices=devices)

    with jax.enable_x64(True):
        return of(DECAYS), np.asarray(jax.jit(of)(DECAYS))


def default(devices):
    found = jwerm.backtest(X, Y, level=90, devices=devices)
    each = jwerm.backtest(X, Y, series=SERIES % 3, time=TIME, devices=devices)
    return found.engine, found.forecast, *found.interval(90), each.forecast


def fits(devices):
    fit = pickle.loads(pickle.dumps(jwerm.fit(X, Y, DECAYS, devices=devices)))
    rolled = jwerm.rolling(X, Y, jwerm.Window([20, 60]), devices=devices)
    return rolled.engine, fit.coefficients, fit.predict(X[:3]), rolled.standard_errors


def forecaster(devices):
    from sklearn.base import clone

    listed = jax.devices() if devices else None
    made = clone(jwerm.Forecaster(devices=listed)).fit(X[:300], Y[:300])
    if jax.process_index():  # What follows a fit involves no other process.
        made.predict(X[:5])
    made = pickle.loads(pickle.dumps(made.partial_fit(X[300], Y[300:301])))
    said = [made.partial_fit(X[k], Y[k]).forecast_[0] for k in range(301, 305)]
    assert made._fast_path._single_rows is not None
    return said, made.predict(X[305:])


def networks(devices):
    model = jwerm.MLP(5, steps=20, seed=range(5))
    found = jwerm.walk_forward(X, Y, jwerm.Window(99), model, refit_every=110, devices=devices)
    return (found.predictions,)


def vmapped_networks(devices):
    with mock.patch("jwerm.models.networks.running.is_accelerated", return_value=True):
        return networks(devices)


def affinity(devices):
    planes = np.array(BASES[1::3])
    with mock.patch.object(angles, "_WORTH_COMPILING", 0):
        pairs = jwerm.principal_angles(planes[:23, None], planes[:19], devices=devices)
    return pairs, transfer.conceptual_distances(iter(BASES), devices=devices)


def streams(devices):
    return transfer.run(simulate.hyperplanes(4, 300), window=30, devices=devices).predictions


def stand_ins(_):
    """The cases after this one meet GPUs."""
    stand_in.pretend_to_have_gpus()


def cuda_decays(devices):
    return decays(devices, engine="native")


def xla_decays(devices):
    return decays(devices, engine="xla")


def xla_windows(devices):
    return windows(devices, engine="xla")


def xla_panel(devices):
    return panel(devices, engine="xla")


def xla_logistic(devices):
    return logistic(devices, engine="xla")


def shares(devices):
    """The schemes and rows that each local device was given, and how shard_map laid them out."""
    given, laid_out, sweep, mapped = defaultdict(list), set(), Native.sweep, sharding._mapped

    def watched_sweep(self, batch, state, block, *rest):
        own = batch.settings.memory.tolist(), block.spans.rows.sum(), len(block.rows)
        given[jax.local_devices().index(self.device)].append(own)
        return sweep(self, batch, state, block, *rest)

    def watched_map(*program):
        def call(arrays, form):
            laid_out.update((len(a.devices()), a.is_fully_replicated) for a in arrays)
            return mapped(*program)(arrays, form)

        return call

    with (
        mock.patch.object(Native, "sweep", watched_sweep),
        mock.patch.object(sharding, "_mapped", watched_map),
    ):
        jwerm.walk_forward(X, Y, jwerm.Window([12, 20, 45, 80, 150]), devices=devices)
        jwerm.walk_forward(X, Y, jwerm.Window(9), series=SERIES, devices=devices)
    return dict(given), laid_out, backends.choose("native", devices).detail


def refusals(devices):
    """In each of these, process 1 is the odd one."""
    odd, said = int(os.environ["JWERM_RANK"]), []
    free = mock.Mock(available=1 if odd else 2**60)
    wide = jwerm.Exponential(np.arange(1, 200_000))
    for call in (
        lambda: jwerm.backtest(X, Y + odd * 1e-13 * (TIME[-1] == TIME), devices=devices),
        lambda: jwerm.fit(X, Y, jwerm.Window(20 + odd), devices=devices),
        lambda: jwerm.Forecaster(delay=1 + odd, devices=devices).fit(X[: len(X) - odd], Y),
        lambda: (jwerm.fit, jwerm.rolling)[odd](X, Y, DECAYS, devices=devices),
        lambda: jwerm.walk_forward(X, Y, wide, devices=devices),
    ):
        try:
            with mock.patch("psutil.virtual_memory", return_value=free):
                call()
        except jwerm.InputError as error:
            said.append(str(error))
    return said


def commands(_):
    """Each process works in a folder of its own."""
    from jwerm.cli import main

    codes = []
    for line in Path("commands.txt").read_text().splitlines():
        sys.argv = ["jwerm", *line.split(), "--devices", "all"]
        try:
            main()
        except SystemExit as stop:
            codes.append(stop.code)
    return codes


def _dying(victim, call):
    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    if int(os.environ["JWERM_RANK"]) != victim:
        return call()
    with mock.patch.object(Native, "sweep", die):
        return call()


def death_in_a_command(devices):
    _dying(1, lambda: commands(devices))


def death_of_the_last(devices):
    _dying(1, lambda: decays(devices))


def death_of_the_first(devices):
    _dying(0, lambda: decays(devices))


def late(devices):
    """Its program has joined the job for itself, and one process then takes long to load data."""
    address, rank = os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ.pop("JWERM_RANK"))
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    jax.devices()
    time.sleep(40 * rank)
    return decays(devices)


if __name__ == "__main__":
    results = {}
    for name in sys.argv[1:]:
        results[name] = globals()[name]("all")
        Path("results.pickle").write_bytes(pickle.dumps(results))
