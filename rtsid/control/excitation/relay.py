"""A relay with random levels and random delays, which keeps even an integrator near a pivot. Times are in samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from random import Random

from rtsid.control.coast import Coast
from rtsid.control.drive import Drive
from rtsid.control.gauge import Gauge
from rtsid.control.rest import Rest
from rtsid.control.survey import Reaction
from rtsid.control.wander import Wander
from rtsid.errors import RigError

_CLEARANCE = 1.5  # bands from the pivot to a set-point: swings are sized for one, and some go further
# Of the room that is left, for one pulse. Ten steps then take a filler most of the way, and twice the rise still fits.
_PULSE_SHARES = (0.15, 0.35)
_NEAR_ENOUGH = 0.7  # of the way is left when pulses begin to count as steps: a design is for the far end of it
_STILL_RISING = 0.05  # of a rise: less than this more is the tail of the sensor's lag
_COAST_PER_TURN = 1.3  # behind a lagging sensor, a swing turns after 0.7 of the lag and coasts for all of it
# In coasts. A rig with a shorter lag than this, as a motor has, sheds an overshoot about as soon as it shows.
_SLOW_LAG = 6.0
_CRAMPED = 0.35  # of the survey's move, which was about the least that shows clearly
_COMES_BACK = 0.5  # a rig that loses this share of a pulse's rise in the pause after it can be swung


def out_of_reach(gauge: Gauge, drive: Drive, limit: float, target: float) -> RigError:
    """A sensor that has slipped looks just like a weak drive, so this must not advise more power."""
    return RigError(
        f'"{gauge.signal.name}" stays at {gauge.level:.4g} with "{drive.name}" at its limit of {limit:g}, so it cannot '
        f"reach {target:g}. Check that the sensor is in place and reads true, and that nothing holds the rig back. "
        "If all is well, choose a nearer set-point."
    )


class Swing(Wander):
    """Steps to either side of a centre that take one output to and fro across a pivot.

    A `side` is the direction of a step of the input. Subclasses place the pivot, and a ceiling beyond it. A slow rig's
    one-way input cannot take back an overshoot, so it is cut whenever the output would coast past the ceiling.
    """

    def __init__(self, drive: Drive, reaction: Reaction, gauges: Sequence[Gauge], random: Random, output: int) -> None:
        super().__init__(drive, reaction, gauges, random)
        self._gauge, self._move = gauges[output], reaction.moves[output]
        self._sign = math.copysign(1, self._move * (reaction.level - drive.safe))
        self._guards = [guard for guard in self._guards if guard[0] is not self._gauge]
        self._pivot = self._ceiling = self._gauge.rest
        self.amplitude = abs(reaction.level - drive.safe)
        self._coast = Coast(self._gauge, reaction.dead_time, self._move / self.amplitude / reaction.time_scale)
        self._slow = bool(self.push) and not (reaction.settled and self.time_scale < _SLOW_LAG * reaction.dead_time)
        self._arrived, self._applied = False, drive.safe

    @property
    def push(self) -> float:
        """The one direction in which the input can move the output, or 0 if it moves it both ways."""
        return self._sign * self.drive.way

    def band(self) -> float:
        """How far from the pivot the output should swing."""
        raise NotImplementedError

    def levels(self) -> Iterator[float]:
        for level in self._steps():
            self._applied = self.drive.nearest(level) if self._headroom() > 0 else self.drive.safe
            self._coast.note(abs(self._applied - self.drive.safe))
            yield self._applied

    def _steps(self) -> Iterator[float]:
        if self._slow and not (self._arrived or self.reaction.settled) and math.isfinite(self._ceiling):
            yield from self._creep()
        side = 1.0 if self._past(1) < 0 else -1.0
        if not self._arrived:
            yield from self._approach(side)
            side = -side
        area = duration = swing = 0.0
        while True:
            band = self.band()
            if self._slow and (unseen := abs(self._coast.rate) * self._coast.duration):
                self.amplitude = min(self.amplitude, band / unseen)  # a step must not cross the band before it shows
            level = self.drive.clamp(self.centre + side * self.amplitude * self._between(0.35, 2))
            braked = self._applied == self.drive.safe
            peak, turned = -math.inf, 0
            for count, value in enumerate(self._leg(side, level, band), 1):
                if (overshoot := -self._past(side)) > peak:
                    peak, turned = overshoot, count
                yield value
                area, duration = area + self._applied, duration + 1
            self.steps += 1
            self._dead_time += 0.3 * (min(turned, self.reaction.time_scale) - self._dead_time)
            if side == -self.drive.way and not braked:
                self._coast.duration += 0.3 * (_COAST_PER_TURN * turned - self._coast.duration)
            if self.steps % 2 == 0:
                self.centre = area / duration
                area, duration = 0.4 * area, 0.4 * duration
                self._resize(min(max(0.9 * band / max(swing, peak, 1e-12), 0.25), 2.0) ** 0.7)
            swing, side = peak, -side

    def _stall(self, limit: float, went_away: bool) -> None:
        """The input is at a limit, and the output does not get to the pivot."""
        raise NotImplementedError

    def _resize(self, growth: float) -> None:
        """Steps that are large already get longer instead, which spares the actuator and shows the slow response."""
        largest = 0.2 * (self.drive.high - self.drive.low)
        if growth > 1 and self.amplitude * growth > largest:
            longest = (3 if self.reaction.settled else 30) * self.reaction.time_scale
            self.time_scale = min(self.time_scale * min(growth, 1.4), longest)
            self.amplitude = max(largest, 0.9 * self.amplitude)
        else:
            self.amplitude *= growth

    def _creep(self) -> Iterator[float]:
        """Nears the ceiling in pulses, and so learns on the way, until the rig shows that it can come back."""
        drive, gauge = self.drive, self._gauge
        level, whole = self.reaction.level, self._room()
        while True:
            room, least = self._room(), gauge.tolerance() / 2
            if room < least:
                self._stall(drive.safe, went_away=False)
                yield drive.safe
                continue
            start, wanted = gauge.level, max(room * self._between(*_PULSE_SHARES), least)
            width = dose = 0.0
            for value in self._pulse(level, room - wanted):
                level, width, dose = value, width + 1, dose + abs(drive.nearest(value) - drive.safe)
                yield value
            rise, fall, pause = yield from self._pause(start)
            self.steps += 2 * (room < _NEAR_ENOUGH * whole)
            loss = fall / max(pause - self._coast.duration, pause / 2)
            lost = loss * width  # without which the pulse would have moved the output that much further
            self._coast.rate = self.push * (rise + lost) / (dose or math.inf)
            self.amplitude = abs(level - drive.safe)
            self.centre = drive.safe + drive.way * dose / width * lost / (rise + lost or math.inf)
            if fall > max(_COMES_BACK * rise, least):
                height = abs(gauge.level - gauge.rest) + fall / 2
                self._slow = height / loss > _SLOW_LAG * self._coast.duration
                self.steps = max(self.steps, 2 * (not self._slow))
                return

    def _pulse(self, level: float, room: float) -> Iterator[float]:
        """Pushes, harder and harder, until the output would coast to within `room` of the ceiling."""
        side, patience = self.drive.way, math.ceil(max(2 * self._coast.duration, self.reaction.time_scale / 2))
        while True:
            for _ in range(patience):
                yield level
                if self._headroom() < room or self._endangers(side):
                    return
            if self.push * self._gauge.slope * 2 * patience < self._headroom() - room:
                if level == self.drive.clamp(side * math.inf):
                    yield from self._strain(side, level, patience, self._past(side), lambda: self._headroom() < room)
                    return
                level = self.drive.clamp(level + 0.5 * (level - self.drive.safe))

    def _pause(self, start: float) -> Generator[float, None, tuple[float, float, int]]:
        """Lets the output coast and turn. Returns its rise from `start`, its fall since, and the time taken."""
        gauge, length = self._gauge, self._between(1.5, 3)
        rise = gone = record = 0.0
        waited = turned = 0
        while waited < length * max(self._coast.duration, min(turned, 2 * self.reaction.time_scale)):
            yield self.drive.safe
            waited, gone = waited + 1, self.push * (gauge.level - start)
            rise = max(rise, gone)
            if gone > record + max(gauge.noise(), _STILL_RISING * gone):
                record, turned = gone, waited
        if rise > 2 * gauge.tolerance():  # a clearer coast than the survey's, which it bounds on both sides
            shortest = min(turned / 2, 2 * self.reaction.time_scale)
            self._coast.duration = max(min(self._coast.duration, _COAST_PER_TURN * turned + 1), shortest)
        return rise, rise - gone, waited

    def _approach(self, side: float) -> Iterator[float]:
        safe = self.drive.safe
        settles = self.reaction.settled or (self.push and not self._slow)
        short = settles and self._past(side) < -abs(self._move)
        level = self.drive.clamp(safe + side * self.amplitude * (1.5 if short else 1))
        self.amplitude *= 0.5
        level = yield from self._cross(side, level, level, lead=self._dead_time)
        self._arrived = True
        if settles:
            self.centre, self.amplitude = safe + 0.85 * (level - safe), 0.2 * abs(level - safe) or self.amplitude
        else:
            self.amplitude = 0.5 * abs(level - safe) or self.amplitude

    def _leg(self, side: float, level: float, band: float) -> Iterator[float]:
        last = self._applied
        yield level
        level = yield from self._cross(side, level, last, lead=0)
        for _ in range(round(self._between(0.2, 3) * self.time_scale)):
            if self._past(side, self._dead_time) > band or self._endangers(side):
                return
            yield level

    def _cross(self, side: float, level: float, last: float, lead: float) -> Generator[float, None, float]:
        """Pushes harder and harder until the output passes the pivot. Returns the level that did it.

        A rig that rolls away ever faster, as a ball does, has misled the centre. Its step from the `last` leg's level
        is doubled.
        """
        patience = max(self.reaction.time_scale, 2.5 * self._dead_time)
        start = self._past(side)
        while True:
            before = self._past(side)
            if level == self.drive.clamp(side * math.inf):
                yield from self._strain(side, level, patience, start, lambda: self._past(side, self._dead_time) >= 0)
                return level
            for _ in range(round(patience)):
                if self._past(side, lead) >= 0 or self._endangers(side):
                    return level
                yield level
            if self._past(side) - before < -0.7 * self._past(side):
                away = -side * self._sign * self._gauge.slope * patience
                rolls_on = not self.reaction.settled and away > max(before - self._past(side), self.band())
                more = max(0.5 * abs(level - self.centre), 0.5 * self.amplitude, abs(level - last) * rolls_on)
                level = self.drive.clamp(level + side * more)
                if self._arrived:
                    self.amplitude *= 1.15
            patience *= 1.1

    def _strain(
        self, side: float, limit: float, patience: float, start: float, there: Callable[[], bool]
    ) -> Iterator[float]:
        """At the input's limit, waits for as long as the output may still get there."""
        first = before = self._past(side)
        waited = 0
        while True:
            for _ in range(span := max(waited, round(patience))):
                if there() or self._endangers(side):
                    return
                yield limit
            waited += span
            now, noise = self._past(side), self._gauge.noise()
            slowed = now - before < max(0.25 * (now - first), noise)
            if waited > span and slowed and now > -0.3 * self.band():
                return
            # Power that plainly does nothing, or does harm, is not given more time.
            futile = limit != self.drive.safe and waited > span and now - first < noise
            if futile or (waited > 3 * patience and slowed and now - before < -0.3 * now):
                self._stall(limit, went_away=now < start - self.band())
                return
            before = now

    def _past(self, side: float, lookahead: float = 0) -> float:
        """How far the output is beyond the pivot, in the direction that this side pushes it."""
        level = self._gauge.ahead(lookahead) if lookahead else self._gauge.level
        return side * self._sign * (level - self._pivot)

    def _room(self) -> float:
        return self.push * (self._ceiling - self._gauge.level)

    def _headroom(self) -> float:
        """How far short of the ceiling a slow rig would stop if its input were cut now."""
        return self.push * (self._ceiling - self._coast.end()) if self._slow else math.inf

    def _endangers(self, side: float) -> bool:
        return any(gauge.endangered(side * sign, self._dead_time) for gauge, sign in self._guards)


class FreeSwing(Swing):
    """For a rig with no set-point that does not settle. It moves out from rest while input and output have room."""

    def __init__(self, drive: Drive, reaction: Reaction, gauges: Sequence[Gauge], random: Random, output: int) -> None:
        super().__init__(drive, reaction, gauges, random, output)
        self._pivot, self._least_band = self._gauge.rest + 0.6 * self._move, 0.36 * abs(self._move)
        self._ceiling += math.copysign(self._gauge.room(self._move), self._move)

    def band(self) -> float:
        return self._gauge.band(self._pivot, self._least_band)

    def _stall(self, limit: float, went_away: bool) -> None:
        self._pivot = self._gauge.level

    def _resize(self, growth: float) -> None:
        super()._resize(growth)
        gauge, span = self._gauge, self.drive.high - self.drive.low
        away = 1.5 * (self._pivot - gauge.rest)
        easy = self.amplitude < 0.15 * span or self.time_scale < 3 * self.reaction.time_scale
        if easy and abs(self.centre - self.drive.safe) < 0.3 * span and 2 * abs(away) < gauge.room(away):
            self._pivot, self._least_band = gauge.rest + away, 0.8 * abs(away)


class NearSwing(Swing):
    """Keeps between the output's rest and the set-point that is given to `aim`."""

    def __init__(
        self, drive: Drive, reaction: Reaction, gauges: Sequence[Gauge], random: Random, output: int, rest: Rest
    ) -> None:
        super().__init__(drive, reaction, gauges, random, output)
        self._rest, self._floor, self._target, self._band = rest, self._gauge.rest, self._gauge.rest, 0.0
        self._sure = False
        """Of the sign that the survey found."""

    def aim(self, target: float) -> None:
        gauge, move = self._gauge, abs(self._move)
        if self.push * (gauge.level - self._floor) < 0:  # it was warm at the start
            self._floor = gauge.level
        distance = self.push * (target - self._floor) if self.push else abs(target - self._floor)
        # A set-point next to the rest leaves no room between them. The survey has shown which side is free of a stop.
        cramped = distance < _CRAMPED * move
        outward = self.push or math.copysign(1, self._move if cramped else target - self._floor)
        self._target = gauge.goal = target
        self._band = gauge.band(target, _CRAMPED * move * cramped)
        self._pivot = self._floor + outward * max(distance - _CLEARANCE * self._band, self._band)
        self._ceiling = self._pivot + outward * _CLEARANCE * self._band

    def rock(self, band: float) -> None:
        """To both sides of the rest, and not where `aim` has said."""
        self._pivot, self._band, self._arrived = self._gauge.rest, band, True

    def band(self) -> float:
        return self._band

    def start_over(self) -> None:
        """Start from rest."""
        self.centre, self._arrived, self._floor = self.drive.safe, False, self._gauge.rest
        self.amplitude = abs(self.reaction.level - self.drive.safe)

    def _stall(self, limit: float, went_away: bool) -> None:
        if limit == self.drive.safe:
            self._floor = self._gauge.level
            self._rest.settle()
        elif went_away and not (self.push or self._sure) and self.steps < 2:  # a drift passed for the response
            self._sign, self._sure = -self._sign, True
        else:
            raise out_of_reach(self._gauge, self.drive, limit, self._target)
