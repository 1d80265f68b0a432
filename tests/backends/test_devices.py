"""Several devices, and two real processes that talk over loopback alone."""

import ipaddress
import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import device_cases as cases
import jax
import numpy as np
import pytest

import jwerm
from jwerm import backends
from jwerm.backends import placement
from jwerm.backends.sharding import Devices, job
from jwerm.backends.sharding.fingerprint import fingerprint
from jwerm.transfer import singular

pytestmark = pytest.mark.skipif(
    os.environ.get("JWERM_NATIVE") == "0", reason="JWERM_NATIVE=0: installed without kernels"
)
LINEAR = ["decays", "windows", "panel", "targets", "logistic", "default", "fits", "forecaster"]
JOINT = [*LINEAR, "networks", "affinity"]
LOCAL = [*JOINT, "xla_decays", "risk"]
COSTLY = ["streams", "xla_windows", "xla_panel", "xla_logistic", "vmapped_networks"]
LAUNCHERS = "SLURM_", "OMPI_", "JAX_COORDINATOR", "JWERM_RANK", "JWERM_PROCESSES"
BACKTEST = "backtest rows.csv --target y --json --out out.csv"


class Ended(NamedTuple):
    code: int
    output: str
    errors: str
    folder: Path

    def __call__(self, name):
        file = self.folder / "results.pickle"
        found = pickle.loads(file.read_bytes()) if file.exists() else {}
        assert name in found, self.errors
        return found[name]


def launch(folder, names, *settings, commands=()):
    """A process for each dict of variables, in a folder of its own."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHERS)}
    inherited |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(Path(jwerm.__file__).parents[1])}
    started = []
    try:
        for rank, variables in enumerate(settings):
            (own := folder / str(rank)).mkdir()
            write_rows(own / "rows.csv")
            write_rows(own / "odd.csv", shift=rank)
            write_rows(own / f"only{rank}.csv")
            (own / "commands.txt").write_text("\n".join(commands))
            with (own / "output").open("w") as output, (own / "errors").open("w") as errors:
                line = [sys.executable, cases.__file__, *names]
                streams = {"stdout": output, "stderr": errors}
                started.append(
                    (subprocess.Popen(line, cwd=own, env=inherited | variables, **streams), own)
                )
        return [
            Ended(p.wait(400), (own / "output").read_text(), (own / "errors").read_text(), own)
            for p, own in started
        ]
    finally:
        for process, _ in started:
            process.kill()
            process.wait()


def write_rows(path, shift=0):
    rows = np.c_[cases.X, np.nan_to_num(cases.Y) + shift]
    np.savetxt(path, rows, "%.6f", ",", header="a,b,y", comments="")


def two_processes():
    """They have two devices and one. Gloo listens wherever the hostname resolves."""
    try:
        found = {info[4][0] for info in socket.getaddrinfo(socket.gethostname(), None)}
    except OSError:
        found = set()
    if not found or not all(ipaddress.ip_address(each).is_loopback for each in found):
        pytest.skip("the hostname does not resolve to loopback")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JWERM_PROCESSES": "2"}
    return [shared | {"JWERM_RANK": str(k), "JAX_NUM_CPU_DEVICES": str(2 - k)} for k in range(2)]


@cache
def alone(name):
    with jax.default_device(jax.devices("cpu")[0]):
        return getattr(cases, name)(None)


def assert_as_alone(found, name, devices=3, tolerance=1e-9):
    tolerance = 1e-4 if name == "vmapped_networks" else tolerance  # Float32, in other batches.
    for actual, expected in zip(found, alone(name), strict=True):
        if isinstance(expected, str):
            assert actual.rpartition(" ")[0] == f"{devices}-device" * (devices > 1)
        else:
            assert np.isfinite(expected).mean() > 0.1
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


# Each launch serves many checks, which are one test so that parallel workers do not repeat it.
@pytest.mark.lengthy
def test_three_devices(tmp_path):
    (ended,) = launch(tmp_path, [*LOCAL, "shares"], {"JAX_NUM_CPU_DEVICES": "3"})
    for name in LOCAL:
        assert_as_alone(ended(name), name)
    given, laid_out, detail = ended("shares")
    assert detail == f"{backends.library.level()}, 3 devices"
    assert laid_out == {(3, False)}
    assert [given[device][0][0] for device in range(3)] == [[12, 20], [45, 80], [150, 150]]
    _, own, held = zip(*(given[device][1] for device in range(3)), strict=True)
    assert sum(own) == len(cases.X) - 7  # No series' last row is learnt from.
    assert max(held) < 0.45 * len(cases.X)


@pytest.mark.lengthy
def test_two_processes(tmp_path, command):
    variables = two_processes()
    variables[1]["JWERM_SIMD"] = "baseline"
    lines = [BACKTEST, "backtest odd.csv --target y", "backtest only0.csv --target y"]
    names = ["refusals", *JOINT, "shares", "commands", "death_in_a_command"]
    first, second = launch(tmp_path, names, *variables, commands=lines)

    for ended in first, second:
        data, window, forecaster, steps, memory = ended("refusals")
        assert data.startswith("Processes 0 and 1 differ in y; give every process the same")
        assert "differ in weights;" in window
        assert "differ in X, delay;" in forecaster
        assert "different steps" in steps
        assert "0.0 GB is free" in memory
    for name in JOINT:
        assert_as_alone(first(name), name)
        if name != "forecaster":  # Once unpickled, it takes its own process's instruction set.
            np.testing.assert_equal(second(name), first(name))
    windows = [
        [calls[0][0] for _, calls in sorted(e("shares")[0].items())] for e in (first, second)
    ]
    assert windows == [[[12, 20], [45, 80]], [[150, 150]]]

    write_rows("rows.csv")
    _, output, _ = command(BACKTEST)
    assert first("commands") == second("commands") == [0, 2, 2]
    said = json.loads(first.output[first.output.index("{") :])
    assert said["engine"] == "3-device native"
    assert said["loss"] == pytest.approx(json.loads(output)["loss"], rel=1e-9)
    np.testing.assert_allclose(
        *(np.genfromtxt(f / "out.csv", delimiter=",") for f in (first.folder, Path())), atol=1e-9
    )
    assert "{" not in second.output
    assert not (second.folder / "out.csv").exists()
    assert "jwerm: Processes 0 and 1 differ in X;" in first.errors
    assert "jwerm: Process 1 has stopped." in first.errors

    assert (first.code, second.code) == (1, -9)
    assert "jwerm: Another process of the job has ended" in first.errors


def test_two_processes_with_stand_ins_for_gpus_and_no_cpu_backend(tmp_path):
    variables = [each | {"JAX_PLATFORMS": "cuda"} for each in two_processes()]
    for ended in launch(tmp_path, ["stand_ins", "cuda_decays", "logistic"], *variables):
        assert_as_alone(ended("cuda_decays"), "decays")
        assert_as_alone(ended("logistic"), "logistic", devices=2)  # One CPU a process.


@pytest.mark.exhaustive
@pytest.mark.parametrize("joint", [False, True])
def test_the_costly_cases(joint, tmp_path):
    variables = two_processes() if joint else [{"JAX_NUM_CPU_DEVICES": "3"}]
    for ended in launch(tmp_path, COSTLY, *variables):
        assert ended.code == 0, ended.errors
        for name in COSTLY:
            assert_as_alone(ended(name), name)


@pytest.mark.exhaustive
def test_the_commands_print_once_and_nothing_else(tmp_path, command):
    line = "transfer rows.csv more.csv --target y --window 30 --json"
    write_rows("rows.csv")
    write_rows("more.csv", shift=1)
    expected = json.loads(command(line)[1])
    line = line.replace("more.csv", "../more.csv")
    first, second = launch(tmp_path, ["commands"], *two_processes(), commands=[line])
    assert (first.code, second.code, second.output) == (0, 0, "")
    assert json.loads(first.output)["loss"] == pytest.approx(expected["loss"], rel=1e-9)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["death_of_the_first", "death_of_the_last"])
def test_a_script_ends_when_a_process_dies(name, tmp_path):
    ended = launch(tmp_path, [name], *two_processes())
    victim, survivor = ended if name.endswith("first") else ended[::-1]
    assert victim.code == -9
    assert survivor.code != 0
    assert not (survivor.folder / "results.pickle").exists()


@pytest.mark.exhaustive
def test_a_late_process_is_waited_for(tmp_path):
    for ended in launch(tmp_path, ["late"], *two_processes()):
        assert_as_alone(ended("late"), "decays")


@pytest.fixture
def several_gpus(monkeypatch):
    monkeypatch.setattr(placement, "ROWS_ON_CPU", 20)  # The panel's series are short.


@pytest.mark.gpu(count=2)
@pytest.mark.parametrize("name", [name for name in LOCAL + COSTLY if name != "xla_logistic"])
def test_several_gpus(name, several_gpus):
    tolerance = 1e-4 if name == "networks" else 1e-9
    devices = 1 if name == "logistic" else jax.device_count()  # Convex fits stay on the CPU.
    assert_as_alone(getattr(cases, name)("all"), name, devices, tolerance)


@pytest.mark.gpu(count=2)
@pytest.mark.parametrize("name", ["decays", "windows", "panel"])
def test_the_cuda_kernel_on_several_gpus(name, several_gpus):
    assert_as_alone(getattr(cases, name)("all", engine="native"), name, jax.device_count())


@pytest.mark.parametrize("devices", ["gpu", "3", 0, -1, 1.0, True, [], [0], {}, 10_000])
def test_other_devices_are_refused(devices):
    for call in (
        lambda: jwerm.backtest(cases.X, cases.Y, devices=devices),
        lambda: jwerm.principal_angles(cases.X, cases.X, devices=devices),
        lambda: jwerm.transfer.Atlas(cases.BASES, devices=devices),
    ):
        with pytest.raises(jwerm.InputError, match=r"devices is .*give"):
            call()


def test_one_device_is_as_none(command):
    (device,) = jax.devices("cpu")[:1]
    np.testing.assert_equal(cases.decays([device]), alone("decays"))
    with pytest.raises(jwerm.InputError, match="different JAX devices"):
        cases.decays([device, device])
    assert command("info --devices 1")[0] == 0
    assert command("info --devices x")[::2] == (
        2,
        "jwerm: --devices is 'x'; give all, or a number of devices.\n",
    )


EXPLICIT = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:9", "JWERM_PROCESSES": "4", "JWERM_RANK": "3"}


@pytest.mark.parametrize(
    ("variables", "method"),
    [
        ({}, None),
        ({"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4"}, None),  # A batch script, without srun.
        ({"SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "4"}, "slurm"),
        ({"SLURM_STEP_NUM_TASKS": "2", "OMPI_COMM_WORLD_SIZE": "4"}, "ompi"),
        (EXPLICIT | {"SLURM_STEP_NUM_TASKS": "4"}, "deactivate"),
        (EXPLICIT | {"JWERM_RANK": "4"}, "refused"),
        (EXPLICIT | {"JAX_COORDINATOR_ADDRESS": "127.0.0.1"}, "refused"),
        ({"JWERM_RANK": "0"}, "refused"),
    ],
)
def test_the_job_that_the_environment_describes(variables, method):
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(jax.distributed, "initialize") as initialize,
    ):
        if method == "refused":
            with pytest.raises(jwerm.InputError, match="give process 0's host:port"):
                job.join()
        else:
            job.join()
    asked = [call.kwargs for call in initialize.call_args_list]
    expected = [] if method in (None, "refused") else [method]
    assert [each["cluster_detection_method"] for each in asked] == expected
    if method == "deactivate":
        assert (asked[0]["num_processes"], asked[0]["process_id"]) == (4, 3)
        assert asked[0]["coordinator_bind_address"] == "127.0.0.1:9"


@pytest.mark.parametrize(("devices", "joins"), [(None, 0), (1, 0), (8, 1), ("all", 1)])
def test_any_number_of_devices_but_one_joins_the_job(devices, joins):
    with (
        mock.patch.dict(os.environ, {"SLURM_STEP_NUM_TASKS": "4"}, clear=True),
        mock.patch.object(jax.distributed, "initialize") as initialize,
        suppress(jwerm.InputError),  # The mock brings no devices.
    ):
        Devices.of(devices)
    assert initialize.call_count == joins


@pytest.mark.parametrize(
    ("variables", "gpus"),
    [
        ({}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),  # --gres=gpu:4
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),  # --gpu-bind=single:1
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, [0, 1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "1"}, None),  # --gpu-bind=none
        ({"CUDA_VISIBLE_DEVICES": "3", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
    ],
)
def test_a_task_takes_the_gpus_that_are_its_alone(variables, gpus):
    task = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "3"}
    with (
        mock.patch.dict(os.environ, task | variables, clear=True),
        mock.patch.object(jax.distributed, "initialize") as initialize,
    ):
        job.join()
    assert initialize.call_args.kwargs["local_device_ids"] == gpus


def test_fingerprints_follow_contents_alone(tmp_path):
    import pandas as pd
    import polars as pl
    import pyarrow.dataset
    from sklearn.linear_model import Ridge

    def values(k, again):
        (file := tmp_path / f"{k}{again}").write_text(f"a\n{k}\n")
        table = pl.DataFrame({"a": [1.0, None, k], "b": ["x", "y", None]})
        return [
            np.array(cases.X + k, order="F" if again else "C"),
            np.ma.masked_equal([0, 1], k),
            pl.concat([table[:1], table[1:]], rechunk=False) if again else table,
            pl.Series([2**60 + k, None]),
            pd.DataFrame({"a": [1, 2]}, pd.date_range(f"202{k}", periods=2, tz="UTC")),
            pd.Series(["a", str(k)], dtype="category"),
            pd.Index([k, 5]),
            {"a": [k]},
            file,
            pyarrow.dataset.dataset(file, format="csv"),
            jwerm.Window(5) + jwerm.Exponential(f"{k + 1}d"),
            jwerm.Profile(lambda age: 1 / (1 + k + age)),
            jwerm.MLP(4 + k),
            jwerm.Linear(ridge=k),
            Ridge(alpha=k),
            jax.jit(lambda a, b: a - k * b),
            jax.random.key(k),
        ]

    for first, again, other in zip(values(0, 0), values(0, 1), values(1, 0), strict=True):
        assert fingerprint(first) == fingerprint(again) != fingerprint(other), first


@pytest.mark.parametrize(
    "source",
    [
        "def helper(x): return x * K if x < 1 else helper(x / 2)\ndef f(x): return helper(x)",
        "options = {'delta': K}\ndef f(x): return x * options['delta']",
        "scale = K\ndef f(x): return sum(v * scale for v in x)",
    ],
)
def test_a_fingerprint_sees_what_a_function_uses_of_its_module(source):
    def digest(k, unused):
        exec(source.replace("K", str(k)), module := {"__name__": "script", "unused": unused})
        return fingerprint(module["f"])

    assert digest(1, 0) == digest(1, 1) != digest(2, 0)


def test_the_forms_for_a_gpu_are_as_accurate():
    rng = np.random.default_rng(1)
    left, right = (np.linalg.qr(rng.normal(size=(2, rows, 33)))[0] for rows in (40, 33))
    values = np.r_[0, np.geomspace(1e-12, 1, 32)]
    with jax.enable_x64(True):
        found = jax.jit(singular._in_one_batch)(left * values @ right)
        export = jax.export.export(jax.jit(singular.singular_values), platforms=["cuda"])
        module = export(np.zeros((33, 40, 5))).mlir_module()
    np.testing.assert_allclose(found[:, ::-1], [values, values], rtol=0, atol=1e-14)
    assert "syev" in module
    assert "gesvd" not in module
