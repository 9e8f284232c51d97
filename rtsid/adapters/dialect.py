"""What differs between the kinds of board on a serial port. A dialect turns bytes into readings, and does no I/O."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rtsid.adapters.base import Reading
from rtsid.errors import InputError
from rtsid.logs.names import listed, require
from rtsid.rig import Rig, Signal

BOOT_S = 10.0
"""A board gets so long for its first sample: a bootloader and a slow setup() take some seconds."""
REORDERED_S = 1.0
"""A datagram may be so far behind the newest. A sample from further back is that of a board that was reset."""
_PERIODS_TO_GREET = 2.5  # the first greeting may be cut


@dataclass(frozen=True)
class LinkSettings:
    """What the user said about the rig."""

    port: str
    outputs: tuple[Signal, ...] = ()
    inputs: tuple[Signal, ...] = ()
    rate_hz: float | None = None
    command: str | None = None
    start: tuple[str, ...] = ()
    stop: tuple[str, ...] = ()
    signals: tuple[str, ...] = ()
    inputs_before: bool = False
    columns: tuple[str, ...] = ()
    time: str | None = None
    datagrams: bool = False
    """Messages may come twice or out of order, in both directions."""
    stamped: bool = False
    """A text command must name the sample that it answers, so that the sketch can drop a late one."""

    def refuse_text_options(self, board: str) -> None:
        for key in ("command", "start", "stop", "inputs_before", "columns", "time"):
            if getattr(self, key):
                raise InputError(f"{self.port} is {board}, and --{key.replace('_', '-')} is only for text lines.")

    def refuse_options(self, options: Iterable[str], known: Sequence[str]) -> None:
        if stray := next((key for key in options if key not in known), None):
            advice = f"It has {listed(known)}." if known else "Leave it out."
            raise InputError(f'{self.port} has no --option "{stray}". {advice}')

    def choose(self, offered: Sequence[Signal], flag: str) -> list[Signal]:
        """The signals named by a flag, from those that a board describes. Limits can be narrowed, never widened."""
        names, source = [signal.name for signal in offered], f"among its {flag[2:]}, {self.port}"
        return [
            self._narrow(offered[require(wanted.name, names, source, f"Check {flag}.")], wanted, flag)
            for wanted in (self.inputs if flag == "--inputs" else self.outputs)
        ]

    def _narrow(self, own: Signal, wanted: Signal, flag: str) -> Signal:
        if flag == "--inputs" and not wanted.limited:
            return Signal(own.name, unit=own.unit)
        if flag == "--inputs" and not own.limited:
            raise InputError(f'{self.port} sets "{own.name}" by itself, so it cannot be driven. Check --inputs.')
        low, high = max(own.low, wanted.low), min(own.high, wanted.high)
        if low >= high:
            raise InputError(f'{self.port} limits "{own.name}" to {own.low:g}:{own.high:g}. Check {flag}.')
        if wanted.safe is not None and wanted.safe != own.safe:
            raise InputError(f'the safe value of "{own.name}" is set by the board on {self.port}. Check {flag}.')
        return Signal(own.name, low, high, own.safe, own.unit)


class Dialect(ABC):
    times_out = False
    """Whether the board is known to go safe by itself."""

    def __init__(self, settings: LinkSettings) -> None:
        self.settings = settings
        self.rig: Rig | None = None
        """None until the board is recognised."""
        self.counts: Counter[str] = Counter()
        self.events: list[str] = []
        self.disarmed = False
        self.speaks_at_s = math.inf
        self.certain = False
        """The board speaks this dialect, though it may not have said enough yet."""

    def connected(self, now: float, will_arm: bool) -> None:  # noqa: B027
        """The port has been opened, for the first time or again."""

    @abstractmethod
    def feed(self, data: bytes, now: float) -> list[Reading]:
        """Until `rig` is set it returns nothing, and raises InputError if the board does not fit the settings."""

    def unprompted(self, now: float) -> bytes:
        """Called from `speaks_at_s` on: what is to be sent other than a new command."""
        return b""

    def patience_s(self) -> float:
        """How long recognition may take."""
        return max(BOOT_S, _PERIODS_TO_GREET / (self.settings.rate_hz or 1))

    @abstractmethod
    def unrecognised(self) -> str:
        """Why there is no `rig` yet."""

    def arm(self) -> bytes:
        return b""

    @abstractmethod
    def command(self, values: Sequence[float], now: float) -> tuple[bytes, Sequence[float]]:
        """The message, and the values that it carries."""

    @abstractmethod
    def safe_message(self) -> bytes:
        """What makes the rig safe at any moment of a run. The failsafe gets it in advance."""

    def stop(self) -> bytes:
        """The safe message, which is about to be sent."""
        return self.safe_message()

    def stop_takes_s(self) -> float:
        """How long the sketch may need to read the safe message, once that has arrived."""
        return 0.0

    def farewell(self) -> bytes:
        """What must still be said when the port closes without a stop."""
        return b""
