"""Ctrl-C, and a standard output that is full, closed or of few letters."""

import io
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from oracles import drifting

import jwerm
from jwerm.backends import library, relay

X, Y = drifting(0, 200)


def test_ctrl_c_does_not_wait_for_a_kernel(monkeypatch):
    if not library.levels():
        pytest.skip("installed without kernels")
    interrupted, released, events = threading.Event(), threading.Event(), []

    def interrupt_once(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    def kernel(_):
        """Like compiled code, it lets its own thread see no signal."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for _ in range(200):  # A thread that is just about to wait can miss a signal.
                if not interrupted.wait(0.1):
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(20)
            events.append("ended")
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        return [0]

    def fitted():
        return jwerm.fit(X, Y, jwerm.Exponential(30), loss="pinball:0.9").coefficients

    expected, before = fitted(), signal.signal(signal.SIGINT, interrupt_once)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(relay, "_BRIEF", 0)
            patch.setattr(relay, "_program", lambda: kernel)
            with pytest.raises(KeyboardInterrupt):
                fitted()
        assert events == []
        np.testing.assert_array_equal(fitted(), expected)
    finally:
        released.set()
        signal.signal(signal.SIGINT, before)


def test_an_interrupted_command_does_not_wait_for_its_threads():
    code = """
import sys, threading
from jwerm.cli import installation, main

def describe(_):
    threading.Thread(target=threading.Event().wait).start()
    raise KeyboardInterrupt

installation.describe, sys.argv = describe, ["jwerm", "info"]
main()
"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (130, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("redirection", "cause"),
    [(">/dev/full", "cannot be written (No space left on device)"), (">&-", "is closed")],
)
def test_an_output_that_takes_nothing_is_one_message(redirection, cause, unbuffered):
    line = ["sh", "-c", f'"$0" -m jwerm --help {redirection}', sys.executable]
    variables = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    ended = subprocess.run(line, capture_output=True, text=True, env=variables)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert ended.stderr.startswith(f"jwerm: Standard output {cause}")


def test_a_reader_that_has_left_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    code = "import jwerm.cli.installation as i; i.describe = str; import jwerm.cli as c; c.main()"
    with open(writer, "wb") as pipe:
        line, variables = (
            [sys.executable, "-c", code, "info"],
            os.environ | {"PYTHONUNBUFFERED": ""},
        )
        ended = subprocess.run(line, stdout=pipe, stderr=subprocess.PIPE, env=variables)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_a_name_that_the_outputs_encoding_lacks_is_spelt_out(command, monkeypatch):
    rows = "".join(f"{x},{y}\n" for x, y in np.nan_to_num(np.c_[X[:, 0], Y]))
    Path("rows.csv").write_text(f"x,销量\n{rows}", "utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        assert command("backtest rows.csv --target 销量")[0] == 0
    assert rb"\u9500\u91cf" in output.buffer.getvalue()
