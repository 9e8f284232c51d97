"""The example sketches, as AVR machine code on an emulated Uno."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest
from helpers.boards import Link, plugged_in, said
from helpers.uno import BRIDGE, HERE, Uno, compile_for_leonardo, firmware, flash_and_ram, needs_avr

from rtsid.control.excite import Excite
from rtsid.control.track import Track
from rtsid.emulator.terminal import Terminal

pytestmark = needs_avr


@pytest.mark.parametrize("example", sorted(path.name for path in (BRIDGE / "examples").iterdir()))
def test_every_example_compiles_without_a_warning(example):
    assert firmware(example).stat().st_size > 0
    assert "loop:" in compile_for_leonardo(example)


def test_the_bridge_takes_under_4_kb_of_flash_and_300_bytes_of_ram():
    (flash, ram), (bare_flash, bare_ram) = flash_and_ram("Motor"), flash_and_ram(HERE / "Bare.ino")
    assert flash - bare_flash < 4096
    assert ram - bare_ram < 300


@pytest.mark.slow
def test_the_command_line_identifies_the_time_constant_within_10_percent(cli):
    with plugged_in(Uno("Motor")):
        outcome = cli("run", "--port", "uno", "--arm", "--excite", "--seconds", 10, "--json")
    assert outcome.status == 0
    assert outcome.json["model"]["time_constants"][0]["value"] == pytest.approx(0.2, rel=0.1)


@pytest.mark.realtime
def test_after_kill_9_the_pin_is_off_within_a_quarter_second_of_the_chips_time(tmp_path):
    (tmp_path / "hold.py").write_text("def hold(sample): return 200")
    command = [sys.executable, "-m", "rtsid", "run", "--port", "uno", "--arm", "--controller", "hold.py:hold", "--json"]
    uno = Uno("Motor")
    with closing(Terminal(uno, tmp_path / "uno")) as terminal, subprocess.Popen(command, cwd=tmp_path) as run:
        while not uno.motor.duty and run.poll() is None:
            terminal.step()
        run.kill()
    killed_s = uno.motor.time_s
    uno.advance(killed_s + 0.3)
    assert (run.returncode, uno.motor.duty) == (-signal.SIGKILL, 0)
    assert killed_s < uno.motor.switched_off_s < killed_s + 0.25


def test_a_reset_chip_is_not_armed_again():
    uno = Uno("Motor")
    result = Link(uno).run(lambda sample: (sample.time_s == 0.5 and uno.reset()) or 200, seconds=1.2)
    assert "has been reset" in said(result)
    assert uno.motor.duty == 0 and uno.motor.switched_off_s < 0.9


def test_the_text_sketch_stops_its_motor_when_commands_stop():
    uno = Uno("TextLines")
    uno.advance(0.01)
    uno.receive(b"200\n999\n1x\n")
    uno.advance(0.15)
    assert uno.motor.duty == pytest.approx(200 / 255)
    uno.advance(0.25)
    assert uno.motor.duty == 0


@pytest.mark.slow
def test_under_a_pid_on_the_board_dither_finds_the_open_loop_motor_and_safe_keeps_the_pid_running():
    uno = Uno("OnBoardPid", 4_000_000)
    link = Link(uno)
    link.port.sleep(1.5)
    model = link.run(Excite(), seconds=10, refine=True).model
    assert model.inputs == ("pwm",)
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.1)
    uno.advance(link.clock.now() + 1.5)
    assert 1023 * uno.motor.speed == pytest.approx(500, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("output", "wanted"), [("speed", 1500), ("position", 3000)])
def test_speed_and_position_from_encoder_counts_are_held_from_nothing(output, wanted):
    uno, held = Uno("Encoder", 4_000_000), []
    link = Link(uno, outputs=[output])
    true = {"speed": lambda: 4000 * uno.motor.speed, "position": lambda: 2 * uno.motor.position}[output]
    read = link.adapter.read
    link.adapter.read = lambda: held.append(true()) or read()
    result = link.run(Track({output: wanted}), seconds=16, refine=True)
    assert result.fault is None
    assert held[-50:] == pytest.approx([wanted] * 50, rel=0.03), said(result)
