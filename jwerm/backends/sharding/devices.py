"""The devices that a call was given, and one program run on all of them by ``shard_map``."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, islice
from numbers import Integral
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from jwerm.backends.engine import Program
from jwerm.backends.sharding import exchange, job
from jwerm.backends.sharding.exchange import Message
from jwerm.backends.xla.programs import options
from jwerm.common.arrays import cpu_device, namespace
from jwerm.common.buffers import ceil_div
from jwerm.errors import InputError

T = TypeVar("T")
_Leaves = list[np.ndarray | jax.Array]
_AHEAD = 8
"""So many calls are dispatched before the first is awaited."""
_SECONDS_TO_COMPILE = 5
"""A GPU takes about so long over its first call, and then a small part of a CPU's time."""


@dataclass(frozen=True)
class Devices:
    """The devices that a call may use, in this process and in the others of its job."""

    local: tuple[jax.Device, ...]  # Those of this process.
    counts: tuple[int, ...]  # How many each process has.
    are_chosen: bool = True  # The user named them. If not, they are the CPU.

    @classmethod
    def of(cls, given: object) -> "Devices":
        """Check a user's ``devices``."""
        if isinstance(given, Devices):
            return given
        if given is None:
            return cls((cpu_device(),), (1,), are_chosen=False)
        chosen = _chosen(given)
        local = tuple(device for device in chosen if device.process_index == jax.process_index())
        if len(local) == len(chosen):
            return cls(local, (len(local),))
        counts = np.bincount([d.process_index for d in chosen], minlength=jax.process_count())
        if not counts.all():
            raise InputError(
                f"devices has none of process {counts.argmin()}; give some of each of the "
                f"{len(counts)} processes, or only this one's, as in jax.local_devices()."
            )
        return cls(local, tuple(counts.tolist()))

    @classmethod
    def at_most(cls, count: int) -> "Devices":
        """Take some of this process's own, starting with JAX's default device."""
        local = tuple(_default(jax.local_devices)[:count])
        return cls(local, (len(local),))

    def __reduce__(self) -> tuple[Callable[[None], "Devices"], tuple[None]]:
        """JAX's devices do not pickle, and a fitted model predicts on the CPU."""
        return Devices.of, (None,)

    @property
    def platform(self) -> str:
        return self.local[0].platform

    @property
    def cpus(self) -> "Devices":
        """These devices if they are CPUs, and otherwise the CPU of each of their processes."""
        return self if self.platform == "cpu" else Devices((cpu_device(),), (1,) * len(self.counts))

    def for_work(self, seconds: float) -> "Devices":
        """Unless the user has chosen, long work goes to JAX's default device.

        Args:
            seconds: About how long this process's CPU would take over it.
        """
        is_large = seconds >= _SECONDS_TO_COMPILE
        return Devices.at_most(1) if is_large and not self.are_chosen else self

    @property
    def is_joint(self) -> bool:
        """Whether other processes are making the present call too."""
        return len(self.counts) > 1 and exchange.is_open()

    def __len__(self) -> int:
        return sum(self.counts) if self.is_joint else len(self.local)

    def share(
        self, step: object, items: Sequence[T], work: Callable[[Sequence[T]], Iterable[Message]]
    ) -> Iterable[Message]:
        """Work out a message for each item. Each process takes a run, by its share of the devices.

        The messages must all have as many arrays. ``step`` is as in `exchange.gather`.
        """
        if not self.is_joint:
            return work(items)
        devices_before = accumulate(self.counts, initial=0)
        cuts = [ceil_div(before * len(items), len(self)) for before in devices_before]
        process = jax.process_index()
        own = items[cuts[process] : cuts[process + 1]]
        messages = work(own) if len(own) else ()
        sent = [array for message in messages for array in message]
        arrays = [array for theirs in exchange.gather((step, len(items)), sent) for array in theirs]
        width = len(arrays) // max(len(items), 1)
        return [arrays[k * width : (k + 1) * width] for k in range(len(items))]

    def map(
        self, function: Program, operands: Iterable[Sequence[PyTree]], *static: object
    ) -> Iterator[PyTree]:
        """Yield ``function(*static, *each)`` in NumPy, for any number of operands of one shape."""
        waiting = iter(operands)
        pending = deque()
        while some := list(islice(waiting, len(self.local))):
            pending.append(self.call(function, some, *static))
            if len(pending) > _AHEAD:
                yield from jax.device_get(pending.popleft())
        for results in pending:
            yield from jax.device_get(results)

    def call(
        self,
        function: Program,
        operands: Sequence[Sequence[PyTree]],
        *static: object,
        tuned: bool = False,
    ) -> list[PyTree]:
        """Run a jitted function on one set of operands a local device, where its results stay.

        They are the shards of one call, which is compiled once. Spare devices repeat the last.
        If ``tuned``, it is compiled with the options of a sweep.
        """
        if len(self.local) == 1:
            with jax.default_device(self.local[0]):
                return [function(*static, *operands[0])]
        leaves, shapes = zip(*map(pack, operands), strict=True)
        spare = [leaves[-1]] * (len(self.local) - len(leaves))
        arrays = [
            jax.make_array_from_single_device_arrays(
                (len(shards) * len(shards[0]), *shards[0].shape[1:]),
                _sharding(self.local),
                jax.device_put(list(shards), list(self.local)),
            )
            for shards in zip(*leaves, *spare, strict=True)
        ]
        results, shape = _mapped(function, static, self.local, tuned)(arrays, shapes[0])
        shards = [{shard.device: shard.data for shard in a.addressable_shards} for a in results]
        return [shape.tree([on[device] for on in shards]) for device in self.local[: len(operands)]]


@jax.tree_util.register_static
@dataclass(frozen=True)
class TreeShape:
    """A tree's structure, and the shape and type of each leaf."""

    structure: PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    def tree(self, arrays: _Leaves) -> PyTree:
        """Undo `pack`."""
        xp, remaining = namespace(arrays), iter(arrays)
        return self.structure.unflatten(
            xp.zeros(shape, dtype) if 0 in shape else next(remaining).reshape(shape)
            for shape, dtype in self.leaves
        )


def pack(tree: PyTree) -> tuple[_Leaves, TreeShape]:
    """Turn the leaves into arrays that can be shards: none is empty, and each has an axis."""
    leaves, structure = jax.tree.flatten(tree)
    leaves = [leaf if isinstance(leaf, jax.Array) else np.asarray(leaf) for leaf in leaves]
    shape = TreeShape(structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
    return [leaf.reshape(leaf.shape or 1) for leaf in leaves if leaf.size], shape


@lru_cache(maxsize=16)
def _sharding(devices: tuple[jax.Device, ...]) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), "parts"), PartitionSpec("parts"))


@lru_cache(maxsize=512)
def _mapped(
    function: Program, static: tuple[object, ...], devices: tuple[jax.Device, ...], tuned: bool
) -> Callable[[Sequence[jax.Array], TreeShape], tuple[list[jax.Array], TreeShape]]:
    def part(arrays: _Leaves, shape: TreeShape) -> tuple[_Leaves, TreeShape]:
        return pack(function(*static, *shape.tree(arrays)))

    mesh, spec = _sharding(devices).mesh, _sharding(devices).spec
    mapped = jax.shard_map(part, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(mapped, compiler_options=options() if tuned else None)


def _default(listed: Callable[..., list[jax.Device]]) -> list[jax.Device]:
    """List the devices of the default one's platform, with that one first."""
    default = jax.default_device.value
    found = listed(backend=getattr(default, "client", default))
    return sorted(found, key=lambda device: device != default)


def _chosen(given: object) -> list[jax.Device]:
    if isinstance(given, str) and given == "all":
        job.join()
        return _default(jax.devices)
    if isinstance(given, Integral) and not isinstance(given, bool) and (count := int(given)) > 0:
        if count > 1:  # One device cannot be spread over a job.
            job.join()
        found = _default(jax.local_devices if count == 1 else jax.devices)
        if count > len(found):
            raise InputError(
                f"devices is {count}, and JAX has {len(found)} on the {found[0].platform.upper()}; "
                'give no more, or "all".'
            )
        # Each process's first device, then each one's second, and so on.
        owners = [device.process_index for device in found]
        turn = [owners[:k].count(owner) for k, owner in enumerate(owners)]
        return [found[k] for k in np.argsort(turn, kind="stable")[:count]]
    if (
        isinstance(given, list | tuple)
        and all(isinstance(device, jax.Device) for device in given)
        and len({device.platform for device in given}) == 1
        and len(set(given)) == len(given)
    ):
        return list(given)
    raise InputError(
        f'devices is {given!r:.60}; give "all", a number of devices, a list of different JAX '
        "devices of one kind, or None."
    )
