"""Every traced program compiles for an H100, and keeps its work on the device."""

import re
import subprocess
import sys

import gpu_compile
import pytest

pytestmark = pytest.mark.skipif(
    bool(missing := gpu_compile.what_is_missing()), reason=f"cannot compile for an H100: {missing}"
)

FAULTY = """
import jax
from gpu_compile import Program

def turns(count):
    return lambda x: jax.lax.fori_loop(0, count, lambda _, x: x[::-1] * x.sum(), x)

def halve(x):
    return jax.lax.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x)

PROGRAMS = {
    "short": Program(turns(100), [(64,)]),
    "long": Program(turns(300), [(64,)], at_most_twice="short"),
    "open": Program(lambda x: jax.lax.cond(x[0] > 0, halve, abs, x), [(64,)]),
    "host": Program(lambda x: jax.pure_callback(abs, x, x), [(64,)]),
}
"""


def run(*arguments):
    line = [sys.executable, gpu_compile.__file__, *arguments]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.mark.lengthy
@pytest.mark.exhaustive(words="")
@pytest.mark.parametrize("words", ["half-lives predict weighted_risk affinity angles", ""])
def test_the_programs_compile_within_their_limits(words):
    ended = run(*words.split())
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_launches_open_loops_and_callbacks_are_noticed(tmp_path):
    (table := tmp_path / "faulty.py").write_text(FAULTY)
    ended = run("--table", table)
    pattern = r"^(\w+): Cost\(launches=(\d+), open_loops=(\d), callbacks=(\d)\) (\w+)"
    found = {name: rest for name, *rest in re.findall(pattern, ended.stdout, re.MULTILINE)}
    assert ended.returncode == 1, ended.stderr
    assert {name: rest[1:] for name, rest in found.items()} == {
        "short": ["0", "0", "passed"],
        "long": ["0", "0", "FAILED"],
        "open": ["1", "0", "FAILED"],
        "host": ["0", "1", "FAILED"],
    }
    assert int(found["long"][0]) // 300 == int(found["short"][0]) // 100 >= 1
