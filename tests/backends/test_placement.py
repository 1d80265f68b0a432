"""Where work runs on a GPU host. test_gpu_command.py runs these on a stand-in for one."""

import os
import pickle
from collections import defaultdict
from functools import partial

import jax
import numpy as np
import pytest
import stand_in
from oracles import drifting

import jwerm
from jwerm import backends, simulate, transfer
from jwerm.backends import library, placement
from jwerm.backends.sharding import devices as sharding
from jwerm.common.arrays import cpu_device
from jwerm.models.networks import trainer

pytestmark = pytest.mark.gpu

X, Y = drifting(0, 700, 2, gaps=False)
ROWS_ON_CPU = placement.ROWS_ON_CPU
SERIES = np.random.default_rng(0).permutation(np.arange(3).repeat([400, 30, 270]))
GRID = jwerm.Exponential([20, 200]) + jwerm.Window(50)
BASES = np.random.default_rng(0).normal(size=(200, 8, 3))
SWEEPS = {"native": {"sweep"}, "xla": {"sweep", "build_table"}}


@pytest.fixture(scope="module")
def calls():
    with stand_in.recording() as found:
        yield found


@pytest.fixture
def ran(calls):
    """Give a function that makes a call, and names the programs that each device ran for it."""

    def watched(call, *arguments, **settings):
        calls.clear()
        call(*arguments, **settings)
        found = defaultdict(set)
        for device, name in calls:
            found[device].add(name)
        return dict(found)

    return watched


@pytest.fixture
def kernels():
    if os.environ.get("JWERM_NATIVE") == "0":
        pytest.skip("JWERM_NATIVE=0: installed without kernels")


@pytest.fixture(params=["native", "xla"])
def asked(request, kernels):
    return request.param


@pytest.fixture
def second_gpu():
    return jax.local_devices()[1]


def quartic(prediction, target):
    return (prediction - target) ** 4


def network(**settings):
    import optax

    model = jwerm.MLP(32, steps=3, optimiser=optax.sgd(0.01))
    return jwerm.Forecaster(jwerm.Window(99), model, **settings).fit(X[:200], Y[:200]).predict(X)


CALLS = {
    "default": lambda **s: jwerm.backtest(X, Y, level=80, **s).forecast,
    "leader": lambda **s: jwerm.backtest(X, Y, GRID, select="leader", **s).forecast,
    "gradient": lambda **s: jwerm.backtest(X[:70], Y[:70], select="gradient", **s).forecast,
    "own score": lambda **s: jwerm.backtest(X, Y, GRID, score=quartic, **s).forecast,
    "own loss": lambda **s: jwerm.fit(X, Y, GRID, loss=quartic, **s).predict(X),
    "logistic": lambda **s: jwerm.fit(X, SERIES > 0, GRID, loss="logistic", **s).predict(X),
    "forecaster": lambda **s: jwerm.Forecaster(**s).fit(X, Y).predict(X),
    "walk": lambda **s: jwerm.walk_forward(X, Y, GRID, series=SERIES, **s).predictions,
    "rolling": lambda **s: jwerm.rolling(X, Y, jwerm.Window(50), **s).standard_errors,
    "network": network,
    "transfer": lambda: transfer.run(simulate.hyperplanes(2, 120), window=30).predictions,
    "distances": lambda: transfer.conceptual_distances(BASES),
    "risk": lambda: jwerm.weighted_risk(Y, GRID, every_origin=True),
}


@pytest.mark.parametrize("name", CALLS)
def test_by_default_all_runs_on_the_cpu(name, ran):
    assert list(ran(CALLS[name])) == ["cpu"]


def test_by_default_the_kernels_do_it_all(ran, kernels):
    assert ran(CALLS["default"]) == ran(CALLS["logistic"]) == {"cpu": {"relay"}}


def test_without_kernels_serial_stages_run_in_xla_on_the_cpu(ran, monkeypatch):
    monkeypatch.setattr(library, "levels", list)
    backtest = partial(jwerm.backtest, X, Y, jwerm.Exponential([20, 200]))
    assert list(ran(backtest)) == ["cpu"]
    found = ran(backtest, engine="xla")
    assert found["gpu0"] <= SWEEPS["xla"]
    assert "mix" in found["cpu"]


@pytest.mark.parametrize("name", ["default", "leader", "own score", "walk", "rolling"])
def test_a_named_engine_sends_the_sweeps_alone(name, asked, ran):
    found = ran(CALLS[name], engine=asked)
    assert found["gpu0"] <= SWEEPS[asked]
    assert found["cpu"].isdisjoint(SWEEPS[asked])


@pytest.mark.parametrize("name", ["gradient", "own loss", "logistic"])
def test_tuning_and_convex_fits_stay_on_the_cpu(name, asked, ran):
    assert list(ran(CALLS[name], engine=asked)) == ["cpu"]


def test_a_result_names_the_engine_that_made_its_fits(kernels):
    assert jwerm.fit(X, Y, GRID).engine == "native"
    assert jwerm.fit(X[:50], Y[:50], GRID, devices=1).engine == "native"
    assert jwerm.fit(X[:50], Y[:50], GRID, engine="xla").engine == "xla"
    assert jwerm.fit(X, Y, GRID, loss="huber", devices="all").engine == "native"


def test_a_short_history_stays_on_the_cpu(asked, ran):
    def devices(rows):
        return set(ran(jwerm.walk_forward, X[:rows], Y[:rows], GRID, engine=asked))

    assert devices(ROWS_ON_CPU + 1) == {"cpu"}  # The last row is only predicted.
    assert devices(ROWS_ON_CPU + 2) == {"cpu", "gpu0"}


def test_a_fitted_model_is_fed_and_asked_on_the_cpu(asked, ran):
    forecaster = jwerm.Forecaster(engine=asked)
    assert "gpu0" in ran(forecaster.fit, X, Y)
    fit = jwerm.fit(X, Y, GRID, engine=asked)
    for model in forecaster, fit, *pickle.loads(pickle.dumps((forecaster, fit))):
        assert ran(model.predict, X) == {"cpu": {"relay"}}
    assert ran(forecaster.partial_fit, X, Y) == {"cpu": {"relay"}}
    assert ran(forecaster.partial_fit, X[0], Y[0]) == {}  # The fast path calls no program.


@pytest.mark.parametrize("series", [None, SERIES], ids=["one", "panel"])
@pytest.mark.parametrize("block", [97, 1000])
def test_rows_on_both_sides_of_the_move_agree_with_the_cpu(block, series, asked, blocks_of):
    blocks_of(block)
    settings = {"series": series, "delay": 2, "keep": ["predictions", "coefficients", "leverage"]}
    moved, stayed = (jwerm.walk_forward(X, Y, GRID, engine=e, **settings) for e in (asked, "auto"))
    for name in "shrunk", *settings["keep"]:
        np.testing.assert_allclose(getattr(moved, name), getattr(stayed, name), 1e-9, 1e-9)


def test_the_default_and_its_trail_agree_with_the_cpu(asked):
    moved, stayed = (jwerm.backtest(X, Y, engine=e) for e in (asked, "auto"))
    np.testing.assert_allclose(moved.forecast, stayed.forecast, atol=1e-8)
    np.testing.assert_allclose(moved.trail.coefficients, stayed.trail.coefficients, atol=1e-8)


@pytest.mark.optimised
@pytest.mark.parametrize("series", [0 * SERIES, SERIES], ids=["one", "panel"])
def test_the_number_of_later_rows_changes_no_bit(series, asked):
    def predictions(rows, engine=asked):
        found = jwerm.walk_forward(X[:rows], Y[:rows], GRID, series=series[:rows], engine=engine)
        return found.predictions

    whole = predictions(700)
    for rows in 100, ROWS_ON_CPU + 1, ROWS_ON_CPU + 2, 500, 690:
        np.testing.assert_array_equal(predictions(rows), whole[:rows])
    if asked == "xla":  # So a row that had changed sides would have shown.
        assert (whole[500:] != predictions(700, "auto")[500:]).any()


@pytest.mark.gpu(count=2)
def test_the_sweeps_go_to_the_device_that_is_named(asked, second_gpu, ran):
    def devices(**settings):
        return set(
            ran(jwerm.walk_forward, X, Y, jwerm.Exponential([20, 200]), engine=asked, **settings)
        )

    assert devices(devices=[second_gpu]) == {"cpu", "gpu1"}
    assert devices(devices=2) == {"cpu", "gpu0", "gpu1"}
    assert devices(devices=[cpu_device()]) == {"cpu"}
    with jax.default_device(second_gpu):
        assert devices() == devices(devices=1) == {"cpu", "gpu1"}


def test_networks_train_on_the_gpu_if_they_are_many_or_if_it_is_named(ran, monkeypatch):
    assert ran(network, devices=1)["gpu0"] == {"train_all"}
    # The window's network and full history's, by their parameters, batch size and steps.
    work = 2 * (3 * 32 + 33 * 32 + 33) * 64 * 3
    monkeypatch.setattr(trainer, "cores", lambda: 4)
    monkeypatch.setattr(trainer, "_WORK_A_SECOND", work / 4)
    monkeypatch.setattr(sharding, "_SECONDS_TO_COMPILE", 1.01)
    assert list(ran(network)) == ["cpu"]
    monkeypatch.setattr(sharding, "_SECONDS_TO_COMPILE", 1)
    assert ran(network)["gpu0"] == {"train_all"}
    assert list(ran(network, devices=[cpu_device()])) == ["cpu"]


def test_only_many_distances_go_to_a_named_device(ran):
    assert list(ran(transfer.conceptual_distances, BASES, devices=1)) == ["gpu0"]
    assert list(ran(transfer.Atlas(BASES[:9], devices=1).add, BASES[9])) == ["cpu"]


def test_distances_that_would_keep_the_cpu_long_go_to_the_gpu_unasked(ran, monkeypatch):
    monkeypatch.setattr(sharding, "_SECONDS_TO_COMPILE", 0.01)
    assert list(ran(transfer.conceptual_distances, BASES)) == ["gpu0"]
    assert list(ran(transfer.conceptual_distances, BASES, devices=[cpu_device()])) == ["cpu"]


def test_a_named_device_runs_the_kernel_if_that_is_built(kernels, monkeypatch):
    assert backends.choose("auto", 1).detail.startswith("cuda")
    monkeypatch.setattr(library, "has_cuda", lambda: False)
    assert backends.choose("auto", 1).name == "xla"


def test_a_block_takes_little_of_the_hosts_memory(asked):
    assert backends.choose("auto").cells_in_block < backends.choose(asked).cells_in_block < 2e8 / 8
