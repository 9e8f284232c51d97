"""Random steps of one input, sized and timed by how the rig reacts. Times are in samples."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from random import Random

from rtsid.control.drive import Drive
from rtsid.control.gauge import Gauge
from rtsid.control.survey import Reaction


class Wander:
    def __init__(self, drive: Drive, reaction: Reaction, gauges: Sequence[Gauge], random: Random) -> None:
        self.drive, self.reaction, self._random = drive, reaction, random
        self.steps = 0
        self.centre = drive.safe
        self.time_scale = reaction.time_scale
        self._dead_time = reaction.dead_time
        pushed = reaction.level - drive.safe
        self._guards = [
            (gauge, math.copysign(1, move * pushed))
            for gauge, move in zip(gauges, reaction.moves, strict=True)
            if move and (math.isfinite(gauge.signal.low) or math.isfinite(gauge.signal.high))
        ]

    def levels(self) -> Iterator[float]:
        """The input's value for each sample, without end."""
        raise NotImplementedError

    def _between(self, low: float, high: float) -> float:
        return low * (high / low) ** self._random.random()


class Roam(Wander):
    """For a rig that settles: levels from a window that widens for as long as the outputs have room."""

    def levels(self) -> Iterator[float]:
        drive, safe, time_scale = self.drive, self.drive.safe, self.time_scale
        dead = abs(self.reaction.deadband - safe)
        live = abs(self.reaction.level - safe) - dead
        widest = max(drive.high - safe, safe - drive.low)
        while True:
            low, high = drive.clamp(safe - dead - live), drive.clamp(safe + dead + live)
            # Each round holds an end of the window until it settles, which shows whether there is room for more.
            end = self._random.choice([level for level in (low, high) if level != safe])
            used = yield from self._hold(end, self._between(1.5, 3) * time_scale)
            for _ in range(2 if dead + live < widest and used < 0.6 else 6):
                hold = self._between(0.15, 2.5) * time_scale
                used = max(used, (yield from self._hold(self._random.uniform(low, high), hold)))
            growth = min(max(0.9 / max(used, 1e-9), 0.6), 1.8)
            if growth < 1 and live < 0.2 * dead:
                dead *= growth  # a delay passed for a deadband
            live = min(live * growth, widest - dead)

    def _hold(self, level: float, samples: float) -> Generator[float, None, float]:
        """Returns the largest share of its room that an output used or headed for."""
        self.steps += 1
        used, safe = 0.0, self.drive.safe
        for _ in range(max(round(samples), 2)):
            for gauge, sign in self._guards:
                direction = math.copysign(1, sign * (level - safe))
                room = gauge.room(direction) or math.inf
                used = max(used, direction * (gauge.value - gauge.rest) / room)
                if level != safe and gauge.endangered(direction, self._dead_time):
                    level, used = safe, max(used, 1.0)
            yield level
        return used
