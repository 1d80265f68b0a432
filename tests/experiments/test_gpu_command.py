"""``./run gpu``, its tests and its benchmark, on a stand-in for a GPU host with few packages."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from unittest import mock

import jax
import pytest
import stand_in

from experiments.benchmarks import gpu
from jwerm.backends import library
from jwerm.common import resources

needs_kernels = pytest.mark.skipif(
    os.environ.get("JWERM_NATIVE") == "0", reason="JWERM_NATIVE=0: installed without kernels"
)
GPU_TESTS = "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu", "tests"

# The clock counts compiled programs, and the GPU's take long. So no verdict depends on the load.
BENCHMARK = """
import stand_in
from experiments.benchmarks import gpu

{change}
with stand_in.recording() as calls:
    readings = iter(range(10**6))
    gpu.perf_counter = lambda: next(readings) + sum(1 + 99 * (on != "cpu") for on, _ in calls)
    gpu.main()
"""


def benchmark(folder, change=""):
    (folder / "benchmark.py").write_text(BENCHMARK.format(change=change))
    path = os.pathsep.join(map(str, [stand_in.ROOT, folder]))
    return stand_in.run("benchmark", "--only", "times", "--shrink", "2000", PYTHONPATH=path)


def assert_passed(ended, least):
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert int(re.findall(r"(\d+) passed", ended.stdout)[-1]) >= least


@needs_kernels
@pytest.mark.lengthy
def test_the_tests_of_placement_pass_and_all_others_are_collected():
    assert_passed(ended := stand_in.run(*GPU_TESTS, "-k", "test_placement"), 50)
    assert "pyarrow is not installed" in ended.stdout


@needs_kernels
def test_a_jax_with_no_cpu_backend_still_runs_on_the_cpu():
    chosen = "(by_default and (network or leader or the_kernels)) or (fed_and_asked and native)"
    line = *GPU_TESTS[:-1], "tests/backends/test_placement.py", "-k", chosen
    assert_passed(stand_in.run(*line, JAX_PLATFORMS="cuda"), 4)


@needs_kernels
@pytest.mark.lengthy
def test_the_benchmark_times_each_job_on_each_engine(tmp_path):
    change = "gpu.FEATURES, risks = 1, gpu.jitted_risks\n"
    change += "gpu.jitted_risks = lambda shrink: risks(shrink)[:1]"
    ended = benchmark(tmp_path, change)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    rows = re.findall(r"^\| (.*?) \|((?: [\d.e+]* \|){4})$", ended.stdout, re.MULTILINE)
    assert ended.stdout.count("| jitted risk, 2 schemes by 200 rows by 1 |") == 1
    rows = [row for row in rows if "jitted" not in row[0]]
    assert len(rows) == ended.stdout.count("| 1 | ≤ 1.1 | met |") == 9
    for name, cells in rows:
        cpu, auto, *asked = map(float, cells.replace("|", "").split())
        assert len(asked) == 1 + ("networks" not in name and "distances" not in name)
        stays = "logistic" in name or "single rows" in name
        assert auto == cpu < 100, name
        assert all(time == cpu if stays else time > 100 for time in asked), name


@needs_kernels
def test_the_benchmark_fails_if_the_default_is_slower_than_the_cpu(tmp_path):
    change = "gpu.ENGINES[gpu.AUTO], first = 'native', gpu.jobs(2000)[0]\n"
    change += "gpu.jobs = lambda _: [first._replace(columns=(gpu.CPU, gpu.AUTO))]"
    ended = benchmark(tmp_path, change)
    assert (ended.returncode, ended.stdout.count("MISSED")) == (1, 1), ended.stderr


def test_the_benchmark_fails_if_an_engine_gives_other_results():
    job = gpu.Job("odd", lambda engine: lambda: 1.0 * (engine == "xla"))
    with pytest.raises(AssertionError, match="odd"):
        gpu.timed(job)


def test_the_full_size_needs_no_psutil_to_check_its_memory(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    assert 1e8 < resources.free_memory() < 1e14


def test_it_measures_nothing_without_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr("sys.argv", ["gpu"])
    with pytest.raises(SystemExit, match="JAX sees no GPU"):
        gpu.main()


@needs_kernels
def test_it_builds_missing_kernels_and_measures_nothing_if_a_test_fails(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(library, "is_built", lambda _: False)
    monkeypatch.setattr("sys.argv", ["gpu"])
    with (
        mock.patch.object(subprocess, "run", return_value=mock.Mock(returncode=1)) as run,
        mock.patch.object(gpu, "cores", return_value=2),
        pytest.raises(SystemExit, match="tests fail"),
    ):
        gpu.main()
    assert [call.args[0][1] for call in run.call_args_list] == ["-S", "--build", "--install", "-m"]


# It has JAX's GPU if told so, makes an environment whose installers only log, and logs its runs.
FAKE_PYTHON = """#!/bin/sh
case "$1 $2" in
  "-c import sys, flax"*) [ -n "$EQUIPPED" ] && echo "$0" ;;
  "-c "*) echo 3.12 ;;
  "-m venv") mkdir -p "$4/bin"; for tool in python pip uv; do cp "$0" "$4/bin/$tool"; done ;;
  *) echo "${0#$HOME/} $*" >>"$HOME/log" ;;
esac
"""


@pytest.mark.parametrize(
    ("equipped", "has_gpu", "logged"),
    [
        (True, True, r"python3 -m experiments.benchmarks.gpu --build --only times\n"),
        (False, True, r".*\[demo,test,cuda\]\n.venv/bin/python -m \S+gpu --only times\n"),
        (False, False, ""),
    ],
)
def test_run_installs_the_plugin_only_where_it_is_needed(equipped, has_gpu, logged, tmp_path):
    (tmp_path / "kernels/ffi").mkdir(parents=True)
    files = {"python3": FAKE_PYTHON, "nvidia-smi": f"#!/bin/sh\nexit {int(not has_gpu)}\n"}
    empty = "pyproject.toml", "kernels/CMakeLists.txt", "kernels/ffi/cpu.cc", "log"
    for name, text in (files | dict.fromkeys(empty, "")).items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    line = [shutil.copy(stand_in.ROOT / "run", tmp_path), "gpu", "--only", "times"]
    ended = subprocess.run(
        line, env=variables | {"EQUIPPED": "1" * equipped}, capture_output=True, text=True
    )
    assert ended.returncode == (0 if has_gpu else 2), ended.stderr
    assert re.fullmatch(logged, (tmp_path / "log").read_text(), re.DOTALL)
    project = tomllib.loads((stand_in.ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["cuda"] == ["jax[cuda13]"]
