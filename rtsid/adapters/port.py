"""A serial port of the operating system: opened exclusively, never blocking, and found again after a replug."""

from __future__ import annotations

import errno
import fcntl
import os
import termios
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import serial

from rtsid._failsafe import Failsafe
from rtsid._link import DescriptorPort
from rtsid.adapters import usb
from rtsid.descriptors import reserve_standard_descriptors
from rtsid.errors import InputError

STABLE_NAMES = (Path("/dev/serial/by-id"), Path("/dev/serial/by-path"))
RESTART_NOTE = "Opening the port may have reset the board. It will not again while the board stays plugged in."
_CONTROL_FLAGS = 2  # their place in what tcgetattr returns


class Port(Protocol):
    """Bytes and the time. `read` and `write` raise OSError once the device is gone."""

    name: str
    failsafe: Failsafe
    """A port with a descriptor writes through it, and releases it before closing."""
    hangs_up: bool
    """Closing it drops DTR, after which a board may read no more of what it was sent."""
    restarted: bool
    """Opening it raised DTR, which resets most boards behind a USB bridge."""

    def open(self) -> None:
        """Raises InputError. May be called again after `close`."""

    def read(self) -> bytes: ...

    def write(self, data: bytes) -> int:
        """How many bytes were taken."""

    def busy(self) -> bool:
        """Whether written bytes still wait to leave."""

    def now(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...

    def wait(self, until: float) -> None:
        """Sleep until then, or until there is something to read."""

    def close(self) -> None: ...


class SerialPort(DescriptorPort):
    def __init__(self, name: str, baud: int) -> None:
        if not 0 < baud < 1 << 31:
            raise InputError(f"the baud rate must be positive, such as 115200, not {baud}.")
        self.name = name
        self.baud = baud
        self._path = name
        self._opened: tuple[str, int] | None = None
        self._spent: tuple[str, int] | None = None  # what was open when the device went away
        self._serial: serial.Serial | None = None
        self.failsafe = Failsafe()
        self.hangs_up = self.restarted = False
        self._native_usb = False

    def open(self) -> None:
        device = os.path.realpath(self._path)
        if self._opened is None:  # a reconnect is on the tick, and asking about USB devices is slow
            self._refuse_ambiguous_name(device)
            self._path, self._native_usb = stable_name(self._path), usb.has_native_usb(device)
        pseudo = device.startswith("/dev/pts/")  # whoever made one holds it open, and does not read it
        if pseudo and self._spent == _identity(self._path):
            # The number of a closed pseudo-terminal goes to the next terminal window, which we must not take over.
            raise InputError(f"{self.name} is gone.")
        if not pseudo and Path(device).is_char_device() and (reader := other_reader(device)):
            raise InputError(f"{self.name} is in use by {reader}. Close that first: two readers split the bytes.")
        reserve_standard_descriptors()
        try:
            self._serial = serial.Serial(self._path, self.baud, timeout=0, exclusive=True)
            self._fd = self.failsafe.descriptor = self._serial.fileno()
            fcntl.ioctl(self._fd, termios.TIOCEXCL)  # pyserial's lock is only advisory
            self._keep_dtr_up()
        except (OSError, ValueError, termios.error) as error:
            self.close()
            raise InputError(self._explain(error)) from error
        with suppress(ValueError, NotImplementedError):
            self._serial.set_low_latency_mode(True)  # or an FTDI adapter holds bytes for 16 ms
        self._opened = _identity(self._path)

    def set_baud(self, baud: int) -> bool:
        """False if the device cannot run at that rate."""
        assert self._serial
        try:
            self._serial.baudrate = self.baud = baud
            self._serial.reset_input_buffer()
        except (ValueError, termios.error):
            return False
        return True

    def busy(self) -> bool:
        return self.queued(termios.TIOCOUTQ) > 0

    def close(self) -> None:
        if self._serial is None:
            return
        self.failsafe.release()  # the descriptor's number may go to any other file
        self.failsafe.descriptor = -1
        if not os.isatty(self._fd):  # it has hung up
            self._spent = self._opened
        with suppress(OSError, termios.error):
            fcntl.ioctl(self._fd, termios.TIOCNXCL)  # on a pseudo-terminal the flag outlives the descriptor
            if self.busy():
                self._serial.reset_output_buffer()  # or closing waits 30 s for a board that does not read
        with suppress(OSError):
            self._serial.close()
        self._serial, self._fd = None, -1

    def _refuse_ambiguous_name(self, device: str) -> None:
        if rivals := usb.rivals_for_id(Path(self.name)):
            names = " or ".join(stable_name(each) for each in sorted([device, *rivals]))
            raise InputError(f"{self.name} fits more than one of the boards that are plugged in. Name {names}.")

    def _keep_dtr_up(self) -> None:
        """The kernel raises DTR at every open, and a rising DTR resets an Uno. Without HUPCL it never falls again.

        On native USB, DTR resets nothing. It tells the sketch that someone reads, and left up it would block a print.
        """
        settings = termios.tcgetattr(self._fd)
        hung_up = bool(settings[_CONTROL_FLAGS] & termios.HUPCL)
        self.hangs_up, self.restarted = hung_up and self._native_usb, hung_up and not self._native_usb
        if self.restarted:
            settings[_CONTROL_FLAGS] &= ~termios.HUPCL
            termios.tcsetattr(self._fd, termios.TCSANOW, settings)

    def _explain(self, error: Exception) -> str:
        code = getattr(error, "errno", None)
        if code == errno.ENOENT:
            return f"{self.name}: no such port. Is the board plugged in? `rtsid probe` lists the ports."
        if code in (errno.EBUSY, errno.EAGAIN):
            return f"{self.name} is in use by another program. Close that first: two readers split the bytes."
        if code == errno.EACCES:
            return f"{self.name}: permission denied. Join the port's group (usually dialout), and log in again."
        if not Path(self.name).is_char_device():
            return f"{self.name} is not a serial port. To learn from a file, use `rtsid fit`."
        return f"{self.name} cannot be opened as a serial port at {self.baud} baud: {error}"


def _identity(path: str) -> tuple[str, int]:
    """Differs once a link has been made anew."""
    with suppress(OSError):
        if Path(path).is_symlink():
            return path, os.lstat(path).st_ctime_ns
    return path, 0


def stable_name(name: str) -> str:
    """The name under which this board, and no other, comes back, whichever number the kernel gives it then."""
    if Path(name).is_symlink() and not usb.is_shared_id(Path(name)):
        return name
    links = (link for folder in STABLE_NAMES for link in sorted(folder.glob("*")))
    ours = (link for link in links if os.path.realpath(link) == os.path.realpath(name))
    return next((str(link) for link in ours if not usb.is_shared_id(link)), name)


def other_reader(device: str) -> str | None:
    """A program that opened the device without a lock, as serial monitors do. Only our own user's can be seen."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(process.name) != os.getpid() and any(str(f.readlink()) == device for f in process.glob("fd/*")):
                return f"{(process / 'comm').read_text().strip()} (process {process.name})"
    return None
