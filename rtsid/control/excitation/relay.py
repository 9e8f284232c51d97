"""Relay feedback with random levels and random delays, which keeps even an integrator near one value.

The output is taken to and fro across a "pivot", by about a "band" to each side. The input steps about a "centre", and
a "side" is the sign of such a step. One "leg" is half a period. Times are in samples.

A slow rig's one-way input cannot take back an overshoot. It is cut whenever the output would coast past a "ceiling"
beyond the pivot, and it first nears that in pulses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from random import Random

from rtsid.control.drive import Drive
from rtsid.control.excitation.coast import CoastPredictor
from rtsid.control.excitation.random_steps import InputExcitation, log_uniform
from rtsid.control.excitation.step_test import StepOutcome
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.progress import out_of_reach
from rtsid.control.rest import RestDetector

# A leg's level and delay are drawn from these ranges.
_LEVELS = 0.35, 2  # amplitudes from the centre
_DELAYS = 0.2, 3  # time scales from the crossing to the switch

# What each leg or period teaches.
_ADAPTATION = 0.3  # the weight of a leg in the running means of the dead time and the coast
_COAST_PER_TURN = 1.3  # behind a lagging sensor, a swing turns after 0.7 of the lag and coasts for all of it
_CENTRE_MEMORY = 0.4  # the weight that earlier periods keep in the input's mean
_AIMED_SWING = 0.9  # of the band: the amplitude is resized for this,
_LEAST_GROWTH, _MOST_GROWTH = 0.25, 2.0  # by a factor between these,
_GROWTH_DAMPING = 0.7  # to this power
_LARGEST_AMPLITUDE = 0.2  # of the input's range. Beyond it, legs get longer instead
_AMPLITUDE_DECAY = 0.9  # in a period, of one that is larger already
_MOST_LENGTHENING = 1.4  # in a period
_LONGEST_IF_SETTLED, _LONGEST_OTHERWISE = 3, 30  # times the step test's time scale

# The first approach to the pivot.
_FAR_START = 1.5  # times the step test's level, if that would settle short of the pivot
_FIRST_CENTRE = 0.85  # of the level that crossed the pivot, for a rig that settles
_FIRST_AMPLITUDE_IF_SETTLED, _FIRST_AMPLITUDE_OTHERWISE = 0.2, 0.5  # of that level

# Pushing harder, when the output does not get there.
_PATIENCE = 2.5  # dead times, or a time scale if that is longer, before each look
_MORE_PATIENCE = 1.1  # after each look
_ENOUGH_PROGRESS = 0.7  # of the way that is left, since the last look
_HARDER = 0.5  # of the level's distance from the centre is added
_AMPLITUDE_RAISE = 1.15  # for later legs, each time that is needed

# Waiting at the input's limit.
_SLOWED = 0.25  # of the progress so far: less than this since the last look
_NEARLY_THERE = 0.3  # bands short of the pivot
_HOPELESS = 0.3  # of the way that is left: less than this since the last look,
_LEAST_WAIT = 3  # after this many times the patience

# Pulses, for a slow rig with a one-way input.
_SLOW_LAG = 6.0  # coasts. A rig with a shorter lag, as a motor has, sheds an overshoot about as soon as it shows
# Of the room that is left, for one pulse. Ten steps then take a filler most of the way, and twice the rise still fits.
_PULSE_SHARES = 0.15, 0.35
_PAUSES = 1.5, 3  # coasts
_NEAR_ENOUGH = 0.7  # of the way is left when pulses begin to count as steps: a design is for the far end of it
_STILL_RISING = 0.05  # of a rise: less than this more is the tail of the sensor's lag
_COMES_BACK = 0.5  # a rig that loses this share of a pulse's rise in the pause after it can have a relay

# ExploringRelay.
_FIRST_PIVOT, _FIRST_BAND = 0.6, 0.36  # of the step test's move
_OUTWARD = 1.5  # each pivot's distance from rest, over the last one's
_OUTWARD_BAND = 0.8  # of that distance
_EASY_AMPLITUDE = 0.15  # of the input's range. It moves out only with steps below this,
_EASY_TIME_SCALES = 3  # or with legs that have been lengthened by less than this,
_EASY_CENTRE = 0.3  # and about a centre within this much of the range from the safe value

# SetpointRelay.
_CLEARANCE = 1.5  # bands from the pivot to a set-point: swings are sized for one, and some go further
_CRAMPED = 0.35  # of the step test's move, which was about the least that shows clearly


class RandomRelay(InputExcitation):
    """Subclasses place the pivot, the band and the ceiling."""

    def __init__(
        self, drive: Drive, response: StepOutcome, filters: Sequence[LevelSlopeFilter], random: Random, output: int
    ) -> None:
        super().__init__(drive, response, filters, random)
        self._output, self._test_move = filters[output], response.moves[output]
        self.sign = math.copysign(1, self._test_move * (response.level - drive.safe))
        """Of the input's gain to that output."""
        self._limited = [each for each in self._limited if each[0] is not self._output]
        self._pivot = self._ceiling = self._output.rest
        self._centre, self._amplitude = drive.safe, abs(response.level - drive.safe)
        gain = self._test_move / self._amplitude / response.time_scale
        self._coast = CoastPredictor(self._output, response.dead_time, gain)
        quick = response.settled and response.time_scale < _SLOW_LAG * response.dead_time
        self._slow = bool(self.direction) and not quick
        self._arrived, self._applied = False, drive.safe

    @property
    def direction(self) -> float:
        """The one direction in which the input can move the output, or 0 if it moves it both ways."""
        return self.sign * self.drive.direction

    def levels(self) -> Iterator[float]:
        for level in self._wanted_levels():
            self._applied = self.drive.nearest(level) if self._headroom() > 0 else self.drive.safe
            self._coast.update(abs(self._applied - self.drive.safe))
            yield self._applied

    def _band(self) -> float:
        """How far from the pivot the output should swing."""
        raise NotImplementedError

    def _on_stall(self, limit: float, went_away: bool) -> None:
        """Called when the input is at this limit, and the output does not get to the pivot."""
        raise NotImplementedError

    def _wanted_levels(self) -> Iterator[float]:
        """Approaches the pivot, and then makes legs for ever. Each period moves the centre to the input's mean."""
        if self._slow and not (self._arrived or self.response.settled) and math.isfinite(self._ceiling):
            yield from self._approach_in_pulses()
        side = 1.0 if self._past(1) < 0 else -1.0
        if not self._arrived:
            yield from self._approach(side)
            side = -side
        area = duration = last_peak = 0.0
        while True:
            band = self._band()
            if self._slow and (unseen := abs(self._coast.gain) * self._coast.duration):
                self._amplitude = min(self._amplitude, band / unseen)  # a step must not cross the band before it shows
            level = self.drive.clamp(self._centre + side * self._amplitude * log_uniform(self._random, *_LEVELS))
            was_cut = self._applied == self.drive.safe
            peak, turned = -math.inf, 0  # how far the last leg's swing went on, and until when
            for count, value in enumerate(self._leg(side, level, band), 1):
                if (overshoot := -self._past(side)) > peak:
                    peak, turned = overshoot, count
                yield value
                area, duration = area + self._applied, duration + 1
            self.steps += 1
            self._dead_time += _ADAPTATION * (min(turned, self.response.time_scale) - self._dead_time)
            if side == -self.drive.direction and not was_cut:
                self._coast.duration += _ADAPTATION * (_COAST_PER_TURN * turned - self._coast.duration)
            if self.steps % 2 == 0:
                self._centre = area / duration
                area, duration = _CENTRE_MEMORY * area, _CENTRE_MEMORY * duration
                growth = _AIMED_SWING * band / max(last_peak, peak, 1e-12)
                self._resize(min(max(growth, _LEAST_GROWTH), _MOST_GROWTH) ** _GROWTH_DAMPING)
            last_peak, side = peak, -side

    def _resize(self, growth: float) -> None:
        """Steps that are large already get longer instead, which spares the actuator and shows the slow response."""
        largest = _LARGEST_AMPLITUDE * (self.drive.high - self.drive.low)
        if growth > 1 and self._amplitude * growth > largest:
            longest = (_LONGEST_IF_SETTLED if self.response.settled else _LONGEST_OTHERWISE) * self.response.time_scale
            self._time_scale = min(self._time_scale * min(growth, _MOST_LENGTHENING), longest)
            self._amplitude = max(largest, _AMPLITUDE_DECAY * self._amplitude)
        else:
            self._amplitude *= growth

    def _approach_in_pulses(self) -> Iterator[float]:
        """Nears the ceiling in pulses, and so learns on the way, until the rig shows that it can come back."""
        drive, output = self.drive, self._output
        level, whole = self.response.level, self._room()
        while True:
            room, least = self._room(), output.tolerance() / 2
            if room < least:
                self._on_stall(drive.safe, went_away=False)
                yield drive.safe
                continue
            start, wanted = output.level, max(room * log_uniform(self._random, *_PULSE_SHARES), least)
            width = area = 0.0
            for value in self._pulse(level, room - wanted):
                level, width, area = value, width + 1, area + abs(drive.nearest(value) - drive.safe)
                yield value
            rise, fall, pause = yield from self._pause(start)
            self.steps += 2 * (room < _NEAR_ENOUGH * whole)
            loss_rate = fall / max(pause - self._coast.duration, pause / 2)
            lost = loss_rate * width  # without which the pulse would have moved the output that much further
            self._coast.gain = self.direction * (rise + lost) / (area or math.inf)
            self._amplitude = abs(level - drive.safe)
            self._centre = drive.safe + drive.direction * area / width * lost / (rise + lost or math.inf)
            if fall > max(_COMES_BACK * rise, least):
                height = abs(output.level - output.rest) + fall / 2
                self._slow = height / loss_rate > _SLOW_LAG * self._coast.duration
                self.steps = max(self.steps, 2 * (not self._slow))
                return

    def _pulse(self, level: float, room: float) -> Iterator[float]:
        """Pushes, harder and harder, until the output would coast to within `room` of the ceiling."""
        side, patience = self.drive.direction, math.ceil(max(2 * self._coast.duration, self.response.time_scale / 2))
        while True:
            for _ in range(patience):
                yield level
                if self._headroom() < room or self._endangers_another(side):
                    return
            if self.direction * self._output.slope * 2 * patience < self._headroom() - room:
                if level == self.drive.clamp(side * math.inf):
                    start = self._past(side)
                    yield from self._wait_at_limit(side, level, patience, start, lambda: self._headroom() < room)
                    return
                level = self.drive.clamp(level + _HARDER * (level - self.drive.safe))

    def _pause(self, start: float) -> Generator[float, None, tuple[float, float, int]]:
        """Lets the output coast and turn. Returns its rise from `start`, its fall since, and the time taken."""
        output, length = self._output, log_uniform(self._random, *_PAUSES)
        rise = gone = record = 0.0
        waited = turned = 0
        while waited < length * max(self._coast.duration, min(turned, 2 * self.response.time_scale)):
            yield self.drive.safe
            waited, gone = waited + 1, self.direction * (output.level - start)
            rise = max(rise, gone)
            if gone > record + max(output.noise(), _STILL_RISING * gone):
                record, turned = gone, waited
        if rise > 2 * output.tolerance():  # a clearer coast than the step test's, which it bounds on both sides
            shortest = min(turned / 2, 2 * self.response.time_scale)
            self._coast.duration = max(min(self._coast.duration, _COAST_PER_TURN * turned + 1), shortest)
        return rise, rise - gone, waited

    def _approach(self, side: float) -> Iterator[float]:
        """Crosses the pivot for the first time, and sets the centre and the amplitude by the level that did it."""
        safe = self.drive.safe
        settles = self.response.settled or (self.direction and not self._slow)
        short = settles and self._past(side) < -abs(self._test_move)
        level = self.drive.clamp(safe + side * self._amplitude * (_FAR_START if short else 1))
        self._amplitude /= 2
        level = yield from self._cross(side, level, last=level, lead=self._dead_time)
        self._arrived = True
        if settles:
            self._centre = safe + _FIRST_CENTRE * (level - safe)
        share = _FIRST_AMPLITUDE_IF_SETTLED if settles else _FIRST_AMPLITUDE_OTHERWISE
        self._amplitude = share * abs(level - safe) or self._amplitude

    def _leg(self, side: float, level: float, band: float) -> Iterator[float]:
        """Crosses the pivot, and goes on for a random time, or until the output would leave the band."""
        last = self._applied
        yield level
        level = yield from self._cross(side, level, last, lead=0)
        for _ in range(round(log_uniform(self._random, *_DELAYS) * self._time_scale)):
            if self._past(side, self._dead_time) > band or self._endangers_another(side):
                return
            yield level

    def _cross(self, side: float, level: float, last: float, lead: float) -> Generator[float, None, float]:
        """Pushes harder and harder until the output will pass the pivot within `lead`. Returns the level that did it.

        A rig that rolls away ever faster, as a ball does, has misled the centre. Its step from the `last` leg's level
        is doubled.
        """
        patience = max(self.response.time_scale, _PATIENCE * self._dead_time)
        start = self._past(side)
        while True:
            before = self._past(side)
            if level == self.drive.clamp(side * math.inf):
                yield from self._wait_at_limit(
                    side, level, patience, start, lambda: self._past(side, self._dead_time) >= 0
                )
                return level
            for _ in range(round(patience)):
                if self._past(side, lead) >= 0 or self._endangers_another(side):
                    return level
                yield level
            if self._past(side) - before < -_ENOUGH_PROGRESS * self._past(side):
                away = -side * self.sign * self._output.slope * patience
                rolls_on = not self.response.settled and away > max(before - self._past(side), self._band())
                more = max(_HARDER * abs(level - self._centre), _HARDER * self._amplitude, abs(level - last) * rolls_on)
                level = self.drive.clamp(level + side * more)
                if self._arrived:
                    self._amplitude *= _AMPLITUDE_RAISE
            patience *= _MORE_PATIENCE

    def _wait_at_limit(
        self, side: float, limit: float, patience: float, start: float, is_there: Callable[[], bool]
    ) -> Iterator[float]:
        """Holds the input's limit for as long as the output may still get there, and looks after each doubled wait.

        `start` is how far past the pivot the output was when this push began.
        """
        first = before = self._past(side)
        waited = 0
        while True:
            for _ in range(span := max(waited, round(patience))):
                if is_there() or self._endangers_another(side):
                    return
                yield limit
            waited += span
            now, noise = self._past(side), self._output.noise()
            slowed = now - before < max(_SLOWED * (now - first), noise)
            if waited > span and slowed and now > -_NEARLY_THERE * self._band():
                return
            # Power that plainly does nothing, or does harm, is not given more time.
            futile = limit != self.drive.safe and waited > span and now - first < noise
            if futile or (waited > _LEAST_WAIT * patience and slowed and now - before < -_HOPELESS * now):
                self._on_stall(limit, went_away=now < start - self._band())
                return
            before = now

    def _past(self, side: float, lookahead: float = 0) -> float:
        """How far the output is beyond the pivot, in the direction that this side pushes it."""
        level = self._output.ahead(lookahead) if lookahead else self._output.level
        return side * self.sign * (level - self._pivot)

    def _room(self) -> float:
        """How far short of the ceiling the output is."""
        return self.direction * (self._ceiling - self._output.level)

    def _headroom(self) -> float:
        """How far short of the ceiling a slow rig would stop if its input were cut now."""
        return self.direction * (self._ceiling - self._coast.final_level()) if self._slow else math.inf

    def _endangers_another(self, side: float) -> bool:
        """Whether a step to this side is taking one of the other outputs to its limit."""
        return any(output.heads_for_limit(side * sign, self._dead_time) for output, sign in self._limited)


class ExploringRelay(RandomRelay):
    """For a rig with no set-point that does not settle. It moves out from rest while input and output have room."""

    def __init__(
        self, drive: Drive, response: StepOutcome, filters: Sequence[LevelSlopeFilter], random: Random, output: int
    ) -> None:
        super().__init__(drive, response, filters, random, output)
        self._pivot = self._output.rest + _FIRST_PIVOT * self._test_move
        self._wanted_band = _FIRST_BAND * abs(self._test_move)
        self._ceiling += math.copysign(self._output.room(self._test_move), self._test_move)

    def _band(self) -> float:
        return self._output.band(self._pivot, self._wanted_band)

    def _on_stall(self, limit: float, went_away: bool) -> None:
        self._pivot = self._output.level

    def _resize(self, growth: float) -> None:
        super()._resize(growth)
        output, span = self._output, self.drive.high - self.drive.low
        away = _OUTWARD * (self._pivot - output.rest)
        small = self._amplitude < _EASY_AMPLITUDE * span
        easy = small or self._time_scale < _EASY_TIME_SCALES * self.response.time_scale
        if easy and abs(self._centre - self.drive.safe) < _EASY_CENTRE * span and 2 * abs(away) < output.room(away):
            self._pivot, self._wanted_band = output.rest + away, _OUTWARD_BAND * abs(away)


class SetpointRelay(RandomRelay):
    """Keeps between the output's rest and the set-point that is given to `aim`."""

    def __init__(
        self,
        drive: Drive,
        response: StepOutcome,
        filters: Sequence[LevelSlopeFilter],
        random: Random,
        output: int,
        rest: RestDetector,
    ) -> None:
        super().__init__(drive, response, filters, random, output)
        self._rest, self._target, self._aimed_band = rest, self._output.rest, 0.0
        self._floor = self._output.rest  # where the safe value leaves the output, as far as is known
        self._sign_corrected = False

    def aim(self, target: float) -> None:
        """Places the pivot, the band and the ceiling for this set-point. It is called each sample."""
        output, move = self._output, abs(self._test_move)
        if self.direction * (output.level - self._floor) < 0:  # it was warm at the start
            self._floor = output.level
        distance = self.direction * (target - self._floor) if self.direction else abs(target - self._floor)
        # A set-point next to the rest leaves no room between them. The step test has shown a side without a stop.
        cramped = distance < _CRAMPED * move
        outward = self.direction or math.copysign(1, self._test_move if cramped else target - self._floor)
        self._target = output.setpoint = target
        band = self._aimed_band = output.band(target, _CRAMPED * move * cramped)
        self._pivot = self._floor + outward * max(distance - _CLEARANCE * band, band)
        self._ceiling = self._pivot + outward * _CLEARANCE * band

    def rock(self, band: float) -> None:
        """Swings this far to both sides of the rest instead, until the next `aim`."""
        self._pivot, self._aimed_band, self._arrived = self._output.rest, band, True

    def start_over(self) -> None:
        """Forgets the centre and the amplitude, after a rest."""
        self._centre, self._arrived, self._floor = self.drive.safe, False, self._output.rest
        self._amplitude = abs(self.response.level - self.drive.safe)

    def _band(self) -> float:
        return self._aimed_band

    def _on_stall(self, limit: float, went_away: bool) -> None:
        if limit == self.drive.safe:
            self._floor = self._output.level
            self._rest.settle()
        elif went_away and not (self.direction or self._sign_corrected) and self.steps < 2:
            self.sign, self._sign_corrected = -self.sign, True  # in the step test, a drift passed for the response
        else:
            raise out_of_reach(self._output, self.drive, limit, self._target)
