"""The traced programs that must compile for an H100, with their limits. See gpu_compile.py."""

import jax
import numpy as np
from gpu_compile import Program

import jwerm

HALF_LIVES = jwerm.Exponential(np.geomspace(2, 2000, 64))


def risk_at_every_origin(losses, grid):
    return jwerm.weighted_risk(losses, grid, every_origin=True).sum()


PROGRAMS = {
    "weighted_risk": Program(jwerm.weighted_risk, [(131_072,), HALF_LIVES], launches=20),
    "weighted_risk at every origin, gradient": Program(
        jax.grad(risk_at_every_origin, 1), [(131_072,), HALF_LIVES], launches=500
    ),
}
