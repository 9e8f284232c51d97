from collections.abc import Sequence
from enum import IntEnum

from rtsid.rig import Signal

class Suspicion(IntEnum):
    NONE = 0
    STUCK = 1
    LARGE_RESIDUAL = 2
    UNCOMMANDED = 3

class SensorSignal:
    first: float
    value: float
    noise: float
    resolution: float
    jumped_at: int
    changed_at: int
    def take_extremes(self) -> tuple[float, float]: ...
    def would_jump(self, reading: float) -> bool: ...

class CommandSignal:
    safe: float
    reach: float
    low: float
    high: float
    value: float
    two_way: bool
    spent: float
    budget: float
    saturated_ticks: int

class ParityModel:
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

class StuckDetector:
    blocks: int
    reading: float
    least_effort: float
    most_effort: float
    def note_end_stop(self, reading: float, effort: float) -> None: ...
    def has_left(self) -> bool: ...
    def at_end_stop(self) -> bool: ...
    def friction(self) -> float: ...

class FaultDetector:
    sensor: SensorSignal
    model: ParityModel
    baseline: Baseline
    stuck: StuckDetector
    suspicion: Suspicion
    jumped: bool
    answered_at: int
    sound_at: int
    def begin_test(self) -> None: ...
    def end_test(self) -> None: ...
    def pass_test(self, gain_changed: bool) -> None: ...
    def overrule(self) -> None: ...
    def must_move(self) -> bool: ...

class Monitor:
    sensors: list[SensorSignal]
    commands: list[CommandSignal]
    detectors: list[FaultDetector]
    ticks: int
    level: int
    runaway: int
    def __init__(self, wraps: Sequence[bool], driven: Sequence[Signal], patience: int) -> None: ...
    def observe(self, y: Sequence[float], commands: Sequence[float]) -> bool: ...
