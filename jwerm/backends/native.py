"""The native engine: pads the arrays, and launches the C++ or CUDA kernels.

An eager call goes on through `relay`. A traced one comes from `ffi`, with tracers for arrays.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np

from jwerm.backends.engine import CELLS_IN_CACHE, Launcher, capacity
from jwerm.backends.relay import Call, Result, relay
from jwerm.backends.xla import Xla
from jwerm.common.arrays import Flags, Integers, Reals, fetched, is_traced, jax_settings, namespace
from jwerm.common.buffers import padded, power_of_two, widened
from jwerm.losses import SQUARED, Loss
from jwerm.numerics.correction import Corrected, Trials
from jwerm.numerics.inference import Inference
from jwerm.numerics.problems import (
    ConstrainedProblem,
    ConvexProblem,
    FilterProblem,
    LinearProblem,
    LinearSettings,
    LongRun,
    Predictions,
    Rounds,
    SimplexSettings,
    SoftmaxProblem,
    SoftmaxSummary,
    SweepBlock,
)
from jwerm.numerics.relu import ReluFit, ReluRuns

_SWEPT = "values", "shrunk", "leverage", "coefficients", "factors"
"""The fields of `Predictions` that the sweep's kernel writes, in its order."""


@dataclass(frozen=True)
class Native:
    """Sweeps on the CPU, or on ``device`` if ``platform`` is "cuda".

    The other kernels always run on the CPU. A loss that is the user's own function has no
    kernel, and goes to the xla engine.

    Attributes:
        direction: If this is given, a sweep writes derivatives along it in place of its values.
        gives_primals: Whether the values then follow the derivatives, as further schemes.
    """

    level: str
    platform: str = "cpu"
    device: jax.Device | None = None
    launcher: Launcher | None = None
    name: str = "native"
    direction: LinearSettings | None = None
    gives_primals: bool = False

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
        problem: LinearProblem,
        state: Reals,
        block: SweepBlock,
        long_run: Reals | None,
        profiles: Reals | None,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        schemes, queries = len(problem.settings.memory), len(block.known)
        query_room, row_room = capacity(queries), capacity(len(block.rows))
        if profiles is None:
            profiles = np.zeros((schemes, 0))
        marks = _Marks.of(block.marked, query_room)

        def output(name: str) -> Result:
            length = query_room if name in ("values", "shrunk", *keep) else 0
            cells = Predictions.cells(name, block.features, problem.intercept)
            copies = 2 if self.gives_primals and name == "values" else 1
            return (copies * schemes, length, *cells), bool if name == "shrunk" else float

        state, *outputs, marked = self.call(
            "sweep" if self.direction is None else "tangents",
            [
                *([] if self.direction is None else [_table(self.direction)]),
                _table(block.spans),
                np.zeros((0, block.features)) if block.design is None else block.design,
                _finitely_extended(block.rows, row_room),
                _padded(block.weights, row_room),
                _optional(block.gaps, row_room),
                _optional(block.clock, row_room, np.int64),
                _with_neighbours(block.queries, query_room),
                _padded(block.known, query_room),
                marks.places,
                np.zeros(0) if long_run is None else _extended(long_run, query_room),
                _table(problem.settings),
                _padded(profiles, power_of_two(profiles.shape[1]), axis=1),
                state,
            ],
            [
                (state.shape, float),
                *map(output, _SWEPT),
                ((marks.room, schemes, 1 + block.features), float),
            ],
            self.platform,
            memory=int(problem.forgetting),
            solver=int(problem.solver),
            intercept=int(problem.intercept),
            query_is_next_row=int(block.query_is_next_row),
            one_design=int(block.one_design),
            **({"level": self.level} if self.platform == "cpu" else {}),
        )
        found = {
            name: values[:, :queries] if values.size else None
            for name, values in zip(_SWEPT, outputs, strict=True)
        }
        found["marked"] = marks.filled(marked)
        return state, Predictions._make(map(found.get, Predictions._fields))

    def minimise(
        self,
        problem: ConvexProblem,
        state: Reals,
        block: SweepBlock,
        long_run: LongRun,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        if problem.loss.form is None:
            return Xla().minimise(problem, state, block, long_run, keep)
        queries = len(block.known)
        query_room, row_room = capacity(queries), capacity(len(block.rows))
        fits = state.shape[1], query_room
        by_query = block.queries, block.known, problem.oldest, *long_run
        marks = _Marks.of(block.marked, query_room)
        state, *outputs, marked = self.call(
            "minimise",
            [
                np.array(problem.loss.form),
                _table(block.spans),
                _padded(block.rows, row_room),
                _padded(block.weights, row_room),
                _optional(block.clock, row_room, np.int64),
                *(_optional(values, query_room) for values in by_query),
                _table(problem.settings),
                _padded(problem.profiles, power_of_two(problem.profiles.shape[1]), axis=1),
                state,
                marks.places,
            ],
            [
                (state.shape, float),
                (fits, float),
                (fits, bool),
                ((*fits, 1 if "leverage" in keep else 0), float),
                ((*fits, 1 + block.features if "coefficients" in keep else 0), float),
                (fits, np.int8),
                ((marks.room, state.shape[1], 1 + block.features), float),
            ],
            level=self.level,
            intercept=int(problem.intercept),
            blanks=int(problem.blanks),
        )
        predictions, shrunk, leverage, coefficients, status = (out[:, :queries] for out in outputs)
        leverage = leverage[..., 0] if "leverage" in keep else None
        coefficients = coefficients if "coefficients" in keep else None
        found = Predictions(predictions[..., None], shrunk, leverage, coefficients, status=status)
        return state, found._replace(marked=marks.filled(marked))

    def constrain(
        self,
        problem: ConstrainedProblem,
        state: Reals,
        block: SweepBlock,
        factors: Reals,
        covariance: Reals,
        keep: Collection[str],
    ) -> tuple[Reals, Predictions]:
        queries, room = len(block.known), capacity(len(block.known))
        fits = state.shape[1], room
        state, *outputs = self.call(
            "constrain",
            [
                _table(block.spans),
                _extended(factors, room, axis=1),
                _extended(covariance, room),
                *(_padded(own, room) for own in (block.queries, block.known)),
                _table(problem.settings),
                state,
            ],
            [
                (state.shape, float),
                (fits, float),
                (fits, bool),
                (fits, np.int8),
                ((*fits, 1 + block.features if "coefficients" in keep else 0), float),
            ],
            intercept=int(problem.intercept),
        )
        values, has_ties, status, coefficients = (out[:, :queries] for out in outputs)
        coefficients = coefficients if "coefficients" in keep else None
        return state, Predictions(values[..., None], has_ties, None, coefficients, None, status)

    def filter(
        self, problem: FilterProblem, state: Reals, block: SweepBlock, ahead: Reals
    ) -> tuple[Reals, Predictions]:
        filters, queries = len(problem.settings.level), len(block.known)
        query_room, row_room = capacity(queries), capacity(len(block.rows))
        marks = _Marks.of(block.marked, query_room)
        state, values, marked = self.call(
            "filter",
            [
                np.array(problem.loss.form),
                _table(block.spans),
                _extended(block.rows, row_room),
                *(_optional(own, row_room) for own in (block.weights, block.gaps)),
                *(_padded(own, query_room) for own in (block.queries, block.known, ahead)),
                marks.places,
                _table(problem.settings),
                state,
            ],
            [
                (state.shape, float),
                ((filters, query_room), float),
                ((marks.room, filters, 1 + block.features), float),
            ],
            level=self.level,
            scales=int(problem.scales),
        )
        marked = marks.filled(marked)
        shrunk = np.zeros((filters, queries), bool)
        return state, Predictions(values[:, :queries, None], shrunk, marked=marked)

    def classify(
        self, problem: SoftmaxProblem, state: SoftmaxSummary, block: SweepBlock
    ) -> tuple[SoftmaxSummary, Reals]:
        queries, (_, schemes, classes, _) = len(block.known), state.pull.shape
        query_room, row_room = capacity(queries), capacity(len(block.rows))
        *after, chances = self.call(
            "classify",
            [
                _table(block.spans),
                _extended(block.rows, row_room),
                *(_optional(own, row_room) for own in (block.weights, block.clock, problem.passes)),
                *(_padded(own, query_room) for own in (block.queries, block.known)),
                problem.rates,
                *(own.reshape(len(own), -1) for own in state),
            ],
            [
                *(((len(own), own[:1].size), own.dtype.type) for own in state),
                ((schemes, query_room, classes), float),
            ],
            level=self.level,
        )
        shaped = (new.reshape(old.shape) for new, old in zip(after, state, strict=True))
        return SoftmaxSummary._make(shaped), chances[:, :queries]

    def long_run(self, state: Reals, block: SweepBlock) -> tuple[Reals, Reals, Reals]:
        queries, columns = len(block.known), block.rows.shape[1]
        query_room, row_room = capacity(queries), capacity(len(block.rows))
        triangle = columns * (columns + 1) // 2
        state, covariance, mean_weight = self.call(
            "long_run",
            [
                _table(block.spans),
                _extended(block.rows, row_room),
                _padded(block.weights, row_room),
                _padded(block.known, query_room),
                state,
            ],
            [(state.shape, float), ((query_room, triangle), float), ((query_room,), float)],
        )
        return state, covariance[:queries], mean_weight[:queries]

    def infer(
        self, factors: Reals, noise: Reals | None, rows: Reals, n: int, intercept: bool
    ) -> Inference:
        errors, figures = self.call(
            "infer",
            [factors.ravel(), np.zeros(0) if noise is None else noise.ravel(), rows.ravel()],
            [((rows.size, n), float), ((3, rows.size), float)],
            level=self.level,
            intercept=int(intercept),
        )
        return Inference(errors.reshape(*rows.shape, n), *figures.reshape(3, *rows.shape))

    def relu_products(self, runs: ReluRuns) -> Reals:
        return self.call("relu_products", runs, [(runs.shape, float)], level=self.level)[0]

    def ridge(self, products: Reals, penalties: Reals) -> Reals:
        result = penalties.shape, float
        return self.call("ridge", [products, penalties], [result], level=self.level)[0]

    def relu_predictions(self, fits: ReluFit, edges: Integers, queries: Reals) -> Reals:
        result = (fits.coefficients.shape[1], len(queries)), float
        return self.call("relu_predictions", [edges, *fits, queries], [result], level=self.level)[0]

    def correct(self, before: Corrected, trials: Trials) -> Corrected:
        arguments = [_table(trials.spans), *trials[1:], *before]
        results = [(own.shape, float) for own in before]
        return Corrected._make(self.call("correct", arguments, results))

    def fence(self, forecasts: Reals) -> Reals:
        rows = forecasts.shape[1]
        forecasts = _extended(forecasts, capacity(rows), axis=1)
        arguments = [np.array([rows]), forecasts]
        (fenced,) = self.call("fence", arguments, [(forecasts.shape, float)], level=self.level)
        return fenced[:, :rows]

    def mix(
        self, state: Reals, rounds: Rounds, baseline: int, loss: Loss, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        if loss.form is None:
            return Xla().mix(state, rounds, baseline, loss, marked)
        return self._mixed(state, rounds, marked, loss, baseline, np.zeros(0))

    def simplex(
        self, state: Reals, rounds: Rounds, settings: SimplexSettings, marked: Flags | None = None
    ) -> tuple[Reals, Reals, Reals]:
        return self._mixed(state, rounds, marked, SQUARED, 0, np.hstack(settings))

    def _mixed(
        self,
        state: Reals,
        rounds: Rounds,
        marked: Flags | None,
        loss: Loss,
        baseline: int,
        settings: Reals,
    ) -> tuple[Reals, Reals, Reals]:
        turns, forecasts, *columns = rounds
        rows = len(rounds.targets)
        room = capacity(rows)
        marks = _Marks.of(marked, room)
        issued, state, shares = self.call(
            "mix",
            [
                np.array(loss.form),
                settings,
                _table(turns),
                _extended(forecasts, room, axis=1),
                *(_padded(column, room) for column in columns),
                marks.places,
                state,
            ],
            [
                ((room, rounds.issued.shape[1]), float),
                (state.shape, float),
                ((marks.room, len(forecasts)), float),
            ],
            level=self.level,
            baseline=baseline,
        )
        return state, issued[:rows], shares[: marks.number]

    def call(
        self,
        kernel: str,
        arguments: Sequence[np.ndarray],
        results: Sequence[Result],
        platform: str = "cpu",
        **attributes: int | str,
    ) -> list[np.ndarray]:
        """Run a kernel. An argument that is absent, or a result that is not wanted, is empty."""
        call = Call(kernel, tuple(results), tuple(attributes.items()))
        return [fetched(result) for result in self.launch(call, arguments, platform)]

    def launch(
        self, call: Call, arguments: Sequence[np.ndarray], platform: str
    ) -> Sequence[np.ndarray | jax.Array]:
        if self.launcher is not None and platform == self.platform:
            return self.launcher(call, (), tuple(arguments))
        if platform == "cpu":
            return relay(call, arguments)
        with jax_settings(self.device):
            return _compiled(call)(*arguments)


class _Marks(NamedTuple):
    """The rows for which a kernel gives more than a forecast."""

    places: Integers  # Each row's place among the marked ones, or -1.
    number: int
    room: int  # The padded length of their output.

    @classmethod
    def of(cls, marked: Flags | None, length: int) -> "_Marks":
        if marked is None:
            return cls(np.zeros(0, np.int64), 0, 0)
        rows = np.flatnonzero(marked)
        places = np.full(length, -1)
        places[rows] = np.arange(len(rows))
        return cls(places, len(rows), min(power_of_two(max(len(rows), 256)), length))

    def filled(self, output: Reals) -> Reals | None:
        """Cut a kernel's output to the marked rows, and put its schemes first."""
        return output[: self.number].swapaxes(0, 1) if self.room else None


def _table(columns: Sequence[np.ndarray]) -> np.ndarray:
    return namespace(columns).column_stack(columns)


def _padded(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    if not is_traced(array):
        return padded(array, length, axis)
    widths = [(0, length - size if at == axis else 0) for at, size in enumerate(array.shape)]
    return namespace(array).pad(array, widths)


def _optional(array: np.ndarray | None, length: int, dtype: type = float) -> np.ndarray:
    return np.zeros(0, dtype) if array is None else _padded(array, length)


def _extended(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Pad an array with whatever follows it in memory, if that saves a copy."""
    whole = widened(array, (*array.shape[:axis], length, *array.shape[axis + 1 :]))
    return _padded(array, length, axis) if whole is None else whole


def _with_neighbours(queries: Reals, length: int) -> Reals:
    """The sweep passes over further columns, so the queries may stay beside their targets."""
    whole = widened(queries, (length, queries.shape[1] + 1))
    return _extended(queries, length) if whole is None else whole


def _finitely_extended(rows: Reals, length: int) -> Reals:
    """Pad with finite cells, since a lane whose series has ended multiplies them by no weight."""
    whole = _extended(rows, length)
    return (
        whole if is_traced(rows) or np.isfinite(whole[len(rows) :]).all() else _padded(rows, length)
    )


@lru_cache(maxsize=512)
def _compiled(call: Call) -> Callable[..., Sequence[jax.Array]]:
    return jax.jit(call)
