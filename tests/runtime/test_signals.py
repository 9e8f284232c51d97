"""What a signal does to a run, and to the program around it."""

import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers.scripted_rig import Motor

import rtsid

NAMES = "INT TERM HUP QUIT TSTP TTIN TTOU USR1 USR2 ALRM VTALRM PROF PWR IO XCPU XFSZ PIPE STKFLT SYS ABRT RTMIN"
SCRIPT = """
import signal
from helpers.scripted_rig import Motor
for trial in range(2):
    print(trial, flush=True)
    Motor().run(lambda sample: signal.raise_signal(signal.SIGINT))
"""


@pytest.fixture
def handle():
    """Sets a signal's handler until the test ends."""
    before = {}
    yield lambda number, handler: before.setdefault(number, signal.signal(number, handler))
    for number, handler in before.items():
        signal.signal(number, handler)
    if signal.SIGABRT in before:
        faulthandler.disable()
        faulthandler.enable(sys.__stderr__)


def signalling(number):
    def step(sample):
        if sample.time_s == 1:
            signal.raise_signal(number)
        return [200]

    return step


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"SIG{name}" for name in NAMES.split()] + ["SIGRTMIN+3"])
def test_a_signal_that_would_end_the_process_makes_the_rig_safe_and_then_raises(name, handle):
    base, _, offset = name.partition("+")
    motor, number = Motor(), signal.Signals[base] + int(offset or 0)
    handle(number, signal.SIG_DFL)
    with pytest.raises(KeyboardInterrupt, match=base) as ending:
        motor.run(signalling(number))
    result = ending.value.result
    assert (motor.commands, motor.closed) == ([200] * 50 + [0], True)
    assert (result.signal, result.fault, result.model.samples) == (name, None, 51)
    assert signal.getsignal(number) == signal.SIG_DFL


def test_ctrl_c_ends_a_script_before_its_next_run_and_tells_the_shell():
    ended = subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], capture_output=True)
    assert (ended.stdout, ended.returncode) == (b"0\n", -signal.SIGINT)


def test_a_signal_while_the_rig_opens_has_no_result():
    motor = Motor()
    motor.open = lambda: signal.raise_signal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt) as ending:
        motor.run(lambda _: [200])
    assert (ending.value.result, motor.commands, motor.closed) == (None, [], True)


def test_a_signal_while_the_rig_closes_is_not_swallowed():
    motor = Motor()
    motor.close = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt) as ending:
        motor.run()
    assert (ending.value.result.ticks, ending.value.result.signal) == (100, "SIGINT")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGPIPE, signal.SIGUSR1, signal.SIGWINCH])
def test_an_ignored_signal_leaves_the_run_alone(number, handle):
    handle(number, signal.SIG_DFL if number == signal.SIGWINCH else signal.SIG_IGN)
    assert Motor().run(signalling(number)).ticks == 100


def test_a_signal_that_the_program_handles_stays_its_own(handle):
    heard = []
    handle(signal.SIGUSR1, lambda number, _: heard.append(number))
    assert (Motor().run(signalling(signal.SIGUSR1)).ticks, heard) == (100, [signal.SIGUSR1])


def test_a_handler_that_c_code_set_stays_too(tmp_path):
    with (tmp_path / "traceback").open("w") as file:
        faulthandler.register(signal.SIGUSR2, file)
        assert Motor().run(signalling(signal.SIGUSR2)).ticks == 100
        faulthandler.unregister(signal.SIGUSR2)
    assert "in step" in (tmp_path / "traceback").read_text()


@pytest.mark.parametrize("during", ["step", "safe_stop"])
def test_a_programs_handler_that_raises_leaves_the_rig_safe(during, handle):
    class Stopping(Motor):
        def safe_stop(self):
            if alarms:
                signal.raise_signal(alarms.pop())
            super().safe_stop()

    motor, alarms = Stopping(), [signal.SIGUSR1] * (during == "safe_stop")
    handle(signal.SIGUSR1, lambda *_: pytest.fail("out of time"))
    with pytest.raises(pytest.fail.Exception, match="out of time"):
        motor.run(signalling(signal.SIGUSR1) if during == "step" else lambda _: [200])
    assert motor.commands[-2:] == [200, 0]


def test_a_programs_handler_for_a_request_to_stop_is_called_once_the_rig_is_safe(handle):
    motor = Motor()
    handle(signal.SIGTERM, lambda *_: sys.exit(f"pwm {motor.pwm:g}"))
    with pytest.raises(SystemExit, match="pwm 0") as ending:
        motor.run(signalling(signal.SIGTERM))
    assert ending.value.result.samples == 51


def test_a_controller_can_terminate_its_forked_child():
    def step(sample):
        if sample.time_s == 1:
            child.start()
            started.wait()
            child.terminate()
            child.join()
        return [200]

    context = multiprocessing.get_context("fork")
    started = context.Event()
    child = context.Process(target=lambda: (started.set(), time.sleep(600)))
    assert (Motor().run(step).ticks, child.exitcode) == (100, -signal.SIGTERM)


@pytest.mark.parametrize("arm", [False, True])
@pytest.mark.parametrize("reads", [1, 5])
def test_a_signal_ends_a_run_whose_adapter_blocks(arm, reads):
    def blocks(motor, reading):
        if motor.reads == reads:
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait()
        return [reading]

    motor = Motor(report=blocks)
    with pytest.raises(KeyboardInterrupt) as ending:
        rtsid.run(motor, lambda _: [200], arm=arm)
    assert (ending.value.result.signal, ending.value.result.samples, motor.pwm) == ("SIGTERM", reads - 1, 0)
