"""The keys of the live view. They reach the run through its socket, as `rtsid set` and `rtsid stop` do."""

from __future__ import annotations

import contextlib
import os
import re
import termios
import tty
from collections.abc import Callable, Iterator
from pathlib import Path

from rtsid.errors import InputError, RigError
from rtsid.runtime.remote import Request, ask

_KEY = re.compile(r"\x1b[\[O][0-9;]*[@-~]|.", re.S)  # an ANSI escape sequence, or one character
_NUDGES = {"\x1b[A": 1, "\x1bOA": 1, "\x1b[B": -1, "\x1bOB": -1}  # the up and down arrows, in both cursor modes
_NUDGE_SHARE = 0.01  # of the range, or without one, of the set-point
_SOURCE = "the keyboard"


def has_keyboard() -> bool:
    """Whether this process is in its terminal's foreground. In the background, the keys belong to the shell."""
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


@contextlib.contextmanager
def restored(terminal: int) -> Iterator[None]:
    """Restores a terminal's modes on exit, and drops what was typed and not read, lest it reach the shell."""
    before = termios.tcgetattr(terminal)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # it has hung up
            termios.tcsetattr(terminal, termios.TCSANOW, before)
            termios.tcflush(terminal, termios.TCIFLUSH)


class Keys:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._typed = self._refusal = ""
        self._chosen = 0

    def listen(self, terminal: int, redraw: Callable[[], None]) -> None:
        with contextlib.suppress(OSError, termios.error):
            tty.setcbreak(terminal, termios.TCSANOW)
            while pressed := os.read(terminal, 1024):
                keys = _KEY.findall(pressed.decode(errors="replace"))
                for key in ["q"] if "q" in keys else keys:  # a stop does not queue behind a key that was held down
                    self.press(key)
                redraw()

    def press(self, key: str) -> None:
        self._refusal = ""
        try:
            if key in ("q", "Q"):
                ask(self._run, Request("stop", _SOURCE))
            elif key == "\t":
                self._chosen += 1
            elif key in _NUDGES or (key in "\r\n" and self._typed):
                self._set(_NUDGES.get(key, 0))
            elif key in "\x7f\b\x1b":
                self._typed = "" if key == "\x1b" else self._typed[:-1]
            elif key.isprintable():  # all of it, or "1,5" would pass for 15
                self._typed += key
        except (InputError, RigError) as error:
            self._refusal = str(error)

    def prompt(self, names: list[str]) -> str:
        if not names:
            return f"keys   {self._refusal or 'q stops'}"
        name = names[self._chosen % len(names)]
        if self._typed:
            return f"keys   {name} = {self._typed}_  Enter sets, Esc cancels"
        usual = f"a number and Enter, or up and down, set {name}; {'Tab chooses another; ' * (len(names) > 1)}q stops"
        return f"keys   {self._refusal or usual}"

    def _set(self, nudge: int) -> None:
        typed, self._typed, status = self._typed, "", ask(self._run, Request("status"))
        if not status["setpoints"]:
            raise InputError("this run has no set-point.")
        name, value = list(status["setpoints"].items())[self._chosen % len(status["setpoints"])]
        if nudge:
            low, high = status["limits"].get(name, (0, abs(value) or 1))
            step = float(f"{_NUDGE_SHARE * (high - low):.1g}")
            value = float(f"{value + nudge * step:.10g}")  # rounded, or 0.1 + 0.2 would show as 0.30000000000000004
        else:
            try:
                value = float(typed)
            except ValueError:
                raise InputError(f'"{typed}" is not a number.') from None
        ask(self._run, Request("set", _SOURCE, {name: value}))
