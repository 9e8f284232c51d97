import fcntl
import json
import math
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import serial

import rtsid
from rtsid.adapters.frames import Arm, encode
from rtsid.adapters.port import SerialPort
from rtsid.emulator import Bench, EmulatedPort, Emulator
from rtsid.emulator.sketches import FramedSketch, TextSketch
from rtsid.emulator.terminal import TIOCGEXCL
from rtsid.runtime.clock import SimulatedClock


def speeds(bench, seconds):
    bench.advance(seconds)
    return np.array([float(line.split(b",")[1].split(b":")[1]) for line in bench.take().splitlines()])


def test_a_step_follows_the_plants_equation_after_its_delay():
    bench = Bench(delay=3, echo=False, parameters={"gain": 2, "deadband": 0})
    bench.receive(b"100\n")
    expected = [200 * (1 - math.exp(-max(k - 3, 0) * 0.02 / 0.2)) for k in range(1, 51)]
    assert speeds(bench, 1.001) == pytest.approx(expected, rel=1e-3)


def test_noise_is_seeded_and_has_the_stated_deviation():
    first, second = (speeds(Bench(noise=3, seed=5), 20) for _ in range(2))
    assert np.array_equal(first, second)
    assert first.std() == pytest.approx(3, rel=0.1)


def test_a_parameter_changes_on_time():
    bench = Bench(parameters={"deadband": 0})
    bench.change({"gain": 1}, at_s=3)
    bench.receive(b"100\n")
    assert speeds(bench, 6)[[145, -1]] == pytest.approx([400, 100], rel=1e-3)


def test_a_plant_made_of_a_lambda_runs_in_its_own_process_and_leaves_nothing_behind():
    plant = rtsid.Plant(lambda z, u, p: [p[0] * u[0] - 50 * z[0]], 0.02, {"x": (0, 9)}, {"u": (0, 1)}, {"k": (1, 900)})
    with Emulator(plant) as board, serial.Serial(board.port) as port:
        board.change(k=100)
        port.write(b"1\n")
        assert any(b"x:2," in port.readline() for _ in range(500))
        with pytest.raises(rtsid.InputError, match="mass"):
            board.change(mass=1)
    assert not os.path.lexists(os.path.dirname(board.port))  # noqa: PTH120


def test_a_port_whose_host_was_killed_can_be_opened_by_the_next():
    hold = "import fcntl, os, sys, termios; fcntl.ioctl(os.open(sys.argv[1], os.O_NOCTTY), termios.TIOCEXCL)"
    with Emulator() as board, closing(SerialPort(board.port, 115200)) as port:
        watcher = os.open(board.port, os.O_NOCTTY)
        subprocess.run([sys.executable, "-c", hold, board.port], check=True)
        board.status(), board.status()
        assert not any(fcntl.ioctl(watcher, TIOCGEXCL, bytes(4)))
        os.close(watcher)
        port.open()


def test_the_command_serves_its_link_until_a_signal_and_replaces_only_a_dead_one(cli, tmp_path):
    link = tmp_path / "motor"
    link.symlink_to("/dev/pts/99999")
    command = [sys.executable, "-m", "rtsid", "emulate", "--link", link, "--set", "gain=2@1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        try:
            assert json.loads(emulator.stdout.readline())["inputs"] == ["pwm=0:255"]
            assert "another emulator" in cli("emulate", "--link", link, "--seconds", 0).err
            with serial.Serial(str(link)) as port:
                assert b"speed:" in port.readline() + port.readline()
        finally:
            emulator.terminate()
    assert emulator.returncode == 0
    assert not link.is_symlink()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["boat"], "no plant"),
        (["--fault", "flood@1"], "no fault"),
        (["--fault", "unplug"], "kind@start"),
        (["--set", "mass=1"], "mass"),
        (["--set", "gain"], "name=value"),
        (["--protocol", "morse"], "text or framed"),
        (["--noise", "-1"], "noise"),
        (["--rate", "0"], "rate"),
        (["--link", __file__], "exists"),
    ],
)
def test_a_wrong_call_gets_one_message(cli, flags, cause):
    outcome = cli("emulate", "--seconds", 0, *flags)
    assert outcome.status == 2 and cause in outcome.err


def test_the_port_is_busy_until_its_usb_transfer_completes():
    port = EmulatedPort(Bench(), SimulatedClock())
    port.open()
    port.write(b"1\n")
    assert port.busy()
    port.sleep(0.001)
    assert not port.busy()


@pytest.mark.parametrize("protocol", ["text", "framed"])
def test_a_safe_value_outside_the_limits_is_not_clamped(protocol):
    rig = rtsid.Rig(["speed"], ["pwm=60:255:0.1"])
    sketch = TextSketch(rig, 0, echo=False) if protocol == "text" else FramedSketch(rig, 0, timeout_s=1)
    sketch.sample([0.0], [0.0], 0)
    for value, applied in [(5.0, 60), (0.1, 0.1)]:
        sketch.receive(f"{value}\n".encode() if protocol == "text" else encode(Arm(1, [value])), 0)
        assert sketch.inputs == [applied]


def test_the_command_that_it_suggests_has_a_safe_value_where_0_is_out_of_range(cli, tmp_path):
    plant = 'rtsid.Plant(lambda z, u, p: [p[0] * u[0] - z[0]], 0.02, {"x": (0, 9)}, {"u": (1, 2)}, {"k": (1, 3)})'
    (tmp_path / "servo.py").write_text(f"import rtsid\nplant = {plant}")
    assert cli("emulate", f"{tmp_path}/servo.py:plant", "--seconds", 0, "--json").json["inputs"] == ["u=1:2:1"]


def test_the_command_takes_a_plant_whose_sensor_reads_no_state(cli, tmp_path):
    sensor = 'output=lambda z, u, p: [2 * z[0]], outputs={"volts": (0, 18)}'
    plant = f'rtsid.Plant(lambda z, u, p: [u[0] - z[0]], 0.02, {{"x": (0, 9)}}, {{"u": (0, 2)}}, {sensor})'
    (tmp_path / "cell.py").write_text(f"import rtsid\nplant = {plant}")
    assert cli("emulate", f"{tmp_path}/cell.py:plant", "--seconds", 0, "--json").json["outputs"] == ["volts"]
