"""Random steps of one input, sized and timed by its step test. Times are in samples."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from random import Random

from rtsid.control.drive import Drive
from rtsid.control.excitation.step_test import StepOutcome
from rtsid.control.level_slope import LevelSlopeFilter

# The shortest and the longest hold, in the rig's time scales.
_END_HOLDS = 1.5, 3  # at an end of the window, where the output must settle
_INNER_HOLDS = 0.15, 2.5

_STEPS_PER_ROUND = 6
_STEPS_WHILE_GROWING = 2  # while the input has room, and the outputs have used less than the next share of theirs
_LITTLE_USED = 0.6
_AIMED_USE = 0.9  # of their room: the window is resized to use this,
_LEAST_GROWTH, _MOST_GROWTH = 0.6, 1.8  # by a factor between these in a round
_NARROW = 0.2  # of the deadband: a window that must shrink below this shows that a delay passed for a deadband


def log_uniform(random: Random, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


class InputExcitation:
    """What random steps and relays have in common."""

    def __init__(
        self, drive: Drive, response: StepOutcome, filters: Sequence[LevelSlopeFilter], random: Random
    ) -> None:
        self.drive, self.response, self._random = drive, response, random
        self.steps = 0
        """How many it has made."""
        self._time_scale, self._dead_time = response.time_scale, response.dead_time
        step = response.level - drive.safe
        self._limited = [
            (output, math.copysign(1, move * step))
            for output, move in zip(filters, response.moves, strict=True)
            if move and (math.isfinite(output.signal.low) or math.isfinite(output.signal.high))
        ]
        """The outputs that this input could take to a limit, each with the sign of its gain."""

    def levels(self) -> Iterator[float]:
        """The input's value for each sample, without end."""
        raise NotImplementedError


class RandomSteps(InputExcitation):
    """For a rig that settles: amplitude-modulated random steps, from a window that widens while the outputs have room.

    The window reaches from the safe value through the deadband, and then by `live` more.
    """

    def levels(self) -> Iterator[float]:
        drive, safe, random = self.drive, self.drive.safe, self._random
        dead = abs(self.response.deadband - safe)
        live = abs(self.response.level - safe) - dead
        widest = max(drive.high - safe, safe - drive.low)
        while True:
            low, high = drive.clamp(safe - dead - live), drive.clamp(safe + dead + live)
            # Each round holds an end of the window until it settles, which shows whether there is room for more.
            end = random.choice([level for level in (low, high) if level != safe])
            used = yield from self._hold(end, log_uniform(random, *_END_HOLDS) * self._time_scale)
            for _ in range(_STEPS_WHILE_GROWING if dead + live < widest and used < _LITTLE_USED else _STEPS_PER_ROUND):
                hold = log_uniform(random, *_INNER_HOLDS) * self._time_scale
                used = max(used, (yield from self._hold(random.uniform(low, high), hold)))
            growth = min(max(_AIMED_USE / max(used, 1e-9), _LEAST_GROWTH), _MOST_GROWTH)
            if growth < 1 and live < _NARROW * dead:
                dead *= growth
            live = min(live * growth, widest - dead)

    def _hold(self, level: float, samples: float) -> Generator[float, None, float]:
        """Holds a level, or the safe value once an output heads for its limit. Returns the most room that one used."""
        self.steps += 1
        used, safe = 0.0, self.drive.safe
        for _ in range(max(round(samples), 2)):
            for output, sign in self._limited:
                direction = math.copysign(1, sign * (level - safe))
                room = output.room(direction) or math.inf
                used = max(used, direction * (output.value - output.rest) / room)
                if level != safe and output.heads_for_limit(direction, self._dead_time):
                    level, used = safe, max(used, 1.0)
            yield level
        return used
