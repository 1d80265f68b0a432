"""The traced programs that must compile for an H100, with their limits. See gpu_compile.py."""

from functools import partial

import jax
import numpy as np
from gpu_compile import Program

import jwerm
from jwerm import transfer
from jwerm.models.networks import traced as traced_networks

# Networks train side by side where JAX's default device is a GPU, and here it is the CPU.
traced_networks._is_batched = lambda: True

HALF_LIVES = jwerm.Exponential(np.geomspace(2, 2000, 64))


def risk_at_every_origin(losses, grid):
    return jwerm.weighted_risk(losses, grid, every_origin=True).sum()


def affinity_of_windows(X, y):
    bases = jax.vmap(partial(transfer.components, most=4))(X, y)
    return transfer.affinity(transfer.conceptual_distances(bases))


def angles_of_all_pairs(bases):
    return jwerm.principal_angles(bases[:, None], bases)


WINDOWS = [(2000, 90, 5), (2000, 90)]


def sweep(X, y, grid, model=None, engine="xla"):
    return jwerm.walk_forward(X, y, grid, model, engine=engine).predictions


def risk(X, y, grid, **options):
    return jwerm.walk_forward_risk(X, y, grid, **options).sum()


def table(rows):
    return [(rows, 8), (rows,)]


def short_and_long(name, function, *others):
    """Eight times the rows may take at most twice the launches."""
    return {
        f"{name}, short": Program(function, [*table(16_384), *others]),
        name: Program(function, [*table(131_072), *others], at_most_twice=f"{name}, short"),
    }


PROGRAMS = {
    **short_and_long("half-lives", sweep, HALF_LIVES),
    **short_and_long("windows", partial(sweep, grid=jwerm.Window(np.arange(1, 65) * 64))),
    "traced windows": Program(sweep, [*table(131_072), jwerm.Window([50, 500])]),
    "Brown with a ridge": Program(
        partial(sweep, model=jwerm.Linear(ridge=1)), [*table(131_072), jwerm.Brown(0.01)], x64=False
    ),
    "profile": Program(sweep, [*table(131_072), jwerm.Profile(np.arange(100, 0, -1))]),
    "walk_forward_risk, gradient": Program(
        jax.grad(risk, 2),
        [*table(131_072), HALF_LIVES],
        launches=50_000,
    ),
    "fit and predict": Program(
        lambda X, y, grid: jwerm.fit(X, y, grid).predict(X[-100:]), [*table(131_072), HALF_LIVES]
    ),
    "logistic, gradient": Program(
        jax.grad(partial(risk, loss="logistic"), 2),
        [*table(512), HALF_LIVES],
        launches=100_000,
        open_loops=3,
    ),
    "splines": Program(
        partial(sweep, model=jwerm.Basis("spline", 4)),
        [(2048, 2), (2048,), HALF_LIVES],
        launches=800_000,
    ),
    "networks": Program(
        partial(sweep, model=jwerm.MLP(8, steps=50)),
        [*table(512), HALF_LIVES],
        launches=100_000,
        x64=False,
    ),
    "weighted_risk": Program(jwerm.weighted_risk, [(131_072,), HALF_LIVES], launches=20),
    "weighted_risk at every origin, gradient": Program(
        jax.grad(risk_at_every_origin, 1), [(131_072,), HALF_LIVES], launches=500
    ),
    # The open loop is over the sweeps of Jacobi's method, of which there are about six.
    "affinity": Program(affinity_of_windows, WINDOWS, launches=1000, open_loops=1),
    "affinity, gradient": Program(
        jax.grad(lambda X, y: affinity_of_windows(X, y).sum()), WINDOWS, launches=1000, x64=False
    ),
    "angles": Program(angles_of_all_pairs, [(300, 40, 25)], launches=100),
    "prediction distances": Program(transfer.prediction_distances, [(1000, 500)], launches=20),
}
