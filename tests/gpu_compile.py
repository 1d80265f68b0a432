"""Compiles JAX programs for an H100 on a machine with no GPU, and counts what they would do.

    python tests/gpu_compile.py                  every program in gpu_programs.py
    python tests/gpu_compile.py angles risk      those whose names contain one of these words
    python tests/gpu_compile.py --table mine.py  the PROGRAMS of another file

It needs ptxas on the PATH, and JAX's CUDA plugin in the folder that JWERM_CUDA_PLUGIN names, as
`.ci/cuda_plugin` installs it. The plugin changes how JAX starts, so only this script ever loads it.
The exit status is 1 if a program fails to compile or exceeds a limit. Counts are not timings.
"""

import argparse
import gc
import logging
import os
import re
import runpy
import shutil
import sys
import time
import traceback
from collections.abc import Callable
from importlib.metadata import distributions, version
from pathlib import Path
from typing import NamedTuple

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
}
"""


class Program(NamedTuple):
    """A function to compile, and the most that it may do. It may never call back to the host.

    Attributes:
        arguments: Pytrees of arrays. A tuple of whole numbers stands for reals of that shape.
        at_most_twice: An earlier program, of whose launches this one may make twice as many.
    """

    function: Callable
    arguments: list
    launches: int = 20_000
    open_loops: int = 0
    at_most_twice: str | None = None
    x64: bool = True


class Cost(NamedTuple):
    """What one run of a compiled program does.

    Attributes:
        launches: Kernels, copies and library calls. The body of an open loop counts once, and of
            the branches of a conditional the costliest counts.
        open_loops: Loops of unknown length, in which the host waits for the device at every turn.
        callbacks: Calls of Python. If there are any, nothing else is counted.
    """

    launches: int = 0
    open_loops: int = 0
    callbacks: int = 0


def what_is_missing() -> str | None:
    """Say why nothing can be compiled here, if that is so."""
    if not shutil.which("ptxas"):
        return "there is no ptxas on the PATH"
    folder = os.environ.get("JWERM_CUDA_PLUGIN")
    found = {package.version for package in distributions(path=[folder] if folder else [])}
    if found != {version("jaxlib")}:
        return f"JWERM_CUDA_PLUGIN names no folder with JAX's CUDA plugin {version('jaxlib')}"
    return None


def load_plugin() -> None:
    """Prepare this process, which must not have imported JAX."""
    sys.path.append(os.environ["JWERM_CUDA_PLUGIN"])
    toolkit = os.environ.get("CUDA_HOME") or Path(shutil.which("ptxas")).resolve().parents[1]
    # Tuning, and sizing CUB's sort, need a device. Optimising the kernels changes no count.
    os.environ["XLA_FLAGS"] = (
        f"--xla_gpu_cuda_data_dir={toolkit} --xla_gpu_autotune_level=0"
        " --xla_gpu_enable_cub_radix_sort=false --xla_gpu_disable_gpuasm_optimizations=true"
    )
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    os.environ["JAX_PLATFORMS"] = "cpu"
    logging.getLogger("jax").setLevel(logging.CRITICAL)  # The plugin complains of finding no GPU.


def cost_of(program: Program) -> Cost:
    """Compile a program with XLA's GPU compiler."""
    import jax
    from jax.experimental.topologies import get_topology_desc

    jax.devices()  # This finds the plugin.
    [h100] = get_topology_desc(platform="cuda", topology="1x1x1", target_config=H100).devices
    sharding = jax.sharding.SingleDeviceSharding(h100)

    def is_shape(given):
        return type(given) is tuple and all(type(size) is int for size in given)

    def placed(given):
        if is_shape(given):
            return jax.ShapeDtypeStruct(given, jax.numpy.result_type(float), sharding=sharding)
        kind = jax.eval_shape(lambda array: array, given)
        return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding)

    with jax.enable_x64(program.x64):
        arguments = jax.tree.map(placed, program.arguments, is_leaf=is_shape)
        traced = jax.jit(program.function).trace(*arguments)
        try:
            lowered = traced.lower()
        except RuntimeError:  # A callback needs a real device to be lowered.
            if callbacks := re.findall(r"(?:callback|debug_print)\[", str(traced.jaxpr)):
                return Cost(callbacks=len(callbacks))
            raise
        return counted(lowered.compile().as_text())


def counted(module: str) -> Cost:
    """Count through the text of a compiled module."""
    computations: dict[str, list[str]] = {}
    for line in module.splitlines():
        if heading := re.match(r"(ENTRY )?(%[\w.-]+) .*\{$", line):
            instructions = computations["ENTRY" if heading[1] else heading[2]] = []
        elif re.match(r"\s+(ROOT )?%[\w.-]+ = ", line):
            instructions.append(line)

    def of_computation(name: str) -> Cost:
        return Cost(*map(sum, zip(*map(of_instruction, computations[name]), strict=True)))

    def of_instruction(line: str) -> Cost:
        operation = re.search(r" ([a-z][a-z-]*)\(", line)[1]
        if operation in ("fusion", "copy", "sort", "custom-call"):
            return Cost(launches=1)
        if operation not in ("while", "conditional", "call", "async-start"):
            return Cost()
        names = re.findall(r"%[\w.-]+", line.partition(f" {operation}(")[2].partition("), ")[2])
        inner = [of_computation(name) for name in names if name in computations]
        launches, open_loops, _ = zip(*inner, strict=True)
        trips = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
        is_open = operation == "while" and not trips
        times = int(trips[1]) if trips else 1
        return Cost(times * max(launches), is_open + sum(open_loops))

    return of_computation("ENTRY")


def check(programs: dict[str, Program]) -> bool:
    """Print a line for each program, and tell whether all kept to their limits."""
    costs: dict[str, Cost] = {}
    faults = 0
    for name, program in programs.items():
        start = time.perf_counter()
        try:
            cost = costs[name] = cost_of(program)
        except Exception:
            print(f"{name}: FAILED to compile\n{traceback.format_exc()}", flush=True)
            faults += 1
            continue
        launches = program.launches
        if program.at_most_twice in costs:
            launches = min(launches, 2 * costs[program.at_most_twice].launches)
        limit = Cost(launches, program.open_loops, 0)
        is_over = any(found > most for found, most in zip(cost, limit, strict=True))
        verdict = f"FAILED, as the limit is {limit}" if is_over else "passed"
        print(f"{name}: {cost} {verdict} ({time.perf_counter() - start:.1f} s)", flush=True)
        faults += is_over
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--table", default=str(Path(__file__).with_name("gpu_programs.py")))
    options = parser.parse_args()
    if missing := what_is_missing():
        parser.exit(2, f"Nothing was compiled: {missing}.\n")
    gc.set_threshold(50_000, 20, 20)  # As in conftest.py.
    load_plugin()
    table = runpy.run_path(options.table)["PROGRAMS"]
    if unknown := {program.at_most_twice for program in table.values()} - {None, *table}:
        parser.exit(2, f"at_most_twice names no program: {unknown}.\n")
    chosen = {name: table[name] for name in table if any(word in name for word in options.words)}
    if not chosen:
        parser.exit(2, f"No program matches; the names are {list(table)}.\n")
    parser.exit(0 if check(chosen) else 1)


if __name__ == "__main__":
    main()
