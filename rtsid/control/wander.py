"""Random steps of one input, sized and timed by how the rig reacts. Times are in samples."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence
from random import Random

from rtsid.control.gauge import Gauge
from rtsid.control.survey import Reaction
from rtsid.errors import RigError
from rtsid.rig import Signal


class Wander:
    def __init__(self, signal: Signal, reaction: Reaction, gauges: Sequence[Gauge], random: Random) -> None:
        self.signal, self.reaction, self._random = signal, reaction, random
        self.steps = 0
        self.centre = signal.safe_value
        self.time_scale = reaction.time_scale
        self._dead_time = reaction.dead_time
        pushed = reaction.level - signal.safe_value
        self._guards = [
            (gauge, math.copysign(1, move * pushed))
            for gauge, move in zip(gauges, reaction.moves, strict=True)
            if move and (math.isfinite(gauge.signal.low) or math.isfinite(gauge.signal.high))
        ]

    def levels(self) -> Iterator[float]:
        """The input's value for each sample, without end."""
        raise NotImplementedError

    def _clamp(self, level: float) -> float:
        return min(max(level, self.signal.low), self.signal.high)

    def _between(self, low: float, high: float) -> float:
        return low * (high / low) ** self._random.random()


class Roam(Wander):
    """For a rig that settles: levels from a window that widens for as long as the outputs have room."""

    def levels(self) -> Iterator[float]:
        safe, time_scale = self.signal.safe_value, self.time_scale
        dead = abs(self.reaction.deadband - safe)
        live = abs(self.reaction.level - safe) - dead
        widest = max(self.signal.high - safe, safe - self.signal.low)
        while True:
            low, high = self._clamp(safe - dead - live), self._clamp(safe + dead + live)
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
        used, safe = 0.0, self.signal.safe_value
        for _ in range(max(round(samples), 2)):
            for gauge, sign in self._guards:
                direction = math.copysign(1, sign * (level - safe))
                room = gauge.room(direction) or math.inf
                used = max(used, direction * (gauge.value - gauge.rest) / room)
                if level != safe and direction * (gauge.ahead(self._dead_time) - gauge.rest) > 1.15 * room:
                    level, used = safe, max(used, 1.0)
            yield level
        return used


class Swing(Wander):
    """Steps to either side of a centre that take one output to and fro across a target.

    It is a relay with random levels and random delays, so it keeps even an integrator near the target.
    """

    def __init__(
        self, signal: Signal, reaction: Reaction, gauges: Sequence[Gauge], random: Random, output: int, required: bool
    ) -> None:
        """Unless a target is `required`, and then given to `aim`, any place will do."""
        super().__init__(signal, reaction, gauges, random)
        self._gauge, self._move, self._required = gauges[output], reaction.moves[output], required
        self._sign = math.copysign(1, self._move * (reaction.level - signal.safe_value))
        self._guards = [guard for guard in self._guards if guard[0] is not self._gauge]
        self._target = self._gauge.rest + 0.6 * self._move
        self._least_band = 0.36 * abs(self._move)
        self.amplitude = abs(reaction.level - signal.safe_value)
        self._arrived = self._reversed = False

    def aim(self, target: float) -> None:
        at_rest = abs(target - self._gauge.rest) < 0.3 * abs(self._move)
        # An input that pushes only one way cannot take the output to both sides of its rest.
        one_way = self.signal.safe_value in (self.signal.low, self.signal.high)
        self._target = self._gauge.rest + 0.8 * self._move if at_rest and one_way else target
        self._least_band = 0.4 * abs(self._move) * at_rest

    def resume(self, centre: float, amplitude: float) -> None:
        """Start from the target, where a controller has been holding the rig."""
        self.centre, self.amplitude, self._arrived = centre, amplitude, True

    def band(self) -> float:
        """How far from the target the output should swing."""
        return self._gauge.band(self._target, self._least_band)

    def levels(self) -> Iterator[float]:
        side = 1.0 if self._past(1) < 0 else -1.0
        if not self._arrived:
            yield from self._approach(side)
            side = -side
        area = duration = swing = 0.0
        while True:
            band = self.band()
            level = self._clamp(self.centre + side * self.amplitude * self._between(0.35, 2))
            peak, turned = -math.inf, 0
            for count, value in enumerate(self._leg(side, level, band), 1):
                area, duration = area + value, duration + 1
                if (overshoot := -self._past(side)) > peak:
                    peak, turned = overshoot, count
                yield value
            self.steps += 1
            self._dead_time += 0.3 * (min(turned, self.reaction.time_scale) - self._dead_time)
            if self.steps % 2 == 0:
                self.centre = area / duration
                area, duration = 0.4 * area, 0.4 * duration
                self._resize(min(max(0.9 * band / max(swing, peak, 1e-12), 0.25), 2.0) ** 0.7)
                if not self._required:
                    self._widen()
            swing, side = peak, -side

    def _resize(self, growth: float) -> None:
        """Steps that are large already get longer instead, which spares the actuator and shows the slow response."""
        largest = 0.2 * (self.signal.high - self.signal.low)
        if growth > 1 and self.amplitude * growth > largest:
            longest = (3 if self.reaction.settled else 30) * self.reaction.time_scale
            self.time_scale = min(self.time_scale * min(growth, 1.4), longest)
            self.amplitude = max(largest, 0.9 * self.amplitude)
        else:
            self.amplitude *= growth

    def _widen(self) -> None:
        """With no target set, moves out from rest for as long as the input and the output have room."""
        gauge, span = self._gauge, self.signal.high - self.signal.low
        away = 1.5 * (self._target - gauge.rest)
        easy = self.amplitude < 0.15 * span or self.time_scale < 3 * self.reaction.time_scale
        if easy and abs(self.centre - self.signal.safe_value) < 0.3 * span and 2 * abs(away) < gauge.room(away):
            self._target, self._least_band = gauge.rest + away, 0.8 * abs(away)

    def _approach(self, side: float) -> Iterator[float]:
        safe = self.signal.safe_value
        short = self.reaction.settled and self._past(side) < -abs(self._move)
        level = self._clamp(safe + side * self.amplitude * (1.5 if short else 1))
        self.amplitude *= 0.5
        level = yield from self._cross(side, level, lead=self._dead_time)
        self._arrived = True
        if self.reaction.settled:
            self.centre, self.amplitude = safe + 0.85 * (level - safe), 0.2 * abs(level - safe) or self.amplitude
        else:
            self.amplitude = 0.5 * abs(level - safe) or self.amplitude

    def _leg(self, side: float, level: float, band: float) -> Iterator[float]:
        yield level
        level = yield from self._cross(side, level, lead=0)
        for _ in range(round(self._between(0.2, 3) * self.time_scale)):
            if self._past(side, self._dead_time) > band or self._endangers(side):
                return
            yield level

    def _cross(self, side: float, level: float, lead: float) -> Generator[float, None, float]:
        """Pushes harder and harder until the output passes the target. Returns the level that did it."""
        patience = max(self.reaction.time_scale, 2.5 * self._dead_time)
        start = self._past(side)
        while True:
            before = self._past(side)
            if level == self._clamp(side * math.inf):
                yield from self._strain(side, level, patience, start)
                return level
            for _ in range(round(patience)):
                if self._past(side, lead) >= 0 or self._endangers(side):
                    return level
                yield level
            if self._past(side) - before < -0.7 * self._past(side):
                level = self._clamp(level + side * max(0.5 * abs(level - self.centre), 0.5 * self.amplitude))
                if self._arrived:
                    self.amplitude *= 1.15
            patience *= 1.1

    def _strain(self, side: float, limit: float, patience: float, start: float) -> Iterator[float]:
        """At the input's limit, waits for as long as the output may still get there."""
        first = before = self._past(side)
        waited = 0
        while True:
            for _ in range(span := max(waited, round(patience))):
                if self._past(side, self._dead_time) >= 0 or self._endangers(side):
                    return
                yield limit
            waited += span
            now, noise = self._past(side), self._gauge.noise()
            slowed = now - before < max(0.25 * (now - first), noise)
            if waited > span and slowed and now > -0.3 * self.band():
                return
            if waited > 3 * patience and slowed and now - before < -0.3 * now:
                self._give_up(limit, went_away=now < start - self.band())
                return
            before = now

    def _give_up(self, limit: float, went_away: bool) -> None:
        gauge = self._gauge
        if not self._required:
            self._target = gauge.level
        elif went_away and not self._reversed and self.steps < 2:  # a drift passed for the response
            self._sign, self._reversed = -self._sign, True
        else:
            raise RigError(
                f'"{gauge.signal.name}" stays at {gauge.level:.4g} with "{self.signal.name}" at its limit of '
                f"{limit:g}, so it cannot reach {self._target:g}. Choose another set-point, or widen the limit."
            )

    def _past(self, side: float, lookahead: float = 0) -> float:
        """How far the output is beyond the target, in the direction that this side pushes it."""
        level = self._gauge.ahead(lookahead) if lookahead else self._gauge.level
        return side * self._sign * (level - self._target)

    def _endangers(self, side: float) -> bool:
        for gauge, sign in self._guards:
            direction = side * sign
            if direction * (gauge.ahead(self._dead_time) - gauge.rest) > 1.15 * gauge.room(direction) > 0:
                return True
        return False
