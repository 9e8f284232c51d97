"""Lines on a live port that look like samples, whole or cut, and are none."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence

from rtsid.logs.text.layout import NoSample
from rtsid.logs.text.lines import LineReader

STALE_S = 0.03  # a USB bridge hands over what it held from before the port was opened within 16 ms
_NUMBER = re.compile(r"(?<![\w\[])-?\d+\.?\d*")
_MOST_UNANSWERED = 32  # commands that an echo may still be of: most sketches echo none
_TWO_DECIMALS = 0.0051  # the most that an echo differs by, if the sketch prints it as Arduino does by default


class StaleFilter:
    """Drops the lines of numbers that come right after the port opens. A header is kept: it may come only once."""

    def __init__(self, opened_s: float) -> None:
        self._until_s, self._early = opened_s + STALE_S, b""

    def feed(self, data: bytes, now: float) -> bytes:
        if now < self._until_s:
            self._early = (self._early + data)[-4096:]
            return b""
        if not self._early:
            return data
        *lines, begun = self._early.split(b"\n")
        self._early = b""
        return b"".join(line + b"\n" for line in lines if not _NUMBER.search(line.decode("latin-1"))) + begun + data


class EchoReader(LineReader):
    """A sketch that prints each command back, as `128` or `pwm:128`, has not lost a sample by that."""

    def __init__(self, wanted: Sequence[str], columns: Sequence[str]) -> None:
        super().__init__(wanted, columns)
        self.unanswered: deque[Sequence[float]] = deque(maxlen=_MOST_UNANSWERED)
        """The values of the latest commands."""

    def _skip(self, why: NoSample, body: str) -> None:
        if why is NoSample.DAMAGED and self._take_echo([float(number) for number in _NUMBER.findall(body)]):
            why = NoSample.OTHER
        super()._skip(why, body)

    def _take_echo(self, numbers: list[float]) -> bool:
        for place, command in enumerate(self.unanswered):
            # A sketch may cut the value to a whole number, or print it with two decimals.
            if len(command) == len(numbers) and all(
                number == int(value) or abs(number - value) < _TWO_DECIMALS
                for number, value in zip(numbers, command, strict=True)
            ):
                del self.unanswered[place]
                return True
        return False
