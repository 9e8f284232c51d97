"""The safe bytes reach a real pseudo-terminal when Python cannot send them."""

import os
import select
import signal
import subprocess
import sys
import time
import tty
from contextlib import closing, suppress

import pytest
from helpers.boards import MOTOR, Link, Script, TclabBoard

from rtsid._failsafe import Failsafe
from rtsid.adapters import frames
from rtsid.adapters.port import SerialPort
from rtsid.emulator import Bench

HOST = """
import ctypes, os, resource, signal, sys, threading
import rtsid

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
locked = ctypes.PyDLL(None)  # its calls keep the interpreter lock

def controller(sample):
    if adapter.counts["ticks"] >= 5:
        {failure}
    adapter.counts["ticks"] += 1
    return [100]

def main():
    print(rtsid.run(adapter, controller, arm={arm}, seconds={seconds}).fault)

adapter = rtsid.serial_adapter(sys.argv[1], **{settings!r})
{start}
"""
TEXT = {"outputs": ["speed"], "inputs": ["pwm=60:255:0"], "rate_hz": 50, "command": "M{pwm:d}", "stop": ["OFF"]}
HOLD_THE_LOCK = "locked.read(0, ctypes.create_string_buffer(1), 1)"  # until the test closes standard input


class Wire:
    """A host in another process, and a board in this one."""

    def __init__(self, board, settings, failure, start="main()", arm=True, seconds=300, redirect=""):
        self.board, self.heard = board, b""
        self._ours, self._theirs = os.openpty()
        tty.setraw(self._theirs)
        os.set_blocking(self._ours, False)
        code = HOST.format(failure=failure, settings=settings, start=start, arm=arm, seconds=seconds)
        command = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-c", code, os.ttyname(self._theirs)]
        self.host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._started_s = time.monotonic()

    def serve(self, done=lambda: False):
        """Until `done`, or until the host has ended."""
        while not done():
            ended = self.host.poll() is not None
            self.board.advance(time.monotonic() - self._started_s)
            with suppress(BlockingIOError):
                os.write(self._ours, self.board.take())
            if select.select([self._ours], [], [], 0.2 if ended else 0.005)[0]:
                self.heard += (data := os.read(self._ours, 1 << 16))
                self.board.receive(data)
            elif ended:
                return

    def close(self):
        self.host.kill()
        with self.host:
            os.close(self._ours)
            os.close(self._theirs)


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("board", "settings", "safe"),
    [
        (Bench, TEXT, b"M100\nM0\nOFF\n"),
        (lambda: Bench(protocol="framed", timeout_s=600), {}, 3 * frames.encode(frames.Stop())),
        (TclabBoard, {"protocol": "tclab", "inputs": ["Q1=0:100"], "rate_hz": 5}, b"Q1 0\r\nQ2 0\r\n"),
    ],
    ids=["text", "framed", "tclab"],
)
def test_the_rig_goes_safe_while_a_controller_holds_the_interpreter_lock_and_stays_so(board, settings, safe):
    with closing(Wire(board(), settings, HOLD_THE_LOCK)) as wire:
        wire.serve(lambda: safe in wire.heard)
        assert wire.host.poll() is None
        time.sleep(1)  # so that the tick itself overruns, however late it began
        wire.host.stdin.close()
        wire.serve()
        assert wire.heard.partition(safe)[2].replace(b"VER\r\nT1\r\nT2\r\nR1\r\nR2\r\n", b"") == b""
        assert "a tick took over 1 s" in wire.host.stdout.read()


def test_a_host_that_was_frozen_sends_the_safe_bytes_and_no_other_command():
    with closing(Wire(Bench(), TEXT, "os.kill(os.getpid(), signal.SIGSTOP)")) as wire:
        wire.serve(lambda: os.waitid(os.P_PID, wire.host.pid, os.WSTOPPED | os.WNOHANG))
        time.sleep(1.2)
        wire.host.send_signal(signal.SIGCONT)
        wire.serve()
        assert wire.heard == b"M100\n" * 5 + b"M0\nOFF\n"
        assert "frozen" in wire.host.stdout.read()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("ctypes.string_at(0)", -signal.SIGSEGV),
        ("os.abort()", -signal.SIGABRT),
        ("signal.raise_signal(signal.SIGBUS)", -signal.SIGBUS),
        ("os.kill(os.getpid(), signal.SIGFPE)", -signal.SIGFPE),
        ("locked.exit(7)", 7),
    ],
)
@pytest.mark.parametrize("start", ["main()", "import faulthandler; faulthandler.enable(); main()"])
def test_a_host_that_crashes_sends_the_safe_bytes_and_dies_of_the_same_cause(failure, status, start):
    with closing(Wire(Bench(), TEXT, failure, start)) as wire:
        wire.serve()
        assert (wire.heard, wire.host.returncode) == (b"M100\n" * 5 + b"M0\nOFF\n", status)


def test_a_signal_sends_the_safe_bytes_of_a_run_that_is_not_in_the_main_thread():
    failure, start = "os.kill(os.getpid(), signal.SIGTERM)", "threading.Thread(target=main).start()"
    with closing(Wire(Bench(), TEXT, failure, start)) as wire:
        wire.serve()
        assert (wire.heard[-12:], wire.host.returncode) == (b"M100\nM0\nOFF\n", -signal.SIGTERM)


def test_the_crash_of_a_forked_child_leaves_the_rig_alone():
    failure = "os.fork() or os.abort(); adapter.counts['ticks'] = -99"
    with closing(Wire(Bench(), TEXT, failure, seconds=0.5)) as wire:
        wire.serve()
        assert (wire.heard.replace(b"M100\n", b""), wire.host.stdout.read()) == (b"M0\nOFF\n", "None\n")


@pytest.mark.slow
@pytest.mark.parametrize(("redirect", "descriptor"), [("2>&-", 2), ("<&- >&- 2>&-", 0), (">&-", 1)])
def test_stray_output_does_not_reach_the_port_when_a_standard_stream_is_closed(redirect, descriptor):
    stray = f"locked.write({descriptor}, b'255\\n', 4)"
    with closing(Wire(Bench(), TEXT, stray, arm=False, seconds=0.5, redirect=redirect)) as wire:
        wire.serve()
        assert (wire.heard, wire.host.returncode) == (b"", 0)


@pytest.fixture
def pipe():
    """A failsafe, and the far end of its descriptor."""
    far, near = os.pipe()
    os.set_blocking(near, False)
    failsafe = Failsafe()
    failsafe.descriptor = near
    yield failsafe, far
    failsafe.release()
    os.close(far)
    os.close(near)


def expire(failsafe):
    failsafe.arm(b"0\n", patience_s=-1)
    assert not failsafe.feed()


LONG_LINE = b"2" * 1_000_000 + b"55\n"


def test_a_half_written_line_is_finished_first_and_no_command_follows(pipe):
    failsafe, far = pipe
    taken, heard = failsafe.write(LONG_LINE), b""
    assert 0 < taken < len(LONG_LINE)
    expire(failsafe)
    assert failsafe.write(LONG_LINE[taken:] + b"99\n") == len(LONG_LINE) - taken + 3
    while not heard.endswith(b"0\n"):
        heard += os.read(far, 1 << 16)
    assert (heard, failsafe.release()) == (LONG_LINE + b"0\n", b"")


def test_what_a_full_port_did_not_take_is_handed_back(pipe):
    failsafe, _ = pipe
    taken = failsafe.write(LONG_LINE)
    expire(failsafe)
    assert failsafe.release() == LONG_LINE[taken:] + b"0\n"


def test_a_closed_port_is_no_longer_watched():
    ours, theirs = os.openpty()
    with closing(SerialPort(os.ttyname(theirs), 115200)) as port:
        port.open()
        expire(port.failsafe)
        assert os.read(ours, 9) == b"0\n"
        port.close()
        port.open()
        assert (port.failsafe.feed(), port.write(b"1\n"), os.read(ours, 9)) == (True, 2, b"1\n")
    os.close(ours)
    os.close(theirs)


def test_a_safe_value_outside_the_limits_reaches_a_sketch_and_a_tclab():
    text = Link(Script.printing(["speed:1"] * 20), **MOTOR | {"inputs": ["pwm=60:255:0"]}, rate_hz=50)
    text.run(arm=True, seconds=0.1)
    assert text.port.written == b"0\n" * 6
    tclab = Link(TclabBoard(), protocol="tclab", inputs=["Q1=20:80"])
    tclab.run(arm=True, seconds=3)
    assert b"Q1 20" not in tclab.port.written and b"Q1 0" in tclab.port.written
