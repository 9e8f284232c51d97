"""A host that stops keeping time, an adapter that hangs, and workers that stop."""

import os
import signal
import threading
import time

import pytest
from helpers.scripted_rig import Motor, steps

import rtsid
from rtsid.logs.recording import read_recording
from rtsid.runtime import actuator, recorder, snapshots
from rtsid.runtime.modeller import InlineWorker
from rtsid.runtime.watchdog import Watchdog
from rtsid.runtime.worker import Worker


def pass_time(motor, seconds):
    rtsid.SimulatedClock.sleep_until(motor.clock, motor.clock.now() + seconds)


def stalling(where, seconds, rate_hz):
    """A motor and its controller, of which one part takes that long once, from the twentieth tick on."""

    def stall(part):
        if part == where and motor.reads >= 20 and not stalled:
            stalled.append(len(motor.commands))
            pass_time(motor, seconds)

    class Clock(rtsid.SimulatedClock):
        def sleep_until(self, deadline):
            super().sleep_until(deadline)
            stall("sleep")

    class Controller:
        def step(self, _):
            stall("step")
            return [200]

        def adopt(self, _):
            stall("adopt")

    stalled, motor = [], Motor(Clock(), lambda _, reading: stall("read") or [reading], rate_hz=rate_hz)
    return motor, Controller, stalled


@pytest.mark.parametrize("where", ["read", "step", "adopt", "sleep"])
@pytest.mark.parametrize(("rate_hz", "allowed_s"), [(50, 1), (1, 5)])
def test_after_a_stall_past_the_limit_only_the_safe_value_is_sent(where, rate_hz, allowed_s):
    motor, controller, stalled = stalling(where, 1.01 * allowed_s, rate_hz)
    fault = motor.run(controller, seconds=120 / rate_hz).fault
    assert f"{'came' if where == 'sleep' else 'took'} over {allowed_s} s" in fault
    assert motor.commands[stalled[0] :] == [0]


@pytest.mark.parametrize("where", ["step", "sleep"])
@pytest.mark.parametrize(("seconds", "arm"), [(0.99, True), (60, False)])
def test_a_shorter_stall_or_one_while_only_watching_is_no_fault(where, seconds, arm):
    motor, controller, stalled = stalling(where, seconds, 50)
    assert (motor.run(controller, seconds + 2, arm).fault, len(stalled)) == (None, 1)


@pytest.mark.parametrize(("step_s", "stops_by_s"), [(0.9, 3), (0.1, 3), (0.04, 9), (0.026, None)])
def test_ticks_that_keep_being_missed_are_a_fault_once_a_third_are(step_s, stops_by_s):
    motor = Motor()
    result = motor.run(lambda _: pass_time(motor, step_s) or [200], seconds=20)
    assert result.missed > 50
    assert ("keep being missed" in (result.fault or "")) == bool(stops_by_s)
    assert motor.times[-1] < (stops_by_s or 21)


def test_outputs_go_safe_while_the_controller_is_still_hanging():
    motor = Motor()

    def hangs(sample):
        while motor.pwm:
            time.sleep(0.01)
        return [200]

    assert "does not return" in rtsid.run(motor, hangs, arm=True, seconds=60).fault
    assert motor.commands == [200, 0]


def test_a_write_that_hangs_does_not_block_the_safe_values_and_is_followed_by_them_again():
    class Hanging(Motor):
        def write(self, command):
            while command[0] and self.pwm:
                time.sleep(0.01)
            super().write(command)

    motor = Hanging()
    assert "does not return" in rtsid.run(motor, lambda _: [200], arm=True, seconds=60).fault
    assert motor.commands == [200, 0, 200, 0]


def test_a_write_that_is_only_under_way_is_not_overtaken(monkeypatch):
    class Writing(Motor):
        def write(self, command):
            if command[0]:
                stopper.start()
                while driver.armed:
                    time.sleep(0.01)
            super().write(command)

    monkeypatch.setattr(actuator, "_WRITE_S", 600)
    motor = Writing()
    driver = actuator.Actuator(motor, Watchdog(motor.rig, motor.clock))
    stopper = threading.Thread(target=driver.make_safe)
    driver.arm()
    driver.send([200])
    stopper.join()
    assert (motor.commands, driver.acting) == ([200, 0], [0])


@pytest.mark.realtime
@pytest.mark.parametrize("hangs", ["write", "safe_stop"])
def test_a_signal_ends_a_run_that_cannot_be_made_safe_and_the_result_says_so(hangs):
    def hang(*_):
        os.kill(os.getpid(), signal.SIGTERM)
        over.wait()

    motor, over = Motor(), threading.Event()
    setattr(motor, hangs, hang)
    with pytest.raises(KeyboardInterrupt) as ending:
        rtsid.run(motor, lambda _: [200], arm=True, seconds=0.1)
    over.set()
    assert "check the rig: the adapter does not return" in ending.value.result.fault


def test_a_signal_does_not_cut_a_slow_safe_stop_short():
    class Ramping(Motor):
        def safe_stop(self):
            time.sleep(1.5)
            super().safe_stop()

    motor = Ramping()
    with pytest.raises(KeyboardInterrupt) as ending:
        rtsid.run(motor, lambda _: signal.raise_signal(signal.SIGINT), arm=True)
    assert (ending.value.result.fault, motor.commands) == (None, [0])


class Suspended(Worker):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOWAIT)


class Adopter:
    def step(self, _):
        return [200]

    def adopt(self, _):
        pass


def test_a_suspended_modeller_stops_the_run(monkeypatch):
    monkeypatch.setattr(snapshots, "Worker", Suspended)
    motor = Motor()
    assert "makes the models is suspended" in rtsid.run(motor, Adopter(), arm=True, seconds=60).fault
    assert motor.commands == [200, 0]


def test_a_modeller_that_no_longer_answers_stops_the_run_of_a_controller_that_waits_for_it(monkeypatch):
    monkeypatch.setattr(InlineWorker, "receive", lambda _: [])
    motor = Motor(rate_hz=5)
    assert "has not answered" in motor.run(Adopter(), seconds=600).fault
    assert (motor.pwm, motor.times[-1]) == (0, pytest.approx(122, abs=1))
    assert Motor(rate_hz=5).run(steps(), seconds=130, watch=lambda _: None).fault is None


def test_a_suspended_recorder_is_reported_and_catches_up_at_the_end(monkeypatch, tmp_path):
    monkeypatch.setattr(recorder, "Worker", Suspended)
    result = Motor().run(steps(), record=tmp_path / "r")
    assert (result.fault, sum("recorder is suspended" in text for _, text in result.events)) == (None, 1)
    assert len(read_recording(tmp_path / "r").y) == 100
