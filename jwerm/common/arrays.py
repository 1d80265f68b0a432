"""Array types, and the choice between NumPy for eager calls and JAX for traced ones."""

from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import NDArray

if TYPE_CHECKING:
    from narwhals import Series

Reals = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


def is_traced(*trees: object) -> bool:
    """Tell whether a JAX transformation is at work on any leaf."""
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(trees))


def is_traced_index(at: object) -> bool:
    """Tell whether an index is traced. JAX does not look inside a slice."""
    return is_traced(at.start, at.stop, at.step) if isinstance(at, slice) else is_traced(at)


def namespace(*trees: object) -> ModuleType:
    """Choose ``jax.numpy`` if anything is traced, else NumPy, which compiles nothing."""
    return jnp if is_traced(*trees) else np


def ratio(above: np.ndarray | float, below: np.ndarray) -> Reals:
    """Divide where the divisor is positive. Elsewhere a finite number gives 0."""
    return above / np.where(below > 0, below, np.inf)


def cpu_device() -> jax.Device:
    """Find this process's CPU, even if ``JAX_PLATFORMS`` has left JAX without that backend."""
    jax.devices()  # A backend that fails to start is the user's to hear of.
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return _unlisted_cpu()


@cache
def _unlisted_cpu() -> jax.Device:
    """Start a client of jwerm's own, since JAX takes no more backends once it has started."""
    from jaxlib.xla_client import make_cpu_client

    return make_cpu_client().local_devices()[0]


def fetched(array: jax.Array | np.ndarray) -> np.ndarray:
    """Bring a result to NumPy. From a GPU it comes 25 times as fast through pinned memory."""
    if isinstance(array, jax.Array) and any(on.platform == "gpu" for on in array.devices()):
        with jax.enable_x64(True):  # It would otherwise be free to narrow the numbers.
            array = jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
    return np.asarray(array)


@contextmanager
def standard_promotion() -> Generator[None]:
    """Promote types and ranks as NumPy does, whatever the user has set.

    JAX traces a rule for a derivative or for batching later, so such a rule needs this too.
    """
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@contextmanager
def jax_settings(device: jax.Device | None = None) -> Generator[None]:
    """Give this thread the settings that jwerm's programs are written for, whatever the user's are.

    They compute in float64, promote types and ranks as NumPy does, and use NaN and infinity as
    ordinary values: for a missing target, say, or a memory that forgets nothing. They run on the
    CPU unless they name another ``device``, because most are serial or small.
    """
    with (
        jax.default_device(device or cpu_device()),
        jax.enable_x64(True),
        standard_promotion(),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def precision(*trees: object) -> AbstractContextManager[None]:
    """Run an eager call in float64 on the CPU. A traced one keeps its caller's settings."""
    return nullcontext() if is_traced(*trees) else jax_settings()


def padded_length(length: int) -> int:
    """Round a length up to one of a few, since each is compiled. A long one grows by under 1/4."""
    if length <= 4096:
        return 256 if length <= 256 else 1024 if length <= 1024 else 4096
    step = 1 << (length.bit_length() - 3)
    return -(-length // step) * step


def is_complete(rows: Reals) -> Flags:
    """Tell which rows of a block hold no NaN."""
    if rows.flags.c_contiguous and not np.isnan(rows.min(initial=0)):  # Three times as fast.
        return np.ones(len(rows), bool)
    return ~np.isnan(np.einsum("ij->i", rows))


def values_of(column: "Series") -> np.ndarray:
    """Convert a frame's column. Text and 128-bit integers become Python's own objects."""
    import narwhals.stable.v2 as nw

    if column.dtype in (nw.String, nw.Int128, nw.UInt128):
        return np.array(column.to_list(), object)
    return column.to_numpy()


def crossed(**values: np.ndarray) -> dict[str, np.ndarray]:
    """Give each combination of the values one entry. The first argument varies slowest."""
    places = np.indices([len(column) for column in values.values()])
    return {
        name: column[at.ravel()] for (name, column), at in zip(values.items(), places, strict=True)
    }
