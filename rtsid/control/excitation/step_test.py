"""An open-loop step test of an unknown rig: listen at rest, then raise each input in a staircase until something moves.

Each procedure is a generator that yields once a sample, having set the command for it. Times are in samples.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtsid.control.drive import Drive
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.errors import RigError
from rtsid.rig import Rig

# An output's move, in standard deviations of its noise.
_FAINT = 2.0  # anything less is none
_MOVED = 4.0
_CLEAR = 12.0
_STRONG = 40

_LONGER = 1.4  # each listen and each level lasts this much longer than the last, since silence may mean a slow rig
_BLOCK_SHARE = 6  # readings are averaged in blocks of the time so far, over this

# Listening at rest.
_LISTEN_S = 0.4
_SHORTEST_LISTEN, _LONGEST_LISTEN = 12, 60
_MOST_LISTENS, _MOST_LATER_LISTENS = 6, 2  # for a rig that still moves: before the first input, and before each other
_RETURN_TIME_SCALES = 4  # for a rig that settles to come back from the last input's step
_WOBBLE = 1.8  # times the white noise: an output that varies by more moves by itself

# The staircase.
_STAIRS = (0.02, 0.04, 0.07, 0.11, 0.16, 0.23, 0.32, 0.44, 0.6, 0.8, 1.0)  # of the way to the input's limit
_FIRST_HOLD_S, _SHORTEST_HOLD = 0.2, 4.0
_LONGEST_SILENCE_S = 30.0  # at the limit, for one input of several, whose silence the others can hide from the guard
_SHORTEST_TIME_SCALE = 3.0

# Of the way to a set-point. A filler cannot come back, so the rest of the way is all the room that it has to learn in.
_ONE_WAY_SHARE = 0.4
_UNSEEN_SHARE = 0.25  # of the time until an output answered is taken for its delay, and the rest for weak levels

# The share of its move that an output makes in the second half of the time tells whether it settles.
_SETTLED = 0.25  # the most for a lag, from 2.2 time constants on
_INTEGRATING = 0.45  # a ramp has 0.5
_SHARE_SIGMAS, _MOST_SHARE_ERROR = 1.5, 0.15  # what noise may have taken off that share
# How long a response is followed at least: in the times that it took to show, and in samples.
_BEFORE_SETTLED = 2, 8
_BEFORE_INTEGRATING = 5, 30
_BEFORE_GIVING_UP = 20, 100

# Coasting, after a one-way input is cut.
_COAST_WAIT = 1.5  # times as long as the output has been seen to go on
_STILL_COASTING = 0.01  # of its way: less than this more does not count as going on
_COASTED = 0.9  # of its way: a sensor's lag has a tail without end, and the rig has stopped long before


@dataclass(kw_only=True)
class StepOutcome:
    """What a step of one input, from its safe value to `level`, did."""

    level: float
    deadband: float
    """The last level that moved nothing."""
    moves: list[float]
    """Of each output; 0 where it was lost in the noise."""
    dead_time: float
    """With the sensor's lag: how long the output goes on as it was after the input has changed."""
    time_scale: float
    """Half of the time that the response was followed for: about its time constant, if it settled."""
    settled: bool


class Stair(NamedTuple):
    """What one level of the staircase did."""

    moves: list[float]
    """Of each output, since the staircase began."""
    duration: int
    noticed: int
    """When an output first moved; 0 if none did."""
    settled: bool = False


class Baseline:
    """Where an output would be if left alone. A drift may go on or die away, so that is an interval, not a point."""

    def __init__(self, output: LevelSlopeFilter, level: float, drift: float, wobble: float) -> None:
        """`drift` is in a sample, and `wobble` is the standard deviation of what the output does by itself."""
        self._output, self._drift, self._wobble = output, drift, wobble
        self._reached = self._at_most = level

    def advance(self) -> None:
        """Moves on by one sample."""
        self._at_most += self._drift
        level = self._output.level
        if self._drift * (level - self._reached) > 0 >= self._drift * (level - self._at_most):
            self._reached = level

    def move(self, value: float) -> float:
        """How far a value lies outside the interval, with its sign."""
        low, high = sorted((self._reached, self._at_most))
        return value - min(max(value, low), high)

    def noise_std(self) -> float:
        return max(self._output.noise(), self._wobble, 1e-12)


class StepTest:
    def __init__(
        self, rig: Rig, filters: Sequence[LevelSlopeFilter], command: list[float], targets: Mapping[int, float]
    ) -> None:
        """It writes into `command`. If there are `targets`, only their outputs count, and it stops short of them."""
        self._rig, self._filters, self._command, self._targets = rig, filters, command, targets
        self._watched = list(targets) or list(range(len(filters)))
        self._baselines: list[Baseline] = []
        self._drives = [Drive(signal) for signal in rig.driven]
        self._cut_short = False  # an output has neared its target or its limit
        self._staircase_time = 0  # of the stairs that are done
        self.listened = False
        """The outputs' noise and their levels at rest are known."""
        self.status = "listening"

    def run(self) -> Generator[None, None, list[StepOutcome]]:
        """Tests each input towards its farther limit, and then its other. Raises RigError if it moves nothing."""
        responses: list[StepOutcome] = []
        listen = min(max(round(_LISTEN_S * self._rig.rate_hz), _SHORTEST_LISTEN), _LONGEST_LISTEN)
        for j, drive in enumerate(self._drives):
            if responses:
                self.status = "waiting for the rig to come to rest"
                last = responses[-1]
                self._command[j - 1] = self._drives[j - 1].safe
                yield from self._average(round((_RETURN_TIME_SCALES if last.settled else 1) * last.time_scale))
                listen = max(listen, round(last.time_scale / 2))
            yield from self._listen(listen // 2, first=not responses)
            self.listened, safe = True, drive.safe
            limits = sorted({drive.high, drive.low} - {safe}, key=lambda end: (-abs(end - safe), -end))
            for limit in limits:
                if response := (yield from self._staircase(j, limit, last=limit == limits[-1])):
                    responses.append(response)
                    break
            else:
                names = " or ".join(f'"{self._filters[i].signal.name}"' for i in self._watched)
                raise RigError(
                    f'{names} did not respond to "{drive.name}", even at its limit. '
                    "Check the power, the wiring, and that the board reads commands."
                )
        return responses

    def _listen(self, half: int, first: bool) -> Generator[None, None, None]:
        """Sets the baselines from two stretches of `half` samples. It waits a while for a rig that coasts or cools."""
        for _ in range(_MOST_LISTENS if first else _MOST_LATER_LISTENS):
            early, _ = yield from self._average(half)
            late, spreads = yield from self._average(half)
            self._baselines, restless = [], False
            for output, a, b, spread in zip(self._filters, early, late, spreads, strict=True):
                noise = output.noise()
                change_std = noise * math.sqrt(2 / half)
                wobble = math.sqrt(max(spread**2 - (b - a) ** 2 / 12, 0))  # without the variance of a steady ramp
                drift = (b - a) / half if abs(b - a) > _MOVED * max(change_std, wobble) else 0.0
                restless |= abs(b - a) > _MOVED * change_std or wobble > _WOBBLE * noise
                wobble = 0.0 if wobble < _WOBBLE * noise else wobble
                self._baselines.append(Baseline(output, b + drift * half / 2, drift, wobble))
                if first:
                    output.rest = b
            if not restless:
                return
            self.status = "waiting for the rig to come to rest"
            half = round(_LONGER * half)

    def _staircase(self, j: int, limit: float, last: bool) -> Generator[None, None, StepOutcome | None]:
        """Raises input j towards a limit until an output clearly moves. It is the `last` limit if none is left."""
        drive = self._drives[j]
        deadband = drive.safe
        hold = max(_FIRST_HOLD_S * self._rig.rate_hz, _SHORTEST_HOLD)
        moves = [0.0] * len(self._filters)
        self._cut_short, self._staircase_time, slowest = False, 0, (0, 0)
        for share in _STAIRS:
            level = self._command[j] = drive.least + share * (limit - drive.least)
            self.status = f"raising {drive.name} to {level:.3g}"
            if share == 1 and len(self._drives) > 1:
                hold = max(hold, _LONGEST_SILENCE_S * self._rig.rate_hz)
            elif share == 1 and last:
                hold = math.inf  # the guard ends the run, and knows how patient the user wants it to be
            moves, duration, noticed, settled = yield from self._hold_stair(hold, moves, one_way=bool(drive.direction))
            self._staircase_time += duration
            if noticed:  # the last level may be cut short before any of it shows, so a faint one before it counts too
                slowest = max(slowest, (duration, noticed))
            sigmas = self._largest(moves)[1]
            if self._cut_short or sigmas > (_MOVED if share == 1 else _CLEAR if noticed else math.inf):
                duration, noticed = max(slowest, (duration, noticed)) if self._cut_short else (duration, noticed)
                return (yield from self._conclude(j, deadband, Stair(moves, duration, noticed, settled)))
            if sigmas < _FAINT:
                deadband = level
            hold *= _LONGER
        self._command[j] = drive.safe
        return None

    def _conclude(self, j: int, deadband: float, stair: Stair) -> Generator[None, None, StepOutcome]:
        """Sums up input j's last stair. A one-way input is first cut, to see how long the output coasts."""
        drive, level, settled = self._drives[j], self._command[j], stair.settled
        baselines = zip(stair.moves, self._baselines, strict=True)
        moves = [move * (abs(move) > _FAINT * baseline.noise_std()) for move, baseline in baselines]
        dead_time = min(stair.noticed or stair.duration, stair.duration / 2) + 1
        if drive.direction:
            self._command[j] = drive.safe
            coast, went_on = yield from self._coast(stair.moves, dead_time)
            settled &= not went_on  # noise can pass a slow rise off as its end
            dead_time = dead_time if settled else max(dead_time / 2, coast)
        time_scale = max(stair.duration / 2, dead_time, _SHORTEST_TIME_SCALE)
        return StepOutcome(
            level=level, deadband=deadband, moves=moves, dead_time=dead_time, time_scale=time_scale, settled=settled
        )

    def _coast(self, moves: list[float], dead_time: float) -> Generator[None, None, tuple[float, bool]]:
        """With the input just cut: how long the output that moved most goes on, and whether it clearly does."""
        i, _ = self._largest(moves)
        self.status, direction = "waiting for the output to turn", math.copysign(1, moves[i])
        start, noise = self._filters[i].ahead(0), self._baselines[i].noise_std()
        records, elapsed = [(0, 0.0)], 0  # when it had gone further than ever, and how far
        # A drift never ends, but no rig coasts for much longer than it took to answer.
        while elapsed < min(_COAST_WAIT * records[-1][0] + dead_time + 2, 2 * self._staircase_time):
            block = max(1, round(max(elapsed, dead_time) / _BLOCK_SHARE))
            means, _ = yield from self._average(block)
            elapsed += block
            gone = direction * (means[i] - start)
            if gone > records[-1][1] + max(noise / math.sqrt(block), _STILL_COASTING * gone):
                records.append((elapsed, gone))
        furthest = records[-1][1]
        duration = 1 + next(when for when, gone in records if gone >= _COASTED * furthest)
        return duration, furthest > max(_MOVED * noise, _SETTLED * abs(moves[i]))

    def _hold_stair(self, hold: float, before: list[float], one_way: bool) -> Generator[None, None, Stair]:
        """Holds a level for `hold` samples or, if an output moves, until it settles or plainly will not.

        `before` are the outputs' moves at the end of the last stair.
        """
        history: list[tuple[float, list[float]]] = []  # the middle of each block, and the moves in it
        elapsed = noticed = halfway = 0
        while True:
            # However long the wait at the limit has been, an answer must be seen promptly.
            waited = min(elapsed, self._staircase_time // 4) if hold == math.inf and not noticed else elapsed
            block = max(1, waited // _BLOCK_SHARE)
            for output in self._filters:
                output.smooth_over(block / 2)
            # What a two-way input has pushed, as a ball on a beam, may take as long to brake.
            ahead = min(noticed, elapsed / 2) if one_way or not noticed else elapsed / 2
            means, _ = yield from self._average(block, lookahead=ahead + 2)
            elapsed += block
            values = [output.value for output in self._filters] if self._cut_short else means
            moves = [baseline.move(value) for baseline, value in zip(self._baselines, values, strict=True)]
            history.append((elapsed - block / 2, moves))
            i, sigmas = self._largest([m - b for m, b in zip(moves, before, strict=True)])
            if not noticed and sigmas > _MOVED:
                noticed = elapsed
            while history[halfway + 1 :] and history[halfway + 1][0] <= history[-1][0] / 2:
                halfway += 1
            # Only a slope that lasts is extrapolated: a motor's current jumps, and then stays.
            if one_way and elapsed >= 2 * noticed and (span := history[-1][0] - history[halfway][0]):
                unseen = (self._staircase_time + (noticed or elapsed)) * _UNSEEN_SHARE / span
                coming = [unseen * (now - then) for now, then in zip(moves, history[halfway][1], strict=True)]
                self._cut_short |= any(map(self._would_overshoot, itertools.count(), moves, coming))
            if self._cut_short or (not noticed and elapsed >= hold):
                return Stair(moves, elapsed, noticed)
            if not noticed:
                continue
            late_share = (moves[i] - history[halfway][1][i]) / (moves[i] - before[i] or math.inf)
            share_error = min(_SHARE_SIGMAS / (sigmas * math.sqrt(block) + 1e-9), _MOST_SHARE_ERROR)
            settled = late_share + share_error < _SETTLED and elapsed >= _wait(noticed, *_BEFORE_SETTLED)
            ramps = late_share > _INTEGRATING and elapsed > _wait(noticed, *_BEFORE_INTEGRATING) and sigmas > _STRONG
            if settled or ramps or elapsed > _wait(noticed, *_BEFORE_GIVING_UP):
                return Stair(moves, elapsed, noticed, settled)

    def _average(self, samples: int, lookahead: float = 0) -> Generator[None, None, tuple[list[float], list[float]]]:
        """The outputs' means and deviations. With a lookahead it ends early if one nears its target or its limit."""
        means, squares = [0.0] * len(self._filters), [0.0] * len(self._filters)
        for count in range(1, samples + 1):
            yield
            for i, output in enumerate(self._filters):  # Welford's update
                step = output.value - means[i]
                means[i] += step / count
                squares[i] += step * (output.value - means[i])
                if lookahead:
                    self._baselines[i].advance()
                    self._cut_short |= self._is_far_enough(i, lookahead)
            if lookahead and self._cut_short:
                break
        return means, [math.sqrt(square / count) for square in squares]

    def _is_far_enough(self, i: int, lookahead: float) -> bool:
        """Whether the step has moved this output, and takes it to its target or out of its room within `lookahead`."""
        output, baseline = self._filters[i], self._baselines[i]
        heading = output.ahead(lookahead) - output.rest
        out_of_room, distance = abs(heading) > output.room(heading), abs(self._targets.get(i, math.inf) - output.rest)
        if not out_of_room and abs(heading) < distance:
            return False
        moved, noise = baseline.move(output.value), baseline.noise_std()
        # A target at the output's rest is no reason to stop: nothing could be learned.
        return moved * heading > 0 and abs(moved) > _MOVED * noise and (out_of_room or distance > 2 * _MOVED * noise)

    def _would_overshoot(self, i: int, moved: float, coming: float) -> bool:
        """Whether an output that cannot be pulled back is about to use up its room, or moves away from its target."""
        output, noise = self._filters[i], self._baselines[i].noise_std()
        room = output.room(moved)
        if i in self._targets:
            distance = math.copysign(1, moved) * (self._targets[i] - output.level) + abs(moved)
            if distance > _MOVED * noise:
                room = min(room, _ONE_WAY_SHARE * distance)
            elif len(self._drives) == 1:
                return abs(moved) > _CLEAR * noise
        return abs(moved) > 2 * _MOVED * noise and abs(moved) + math.copysign(1, moved) * coming > room

    def _largest(self, moves: Sequence[float]) -> tuple[int, float]:
        """The watched output that has moved most, and by how many standard deviations of its noise."""
        sigmas, i = max((abs(moves[i]) / self._baselines[i].noise_std(), i) for i in self._watched)
        return i, sigmas


def _wait(noticed: int, times: int, fewest: int) -> int:
    return max(times * noticed, fewest)
