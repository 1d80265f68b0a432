"""A rule for ``vmap`` that makes one call of a kernel serve a whole batch.

A kernel already takes many series and many schemes. So a batch of data becomes more series, and a
batch of settings becomes more schemes. A batch of both is run member by member.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from jwerm.common.arrays import standard_promotion
from jwerm.numerics.problems import SweepBlock

Kernel = Callable[..., PyTree]
"""Takes its options, a block, and what is by query, by scheme and shared. The arrays that it
returns begin with the axes of schemes and queries."""


def folded(
    kernel: Kernel,
    options: tuple[Hashable, ...],
    block: SweepBlock,
    by_query: PyTree = None,
    by_scheme: PyTree = None,
    shared: PyTree = None,
) -> PyTree:
    """Call ``kernel(*options, block, by_query, by_scheme, shared)`` as a compiled program.

    Args:
        kernel: A function of a module, so that its program is found again.
        options: Its static arguments.
        block: Its spans must cover all the queries, and none may be marked.
        by_query: Arrays whose first axis is the queries.
        by_scheme: Arrays whose first axis is the schemes, which may come in any order.
        shared: Any other arrays. A batch of these is run member by member.
    """
    by_row = block.rows, block.weights, block.gaps, block.clock
    data = _Data(block.spans, by_row, (block.queries, block.known, by_query))
    call = _Call(kernel, options, bool(block.query_is_next_row), bool(block.one_design))
    return _compiled(call, data, by_scheme, (block.design, shared))


class _Data(NamedTuple):
    spans: PyTree
    by_row: PyTree
    by_query: PyTree


class _Call(NamedTuple):
    kernel: Kernel
    options: tuple[Hashable, ...]
    query_is_next_row: bool
    one_design: bool


@partial(jax.jit, static_argnums=0)
def _compiled(call: _Call, data: _Data, by_scheme: PyTree, shared: PyTree) -> PyTree:
    run = custom_vmap(partial(_run, call))
    run.def_vmap(partial(_run_batch, call))
    return run(data, by_scheme, shared)


def _run(call: _Call, data: _Data, by_scheme: PyTree, shared: PyTree) -> PyTree:
    (rows, weights, gaps, clock), (queries, known, by_query) = data.by_row, data.by_query
    design, others = shared
    flags = call.query_is_next_row, call.one_design
    block = SweepBlock(data.spans, rows, weights, queries, known, gaps, clock, *flags, design)
    with standard_promotion():
        return call.kernel(*call.options, block, by_query, by_scheme, others)


def _run_batch(
    call: _Call, size: int, is_batched: list[PyTree], *arguments: PyTree
) -> tuple[PyTree, PyTree]:
    data, by_scheme, shared = arguments
    has_data, has_schemes, has_shared = (any(jax.tree.leaves(flags)) for flags in is_batched)
    with standard_promotion():
        if has_shared or (has_data and has_schemes):
            results = _one_by_one(call, arguments, tuple(is_batched))
        elif has_data:
            results = _as_series(call, size, data, is_batched[0], by_scheme, shared)
        else:
            results = _compiled(call, data, _joined(size, by_scheme, is_batched[1]), shared)
            results = jax.tree.map(partial(_split, size, 0), results)
    return results, jax.tree.map(lambda _: True, results)


def _as_series(
    call: _Call, size: int, data: _Data, is_batched: _Data, by_scheme: PyTree, shared: PyTree
) -> PyTree:
    whole = _joined(size, data, is_batched)
    series, rows, queries = (len(jax.tree.leaves(part)[0]) // size for part in whole)
    member = jnp.arange(size * series) // series
    spans = whole.spans._replace(
        row=whole.spans.row + member * rows, query=whole.spans.query + member * queries
    )
    # Members with the same queries may differ only in their targets, which the kernel checks.
    if series == 1 and not is_batched.by_query[0]:
        call = call._replace(one_design=True)
    results = _compiled(call, whole._replace(spans=spans), by_scheme, shared)
    return jax.tree.map(partial(_split, size, 1), results)


def _one_by_one(call: _Call, arguments: PyTree, is_batched: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(arguments)
    batched = {at: leaves[at] for at, flag in enumerate(jax.tree.leaves(is_batched)) if flag}

    def run(member: dict[int, jax.Array]) -> PyTree:
        own = [member.get(at, leaf) for at, leaf in enumerate(leaves)]
        return _compiled(call, *jax.tree.unflatten(structure, own))

    return jax.lax.map(run, batched)


def _joined(size: int, arrays: PyTree, is_batched: PyTree) -> PyTree:
    """Lay the members end to end along their first axis, repeating what is not batched."""

    def join(array: jax.Array, flag: bool) -> jax.Array:
        return jax.lax.collapse(array if flag else jax.lax.broadcast(array, (size,)), 0, 2)

    return jax.tree.map(join, arrays, is_batched)


def _split(size: int, axis: int, array: jax.Array) -> jax.Array:
    """Take the members out of an axis along which they lie end to end, and put them first."""
    before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    return jnp.moveaxis(array.reshape(*before, size, length // size, *after), axis, 0)
