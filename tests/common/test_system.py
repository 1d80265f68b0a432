"""Limits and locks of the operating system. Cgroups, Lustre and Windows are stood in for."""

import errno
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from oracles import drifting

import jwerm
from jwerm.backends import library
from jwerm.common import atomic, prefetch, resources
from jwerm.data import spill
from jwerm.online import checks, chunks

fcntl = pytest.importorskip("fcntl", reason="Windows has no fcntl")

X, Y = drifting(0, 200)
GB = 10**9


def version_2(limit, used=0, cached=0):
    stat = f"anon {used - cached}\nactive_file {cached // 4}\ninactive_file {3 * cached // 4}\n"
    return {"memory.max": limit, "memory.current": used, "memory.stat": stat}


def version_1(limit, used=0, cached=0):
    stat = f"inactive_file 1\ntotal_active_file 0\ntotal_inactive_file {cached}\n"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}


@pytest.mark.parametrize(
    ("memberships", "groups", "free"),
    [
        (None, {}, 64),
        ("0::/", {"": version_2("max", 9 * GB)}, 64),
        ("0::/", {"": version_2(4 * GB, 3 * GB, cached=2 * GB)}, 3),  # Docker
        ("0::/", {"": version_2(100 * GB)}, 64),
        (  # Slurm limits the job, and the task lies below that.
            "0::/job/step/task",
            {"job": version_2(8 * GB, 3 * GB), "job/step/task": version_2("max", GB)},
            5,
        ),
        ("5:cpu,cpuacct:/\n4:memory:/docker/f00\n0::/", {"memory": version_1(2 * GB, GB)}, 1),
        (
            "4:memory:/job",
            {"memory": version_1(2**63 - 4096), "memory/job": version_1(8 * GB, 7 * GB, GB)},
            2,
        ),
    ],
)
def test_free_memory_is_the_least_under_any_limit(tmp_path, monkeypatch, memberships, groups, free):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    if memberships:
        (tmp_path / "memberships").write_text(f"{memberships}\n")
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}".strip() + "\n")
    resources.require_room(free * GB, "This", "do less")
    with pytest.raises(jwerm.InputError, match=f"and {free}.0 GB is free"):
        resources.require_room(free * GB + 1, "This", "do less")


@pytest.mark.parametrize("in_chunks", [False, True])
@pytest.mark.parametrize(("features", "weights"), [(2, None), (8, None), (2, jwerm.Exponential(9))])
def test_the_guard_counts_what_a_series_takes(features, weights, in_chunks, blocks_of, monkeypatch):
    if not library.levels():
        pytest.skip("tracemalloc does not see the memory of the xla engine")
    if in_chunks:  # With one block to a chunk, the peak does not depend on how threads overlap.
        monkeypatch.setattr(chunks, "SERIES_IN_CHUNK", 25)
        blocks_of(80 * 25)
    counted = []
    monkeypatch.setattr(checks, "require_room", lambda needed, *_: counted.append(needed))

    def taken_and_counted(series):
        time, labels = np.divmod(np.arange(80 * series), series)
        table = np.random.default_rng(0).normal(size=(len(time), features + 1))
        tracemalloc.start()
        try:
            jwerm.backtest(table[:, 1:], table[:, 0], weights, time=time, series=labels)
            return np.array([tracemalloc.get_traced_memory()[1], counted[-1]])
        finally:
            tracemalloc.stop()

    taken_and_counted(2)  # The first call imports and compiles.
    taken, guard = taken_and_counted(600) - taken_and_counted(200)
    assert 0.8 < guard / taken < 1.6


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_the_shared_pool_keeps_to_the_cores_that_it_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert prefetch._pool.__wrapped__(0)._max_workers == 1


def test_a_lock_lets_one_in_at_a_time_and_leaves_no_file(tmp_path):
    (count := tmp_path / "count").write_text("0")
    (link := tmp_path / "link").symlink_to(count)
    together = threading.Barrier(4)

    def add(path):
        together.wait()
        for _ in range(20):
            with atomic.locked(path, wait=True):
                before = int(path.read_text())
                with atomic.replacing(path) as file:
                    file.write(b"%d" % (before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [count, link] * 2))
    assert (count.read_text(), sorted(tmp_path.iterdir())) == ("80", [count, link])


def test_a_lock_ends_with_a_process_that_is_killed(tmp_path):
    code = (
        "import sys\nfrom jwerm.common import atomic\n"
        "with atomic.locked(sys.argv[1], wait=False): input('held\\n')"
    )
    line, pipe = [sys.executable, "-c", code, path := tmp_path / "state"], subprocess.PIPE
    with subprocess.Popen(line, stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(jwerm.InputError, match="state is in use"):
            atomic.locked(path, wait=False).__enter__()
        holder.kill()
    with atomic.locked(path, wait=False):
        pass
    assert list(tmp_path.iterdir()) == []


def flock_fails(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_checkpoint_works_on_a_file_system_with_no_flock(tmp_path, monkeypatch):
    flock_fails(monkeypatch, errno.ENOSYS)
    path = tmp_path / "run"
    with atomic.locked(path, wait=False), pytest.raises(jwerm.InputError, match="in use"):
        jwerm.backtest(X, Y, checkpoint=path)
    found = jwerm.backtest(X, Y, checkpoint=path).forecast
    np.testing.assert_array_equal(found, jwerm.backtest(X, Y).forecast)
    assert list(tmp_path.iterdir()) == []


def test_a_lock_that_the_system_refuses_is_bad_input(tmp_path, monkeypatch):
    flock_fails(monkeypatch, errno.ENOLCK)
    with pytest.raises(jwerm.InputError, match=r"run cannot be .* lock \(No locks available\)"):
        jwerm.backtest(X, Y, checkpoint=tmp_path / "run")


def test_spilling_needs_nothing_that_windows_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.delattr(spill.mmap, "MADV_DONTNEED")
    monkeypatch.setattr(spill, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(spill, "_allow_many_files", spill._allow_many_files.__wrapped__)
    monkeypatch.setattr(spill, "_SLACK", -1)
    column = spill.joined([np.arange(5), np.arange(5, 9)])
    assert spill.mapped(np.square, column).tolist() == [k * k for k in range(9)]
