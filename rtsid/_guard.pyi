from collections.abc import Sequence
from enum import IntEnum

from rtsid.rig import Signal

class Doubt(IntEnum):
    NONE = 0
    STILL = 1
    GROSS = 2
    DRIVEN = 3

class Sensor:
    first: float
    value: float
    noise: float
    resolution: float
    leapt_at: int
    changed_at: int
    def take_extremes(self) -> tuple[float, float]: ...
    def would_leap(self, reading: float) -> bool: ...

class Drive:
    safe: float
    reach: float
    low: float
    high: float
    value: float
    two_way: bool
    dose: float
    allowance: float
    pinned: int

class Response:
    level: int
    block: int
    authority: float
    noise: float
    effort: float
    effect: float
    def gain(self, command: int) -> float: ...
    def leak(self) -> float: ...

class Baseline:
    low: float
    high: float
    rest: float
    def command(self, command: int) -> float: ...
    def has_retreated(self) -> bool: ...

class Stillness:
    blocks: int
    reading: float
    least_effort: float
    most_effort: float
    def note_stop(self, reading: float, effort: float) -> None: ...
    def at_stop(self) -> bool: ...
    def friction(self) -> float: ...

class Answers:
    sensor: Sensor
    response: Response
    baseline: Baseline
    still: Stillness
    doubt: Doubt
    leapt: bool
    answered_at: int
    sound_at: int
    def begin_test(self) -> None: ...
    def excuse(self) -> None: ...
    def resume(self) -> None: ...
    def acquit(self, another_gain: bool) -> None: ...
    def must_move(self) -> bool: ...

class Monitor:
    sensors: list[Sensor]
    drives: list[Drive]
    answers: list[Answers]
    ticks: int
    level: int
    runaway: int
    def __init__(self, wraps: Sequence[bool], driven: Sequence[Signal], patience: int) -> None: ...
    def observe(self, y: Sequence[float], commands: Sequence[float]) -> bool: ...
