"""Excitation that is the same in every run, whatever the rig does."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rtsid.control.drive import superimpose
from rtsid.control.hook import Command, Overlay, Sample
from rtsid.errors import InputError
from rtsid.logs.columns.playback import read_playback
from rtsid.rig import Rig, Signal

Numbers = float | Sequence[float]
Shape = Iterator[float]
"""A value from -1 to 1 for each tick."""

_HOLD_TICKS = 20  # the default for a "hold", the unit of time of every shape
_AMPLITUDE_SHARE = 0.25  # of an input's range, by default
_DITHER_SHARE = 0.02  # the same on top of a controller
_SETTLING_HOLDS = 5  # before each input's step
_SWEEP_HOLDS = 50  # in one sweep of a chirp
_SWEEP_OFFSET = 0.382  # of a sweep, from one input to the next: the golden ratio keeps any number of them apart


def _step(hold: int, place: int, _: random.Random) -> Shape:
    """A step of each input in turn, once the rig has settled at the bias."""
    return itertools.chain(itertools.repeat(0.0, _SETTLING_HOLDS * hold * (place + 1)), itertools.repeat(1.0))


def _steps(hold: int, _: int, rng: random.Random) -> Shape:
    """Random levels for random times, which are one hold on average."""
    while True:
        yield from itertools.repeat(rng.uniform(-1, 1), rng.randint(1, 2 * hold - 1))


def _prbs(hold: int, _: int, rng: random.Random) -> Shape:
    """A pseudo-random binary sequence: the maximal one of x^9 + x^5 + 1, which repeats after 511 bits."""
    register = rng.randrange(1, 512)
    while True:
        bit = (register >> 8 ^ register >> 4) & 1
        register = (register << 1 | bit) & 511
        yield from itertools.repeat(2.0 * bit - 1, hold)


def _chirp(hold: int, place: int, _: random.Random) -> Shape:
    """Sweeps over and over, from a period of ten holds to one of a fifth of a hold, but at least four ticks."""
    slowest, fastest, ticks = 0.1 / hold, min(5 / hold, 0.25), _SWEEP_HOLDS * hold
    phase = 0.0
    for tick in itertools.count(round(_SWEEP_OFFSET * ticks * place)):
        yield math.sin(phase)
        phase += math.tau * slowest * (fastest / slowest) ** (tick % ticks / ticks)


SHAPES = {"step": _step, "steps": _steps, "prbs": _prbs, "chirp": _chirp}


class Waveform(Overlay):
    """Commands `bias + amplitude * shape`, changing by at most `slew` a second; or adds that to `controller`.

    `shape` is one of SHAPES, or a log whose inputs are played once, by default as they stand.
    """

    def __init__(
        self,
        shape: str = "steps",
        amplitude: Numbers = (),
        bias: Numbers = (),
        slew: Numbers = (),
        hold_s: float | None = None,
        seed: int = 0,
        controller: Any = None,
    ) -> None:
        super().__init__(controller)
        if shape not in SHAPES and "." not in str(shape):
            raise InputError(f'there is no waveform "{shape}". Name one of {", ".join(SHAPES)}, or a log file.')
        if hold_s is not None and not 0 < hold_s < math.inf:
            raise InputError(f"the hold time must be positive, not {hold_s:g}.")
        self._shape, self._hold_s, self._seed = shape, hold_s, seed
        self._amplitude, self._bias, self._slew = amplitude, bias, slew
        self.status = f"playing {shape}"

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        super().start(rig, say)
        slews = _for_each(self._slew, rig, "slew")
        if any(slew is not None and slew <= 0 for slew in slews):
            raise InputError("the slew limit must be positive.")
        self._largest_moves = [math.inf if slew is None else slew * rig.dt for slew in slews]
        self._inputs, self._dt, self._tick = rig.driven, rig.dt, -1
        self._rest = self._levels = [0.0 if self.inner else signal.safe_value for signal in rig.driven]
        amplitudes, biases = _for_each(self._amplitude, rig, "amplitude"), _for_each(self._bias, rig, "bias")
        scales = zip(rig.driven, amplitudes, biases, strict=True)
        self._row: tuple[float, ...] | None = None
        self._rows: Iterator[tuple[float, ...]]
        if self._shape in SHAPES:
            hold = _HOLD_TICKS if self._hold_s is None else max(1, round(self._hold_s / rig.dt))
            rngs = [random.Random(f"{self._seed} {place}") for place in range(len(rig.driven))]
            self._rows = zip(*(SHAPES[self._shape](hold, place, rng) for place, rng in enumerate(rngs)), strict=True)
            self._scales = [self._scale(*scale) for scale in scales]
        else:
            self._rows = read_playback(self._shape, [signal.name for signal in rig.driven], rig.dt)
            self._scales = [(1.0 if amplitude is None else amplitude, bias or 0.0) for _, amplitude, bias in scales]

    def step(self, sample: Sample) -> Command:
        while self._tick < round(sample.time_s / self._dt):  # a missed tick does not shift the rest
            self._tick, self._row = self._tick + 1, next(self._rows, None)
        row = self._row
        goals = self._rest if row is None else [b + a * x for x, (a, b) in zip(row, self._scales, strict=True)]
        levels = self._levels = [
            min(max(goal, level - most), level + most)
            for goal, level, most in zip(goals, self._levels, self._largest_moves, strict=True)
        ]
        if self.inner is None:
            return levels
        return self.add_to_inner(sample, lambda values: list(map(superimpose, self._inputs, values, levels)))

    def _scale(self, signal: Signal, amplitude: float | None, bias: float | None) -> tuple[float, float]:
        """An input's amplitude and bias, with their defaults. Raises InputError if they leave its limits."""
        width = signal.high - signal.low
        if self.inner:
            return _DITHER_SHARE * width if amplitude is None else amplitude, bias or 0.0
        bias = signal.low + width / 2 if bias is None else bias
        if amplitude is None:
            room = signal.high - bias if self._shape == "step" else min(signal.high - bias, bias - signal.low)
            below = max(signal.low - bias, 0) * (self._shape == "step")
            amplitude = min(below + _AMPLITUDE_SHARE * width, room)
        ends = (bias if self._shape == "step" else bias - amplitude, bias + amplitude)
        # A shape of two levels may have a safe value outside the limits for one, since it needs none in between.
        also = signal.safe if self._shape in ("step", "prbs") else None
        if not (amplitude and all(signal.low <= end <= signal.high or end == also for end in ends)):
            raise InputError(
                f'a bias of {bias:g} and an amplitude of {amplitude:g} leave "{signal.name}" no swing inside '
                f"{signal.low:g}:{signal.high:g}."
            )
        return amplitude, bias


def _for_each(numbers: Numbers, rig: Rig, name: str) -> list[float | None]:
    """One value for each driven input, from one for all, one for each, or none."""
    values: list[float | None] = [*numbers] if isinstance(numbers, Sequence) else [numbers]
    if len(values) not in (0, 1, len(rig.driven)) or not all(x is None or math.isfinite(x) for x in values):
        raise InputError(f"the {name} must be one number, or one for each of the {len(rig.driven)} driven inputs.")
    return values if len(values) > 1 else (values or [None]) * len(rig.driven)
