"""Each program that a GPU may get lowers for CUDA, and has no product to be cut down to TF32.

Programs are exported where jwerm calls them, so under its own settings. They answer zero or true.
test_placement.py shows that the other programs stay on the CPU.
"""

import re
import sys
from importlib import import_module

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from oracles import drifting

import jwerm
from jwerm import backends, transfer
from jwerm.backends import native
from jwerm.backends.xla import Xla, programs
from jwerm.backends.xla.tiles import Shape

JITTED = type(jax.jit(abs))
X, Y = drifting(0, 70, 2, gaps=False)
BASES = np.random.default_rng(0).normal(size=(4, 5, 2))


def rough_products(text):
    """The float32 products and convolutions of a module that may run in TF32."""
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    return [line for line in products if "f32>" in line and line.count("HIGHEST") < 2]


def for_cuda(function, *arguments, **named):
    allowed = [export.DisabledSafetyCheck.custom_call("jwerm_sweep")]
    return export.export(function, platforms=["cuda"], disabled_checks=allowed)(*arguments, **named)


def modules():
    return [module for name, module in sys.modules.items() if name.startswith("jwerm.")]


class Lowered(dict):
    """The text of each program that was called, by its name."""

    def stand_in(self, function, name=None):
        def call(*arguments, **named):
            if any(isinstance(a, jax.core.Tracer) for a in jax.tree.leaves((arguments, named))):
                return function(*arguments, **named)
            shapes = function.eval_shape(*arguments, **named)
            key = name or function.__name__, str(shapes)
            if key not in self:
                self[key] = for_cuda(function, *arguments, **named).mlir_module()
                assert not rough_products(self[key]), key[0]
            return jax.tree.map(lambda a: np.full(a.shape, a.dtype == bool, a.dtype), shapes)

        return call

    @property
    def names(self):
        return {key[0] for key in self}


@pytest.fixture
def lowered(monkeypatch):
    found = Lowered()
    for module in modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, JITTED):
                monkeypatch.setattr(module, name, found.stand_in(value, name))
    monkeypatch.setattr(
        Xla, "call", lambda _, f, *given: found.stand_in(programs.compiled(f))(*given)
    )
    monkeypatch.setattr(Shape, "of", lambda *_: Shape(4, 32, (4, 4), 4, 6, is_fixed=True))
    with jax.default_device(jax.devices("cpu")[0]):
        yield found


@pytest.mark.parametrize(
    "product",
    [
        lambda a, precision: jnp.matmul(a, a, precision=precision),
        lambda a, precision: lax.conv(a[None, None], a[None, None], (1, 1), "SAME", precision),
        lambda a, precision: lax.map(lambda row: jnp.dot(row, a, precision=precision), a),
    ],
)
@pytest.mark.parametrize(
    ("dtype", "precision", "rough"),
    [("float32", None, 1), ("float32", "high", 1), ("float32", "highest", 0), ("float64", None, 0)],
)
def test_the_check_finds_a_rough_product(product, dtype, precision, rough):
    with jax.enable_x64(True):
        module = for_cuda(jax.jit(lambda a: product(a, precision)), np.ones((3, 3), dtype))
    assert len(rough_products(module.mlir_module())) == rough


def test_sweeps(lowered):
    grid = jwerm.Exponential(9) + jwerm.Window(40)
    jwerm.walk_forward(X, Y, grid, keep=["coefficients"], engine="xla")
    grid, model = jwerm.Brown(0.1) + jwerm.PowerLaw(1), jwerm.Linear(ridge=1, radius=2)
    jwerm.walk_forward(X, Y, grid, model, engine="xla")
    assert lowered.names >= {"build_table", "sweep"}


def test_the_native_call(lowered, monkeypatch):
    def launch(self, call, arguments, platform):
        assert platform == "cuda"
        with jax.enable_x64(True):
            return lowered.stand_in(jax.jit(call), "native")(*arguments)

    monkeypatch.setattr(native.Native, "launch", launch)
    monkeypatch.setattr(backends, "Xla", lambda: native.Native("scalar", "cuda"))
    jwerm.walk_forward(X, Y, jwerm.Exponential(9) + jwerm.Window(40), engine="xla")
    assert lowered
    assert all("custom_call @jwerm_sweep" in text for text in lowered.values())


@pytest.fixture
def network(request, monkeypatch):
    """Fits and forecasts by the route that a GPU takes, with products and convolutions."""
    import flax.linen as nn

    from jwerm.models.networks import running

    import_module("jwerm.models.networks.trainer")  # `lowered` patches only what is loaded.

    class Convolved(nn.Module):
        @nn.compact
        def __call__(self, rows):
            return nn.Dense(1)(nn.Conv(2, (2,))(rows[..., None]).reshape(len(rows), -1))

    monkeypatch.setattr(running, "is_accelerated", lambda _: True)
    request.getfixturevalue("lowered")
    return lambda: jwerm.fit(X, Y, jwerm.Expanding(), jwerm.Network(Convolved())).predict(X)


def test_networks(network, lowered):
    network()
    assert lowered.names >= {"train_all", "outputs"}
    assert all(re.search(r"convolution.*HIGHEST.*f32>", text) for text in lowered.values())


@pytest.mark.exhaustive
def test_a_network_would_be_caught_without_its_setting(network, monkeypatch):
    precision = jax.default_matmul_precision
    monkeypatch.setattr(jax, "default_matmul_precision", lambda _: precision(None))
    with pytest.raises(jwerm.InputError, match="AssertionError: train_all"):
        network()


def test_angles_on_the_device(lowered):
    from jwerm.transfer import angles

    transfer.conceptual_distances(BASES)
    for program in angles._sorted_angles, angles._exact_angles:
        program(*[BASES.astype("float32")] * 2, *[np.arange(4)] * 2)
    assert lowered.names >= {"_tile", "_sorted_angles", "_exact_angles"}


GRID = jwerm.Window(5) + jwerm.Brown(0.1) + jwerm.PowerLaw(1) + jwerm.Exponential(3)
TRACED = {
    "angles": (lambda bases: transfer.principal_angles(bases, bases[::-1]), BASES),
    "distances": (
        jax.value_and_grad(
            lambda v: transfer.conceptual_distances(
                [transfer.components(X, v, most=2)], [np.eye(X.shape[1] + 1, 2)]
            ).sum()
        ),
        Y,
    ),
    "risk": (jax.value_and_grad(lambda losses: jwerm.weighted_risk(losses, GRID).sum()), Y),
    "risk at every origin": (
        jax.value_and_grad(lambda v: jwerm.weighted_risk(v, GRID, every_origin=True).sum()),
        Y,
    ),
}


@pytest.mark.parametrize("name", TRACED)
def test_in_a_callers_float32_program(name):
    function, given = TRACED[name]
    text = jax.jit(function).trace(given).lower(lowering_platforms=("cuda",)).as_text()
    assert re.search(r"dot_general.*f32>", text)
    assert not rough_products(text)


@pytest.mark.gpu
@pytest.mark.parametrize("name", TRACED)
def test_float32_on_a_gpu_is_as_exact_as_on_the_cpu(name):
    function, given = TRACED[name]
    found = [jax.jit(function)(jax.device_put(given, jax.devices(b)[0])) for b in ("gpu", "cpu")]
    for on_gpu, on_cpu in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(on_gpu, on_cpu, rtol=2e-5, atol=2e-5)
