"""The native engine: calls the C++ and CUDA kernels through ``jax.ffi``."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from jwerm.backends.engine import CELLS_IN_CACHE, capacity
from jwerm.backends.relay import Call, relay
from jwerm.backends.xla import Xla
from jwerm.common.arrays import Flags, Integers, Reals, jax_settings
from jwerm.common.buffers import padded, power_of_two, widened
from jwerm.losses import Loss
from jwerm.numerics.problems import Block, ConvexBatch, LinearBatch, LongRun, Predictions, Rounds

_SWEPT = "values", "shrunk", "leverage", "coefficients", "factors"
_Result = tuple[tuple[int, ...], type]


@dataclass(frozen=True)
class Native:
    """Sweeps on the CPU, or on ``device`` if ``platform`` is "cuda".

    The other kernels always run on the CPU. A loss that is the user's own function has no
    kernel, and goes to the xla engine.
    """

    level: str
    platform: str = "cpu"
    device: jax.Device | None = None
    name: str = "native"

    @property
    def detail(self) -> str:
        return self.level if self.platform == "cpu" else self.platform

    @property
    def cells_in_block(self) -> int:
        return CELLS_IN_CACHE

    @property
    def overlaps(self) -> bool:
        return True

    def sweep(
        self,
        batch: LinearBatch,
        state: Reals,
        block: Block,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        schemes, count, features = len(batch.settings.memory), len(block.known), block.features
        size, rows = capacity(count), capacity(len(block.rows))
        if profiles is None:
            profiles = np.zeros((schemes, 0))
        wanted = {name: name in ("values", "shrunk", *keep) for name in _SWEPT}
        results = [
            (
                (schemes, size * kept, *Predictions.cells(name, features, batch.intercept)),
                bool if name == "shrunk" else float,
            )
            for name, kept in wanted.items()
        ]
        places, marks, room = _marks(block.marked, size)
        state, *outputs, marked = self.call(
            "sweep",
            [
                np.column_stack(block.spans),
                np.zeros((0, features)) if block.design is None else block.design,
                _finitely_extended(block.rows, rows),
                padded(block.weights, rows),
                np.zeros(0) if block.gaps is None else padded(block.gaps, rows),
                np.zeros(0, np.int64) if block.clock is None else padded(block.clock, rows),
                _with_neighbours(block.queries, size),
                padded(block.known, size),
                places,
                np.zeros(0) if long_run is None else _extended(long_run, size),
                np.column_stack(batch.settings),
                padded(profiles, power_of_two(profiles.shape[1]), axis=1),
                state,
            ],
            [(state.shape, float), *results, ((room, schemes, 1 + features), float)],
            self.platform,
            memory=int(batch.memory),
            solver=int(batch.solver),
            intercept=int(batch.intercept),
            query_is_next_row=int(block.query_is_next_row),
            one_design=int(block.one_design),
            **({"level": self.level} if self.platform == "cpu" else {}),
        )
        found = [out[:, :count] if out.size else None for out in outputs]
        marked = marked[:marks].swapaxes(0, 1) if room else None
        return state, Predictions._make([*found, None, None, marked])

    def minimise(
        self,
        batch: ConvexBatch,
        state: Reals,
        block: Block,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        if batch.loss.form is None:
            return Xla().minimise(batch, state, block, long_run, keep)
        schemes, count, rows = state.shape[1], len(block.known), capacity(len(block.rows))
        each = schemes, capacity(count)
        by_query = block.queries, block.known, batch.oldest, *long_run
        state, *outputs = self.call(
            "minimise",
            [
                np.array(batch.loss.form),
                np.column_stack(block.spans),
                padded(block.rows, rows),
                padded(block.weights, rows),
                np.zeros(0, np.int64) if block.clock is None else padded(block.clock, rows),
                *(np.zeros(0) if a is None else padded(a, each[1]) for a in by_query),
                np.column_stack(batch.settings),
                padded(batch.profiles, power_of_two(batch.profiles.shape[1]), axis=1),
                state,
            ],
            [
                (state.shape, float),
                (each, float),
                (each, bool),
                ((*each, int("leverage" in keep)), float),
                ((*each, (1 + block.features) * ("coefficients" in keep)), float),
                (each, np.int8),
            ],
            level=self.level,
            intercept=int(batch.intercept),
            blanks=int(batch.blanks),
        )
        predictions, shrunk, leverage, coefficients, trouble = (out[:, :count] for out in outputs)
        leverage = leverage[..., 0] if "leverage" in keep else None
        coefficients = coefficients if "coefficients" in keep else None
        return state, Predictions(
            predictions[..., None], shrunk, leverage, coefficients, None, trouble
        )

    def long_run(self, state: Reals, block: Block) -> tuple[Reals, Reals, Reals]:
        (rows, columns), count = block.rows.shape, len(block.known)
        rows, size = capacity(rows), capacity(count)
        state, covariance, mean_weight = self.call(
            "long_run",
            [
                np.column_stack(block.spans),
                _extended(block.rows, rows),
                padded(block.weights, rows),
                padded(block.known, size),
                state,
            ],
            [(s, float) for s in (state.shape, (size, columns * (columns + 1) // 2), (size,))],
        )
        return state, covariance[:count], mean_weight[:count]

    def fence(self, forecasts: Reals) -> Reals:
        count = forecasts.shape[1]
        forecasts = _extended(forecasts, capacity(count), axis=1)
        arguments = [np.array([count]), forecasts]
        (fenced,) = self.call("fence", arguments, [(forecasts.shape, float)], level=self.level)
        return fenced[:, :count]

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        if loss.form is None:
            return Xla().mix(state, rounds, baseline, loss, marked)
        turns, forecasts, *columns = rounds
        size = capacity(len(rounds.targets))
        places, marks, room = _marks(marked, size)
        issued, state, shares = self.call(
            "mix",
            [
                np.array(loss.form),
                np.column_stack(turns),
                _extended(forecasts, size, axis=1),
                *(padded(column, size) for column in columns),
                places,
                state,
            ],
            [
                ((size, rounds.issued.shape[1]), float),
                (state.shape, float),
                ((room, len(forecasts)), float),
            ],
            level=self.level,
            baseline=baseline,
        )
        return state, issued[: len(rounds.targets)], shares[:marks]

    def call(
        self,
        kernel: str,
        arguments: Sequence[np.ndarray],
        results: Sequence[_Result],
        platform: str = "cpu",
        **attributes: int | str,
    ) -> list[Any]:
        call = Call(kernel, tuple(results), tuple(attributes.items()))
        return [np.asarray(result) for result in self.launch(call, arguments, platform)]

    def launch(self, compiled: Any, arguments: Sequence[Any], platform: str) -> Any:
        if platform == "cpu":
            with jax_settings():
                return relay(compiled, arguments)
        with jax_settings(self.device):
            return _compiled(compiled)(*arguments)


def _marks(marked: Flags | None, size: int) -> tuple[Integers, int, int]:
    """Each row's place among the marked ones or -1, how many those are, and the room for them."""
    if marked is None:
        return np.zeros(0, np.int64), 0, 0
    places, at = np.full(size, -1), np.flatnonzero(marked)
    places[at] = np.arange(len(at))
    return places, len(at), min(power_of_two(max(len(at), 256)), size)


def _extended(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Padded with whatever follows it in memory, if that saves a copy."""
    whole = widened(array, (*array.shape[:axis], length, *array.shape[axis + 1 :]))
    return padded(array, length, axis) if whole is None else whole


def _with_neighbours(queries: Reals, length: int) -> Reals:
    """The sweep passes over further columns, so the queries may stay beside their targets."""
    whole = widened(queries, (length, queries.shape[1] + 1))
    return _extended(queries, length) if whole is None else whole


def _finitely_extended(rows: Reals, length: int) -> Reals:
    """A lane whose series has ended may still multiply a row by no weight."""
    whole = _extended(rows, length)
    return whole if np.isfinite(whole[len(rows) :]).all() else padded(rows, length)


@lru_cache(maxsize=512)
def _compiled(call: Call) -> Callable[..., Sequence[jax.Array]]:
    return jax.jit(call)
