"""Real pseudo-terminals, in real time."""

import fcntl
import os
import subprocess
import sys
import time
import tty
from contextlib import closing

import pytest

import rtsid
from rtsid.adapters import port as ports
from rtsid.adapters.port import SerialPort
from rtsid.emulator import Bench, Emulator, Fault
from rtsid.emulator.terminal import TIOCGEXCL, Terminal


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
        port.wait(port.now() + 60)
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


def test_a_board_that_comes_back_under_another_name_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(ports, "STABLE_NAMES", [tmp_path])
    bench, link = Bench(), tmp_path / "board"
    with closing(Terminal(bench, link)) as board, closing(SerialPort(str(link.readlink()), 115200)) as port:
        port.open()
        keeper = os.open(port.name, os.O_NOCTTY)  # or the same number might come again
        bench.inject(Fault("unplug", seconds=0.2))
        while link.is_symlink():
            board.step()
        with pytest.raises(OSError, match="gone"):
            port.read()
        port.close()
        while not link.is_symlink():
            board.step()
        os.close(keeper)
        port.open()
        assert str(link.readlink()) != port.name
        while not (heard := port.read()):
            board.step()
        assert b"speed:" in heard


@pytest.mark.slow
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
import fcntl, os, sys, termios, time
header, *lines = open(sys.argv[1], "rb").readlines()[:1001]
while not any(fcntl.ioctl(0, int(sys.argv[2]), bytes(4))):
    time.sleep(0.01)
os.write(1, header)
time.sleep(0.1)
while any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
    time.sleep(0.01)
started = time.monotonic() + 0.1
for k, line in enumerate([*lines, b"5,0,9999\\n"]):
    time.sleep(max(0, started + k / 200 - time.monotonic()))
    os.write(1, line)
"""


@pytest.mark.realtime
def test_a_recording_printed_at_200_lines_a_second_loses_under_2_percent(terminal, data, cli):
    """A last line out of range ends the run, so that it does not matter how late the printer is."""
    log = data / "disk/train.csv"
    _, drive, measured = log.read_text().split("\n", 1)[0].split(",")
    command = [sys.executable, "-c", PRINTER, log, str(TIOCGEXCL)]
    with subprocess.Popen(command, stdin=terminal[1], stdout=terminal[0]) as printer:
        flags = ["--rate", 200, "--inputs", drive, "--outputs", f"{measured}=-99:99", "--json"]
        summary = cli("run", "--port", os.ttyname(terminal[1]), *flags).json
        printer.kill()
    assert "9999" in summary["fault"]
    assert summary["samples"] > 0.98 * 1000
