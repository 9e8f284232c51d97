"""A bench behind a pseudo-terminal, in real time."""

from __future__ import annotations

import fcntl
import os
import select
import sys
import termios
import time
import tty
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rtsid.emulator.bench import Bench
from rtsid.errors import InputError

_LONGEST_LAG_S = 0.02  # the most of the board's time that is caught up on, after this process was held back
_LONGEST_SLEEP_S = 0.05
TIOCGEXCL = 0x80045440  # Linux's; the termios module lacks it


def clear_link(link: Path) -> None:
    """Removes what a killed emulator left, and nothing else."""
    if link.is_symlink() and str(link.readlink()).startswith("/dev/pts/"):
        # If the terminal is younger than the link, its number has gone to someone else since.
        if not link.exists() or link.stat().st_ctime > link.lstat().st_mtime:
            link.unlink()
        else:
            raise InputError(f"{link} is another emulator's port. End that one, or choose another --link.")
    elif link.is_symlink() or link.exists():
        raise InputError(f"{link} exists. Choose another --link.")


class Terminal:
    """`link` is a symbolic link to the terminal, so the port keeps its name when an unplugged cable comes back."""

    def __init__(self, bench: Bench, link: Path) -> None:
        self._bench, self._link = bench, link
        self._ends: tuple[int, int] | None = None
        self._plug()
        self._started_s = time.monotonic()

    def step(self, others: Sequence[int] = ()) -> bool:
        """Wait for something to happen, and handle it. Returns whether one of the other descriptors can be read."""
        bench = self._bench
        wake_s = min(bench.next_event_s, bench.status().time_s + _LONGEST_SLEEP_S)
        watched = [*others, self._ends[0]] if self._ends else others
        ready = select.select(watched, [], [], max(0.0, self._started_s + wake_s - time.monotonic()))[0]
        # While this process is kept from running, the board's time stands still: our delay is not the host's fault.
        self._started_s = max(self._started_s, time.monotonic() - wake_s - _LONGEST_LAG_S)
        bench.advance(time.monotonic() - self._started_s)
        sent = bench.take()
        if self._ends:
            with suppress(BlockingIOError):
                bench.receive(os.read(self._ends[0], 1 << 16))
            with suppress(BlockingIOError):
                os.write(self._ends[0], sent)  # what does not fit is lost, as on a wire
            self._release_if_abandoned(self._ends[1])
        if bench.plugged and not self._ends:
            self._plug()
        elif not bench.plugged:
            self.close()
        return any(descriptor in ready for descriptor in others)

    def close(self) -> None:
        if self._ends:
            with suppress(OSError):
                if str(self._link.readlink()) == os.ttyname(self._ends[1]):
                    self._link.unlink()
            for end in self._ends:
                os.close(end)
            self._ends = None

    def _plug(self) -> None:
        self._ends = ours, theirs = os.openpty()  # theirs stays open here, so that hosts can come and go
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        try:
            self._link.symlink_to(os.ttyname(theirs))
        except OSError as error:
            self.close()
            raise InputError(f"cannot make the link {self._link}: {error.strerror}.") from error

    @staticmethod
    def _release_if_abandoned(end: int) -> None:
        """A real port stops being exclusive when its holder is killed. This one would not, since we hold it too."""
        with suppress(OSError):  # its holder is alive, or this kernel does not tell
            if sys.platform == "linux" and any(fcntl.ioctl(end, TIOCGEXCL, bytes(4))):
                fcntl.flock(end, fcntl.LOCK_EX | fcntl.LOCK_NB)
                fcntl.ioctl(end, termios.TIOCNXCL)
                fcntl.flock(end, fcntl.LOCK_UN)
