"""Least-squares sweeps under ``jit``, ``vmap`` and ``grad``.

A program is built for the device that it is compiled for. On a CPU or an NVIDIA GPU, values come
from the native kernels if there are any. Elsewhere, and for most derivatives, the xla engine's own
functions run. Schemes are independent, so one forward pass gives each one's derivative by a setting
of its own. Only derivatives by the data and by profiles go back through the sweep.
"""

from collections.abc import Collection, Hashable
from functools import partial
from operator import itemgetter
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jaxtyping import Array, Float, Int, PyTree

from jwerm.backends import ffi, library
from jwerm.backends.engine import Program
from jwerm.backends.xla import sweeps
from jwerm.backends.xla.sweeps import Layout, Plan, Values
from jwerm.backends.xla.tiles import Shape
from jwerm.common.arrays import is_traced, standard_promotion
from jwerm.numerics.answering import Answering, Copying, Reader
from jwerm.numerics.problems import (
    Answers,
    Forgetting,
    LinearProblem,
    LinearSettings,
    Solver,
    SweepBlock,
)
from jwerm.numerics.summaries import Summariser


class _Job(NamedTuple):
    """What is fixed about a sweep. Of each pair, the first is for a CPU."""

    level: str | None
    forgetting: Forgetting
    is_next_row: bool
    has_tangents: bool
    plans: tuple[Plan, Plan]


class _Places(NamedTuple):
    """Where the rows and the queries stand: as a kernel takes that, and as the tiles do."""

    block: PyTree
    layouts: tuple[Layout, Layout]
    first_rows: Int[np.ndarray, " queries"]  # Of each one's series.


def sweep(
    level: str | None,
    problem: LinearProblem,
    block: SweepBlock,
    long_run: Float[Array, "queries triangle"] | None,
    profiles: Float[Array, "schemes ages"] | None,
    want: Collection[str] = (),
) -> Answers:
    """Answer the block's queries by least squares, starting from no rows.

    Args:
        level: The instruction set of the native kernels, or None to do without them.
    """
    radius = problem.settings.radius
    is_confined = is_traced(radius) or bool(np.isfinite(radius).any())
    summariser = Summariser(problem.solver, problem.intercept, block.features, is_confined)
    read = Answering(summariser, frozenset(want) & {"leverage", "coefficients"})
    return _sweep(*_prepared(level, problem, block, read, long_run, profiles))


def long_run(
    level: str | None, block: SweepBlock
) -> tuple[Float[Array, "queries triangle"], Float[Array, " queries"]]:
    """Give the covariance and the mean weight at each query, as `Engine.long_run` does."""
    settings = LinearSettings._make(np.zeros((5, 1)))
    problem = LinearProblem(Forgetting.DECAY, Solver.PENALISED, True, settings)
    read = Copying(Summariser(Solver.PENALISED, True, block.rows.shape[1] - 1))
    return _long_run(*_prepared(level, problem, block, read))


def _prepared(
    level: str | None,
    problem: LinearProblem,
    block: SweepBlock,
    read: Reader,
    long_run: Array | None = None,
    profiles: Array | None = None,
) -> tuple[_Job, LinearSettings, Values, _Places]:
    forgetting, memory = problem.forgetting, problem.settings.memory
    ages = 0 if profiles is None else profiles.shape[1]
    shapes = (Shape.of(read.summariser.cells, len(memory), cpu, False) for cpu in (True, False))
    on_cpu, elsewhere = (
        sweeps.laid_out(forgetting, memory, block, ages, read, shape) for shape in shapes
    )
    values = Values(block.rows, block.weights, block.gaps, block.queries, long_run, profiles)
    reals = jax.tree.map(lambda cells: jnp.asarray(cells, float), (problem.settings, values))
    clock = block.clock
    if (
        clock is not None
        and not jax.enable_x64.value
        and max(abs(clock).max(), memory.max()) > 2**24
    ):
        level, clock = None, None  # The ticks would not reach the kernel whole.
    job = _Job(
        level,
        forgetting,
        block.query_is_next_row,
        ffi.has_tangents(problem),
        (on_cpu[0], elsewhere[0]),
    )
    spans, layouts = block.spans, (on_cpu[1], elsewhere[1])
    places = _Places((spans, block.known, clock), layouts, spans.row.repeat(spans.queries))
    return job, *reals, places


class _Scanning:
    """The `Runner` of a traced call. A gradient recomputes each tile rather than store it."""

    def call(self, program: Program, static: Hashable, *arguments: PyTree) -> PyTree:
        return program(static, *arguments)

    def scan(
        self, program: Program, static: Hashable, shared: PyTree, carry: PyTree, inputs: PyTree
    ) -> PyTree:
        step = partial(program, static, shared)
        if len(jax.tree.leaves(inputs)[0]) > 1:
            step = jax.checkpoint(step, prevent_cse=False)
        return lax.scan(step, carry, inputs)[1]


@partial(jax.jit, static_argnums=0)
def _swept(plan: Plan, layout: Layout, settings: LinearSettings, values: Values) -> PyTree:
    with standard_promotion():
        return sweeps.sweep(_Scanning(), plan, layout, settings, values)[0]


def _answers(
    job: _Job, device: int, settings: LinearSettings, values: Values, places: _Places
) -> Answers:
    answers, _ = _swept(job.plans[device], places.layouts[device], settings, values)
    return answers


def _slopes(
    job: _Job,
    device: int,
    settings: LinearSettings,
    values: Values,
    places: _Places,
    direction: LinearSettings,
) -> Float[Array, "schemes queries"]:
    def predictions(settings: LinearSettings) -> Array:
        return _answers(job, device, settings, values, places).values[..., 0]

    return jax.jvp(predictions, (settings,), (direction,))[1]


def _moments(
    job: _Job, device: int, settings: LinearSettings, values: Values, places: _Places
) -> tuple[Array, Array]:
    moments = _swept(job.plans[device], places.layouts[device], settings, values)
    _, known, _ = places.block
    so_far = jnp.append(0, jnp.cumsum(values.weights > 0))
    first = places.first_rows
    rows = jnp.maximum(so_far[first + known] - so_far[first], 1).astype(values.weights.dtype)
    return moments.scatter[0] / rows[:, None], moments.total[0] / rows


def _for_kernel(
    job: _Job, settings: LinearSettings, values: Values, places: _Places
) -> tuple[str, LinearProblem, SweepBlock]:
    assert job.level is not None
    summariser, (spans, known, clock) = job.plans[0].read.summariser, places.block
    rows, weights, gaps, queries, *_ = (cast(np.ndarray, own) for own in values)
    block = SweepBlock(spans, rows, weights, queries, known, gaps, clock, job.is_next_row)
    problem = LinearProblem(job.forgetting, summariser.solver, summariser.intercept, settings)
    return job.level, problem, block


def _native_answers(
    job: _Job, settings: LinearSettings, values: Values, places: _Places
) -> Answers:
    read = job.plans[0].read
    assert isinstance(read, Answering)
    long_run, profiles = cast(tuple[Array, Array], values[-2:])
    if job.forgetting is not Forgetting.WINDOW:
        return ffi.sweep(*_for_kernel(job, settings, values, places), long_run, profiles, read.want)
    _, _, clock = places.block
    if clock is None:  # The kernel finds rows by a size, which may be traced and so unchecked.
        settings = settings._replace(memory=jnp.fmin(jnp.fmax(settings.memory, 1), 2.0**40))
    order = jnp.argsort(settings.memory)  # The kernel takes windows in ascending order.
    given = _for_kernel(job, jax.tree.map(itemgetter(order), settings), values, places)
    return jax.tree.map(itemgetter(order.argsort()), ffi.sweep(*given, long_run, None, read.want))


def _native_slopes(
    job: _Job, settings: LinearSettings, values: Values, places: _Places, direction: LinearSettings
) -> Array:
    if not job.has_tangents:
        return _slopes(job, int(job.level == library.CUDA), settings, values, places, direction)
    given = _for_kernel(job, settings, values, places)
    return ffi.tangents(*given, cast(Array | None, values.long_run), direction)


def _native_moments(job: _Job, *arguments: PyTree) -> tuple[Array, Array]:
    return ffi.long_run(_for_kernel(job, *arguments)[2])


def with_kernel(
    in_jax: Program, native: Program, derivative: Program | None = None, on_cuda: bool = False
) -> Program:
    """Make a function of a job and arrays, which takes its values from a kernel where it can.

    Args:
        in_jax: It takes the job, 0 for a CPU or 1 for another device, and the arrays.
        derivative: A quicker rule for derivatives, which gives None where it does not apply.
        on_cuda: The kernel is built for a GPU too.
    """

    def on_any_device(job: _Job, *arguments: PyTree, **kernels: Program) -> PyTree:
        """Trace a program for each platform, and leave the choice to the compiler."""
        programs = {"cpu": partial(in_jax, job, 0), "default": partial(in_jax, job, 1)}
        return lax.platform_dependent(*arguments, **programs | kernels)

    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    def function(job: _Job, *arguments: PyTree) -> PyTree:
        kernels = {} if job.level is None else {"cpu": partial(native, job)}
        if kernels and on_cuda and library.has_cuda():
            kernels["cuda"] = partial(native, job._replace(level=library.CUDA))
        with standard_promotion():
            return on_any_device(job, *arguments, **kernels)

    def rule(job: _Job, arguments: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
        with standard_promotion():
            found = derivative(job, arguments, tangents) if derivative else None
            return found or _jvp_by_nonzero(partial(on_any_device, job), arguments, tangents)

    function.defjvp(rule, symbolic_zeros=True)
    return jax.jit(function, static_argnums=0)


def _moving(tangents: PyTree) -> list[int]:
    """Give the places among the leaves of those tangents that are not known to be zero."""
    leaves = jax.tree.leaves(tangents)
    return [place for place, leaf in enumerate(leaves) if not isinstance(leaf, SymbolicZero)]


def _jvp_by_nonzero(
    function: Program, arguments: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    (leaves, structure), moving = jax.tree.flatten(arguments), _moving(tangents)

    def of_moving(*moved: Array) -> PyTree:
        every = dict(enumerate(leaves)) | dict(zip(moving, moved, strict=True))
        return function(*jax.tree.unflatten(structure, every.values()))

    directions = jax.tree.leaves(tangents)
    return jax.jvp(of_moving, [leaves[at] for at in moving], [directions[at] for at in moving])


def _by_own_settings(
    job: _Job, arguments: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree] | None:
    """Differentiate the predictions, if they alone are wanted and only settings move."""
    settings, (of_settings, of_values, _) = arguments[0], tangents
    answers = _sweep(job, *arguments)
    if _moving(of_values) or answers.leverage is not None or answers.coefficients is not None:
        return None
    change = jnp.zeros_like(answers.values[..., 0])
    for moving in _moving(of_settings):
        direction = jnp.zeros((len(settings), len(settings.memory))).at[moving].set(1)
        slopes = _slopes_by_settings(job, *arguments, LinearSettings._make(direction))
        change += slopes * of_settings[moving][:, None]
    return answers, zero_from_primal(answers)._replace(values=change[..., None])


_sweep = with_kernel(_answers, _native_answers, _by_own_settings, on_cuda=True)
_slopes_by_settings = with_kernel(_slopes, _native_slopes, on_cuda=True)
_long_run = with_kernel(_moments, _native_moments)
