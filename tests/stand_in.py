"""A bare GPU host, for a machine that has no GPU and every package.

``python stand_in.py MODULE ARGUMENTS...`` runs a module on it, as ``python -m`` would.
"""

import builtins
import gc
import os
import runpy
import subprocess
import sys
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[1]
ABSENT = ["arch", "bs4", "python_calamine", "polars", "pandas", "pyarrow", "psutil", "filelock"]
ABSENT += ["typer", "jinja2", "matplotlib", "xdist", "statsmodels", "river", "xlsxwriter"]
ABSENT += ["lightgbm", "playwright"]
NOT_FOR_US = ["narwhals", "rich"]
"""scikit-learn and flax import these, so they are hidden from this project's code alone."""


class _Blind(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in ABSENT else super().find_spec(name, path, target)


def hide_packages():
    sys.meta_path[sys.meta_path.index(PathFinder)] = _Blind
    plain = builtins.__import__

    def guarded(name, globals=None, locals=None, fromlist=(), level=0):
        file = Path((globals or {}).get("__file__") or "")
        is_ours = file.is_relative_to(ROOT) and "site-packages" not in file.parts
        if is_ours and name.partition(".")[0] in NOT_FOR_US:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return plain(name, globals, locals, fromlist, level)

    builtins.__import__ = guarded


def pretend_to_have_gpus():
    """Make JAX's default backend a second CPU client, whose two devices jwerm takes for GPUs.

    The CUDA kernel's calls run there at the ``scalar`` level. As on a real host,
    ``JAX_PLATFORMS=cuda`` leaves JAX with no CPU backend.
    """
    import jax
    from jax._src.xla_bridge import make_cpu_client
    from jax.extend.backend import register_backend_factory

    from jwerm.backends import Devices, library, native, relay

    def call(kernel, results, attributes):
        if kernel == "sweep" and "level" not in dict(attributes):  # It is the CUDA kernel's.
            attributes += (("level", "scalar"),)
        return relay.Call(kernel, results, attributes)

    # JAX starts "cuda" only beside real hardware, and takes this name for "gpu" too.
    register_backend_factory("rocm", make_cpu_client)
    is_alone = os.environ.get("JAX_PLATFORMS") == "cuda"
    jax.config.update("jax_platforms", "rocm" if is_alone else "rocm,cpu")
    if "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", 2)
    jax.default_backend = lambda: "gpu"
    Devices.platform = property(lambda self: name_of(self.local[0])[:3])
    load, is_built = library.load, library.is_built
    library.load, library.is_built = lambda _: load("cpu"), lambda _: is_built("cpu")
    native.Call = call


def name_of(device):
    """Name a device of a GPU host, be that real or not."""
    import jax

    gpus = jax.local_devices()
    return f"gpu{gpus.index(device)}" if device in gpus else "cpu"


@contextmanager
def recording():
    """Give a list that gains the device and the name of every compiled program that runs."""
    import jax
    from jax._src import pjit
    from jax._src.interpreters.pxla import ExecuteReplicated

    calls, execute = [], ExecuteReplicated.__call__

    def recorded(self, *arguments):
        name = self.name.removeprefix("jit(").removesuffix(")")
        calls.extend((name_of(device), name) for device in self.xla_executable.local_devices())
        return execute(self, *arguments)

    # JAX would otherwise run a program from C++, once it has run it from Python.
    jax.clear_caches()
    with (
        mock.patch.object(pjit, "_get_fastpath_data", lambda *_, **__: None),  # noqa: PT008 - A mock would keep every array.
        mock.patch.object(ExecuteReplicated, "__call__", recorded),
    ):
        yield calls


def run(module, *arguments, **variables):
    """Run a module on the stand-in, in a process of its own."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    inherited |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    line = [sys.executable, __file__, module, *arguments]
    return subprocess.run(line, cwd=ROOT, env=inherited | variables, capture_output=True, text=True)


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 20)  # As in conftest.py.
    hide_packages()
    pretend_to_have_gpus()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
