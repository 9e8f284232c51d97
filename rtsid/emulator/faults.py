"""What can be made to go wrong, and when."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from rtsid.errors import InputError


class FaultKind(StrEnum):
    """The values are what `--fault` takes."""

    GARBAGE = auto()  # random bytes come between the messages
    CORRUPT = auto()  # one bit of each message flips, in both directions
    CUT = auto()  # the second half of each message is lost
    ENDLESS = auto()  # a line that never ends takes the place of the messages
    SILENCE = auto()  # nothing is sent
    STALL = auto()  # the messages are held back, and then come at once
    DEAF = auto()  # commands are lost
    STUCK = auto()  # the sensors repeat their last values
    NAN = auto()  # the sensors report nan
    SPIKE = auto()  # the sensors report far above their ranges
    RESET = auto()  # the board restarts, and is silent meanwhile
    UNPLUG = auto()  # the port vanishes, and comes back as another device; the board keeps its power


@dataclass(frozen=True)
class Fault:
    kind: str
    """A `FaultKind`, or its value."""
    at_s: float = 0.0
    seconds: float = 1.0

    def __post_init__(self) -> None:
        if self.kind not in list(FaultKind):
            raise InputError(f'there is no fault "{self.kind}". Name one of {", ".join(FaultKind)}.')
        if not (0 <= self.at_s < math.inf and self.seconds > 0):
            raise InputError(f'the fault "{self.kind}" needs a start of 0 s or later, and a positive length.')

    @classmethod
    def parse(cls, text: str) -> Fault:
        """From `kind@start` or `kind@start+length`, in seconds."""
        if not (match := re.fullmatch(r"(\w+)@(\d*\.?\d+)(?:\+(\d*\.?\d+))?", text.strip())):
            raise InputError(f'"{text}" should be kind@start or kind@start+length, such as unplug@10+2.')
        return cls(match[1], float(match[2]), float(match[3] or cls.seconds))


def as_faults(faults: Iterable[Fault | str]) -> list[Fault]:
    listed = [faults] if isinstance(faults, str) else faults
    return [Fault.parse(fault) if isinstance(fault, str) else fault for fault in listed]
