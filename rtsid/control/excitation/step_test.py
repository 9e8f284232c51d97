"""First contact with an unknown rig: listen, then raise each input in turn until something moves.

Each procedure is a generator that yields once a sample, having set the command for it. Times are in samples.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from rtsid.control.drive import Drive
from rtsid.control.gauge import Gauge
from rtsid.errors import RigError
from rtsid.rig import Rig

# Shares of the way from the safe value to the limit. Each is held longer, since silence may also mean a slow rig.
_LADDER = (0.02, 0.04, 0.07, 0.11, 0.16, 0.23, 0.32, 0.44, 0.6, 0.8, 1.0)
_LONGEST_SILENCE_S = 30.0  # for one input of several, whose silence the others can hide from the guard
_MOST_LISTENS = 6
_MOVED, _CLEAR = 4.0, 12.0  # in deviations of the noise
# Of the way to a set-point. A filler cannot come back, so the rest of the way is all the room that it has to learn in.
_ONE_WAY_SHARE = 0.4
_UNSEEN_SHARE = 0.25  # of the time until an output answered is taken for its delay, and the rest for weak levels
_SETTLED = 0.25  # of its way is the most that a lag covers in the second half of the time, from 2.2 time constants on
_COASTED = 0.9  # of a coast: a sensor's lag has a tail without end, and the rig has stopped long before


@dataclass
class Reaction:
    """What a step of one input did."""

    level: float
    deadband: float
    """The last level that moved nothing."""
    moves: list[float]
    """Of each output; 0 where it was lost in the noise."""
    dead_time: float
    """With the sensor's lag: how long the output goes on as it was after the input has changed."""
    time_scale: float
    settled: bool


class Baseline:
    """Where an output would be if left alone. A drift may go on or die away, so that is a stretch, not a point."""

    def __init__(self, gauge: Gauge, level: float, drift: float, wobble: float) -> None:
        self._gauge, self._drift, self._wobble = gauge, drift, wobble
        self._reached = self._at_most = level

    def tick(self) -> None:
        self._at_most += self._drift
        if self._drift * (self._gauge.level - self._reached) > 0 >= self._drift * (self._gauge.level - self._at_most):
            self._reached = self._gauge.level

    def move(self, value: float) -> float:
        low, high = sorted((self._reached, self._at_most))
        return value - min(max(value, low), high)

    def doubt(self) -> float:
        return max(self._gauge.noise(), self._wobble, 1e-12)


class Survey:
    def __init__(self, rig: Rig, gauges: Sequence[Gauge], command: list[float], targets: Mapping[int, float]) -> None:
        self._rig, self._gauges, self._command, self._targets = rig, gauges, command, targets
        self._watched = list(targets) or list(range(len(gauges)))
        self._baselines: list[Baseline] = []
        self._drives = [Drive(signal) for signal in rig.driven]
        self._cut_short = False
        self._climbed = 0
        self.listened = False
        """The outputs' noise and their levels at rest are known."""
        self.status = "listening"

    def run(self) -> Generator[None, None, list[Reaction]]:
        reactions: list[Reaction] = []
        quiet = min(max(round(0.4 * self._rig.rate_hz), 12), 60)
        for index, drive in enumerate(self._drives):
            if reactions:
                self.status = "waiting for the rig to come to rest"
                last = reactions[-1]
                self._command[index - 1] = self._drives[index - 1].safe
                yield from self._average(round((4 if last.settled else 1) * last.time_scale))
                quiet = max(quiet, round(last.time_scale / 2))
            yield from self._listen(quiet // 2, first=not reactions)
            self.listened, safe = True, drive.safe
            limits = sorted({drive.high, drive.low} - {safe}, key=lambda end: (-abs(end - safe), -end))
            for limit in limits:
                if reaction := (yield from self._climb(index, limit, last=limit == limits[-1])):
                    reactions.append(reaction)
                    break
            else:
                names = " or ".join(f'"{self._gauges[j].signal.name}"' for j in self._watched)
                raise RigError(
                    f'{names} did not respond to "{drive.name}", even at its limit. '
                    "Check the power, the wiring, and that the board reads commands."
                )
        return reactions

    def _listen(self, half: int, first: bool) -> Generator[None, None, None]:
        """Waits a while for a rig that is still coasting or cooling, and notes how much it wobbles by itself."""
        for _ in range(_MOST_LISTENS if first else 2):
            early, _ = yield from self._average(half)
            late, spreads = yield from self._average(half)
            self._baselines, restless = [], False
            for gauge, a, b, spread in zip(self._gauges, early, late, spreads, strict=True):
                wobble = math.sqrt(max(spread**2 - (b - a) ** 2 / 12, 0))
                drift = (b - a) / half if abs(b - a) > 4 * max(gauge.noise() * math.sqrt(2 / half), wobble) else 0.0
                restless |= abs(b - a) > 4 * gauge.noise() * math.sqrt(2 / half) or wobble > 1.8 * gauge.noise()
                wobble = 0.0 if wobble < 1.8 * gauge.noise() else wobble
                self._baselines.append(Baseline(gauge, b + drift * half / 2, drift, wobble))
                if first:
                    gauge.rest = b
            if not restless:
                return
            self.status = "waiting for the rig to come to rest"
            half = round(1.4 * half)

    def _climb(self, index: int, limit: float, last: bool) -> Generator[None, None, Reaction | None]:
        drive = self._drives[index]
        silent = drive.safe
        hold = max(0.2 * self._rig.rate_hz, 4.0)
        moves = [0.0] * len(self._gauges)
        self._cut_short, self._climbed, slowest = False, 0, (0, 0)
        for share in _LADDER:
            level = self._command[index] = drive.least + share * (limit - drive.least)
            self.status = f"raising {drive.name} to {level:.3g}"
            if share == 1 and len(self._drives) > 1:
                hold = max(hold, _LONGEST_SILENCE_S * self._rig.rate_hz)
            elif share == 1 and last:
                hold = math.inf  # the guard ends the run, and knows how patient the user wants it to be
            moves, noticed, took, settled = yield from self._follow(hold, moves, one_way=bool(drive.way))
            self._climbed += took
            if noticed:  # the last level may be cut short before any of it shows, so a faint one before it counts too
                slowest = max(slowest, (took, noticed))
            strength = self._strongest(moves)[1]
            if self._cut_short or strength > (_MOVED if share == 1 else _CLEAR if noticed else math.inf):
                clear = [m * (abs(m) > 2 * base.doubt()) for m, base in zip(moves, self._baselines, strict=True)]
                took, noticed = max(slowest, (took, noticed)) if self._cut_short else (took, noticed)
                dead_time = min(noticed or took, took / 2) + 1
                if drive.way:
                    self._command[index] = drive.safe
                    coast, went_on = yield from self._coast(moves, dead_time)
                    settled &= not went_on  # noise can pass a slow rise off as its end
                    dead_time = dead_time if settled else max(dead_time / 2, coast)
                return Reaction(level, silent, clear, dead_time, max(took / 2, dead_time, 3.0), settled)
            if strength < _MOVED / 2:
                silent = level
            hold *= 1.4
        self._command[index] = drive.safe
        return None

    def _coast(self, moves: list[float], least: float) -> Generator[None, None, tuple[float, bool]]:
        """With the input just cut: how long the output that moved most goes on, and whether it clearly does."""
        j, _ = self._strongest(moves)
        self.status, direction = "waiting for the output to turn", math.copysign(1, moves[j])
        start, doubt = self._gauges[j].ahead(0), self._baselines[j].doubt()
        records, elapsed = [(0, 0.0)], 0  # when it had gone further than ever, and how far
        # A drift never ends, but no rig coasts for much longer than it took to answer.
        while elapsed < min(1.5 * records[-1][0] + least + 2, 2 * self._climbed):
            block = max(1, round(max(elapsed, least) / 6))
            means, _ = yield from self._average(block)
            elapsed += block
            gone = direction * (means[j] - start)
            if gone > records[-1][1] + max(doubt / math.sqrt(block), 0.01 * gone):
                records.append((elapsed, gone))
        furthest = records[-1][1]
        duration = 1 + next(when for when, gone in records if gone >= _COASTED * furthest)
        return duration, furthest > max(_MOVED * doubt, _SETTLED * abs(moves[j]))

    def _follow(
        self, hold: float, before: list[float], one_way: bool
    ) -> Generator[None, None, tuple[list[float], int, int, bool]]:
        """Holds a level for `hold` samples or, if an output moves, until it settles or plainly will not.

        Returns the outputs' moves, when they were noticed (0: never), the time taken and whether they settled.
        """
        history: list[tuple[float, list[float]]] = []
        elapsed = noticed = halfway = 0
        while True:
            # However long the wait at the limit has been, an answer must be seen promptly.
            block = max(1, (min(elapsed, self._climbed // 4) if hold == math.inf and not noticed else elapsed) // 6)
            for gauge in self._gauges:
                gauge.smooth_over(block / 2)
            # What a two-way input has pushed, as a ball on a beam, may take as long to brake.
            ahead = min(noticed, elapsed / 2) if one_way or not noticed else elapsed / 2
            means, _ = yield from self._average(block, lookahead=ahead + 2)
            elapsed += block
            values = [gauge.value for gauge in self._gauges] if self._cut_short else means
            moves = [baseline.move(value) for baseline, value in zip(self._baselines, values, strict=True)]
            history.append((elapsed - block / 2, moves))
            j, strength = self._strongest([m - b for m, b in zip(moves, before, strict=True)])
            if not noticed and strength > _MOVED:
                noticed = elapsed
            while history[halfway + 1 :] and history[halfway + 1][0] <= history[-1][0] / 2:
                halfway += 1
            # Only a slope that lasts is carried on: a motor's current jumps, and then stays.
            if one_way and elapsed >= 2 * noticed and (span := history[-1][0] - history[halfway][0]):
                unseen = (self._climbed + (noticed or elapsed)) * _UNSEEN_SHARE / span
                coming = [unseen * (now - then) for now, then in zip(moves, history[halfway][1], strict=True)]
                self._cut_short |= any(map(self._would_pass, itertools.count(), moves, coming))
            if self._cut_short or (not noticed and elapsed >= hold):
                return moves, noticed, elapsed, False
            if not noticed:
                continue
            late_share = (moves[j] - history[halfway][1][j]) / (moves[j] - before[j] or math.inf)
            doubt = min(1.5 / (strength * math.sqrt(block) + 1e-9), 0.15)
            settled = late_share + doubt < _SETTLED and elapsed >= max(2 * noticed, 8)
            endless = late_share > 0.45 and elapsed > max(5 * noticed, 30) and strength > 40
            if settled or endless or elapsed > max(20 * noticed, 100):
                return moves, noticed, elapsed, settled

    def _average(self, samples: int, lookahead: float = 0) -> Generator[None, None, tuple[list[float], list[float]]]:
        """The outputs' means and deviations. With a lookahead it ends early if one nears its target or its limit."""
        means, squares = [0.0] * len(self._gauges), [0.0] * len(self._gauges)
        for count in range(1, samples + 1):
            yield
            for j, gauge in enumerate(self._gauges):
                step = gauge.value - means[j]
                means[j] += step / count
                squares[j] += step * (gauge.value - means[j])
                if lookahead:
                    self._baselines[j].tick()
                    self._cut_short |= self._far_enough(j, lookahead)
            if lookahead and self._cut_short:
                break
        return means, [math.sqrt(square / count) for square in squares]

    def _far_enough(self, j: int, lookahead: float) -> bool:
        gauge, baseline = self._gauges[j], self._baselines[j]
        heading = gauge.ahead(lookahead) - gauge.rest
        fenced, distance = abs(heading) > gauge.room(heading), abs(self._targets.get(j, math.inf) - gauge.rest)
        if not fenced and abs(heading) < distance:
            return False
        moved, doubt = baseline.move(gauge.value), baseline.doubt()
        # A target at the output's rest is no reason to stop: nothing could be learned.
        return moved * heading > 0 and abs(moved) > _MOVED * doubt and (fenced or distance > 2 * _MOVED * doubt)

    def _would_pass(self, j: int, moved: float, coming: float) -> bool:
        """Whether an output that cannot be pulled back is about to use up its room, or moves away from its target."""
        gauge, doubt = self._gauges[j], self._baselines[j].doubt()
        room = gauge.room(moved)
        if j in self._targets:
            distance = math.copysign(1, moved) * (self._targets[j] - gauge.level) + abs(moved)
            if distance > _MOVED * doubt:
                room = min(room, _ONE_WAY_SHARE * distance)
            elif len(self._drives) == 1:
                return abs(moved) > _CLEAR * doubt
        return abs(moved) > 2 * _MOVED * doubt and abs(moved) + math.copysign(1, moved) * coming > room

    def _strongest(self, moves: Sequence[float]) -> tuple[int, float]:
        strength, j = max((abs(moves[j]) / self._baselines[j].doubt(), j) for j in self._watched)
        return j, strength
