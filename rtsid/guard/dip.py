"""Tells a failed sensor from a load: eases one command off, and sees whether the reading follows.

From the signals alone, a sensor that froze and a load that grows look alike: the command rises, and the reading stays.
Only a move that the controller did not choose tells them apart, which is known as active fault diagnosis. A command
that drives one way is only ever lowered, so its test is never more dangerous than the stop that it may avoid.

Commands are shares of their reach, counted in the direction in which this one pushes. Times are in the model's blocks.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from enum import Enum, auto
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rtsid._guard import Doubt, Monitor

_PHASE = 3  # as many blocks as a command acts on
_SETTLES_SOON = 0.15  # with this leak a longer phase shows the settled gain, which a model knows best
_LONGEST_LISTEN = 24  # at the safe value, in case the rig has become slower
_OWED_SIGMAS = 100.0  # the motion that a still reading must have failed to make, over the noise
_DIP_SIGMAS = 8.0  # the least effort that a dip takes away
_EDGE_SIGMAS = 5.0  # with less effort than this, an edge's ratio is not known within 0.2
_LEAST_DIP, _FIRM_DIP = 0.03, 0.35  # a firm one spans any dead zone
_BEYOND_FRICTION = (0.25, 0.5)  # pulses to either side, for a command that drives both ways
_MOST_EDGES = 9
_SOUND = 0.5  # of the effect that was learned: twice the water in a kettle is on the line
_AT_EDGE = 0.02  # of the range seen

_FREE = (-math.inf, math.inf)


class Finding(Enum):
    ANSWERS = auto()
    UNDECIDED = auto()
    STILL = auto()
    WEAK = auto()
    REVERSED = auto()
    DRIVEN = auto()


class Edge(NamedTuple):
    """How the reading took one change of the command."""

    effort: float
    ratio: float
    """The change of effect over that of effort: 1 for the rig as it was learned."""
    blocks: int
    clear: bool


class DipTest:
    """`run` yields until the end of the next block. Meanwhile each command must pass through `ease`."""

    def __init__(self, monitor: Monitor, output: int, longest_stall: int) -> None:
        """A load may hold a one-way rig at rest for `longest_stall` ticks while its controller winds up."""
        self.output, self._answers = output, monitor.answers[output]
        self._response, self._baseline, self._still = (
            self._answers.response,
            self._answers.baseline,
            self._answers.still,
        )
        drives = monitor.drives

        def blame(i: int) -> tuple[bool, float]:
            """The command that can be lowered, and has done most: above all, since the reading last answered."""
            value = drives[i].value
            moved = abs(value - self._baseline.command(i)) + abs(value) / 5
            return drives[i].two_way or value != 0, abs(self._response.gain(i)) * moved

        self.command = max(range(len(drives)), key=blame)
        self._drive = drive = drives[self.command]
        self._side = math.copysign(1, drive.value if drive.two_way else drive.low + drive.high)
        self._gain = abs(self._response.gain(self.command)) or self._response.authority
        self._stall_blocks = math.inf if drive.two_way else longest_stall / self._response.block
        self._jumped = self._answers.sensor.leapt_at > self._answers.sound_at
        self._went_back = self._answers.leapt or self._baseline.has_retreated()
        self._met_a_stop, self._bounds, self._offset = False, _FREE, 0.0
        self._effort, self._effect = self._response.effort, self._response.effect
        self.ratio = math.nan
        """Once measured: the share of its former effect that the command has."""

    @property
    def finds_another_gain(self) -> bool:
        return self.ratio < _SOUND or self.ratio > 1 / _SOUND

    def ease(self, command: float) -> float:
        drive, (least, most) = self._drive, self._bounds
        share = self._side * (command - drive.safe) / drive.reach
        eased = min(max(share - self._offset, least), most)
        return command if eased == share else drive.safe + drive.reach * self._side * eased

    def run(self) -> Generator[None, None, Finding]:
        if self._answers.doubt == Doubt.DRIVEN:
            return Finding.DRIVEN  # the command is safe already, so there is nothing to ease
        if self._answers.doubt == Doubt.GROSS:
            return (yield from self._measure())
        reading, start = self._still.reading, abs(self._drive.value)
        if finding := (yield from self._stir(gently=True)):
            return finding
        # It stood against more than friction could, and moved only once most of that was taken away.
        if (
            self._drive.two_way
            and start > _BEYOND_FRICTION[0]
            and min(self._bounds[1], start - self._offset) < start / 2
        ):
            self._still.note_stop(reading, self._effort)
        return Finding.ANSWERS

    def _stir(self, gently: bool) -> Generator[None, None, Finding | None]:
        """Takes ever more away from a still reading, and returns None as soon as it moves."""
        if not self._jumped and (yield from self._wait_out_stall()):
            return None
        start, two_way = abs(self._drive.value), self._drive.two_way
        depth = max(self._least_dip(), _LEAST_DIP) + self._still.friction()
        # The first dips are taken off the controller's commands, so that it goes on holding an unstable rig.
        floor = -_BEYOND_FRICTION[0] * two_way
        pulses = [
            (each, (-math.inf if two_way else 0, math.inf))
            for each in (depth, 3 * depth)
            if gently and start - each > floor
        ]
        if two_way:
            pulses += [(0, (side * size, side * size)) for size in _BEYOND_FRICTION[not gently :] for side in (-1, 1)]
        for offset, bounds in pulses:
            if (yield from self._moves(bounds, _PHASE + 1, offset)):
                return None
        for blocks in range(1, _LONGEST_LISTEN):
            if (yield from self._moves((0, 0), 1)):
                return None
            owed = blocks * (self._still.most_effort - self._still.least_effort)
            if blocks >= 2 * _PHASE and owed > _OWED_SIGMAS * self._response.noise:
                break
        return Finding.STILL if self._answers.must_move() else Finding.UNDECIDED

    def _wait_out_stall(self) -> Generator[None, None, bool]:
        """A load may hold the rig at rest or on a stop until the controller has wound up. Returns whether it moved."""
        drive, before = self._drive, -math.inf
        behind = self._baseline.low if self._response.gain(self.command) * self._side > 0 else self._baseline.high
        while self._at_edge(behind) and self._stall_blocks >= _PHASE and self._side * drive.value > before:
            if drive.pinned and not drive.two_way:
                break
            before = self._side * drive.value + _LEAST_DIP / 10
            self._stall_blocks -= _PHASE
            if (yield from self._moves(_FREE, _PHASE)):
                return True
        return False

    def _moves(self, bounds: tuple[float, float], blocks: int, offset: float = 0) -> Generator[None, None, bool]:
        self._bounds, self._offset = bounds, offset
        for _ in range(blocks):
            yield
            if not self._still.blocks:
                return True
        return False

    def _measure(self) -> Generator[None, None, Finding]:
        """Lowers and frees the command in turn, until three edges in a row agree on how well the reading follows.

        A load that comes or goes meanwhile makes a fall of the command look stronger and a rise weaker, or the reverse.
        """
        floor = -_BEYOND_FRICTION[0] * self._drive.two_way
        phase, low, high = self._plan(floor)
        edges: list[Edge] = []
        deep: list[Edge] = []
        may_be_stuck = True
        for number in range(_MOST_EDGES):
            if number % 2:
                edge = yield from self._edge(high, phase, edges[-1].blocks + 1 if edges[-1].ratio > _SOUND else 0)
            elif self._drive.value == 0 and not self._drive.two_way:
                return Finding.UNDECIDED  # the controller has let go by itself
            else:
                edge = yield from self._edge(low, phase, 3 * _PHASE, until_still=may_be_stuck)
                if may_be_stuck and self._is_stuck(edge):
                    if (finding := (yield from self._stir(gently=False))) is Finding.STILL:
                        return finding
                    # Once it has moved, however faintly, dips must last as long as the rises between them.
                    may_be_stuck = finding is not None
            edges.append(edge)
            deep += [edge] * (low == floor and edge.clear)
            if finding := self._judge(edges, deep[-3:]):
                return finding
            if number and not (edge.clear or edges[-2].clear):
                phase = min(2 * phase, _LONGEST_LISTEN)
            # Only a dip to the floor can convict: near its limit, a sound drive may well be weak.
            if number % 2 and edges[-2].ratio < _SOUND and (edge.ratio > 0 or number > 2):
                low = floor
        return self._judge_by_the_mean(edges, deep)

    def _plan(self, floor: float) -> tuple[int, float, float]:
        """The blocks in a phase, and the command's ceiling in the first dip and between dips."""
        drive, depth = self._drive, max(3 * self._least_dip(), _FIRM_DIP)
        phase = _PHASE * (2 if self._response.leak() > _SETTLES_SOON else 1)
        if not drive.two_way and phase == _PHASE:
            # A slow rig, such as a heater, keeps what it is given. So it gets nothing, then no more than it must.
            return phase, floor, abs(self._baseline.command(self.command)) + depth
        if not drive.two_way:  # at its rest a reading can show no more
            depth = max(depth, abs(self._answers.sensor.value - self._baseline.rest) / (2 * phase * self._gain))
        low = abs(drive.value) - depth - 2 * self._still.friction()
        return phase, floor if self._jumped else max(low, floor), math.inf

    def _edge(self, ceiling: float, fewest: int, most: int, until_still: bool = False) -> Generator[None, None, Edge]:
        """Goes on for up to `most` blocks while the reading follows weakly, since it may only be late."""
        self._bounds, self._offset, response = (-math.inf, ceiling), 0, self._response
        efforts, effects = [], []
        while True:
            yield
            if self._drive.two_way and self._still.blocks and self._at_edge(self._baseline.low, self._baseline.high):
                self._met_a_stop = True
            efforts.append(response.effort)
            effects.append(response.effect)
            last = max(2, fewest // 2)
            effort, effect = fmean(efforts[-last:]) - self._effort, fmean(effects[-last:]) - self._effect
            ratio, blocks = effect / effort if effort else 0.0, len(efforts)
            if (until_still and min(self._still.blocks, blocks) >= _PHASE) or (
                blocks >= fewest and (ratio > _SOUND or blocks >= most)
            ):
                self._effort, self._effect = self._effort + effort, self._effect + effect
                return Edge(effort, ratio, blocks, abs(effort) * math.sqrt(last / 2) > _EDGE_SIGMAS * response.noise)

    def _is_stuck(self, fall: Edge) -> bool:
        """A reading that has only come to its rest is not."""
        return self._still.blocks >= fall.blocks or (self._still.blocks >= _PHASE and self._answers.must_move())

    def _judge(self, edges: list[Edge], deep: list[Edge]) -> Finding | None:
        if len(edges) >= 3 and all(edge.clear for edge in edges[-3:]):
            weakest, middle, strongest = sorted(edge.ratio for edge in edges[-3:])
            if weakest > max(_SOUND, strongest / 2):
                self.ratio = middle
                return Finding.ANSWERS
            # In the mean of two edges, a runaway's trend cancels.
            pairs = [(a.ratio + b.ratio) / 2 for a, b in pairwise(edges[-5:])]
            against = min(strongest, max(pairs) if len(pairs) == 4 else 0) < -_SOUND / 2
            if against and self._went_back and self._answers.answered_at:
                return Finding.REVERSED
        return self._weak(deep) if len(deep) == 3 and max(edge.ratio for edge in deep) < _SOUND else None

    def _judge_by_the_mean(self, edges: list[Edge], deep: list[Edge]) -> Finding:
        if len(deep) > _MOST_EDGES / 2 and fmean(edge.ratio for edge in deep) < _SOUND:
            return self._weak(deep)
        ratios = [edge.ratio for edge in edges if edge.clear]
        return Finding.ANSWERS if ratios and fmean(ratios) > _SOUND else Finding.UNDECIDED

    def _weak(self, edges: list[Edge]) -> Finding:
        """A reading on a stop cannot show its gain, and one that follows and never went back is only saturated."""
        if self._met_a_stop:
            return Finding.ANSWERS
        self.ratio = fmean((a.ratio + b.ratio) / 2 for a, b in pairwise(edges))
        follows = fmean(edge.ratio * abs(edge.effort) for edge in edges) > self._response.noise
        if follows and not self._went_back:
            return Finding.ANSWERS
        return Finding.REVERSED if max(edge.ratio for edge in edges) < -_SOUND / 2 else Finding.WEAK

    def _least_dip(self) -> float:
        return _DIP_SIGMAS * self._response.noise / self._gain

    def _at_edge(self, *edges: float) -> bool:
        margin = _AT_EDGE * (self._baseline.high - self._baseline.low) + 2 * self._response.noise
        return any(abs(self._answers.sensor.value - edge) < margin for edge in edges)
