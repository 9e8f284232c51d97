"""First contact with an unknown rig: listen, then raise each input in turn until something moves.

Each procedure is a generator that yields once a sample, having set the command for it.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from rtsid.control.gauge import Gauge
from rtsid.errors import RigError
from rtsid.rig import Rig

# Shares of the way from the safe value to the limit. Each is held longer, since silence may also mean a slow rig.
_LADDER = (0.02, 0.04, 0.07, 0.11, 0.16, 0.23, 0.32, 0.44, 0.6, 0.8, 1.0)
_LONGEST_SILENCE_S = 45.0
_MOVED, _CLEAR = 4.0, 12.0  # in deviations of the noise


@dataclass
class Reaction:
    """What a step of one input did. Times are in samples."""

    level: float
    deadband: float
    """The last level that moved nothing."""
    moves: list[float]
    """Of each output; 0 where it was lost in the noise."""
    dead_time: float
    time_scale: float
    settled: bool


class Survey:
    def __init__(self, rig: Rig, gauges: Sequence[Gauge], command: list[float], targets: Mapping[int, float]) -> None:
        self._rig, self._gauges, self._command, self._targets = rig, gauges, command, targets
        self._watched = list(targets) or list(range(len(gauges)))
        self._base = [0.0] * len(gauges)
        self._drift = [0.0] * len(gauges)
        self._clock = 0
        self._cut_short = False
        self.status = "listening"

    def run(self) -> Generator[None, None, list[Reaction]]:
        reactions: list[Reaction] = []
        quiet = min(max(round(0.4 * self._rig.rate_hz), 12), 60)
        for index, signal in enumerate(self._rig.driven):
            if reactions:
                self.status = "waiting for the rig to come to rest"
                last = reactions[-1]
                self._command[index - 1] = self._rig.driven[index - 1].safe_value
                yield from self._average(round((4 if last.settled else 1) * last.time_scale))
                quiet = max(quiet, round(last.time_scale / 2))
            yield from self._listen(quiet, first=not reactions)
            safe = signal.safe_value
            for limit in sorted({signal.high, signal.low} - {safe}, key=lambda end: (-abs(end - safe), -end)):
                if reaction := (yield from self._climb(index, limit)):
                    reactions.append(reaction)
                    break
            else:
                names = " or ".join(f'"{self._gauges[j].signal.name}"' for j in self._watched)
                raise RigError(
                    f'{names} did not respond to "{signal.name}", even at its limit. '
                    "Check the power, the wiring, and that the board reads commands."
                )
        return reactions

    def _listen(self, samples: int, first: bool) -> Generator[None, None, None]:
        """Finds each output's rest, and its drift if it is still coasting or cooling."""
        half = samples // 2
        for _ in range(4):
            early = yield from self._average(half)
            late = yield from self._average(half)
            self._drift = [
                (b - a) / half if abs(b - a) > 4 * gauge.noise() * math.sqrt(2 / half) else 0.0
                for gauge, a, b in zip(self._gauges, early, late, strict=True)
            ]
            if not any(self._drift):
                break
        self._base = [b + drift * half / 2 for b, drift in zip(late, self._drift, strict=True)]
        self._clock = 0
        if first:
            for gauge, base in zip(self._gauges, self._base, strict=True):
                gauge.rest = base

    def _climb(self, index: int, limit: float) -> Generator[None, None, Reaction | None]:
        signal = self._rig.driven[index]
        silent = safe = signal.safe_value
        hold = max(0.2 * self._rig.rate_hz, 4.0)
        moves = [0.0] * len(self._gauges)
        self._cut_short = False
        for share in _LADDER:
            level = self._command[index] = safe + share * (limit - safe)
            self.status = f"raising {signal.name} to {level:.3g}"
            if share == 1:
                hold = max(hold, _LONGEST_SILENCE_S * self._rig.rate_hz)
            moves, noticed, took, settled = yield from self._follow(hold, moves)
            needed = _MOVED if share == 1 else _CLEAR
            if self._cut_short or (noticed and self._strongest(moves)[1] > needed):
                clear = [m if abs(m) > self._doubt(j) * _MOVED / 2 else 0.0 for j, m in enumerate(moves)]
                dead_time = min(noticed or took, took / 2) + 1
                return Reaction(level, silent, clear, dead_time, max(took / 2, 3.0), settled)
            if self._strongest(moves)[1] < _MOVED / 2:
                silent = level
            hold *= 1.4
        self._command[index] = safe
        return None

    def _follow(self, hold: float, before: list[float]) -> Generator[None, None, tuple[list[float], int, int, bool]]:
        """Holds a level for `hold` samples or, if an output moves, until it settles or plainly will not.

        Returns the outputs' moves, when they were noticed (0: never), the time taken and whether they settled.
        """
        history: list[tuple[float, list[float]]] = []
        elapsed = noticed = halfway = 0
        while True:
            block = max(1, elapsed // 6)
            for gauge in self._gauges:
                gauge.smooth_over(block / 2)
            means = yield from self._average(block, lookahead=min(noticed, elapsed / 2) + 2)
            elapsed += block
            middle = self._clock - block / 2
            moves = [m - base - drift * middle for m, base, drift in zip(means, self._base, self._drift, strict=True)]
            if self._cut_short:
                moves = [
                    g.value - b - d * self._clock for g, b, d in zip(self._gauges, self._base, self._drift, strict=True)
                ]
                return moves, noticed, elapsed, False
            history.append((elapsed - block / 2, moves))
            j, strength = self._strongest([m - b for m, b in zip(moves, before, strict=True)])
            if not noticed and strength > _MOVED:
                noticed = elapsed
            if not noticed:
                if elapsed >= hold:
                    return moves, 0, elapsed, False
                continue
            while history[halfway + 1 :] and history[halfway + 1][0] <= history[-1][0] / 2:
                halfway += 1
            # In the second half of the time a lag covers under a quarter of its way from 2.2 time constants on.
            late_share = (moves[j] - history[halfway][1][j]) / (moves[j] - before[j] or math.inf)
            doubt = min(1.5 / (strength * math.sqrt(block) + 1e-9), 0.15)
            settled = late_share + doubt < 0.25 and elapsed >= max(2 * noticed, 8)
            endless = late_share > 0.45 and elapsed > max(5 * noticed, 30) and strength > 40
            if settled or endless or elapsed > max(20 * noticed, 100):
                return moves, noticed, elapsed, settled

    def _average(self, samples: int, lookahead: float = 0) -> Generator[None, None, list[float]]:
        """The outputs' means. With a lookahead it ends early for an output that nears its target or its limit."""
        sums = [0.0] * len(self._gauges)
        for count in range(1, samples + 1):
            yield
            self._clock += 1
            for j, gauge in enumerate(self._gauges):
                sums[j] += gauge.value
                if lookahead and self._far_enough(j, lookahead):
                    self._cut_short = True
            if lookahead and self._cut_short:
                return [total / count for total in sums]
        return [total / samples for total in sums]

    def _far_enough(self, j: int, lookahead: float) -> bool:
        gauge = self._gauges[j]
        heading = gauge.ahead(lookahead) - gauge.rest
        fenced = abs(heading) > gauge.room(heading)
        if not fenced and not (j in self._targets and abs(heading) > abs(self._targets[j] - gauge.rest)):
            return False
        moved = gauge.value - self._base[j] - self._drift[j] * self._clock
        return moved * heading > 0 and abs(moved) > (_MOVED if fenced else _CLEAR) * self._doubt(j)

    def _doubt(self, j: int) -> float:
        return self._gauges[j].noise() + 0.1 * abs(self._drift[j]) * self._clock + 1e-12

    def _strongest(self, moves: Sequence[float]) -> tuple[int, float]:
        strength, j = max((abs(moves[j]) / self._doubt(j), j) for j in self._watched)
        return j, strength
