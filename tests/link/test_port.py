"""Real pseudo-terminals, in real time."""

import fcntl
import os
import subprocess
import sys
import threading
import time
import tty
from contextlib import closing

import pytest
from boards import MOTOR, said

import rtsid
from rtsid.adapters import port as ports
from rtsid.adapters.connect import serial_adapter
from rtsid.adapters.port import SerialPort
from rtsid.emulator import Emulator
from rtsid.emulator.terminal import TIOCGEXCL


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def exclusive(descriptor):
    return any(fcntl.ioctl(descriptor, TIOCGEXCL, bytes(4)))


def test_a_missing_port_or_a_plain_file_gets_one_message(cli, tmp_path):
    (tmp_path / "log.csv").write_text("1,2\n")
    for name, cause in (("absent", "no such port"), ("log.csv", "is not a serial port")):
        outcome = cli("run", "--port", tmp_path / name, "--outputs", "speed")
        assert outcome.status == 2
        assert name in outcome.err and cause in outcome.err and outcome.err.count("\n") == 1


def test_a_second_reader_is_refused_by_name_until_the_first_closes(terminal):
    name = os.ttyname(terminal[1])
    with closing(SerialPort(name, 115200)) as first, closing(SerialPort(name, 115200)) as second:
        first.open()
        assert exclusive(terminal[1])
        with pytest.raises(rtsid.InputError, match=f"{name} is in use"):
            second.open()
        assert exclusive(terminal[1])
        first.close()
        assert not exclusive(terminal[1])
        second.open()


def test_a_program_that_holds_a_port_without_a_lock_is_named(terminal):
    name = os.ttyname(terminal[1])
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=terminal[1]) as holder:
        assert ports.other_reader(name).endswith(f"(process {holder.pid})")
    assert ports.other_reader(name) is None


def test_a_full_port_never_blocks_and_one_read_empties_it(terminal):
    with closing(SerialPort(os.ttyname(terminal[1]), 115200)) as port:
        port.open()
        assert 0 in (port.write(bytes(1000)) for _ in range(10_000))
        os.write(terminal[0], b"x" * 6000)
        time.sleep(0.1)
        assert len(port.read()) == 6000


@pytest.mark.parametrize("linked", [False, True])
def test_the_number_of_a_closed_pseudo_terminal_is_not_opened_again(linked, tmp_path, monkeypatch):
    ours, theirs = os.openpty()
    (tmp_path / "link").symlink_to(os.ttyname(theirs))
    port = SerialPort(str(tmp_path / "link") if linked else os.ttyname(theirs), 115200)
    port.open()
    os.close(ours)
    os.close(theirs)
    with pytest.raises(OSError, match="gone"):
        port.read()
    port.close()
    monkeypatch.setattr(ports.serial, "Serial", None)  # by now the number may be someone else's
    with pytest.raises(rtsid.InputError, match="is gone"):
        port.open()


@pytest.mark.parametrize("protocol", ["text", "framed"])
def test_a_board_that_comes_back_under_another_name_is_found_and_stays_disarmed(protocol, monkeypatch):
    with Emulator(protocol=protocol, timeout_s=1) as board:
        link, squatters, ticks = ports.Path(board.port), [], []
        monkeypatch.setattr(ports, "STABLE_NAMES", [link.parent])
        first_name = str(link.readlink())

        def controller(sample):
            ticks.append(board.status().inputs["pwm"])
            if len(ticks) == 20:
                board.inject("unplug", 0.7)
                while link.is_symlink():
                    time.sleep(0.01)
                threading.Timer(0.2, lambda: squatters.extend(os.openpty())).start()  # takes the old number
            return 200

        result = rtsid.run(serial_adapter(first_name, **MOTOR, rate_hz=50), controller, arm=True, seconds=2.5)
        assert str(link.readlink()) != first_name
        assert "is back, disarmed" in said(result)
        assert (ticks[-1], board.status().inputs["pwm"]) == (200, 0)
    for descriptor in squatters:
        os.close(descriptor)


@pytest.mark.parametrize("protocol", ["text", "framed"])
def test_without_arm_not_one_byte_is_written(protocol, cli):
    with Emulator(protocol=protocol) as board:
        flags = ["--outputs", "speed", "--inputs", "pwm=0:255", "--rate", 50, "--excite", "--seconds", 0.4, "--json"]
        assert cli("run", "--port", board.port, *flags).json["samples"] > 0
        assert board.status().bytes_received == 0


def test_a_signal_ends_the_wait_for_the_first_sample(terminal):
    command = [sys.executable, "-m", "rtsid", "run", "--port", os.ttyname(terminal[1]), "--outputs", "speed"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as run:
        while not exclusive(terminal[1]) and run.poll() is None:
            time.sleep(0.02)
        run.terminate()
        assert (run.wait(), b"Traceback" in run.stderr.read()) == (0, False)
    assert not exclusive(terminal[1])


PRINTER = """
import fcntl, os, sys, time
while not any(fcntl.ioctl(0, int(sys.argv[2]), bytes(4))):
    time.sleep(0.01)
started = time.monotonic() + 0.1
for k, line in enumerate(open(sys.argv[1], "rb").readlines()[:1400]):
    time.sleep(max(0, started + k / 200 - time.monotonic()))
    os.write(1, line)
"""


def test_a_recording_printed_at_200_lines_a_second_loses_under_2_percent(terminal, data, cli):
    log = data / "disk/train.csv"
    _, drive, measured = log.read_text().split("\n", 1)[0].split(",")
    command = [sys.executable, "-c", PRINTER, log, str(TIOCGEXCL)]
    with subprocess.Popen(command, stdin=terminal[1], stdout=terminal[0]) as printer:
        flags = ["--rate", 200, "--inputs", drive, "--outputs", measured, "--seconds", 5, "--json"]
        summary = cli("run", "--port", os.ttyname(terminal[1]), *flags).json
        printer.kill()
    assert summary["samples"] > 0.98 * 1000
