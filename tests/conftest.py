import gc
import os
import random
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# JAX and its caches make a large heap of live objects, which the collector would keep rereading.
gc.set_threshold(50_000, 20, 20)

# A GPU machine may have only the numerical packages, and `-m gpu` then skips what needs another.
NEEDED_ON_A_GPU = {"jwerm", "jax", "jaxlib", "numpy", "scipy", "sklearn", "flax", "optax"}

LEVELS = ["avx512", "avx2", "baseline", "portable8", "scalar"]
ENGINES = ("engine", "either_engine", "native")
ABSENT = pytest.StashKey[dict[str, int]]()
"""How many cases were deselected for want of each kind of hardware."""
ON_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "xla-gpu")]


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="also run the cases that cost most and add least"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "exhaustive(**arguments): the cases with these arguments need --exhaustive"
    )
    config.addinivalue_line(
        "markers",
        "covering: the widest native engine runs every case; without --exhaustive, the other"
        " engines on the CPU run just enough cases to meet each value of each argument",
    )
    config.addinivalue_line(
        "markers",
        "optimised: XLA optimises its code even under JAX_DISABLE_MOST_OPTIMIZATIONS, because the"
        " last bit matters or the programs run for long",
    )
    config.addinivalue_line("markers", "lengthy: it starts early, so that no worker ends alone")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    from jwerm.backends import library

    if not config.getoption("exhaustive"):
        widest = (*library.levels(), "xla")[0]
        left_out = {item for item in items if _is_exhaustive(item, widest)}
        left_out |= _repeats([item for item in items if item not in left_out], widest)
        _deselect(config, items, left_out)
    # Each engine and width compiles its own programs, so its cases go to one worker in one run.
    order = ["xla", *LEVELS[::-1]]
    items.sort(key=lambda item: order.index(e) if (e := _engine_of(item)) in order else len(order))
    items.sort(key=lambda item: not item.get_closest_marker("lengthy"))
    # JAX reuses a program however it was compiled, so the optimised ones are compiled first.
    items.sort(key=lambda item: not item.get_closest_marker("optimised"))
    yield  # -k and -m choose here, so only the cases that were asked for are counted below.
    absent = {item: hardware for item in items if (hardware := _absent_hardware(item))}
    _deselect(config, items, absent)
    config.stash[ABSENT] = dict(Counter(absent.values()))
    if hasattr(config, "workeroutput"):
        config.workeroutput["absent"] = config.stash[ABSENT]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each of them finds the same cases."""
    if absent := getattr(node, "workeroutput", {}).get("absent"):
        node.config.stash[ABSENT] = absent


def pytest_terminal_summary(terminalreporter, config):
    if absent := config.stash.get(ABSENT, None):
        counts = ", ".join(f"{count} for {hardware}" for hardware, count in sorted(absent.items()))
        terminalreporter.write_line(f"Cases deselected for absent hardware: {counts}")


def _deselect(config, items, left_out):
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


def _absent_hardware(item):
    """Name what a case needs and this machine lacks, if anything."""
    import jax

    from jwerm.backends import library

    if marks := list(item.iter_markers("gpu")):
        if jax.default_backend() != "gpu":
            return "a GPU"
        if jax.local_device_count() < max(mark.kwargs.get("count", 1) for mark in marks):
            return "several GPUs"
    # The other instruction sets run anywhere, and kernels that did not load must fail their tests.
    name = _engine_of(item)
    if name in ("avx512", "avx2") and library.levels() and name not in library.levels():
        return name
    return None


@contextmanager
def _skipping_without_packages(config):
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        cause = error.__cause__ if isinstance(error, pytest.Collector.CollectError) else error
        package = cause.name if isinstance(cause, ModuleNotFoundError) else None
        if config.option.markexpr != "gpu" or not package:
            raise
        if package.partition(".")[0] in NEEDED_ON_A_GPU:
            raise
        pytest.skip(f"{package} is not installed", allow_module_level=True)


def pytest_collectstart(collector):
    if isinstance(collector, pytest.Module):
        skipping, collect = _skipping_without_packages(collector.config), collector.collect
        collector.collect = skipping(lambda: list(collect()))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    with _skipping_without_packages(item.config):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _skipping_without_packages(item.config):
        return (yield)


def pytest_collection_finish():
    gc.freeze()


def _arguments(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _engine_of(item):
    return next((value for name, value in _arguments(item).items() if name in ENGINES), None)


def _is_exhaustive(item, widest):
    if (_engine_of(item), widest) == ("portable8", "avx512"):  # It only stands in for AVX-512.
        return True
    return any(
        all(_arguments(item)[name] == value for name, value in mark.kwargs.items())
        for mark in item.iter_markers("exhaustive")
    )


def _repeats(items, widest):
    """The cases of `covering` tests in which an engine would meet no new value."""
    groups, repeats = defaultdict(list), set()
    for item in items:
        engine = _engine_of(item)
        if item.get_closest_marker("covering") and engine in {"xla", *LEVELS} - {widest}:
            groups[item.function, engine].append(item)
    for (_, engine), cases in groups.items():
        random.Random(engine).shuffle(cases)  # The engines meet different combinations.
        new = {case: {(k, id(v)) for k, v in _arguments(case).items()} for case in cases}
        while any(new.values()):
            met = new.pop(max(new, key=lambda case: len(new[case])))
            new = {case: values - met for case, values in new.items()}
        repeats |= set(new)
    return repeats


def _select(name, monkeypatch):
    """Make one engine the one that runs, and yield its `engine=` argument."""
    if name in ("native", "cuda", *LEVELS) and os.environ.get("JWERM_NATIVE") == "0":
        pytest.skip("JWERM_NATIVE=0: installed without kernels")
    if name in LEVELS:
        monkeypatch.setenv("JWERM_SIMD", name)
    with _on("gpu" if name in ("cuda", "xla-gpu") else "cpu", monkeypatch):
        yield "xla" if name.startswith("xla") else "native"


@contextmanager
def _on(platform, monkeypatch):
    """Make a named engine sweep every row there. Small cases would otherwise never meet a GPU."""
    import jax

    from jwerm.backends import placement
    from jwerm.common.arrays import cpu_device

    monkeypatch.setattr(placement, "ROWS_ON_CPU", -1)
    with (
        jax.default_device(cpu_device() if platform == "cpu" else jax.local_devices()[0]),
        nullcontext() if platform == "cpu" else placement.in_bulk(),
    ):
        yield


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Each kind of device, for a test that names its engine."""
    with _on(request.param, monkeypatch):
        yield


@pytest.fixture(autouse=True)
def no_progress_bar_on_a_gpu(request, monkeypatch):
    """A bar needs rich, which such a machine may lack."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("jwerm.common.progress.PATIENCE", float("inf"))


@pytest.fixture(autouse=True)
def optimised_if_marked(request):
    import jax

    flag = "jax_disable_most_optimizations"
    usual = jax.config.read(flag)
    jax.config.update(flag, usual and not request.node.get_closest_marker("optimised"))
    yield
    jax.config.update(flag, usual)


@pytest.fixture(params=["xla", *LEVELS, *ON_GPU])
def engine(request, monkeypatch):
    """Every engine, at every vector width and on every device."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=["xla", "native", *ON_GPU])
def either_engine(request, monkeypatch):
    """Both engines, for code that does not depend on the vector width."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture(params=[*LEVELS, ON_GPU[0]])
def native(request, monkeypatch):
    """The native engine alone, for tests of so many shapes that XLA would compile for minutes."""
    yield from _select(request.param, monkeypatch)


@pytest.fixture
def blocks_of(monkeypatch):
    """Makes sweeps advance by so many rows at a time."""
    from jwerm.models import Learner

    def patch(rows):
        for kind in Learner, *Learner.__subclasses__():
            monkeypatch.setattr(kind, "block_size", lambda *_, **__: rows)

    return patch


@pytest.fixture
def reference_data():
    """Finds a folder of public data that the repository does not hold."""

    def find(name):
        if not (root := os.environ.get("JWERM_DATA")):
            pytest.skip("JWERM_DATA does not name a folder of reference data")
        return Path(root) / name

    return find


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs jwerm in an empty folder; gives exit code, output and errors."""
    from jwerm.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["jwerm", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
