"""A simulated plant behind a serial port, with the faults of a real link."""

from rtsid.emulator.bench import Bench, Status
from rtsid.emulator.board_under_test import play
from rtsid.emulator.faults import Fault
from rtsid.emulator.inprocess import EmulatedPort
from rtsid.emulator.process import Emulator

__all__ = ["Bench", "EmulatedPort", "Emulator", "Fault", "Status", "play"]
