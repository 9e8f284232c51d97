"""What a rig measures, what drives it, and how far each may go."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass

from rtsid.errors import InputError

SLOWEST_HZ, FASTEST_HZ = 0.1, 1000.0
SAME_RATE = 0.02
"""Two rates closer than this differ by their clocks' errors, and are meant to be the same."""


@dataclass(frozen=True)
class Signal:
    """An input with limits is driven, and one without is only observed. An output outside its limits stops a run."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    safe: float | None = None
    """By default 0. It may lie outside the limits, as for a motor that runs from 60 to 255 and is off at 0."""
    unit: str = ""

    def __post_init__(self) -> None:
        if not self.name:
            raise InputError("a signal has no name.")
        if not self.low < self.high:
            raise InputError(f'the limits of "{self.name}" must be low:high, not {self.low:g}:{self.high:g}.')
        if self.safe is not None and not math.isfinite(self.safe):
            raise InputError(f'the safe value of "{self.name}" must be a number, not {self.safe:g}.')

    @classmethod
    def parse(cls, text: str) -> Signal:
        """From `name`, `name=low:high` or `name=low:high:safe`."""
        name, equals, limits = text.partition("=")
        if not equals:
            return cls(name.strip())
        try:
            numbers = [float(part) for part in limits.split(":")]
        except ValueError:
            numbers = []
        if len(numbers) not in (2, 3):
            raise InputError(f'"{text}" should be name, name=low:high or name=low:high:safe.')
        return cls(name.strip(), numbers[0], numbers[1], numbers[2] if numbers[2:] else None)

    @property
    def limited(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def has_safe_value(self) -> bool:
        """With 0 out of range, only the user knows whether 0 is off, as for a motor, or harmful, as for a servo."""
        return self.safe is not None or self.low <= 0 <= self.high

    @property
    def safe_value(self) -> float:
        """An input that has none is never driven, and is taken to rest at its limit nearest 0."""
        return self.clamp(0.0) if self.safe is None else self.safe

    def check_setpoint(self, value: float) -> None:
        if not (math.isfinite(value) and self.low <= value <= self.high):
            raise InputError(f'the set-point of "{self.name}", {value:g}, is outside {self.low:g}:{self.high:g}.')

    def clamp(self, value: float) -> float:
        """Inside the limits, unless it is the safe value."""
        return value if value == self.safe else min(max(value, self.low), self.high)


def name_and_number(text: str, example: str) -> tuple[str, float]:
    """Parses `name=value`. `example` goes into the message if that fails."""
    name, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if name.strip():
            return name.strip(), float(value)
    raise InputError(f'"{text}" should be name=value, as in {example}.')


Signals = Iterable[Signal | str]


@dataclass(frozen=True, init=False)
class Rig:
    """Signals may be given as text: `Rig(["speed=0:900"], ["pwm=0:255"], rate_hz=50)`."""

    outputs: tuple[Signal, ...]
    inputs: tuple[Signal, ...]
    rate_hz: float
    commands: tuple[Signal, ...] = ()
    """What the host sets, if that is not the inputs: the set-point or dither of a controller on the board."""

    def __init__(self, outputs: Signals, inputs: Signals = (), rate_hz: float = 50, commands: Signals = ()) -> None:
        for field, signals in (("outputs", outputs), ("inputs", inputs), ("commands", commands)):
            listed = [signals] if isinstance(signals, str) else signals
            object.__setattr__(self, field, tuple(Signal.parse(s) if isinstance(s, str) else s for s in listed))
        object.__setattr__(self, "rate_hz", float(rate_hz))
        if not SLOWEST_HZ <= rate_hz <= FASTEST_HZ:
            raise InputError(f"the rate must be from {SLOWEST_HZ:g} to {FASTEST_HZ:g} Hz, not {rate_hz:g}.")
        names = [signal.name.casefold() for signal in self.outputs + self.inputs]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f'"{twice}" is named twice among the outputs and inputs.')

    @property
    def driven(self) -> tuple[Signal, ...]:
        """What a command sets, in order."""
        return self.commands or tuple(signal for signal in self.inputs if signal.limited)

    def require_signals(self, whose: str, outputs: Iterable[str], inputs: Iterable[str]) -> None:
        """Raises InputError unless a model or a plant (`whose`) has the rig's signals in its order, in any case."""
        for kind, known, signals in (("outputs", list(outputs), self.outputs), ("inputs", list(inputs), self.inputs)):
            given = [signal.name for signal in signals]
            if [name.casefold() for name in known] != [name.casefold() for name in given]:
                raise InputError(
                    f"the {whose}'s {kind} are {', '.join(known) or 'none'}, but the rig's are {', '.join(given)}."
                )

    @property
    def dt(self) -> float:
        return 1 / self.rate_hz
