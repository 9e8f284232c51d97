"""What can be made to go wrong, and when."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rtsid.errors import InputError

KINDS = {
    "garbage": "random bytes come between the messages",
    "corrupt": "one bit of each message flips, in both directions",
    "cut": "the second half of each message is lost",
    "endless": "a line that never ends takes the place of the messages",
    "silence": "nothing is sent",
    "stall": "the messages are held back, and then come at once",
    "deaf": "commands are lost",
    "stuck": "the sensors repeat their last values",
    "nan": "the sensors report nan",
    "spike": "the sensors report far above their ranges",
    "reset": "the board restarts, and is silent meanwhile",
    "unplug": "the port vanishes, and comes back as another device; the board keeps its power",
}


@dataclass(frozen=True)
class Fault:
    kind: str
    at_s: float = 0.0
    seconds: float = 1.0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f'there is no fault "{self.kind}". Name one of {", ".join(KINDS)}.')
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
