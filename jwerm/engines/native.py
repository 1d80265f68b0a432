"""The native engine: calls the C++ and CUDA kernels through ``jax.ffi``."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jwerm.arrays import Integers, Reals
from jwerm.engines.interface import (
    Answers,
    Batch,
    Block,
    Memory,
    MixerState,
    Solver,
    moments_size,
    padded,
    power_of_two,
)

_Result = tuple[tuple[int, ...], type]


@dataclass(frozen=True)
class Native:
    """Sweeps on ``platform``. The small sequential kernels always run on the CPU."""

    level: str
    platform: str = "cpu"
    name: str = "native"

    @property
    def detail(self) -> str:
        return self.level if self.platform == "cpu" else self.platform

    def sweep(
        self,
        batch: Batch,
        state: Reals | None,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals | None, Answers]:
        schemes, (count, features) = len(batch.settings.memory), block.queries.shape
        capacity = _capacity(count)
        if state is None:
            state = _empty_state(batch, features)
        if profiles is None:
            profiles = np.zeros((schemes, 0))
        leverage, coefficients = (
            capacity * (name in keep) for name in ("leverage", "coefficients")
        )
        state, *outputs = _call(
            "sweep",
            [
                *_rows(block),
                padded(block.queries, capacity),
                padded(block.known, capacity),
                np.zeros(0) if long_run is None else padded(long_run, capacity),
                np.column_stack(batch.settings),
                padded(profiles, power_of_two(profiles.shape[1]), axis=1),
                state,
            ],
            [
                (state.shape, float),
                ((schemes, capacity), float),
                ((schemes, capacity), bool),
                ((schemes, leverage), float),
                ((schemes, coefficients, 1 + features), float),
            ],
            self.platform,
            memory=int(batch.memory),
            solver=int(batch.solver),
            intercept=int(batch.intercept),
            **({"level": self.level} if self.platform == "cpu" else {}),
        )
        return state, Answers._make(out[:, :count] if out.size else None for out in outputs)

    def long_run(self, state: Reals | None, block: Block) -> tuple[Reals, Reals]:
        columns, capacity = block.rows.shape[1], _capacity(len(block.known))
        if state is None:
            state = np.zeros(moments_size(columns))
        state, covariance = _call(
            "long_run",
            [*_rows(block), padded(block.known, capacity), state],
            [(state.shape, float), ((capacity, len(state) - 1 - columns), float)],
        )
        return state, covariance[: len(block.known)]

    def fence(self, forecasts: Reals) -> Reals:
        count = forecasts.shape[1]
        forecasts = padded(forecasts, _capacity(count), axis=1)
        arguments = [_counts(queries=count), forecasts]
        (fenced,) = _call("fence", arguments, [(forecasts.shape, float)], level=self.level)
        return fenced[:, :count]

    def mix(
        self, state: MixerState, forecasts: Reals, issued: Reals, targets: Reals, known: Integers
    ) -> tuple[MixerState, Reals]:
        count, capacity = forecasts.shape[1], _capacity(forecasts.shape[1])
        changed = [padded(issued, capacity), *state]
        issued, *parts = _call(
            "mix",
            [
                _counts(rows=len(issued), queries=len(known)),
                padded(forecasts, capacity, axis=1),
                padded(targets, capacity),
                padded(known, capacity),
                *changed,
            ],
            [(part.shape, float) for part in changed],
            level=self.level,
        )
        return MixerState._make(parts), issued[:count]


def _capacity(count: int) -> int:
    # The extra rows leave room for a short delay, and keep the schemes' outputs from all falling
    # into one set of the cache.
    return power_of_two(max(count - 40, 32)) + 40


def _counts(first_row: int = 0, rows: int = 0, queries: int = 0, aligned: bool = False) -> Integers:
    return np.array([first_row, rows, queries, aligned], dtype=np.int64)


def _rows(block: Block) -> list[np.ndarray]:
    counts = _counts(block.first_row, len(block.rows), len(block.known), block.query_is_next_row)
    capacity = _capacity(len(block.rows))
    return [counts, padded(block.rows, capacity), padded(block.weights, capacity)]


def _empty_state(batch: Batch, features: int) -> Reals:
    schemes, pivots = len(batch.settings.memory), features + batch.intercept
    if batch.memory is not Memory.DECAY:
        return np.zeros((schemes, 0))
    if batch.solver is not Solver.LEAST_SQUARES:
        return np.zeros(
            (schemes, moments_size(features + 1) * (1 + (batch.solver is Solver.SIGNED)))
        )
    state = np.zeros((schemes, moments_size(pivots) + pivots))  # `Factor` in kernels/factor.h.
    state[:, 1 + pivots : 1 + 2 * pivots] = np.inf
    return state


def _call(
    kernel: str,
    arguments: Sequence[np.ndarray],
    results: Sequence[_Result],
    platform: str = "cpu",
    **attributes: int | str,
) -> list[Any]:
    compiled = _compiled(kernel, tuple(results), tuple(attributes.items()))
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend=platform)[0]):
        return [np.asarray(result) for result in compiled(*arguments)]


@lru_cache(maxsize=512)
def _compiled(
    kernel: str, results: tuple[_Result, ...], attributes: tuple[tuple[str, int | str], ...]
) -> Callable[..., Sequence[jax.Array]]:
    def call(*arguments: jax.Array) -> Sequence[jax.Array]:
        shapes = [jax.ShapeDtypeStruct(shape, np.dtype(dtype)) for shape, dtype in results]
        return jax.ffi.ffi_call(f"jwerm_{kernel}", shapes)(*arguments, **dict(attributes))

    return jax.jit(call)
