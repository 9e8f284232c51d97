"""A PID sketch, as AVR machine code on an emulated Uno, holds a twin that was fitted to a log."""

import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers.boards import Link, TappedPort
from helpers.uno import Uno, firmware, needs_avr, sketch_path

import rtsid
from rtsid.emulator import play
from rtsid.emulator.terminal import Terminal

pytestmark = needs_avr
SLOW_HZ = 4_000_000


@pytest.fixture(scope="module")
def switched(tmp_path_factory):
    def switch(example):
        path = tmp_path_factory.mktemp("sketch") / f"Twin{example}.ino"
        path.write_text("#define RTSID_TWIN\n" + sketch_path(example).read_text())
        return path

    return switch


@pytest.fixture(scope="module")
def sketch(switched):
    return switched("SpeedPid")


def port_of(sketch):
    return TappedPort(Uno(sketch, SLOW_HZ), rtsid.SimulatedClock())


def pid_in_python(model, samples):
    rig, integral, speeds = rtsid.SimulatedRig(model), 0, []
    for _ in range(samples):
        speeds.append(rig.read()[0].y[0])
        integral = np.clip(integral + 1.5 * (400 - speeds[-1]) / 50, 0, 255)
        rig.write([int(np.clip(0.3 * (400 - speeds[-1]) + integral, 0, 255) + 0.5)])
    return speeds


@pytest.mark.slow
@pytest.mark.parametrize("lock_step", [True, False])
def test_the_sketch_holds_the_twin_as_the_same_pid_in_python_does_and_drives_no_pin(sketch, motor, lock_step):
    port = port_of(sketch)
    played = play(motor, port, 2, {"set_point": 400}, lock_step=lock_step)
    assert played.trace["speed"] == pytest.approx(pid_in_python(motor, 100), abs=0.5)
    assert played.trace["speed"][-25:].mean() == pytest.approx(400, rel=0.01)
    assert (played.late, port.bench.motor.speed) == (0, 0)
    assert (port.writes[-1][0] - port.writes[0][0] > 1.97) != lock_step


def test_in_lock_step_a_lost_frame_changes_nothing_and_in_real_time_it_is_late(sketch, motor):
    def lossy():
        port = port_of(sketch)
        take, receive = port.bench.take, port.bench.receive
        port.bench.take = lambda: take() * (len(port.writes) != 5)
        port.bench.receive = lambda data: receive(data * (len(port.writes) != 9))
        return port

    assert play(motor, lossy(), 0.4, {"set_point": 400}).trace["speed"] == pytest.approx(
        pid_in_python(motor, 20), abs=0.5
    )
    assert play(motor, lossy(), 0.4, {"set_point": 400}, lock_step=False).late == 2


def test_without_the_switch_the_same_sketch_holds_its_real_motor_and_is_sent_no_twin(motor):
    uno = Uno("SpeedPid", SLOW_HZ)
    link = Link(uno)
    with pytest.raises(rtsid.InputError, match="drives its real pins"):
        play(motor, link.port, 1)
    assert link.port.written == b""
    trace = link.run(lambda sample: 400, seconds=1.5).trace
    assert trace["speed"][-1] == pytest.approx(400, rel=0.02) and trace["set_point"][-1] == 400
    uno.advance(link.clock.now() + 0.05)
    assert uno.motor.duty == 0


def test_a_sketch_that_drives_its_own_pins_cannot_be_switched(switched):
    with pytest.raises(AssertionError, match="only an RtsidController can run with RTSID_TWIN"):
        firmware(switched("OnBoardPid"))


def test_a_switched_sketch_is_not_taken_for_a_rig(sketch):
    with pytest.raises(rtsid.InputError, match="has RTSID_TWIN defined"):
        Link(Uno(sketch, SLOW_HZ)).run(seconds=1)


def test_a_board_that_stops_answering_ends_the_play(sketch, motor):
    port = port_of(sketch)
    take = port.bench.take
    port.bench.take = lambda: take() * (len(port.writes) < 5)
    with pytest.raises(rtsid.RigError, match="stopped answering"):
        play(motor, port, 9)


def test_the_command_line_plays_with_a_change_and_a_stuck_sensor(sketch, motor_file, cli, tmp_path):
    flags = ["--set=set_point=300", "--set=gain=0.5@1", "--fault=stuck@0.1+0.1", "--seconds=3", "--lock-step", "--json"]
    with mock.patch("rtsid.adapters.connect.SerialPort", lambda name, baud: port_of(sketch)):
        outcome = cli("emulate", motor_file, "--board=uno", *flags, "--to", tmp_path / "run.csv")
        wrong = cli("emulate", motor_file, "--board=uno", "--set=setpont=300", "--seconds=1")
    assert outcome.json["signals"]["pwm"]["last"] == pytest.approx(20 + 300 / 2, rel=0.05)
    assert len(set(rtsid.logs.read_table(tmp_path / "run.csv").columns["speed"][4:10])) == 1
    assert wrong.status == 2 and "set_point" in wrong.err


@pytest.mark.realtime
def test_the_example_suite_passes_on_a_serial_port(sketch, pytester):
    done, example = threading.Event(), Path(__file__).parents[2] / "examples/test_firmware.py"
    with closing(Terminal(Uno(sketch, SLOW_HZ), pytester.path / "uno")) as terminal:

        def serve():
            while not done.is_set():
                terminal.step()

        (thread := threading.Thread(target=serve)).start()
        try:
            outcome = pytester.runpytest_subprocess(example, "-prtsid.testing", "-pno:cacheprovider", "--rig-board=uno")
        finally:
            done.set()
            thread.join()
    outcome.assert_outcomes(passed=3)
