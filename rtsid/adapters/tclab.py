"""The Temperature Control Lab, with its usual firmware: two heaters and two thermometers that answer questions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.adapters.base import Reading
from rtsid.adapters.dialect import Dialect, LinkSettings
from rtsid.errors import InputError
from rtsid.rig import Rig, Signal

TEMPERATURES = (Signal("T1", high=100, unit="°C"), Signal("T2", high=100, unit="°C"))
HEATERS = (Signal("Q1", 0, 100, 0, "%"), Signal("Q2", 0, 100, 0, "%"))
RATE_HZ = 1.0
FASTEST_HZ = 10.0  # a tick's answers take 65 ms at 9600 baud, and a board that falls behind garbles its commands

# None of these changes anything on the board. The answer to VER is the only one in words, so it marks where a sample
# starts, however many answers to commands came before.
_QUESTIONS = b"VER\r\nT1\r\nT2\r\nR1\r\nR2\r\n"
_BOOT_S = 2.0  # opening the port starts the bootloader, which bytes would keep waiting
_LONGEST_LINE = 200  # bounds the memory that noise without a line's end can take


class TclabDialect(Dialect):
    def __init__(self, settings: LinkSettings) -> None:
        super().__init__(settings)
        settings.refuse_text_options("a TCLab")
        if settings.signals:
            raise InputError("--signal is not for a TCLab, which reports degrees and percent. Leave it out.")
        if (settings.rate_hz or 0) > FASTEST_HZ:
            raise InputError(f"a TCLab can be read at up to {FASTEST_HZ:g} Hz. Check --rate.")
        outputs = settings.choose(TEMPERATURES, "--outputs") or TEMPERATURES
        self._rig = Rig(outputs, settings.choose(HEATERS, "--inputs") or HEATERS, settings.rate_hz or RATE_HZ)
        self._columns = [["T1", "T2", "Q1", "Q2"].index(s.name) for s in self._rig.outputs + self._rig.inputs]
        self._rest = b""
        self._answers: list[float] | None = None
        self._origin_s = self._asked_s = 0.0
        self._last_s: float | None = None

    def connected(self, now: float, will_arm: bool) -> None:
        self._rest, self._answers, self.speaks_at_s = b"", None, now + _BOOT_S

    def unprompted(self, now: float) -> bytes:
        self._asked_s = now
        self.speaks_at_s += self._rig.dt * (1 + (now - self.speaks_at_s) // self._rig.dt)
        return _QUESTIONS

    def feed(self, data: bytes, now: float) -> list[Reading]:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:_LONGEST_LINE]
        readings = []
        for line in lines:
            if b"tclab" in line.lower():
                self._answers = []
            elif self._answers is not None:
                try:
                    self._answers.append(float(line))
                except ValueError:
                    self._answers = None
                    self.counts["damaged lines"] += 1
                if self._answers and len(self._answers) == 4:
                    readings.append(self._reading(self._answers))
                    self._answers = None
        return readings

    def unrecognised(self) -> str:
        return f"{self.settings.port} does not answer as a TCLab. Firmware before version 1.2.3 needs --baud 9600."

    def arm(self) -> bytes:
        self.events.append("a TCLab keeps heating if this program is killed: keep its power plug in reach.")
        return b""

    def command(self, values: Sequence[float], now: float) -> tuple[bytes, Sequence[float]]:
        heaters = self._rig.driven
        sent = [s.clamp(round(value, 2)) for s, value in zip(heaters, values, strict=True)]
        return "".join(f"{s.name} {value:.10g}\r\n" for s, value in zip(heaters, sent, strict=True)).encode(), sent

    def safe_message(self) -> bytes:
        return b"Q1 0\r\nQ2 0\r\n"

    def _reading(self, answers: list[float]) -> Reading:
        if self._last_s is None:
            self.rig, self._origin_s = self._rig, self._asked_s
        gap = self._last_s is not None and not math.isclose(self._asked_s - self._last_s, self._rig.dt, rel_tol=0.5)
        self._last_s = self._asked_s
        values, split = [answers[column] for column in self._columns], len(self._rig.outputs)
        return Reading(values[:split], values[split:], self._asked_s - self._origin_s, gap, u_before=True)
