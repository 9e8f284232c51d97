"""Active fault diagnosis: eases one command off, and sees whether the reading follows.

From the signals alone, a sensor that froze and a load that grows look alike: the command rises, and the reading stays.
Only a move that the controller did not choose tells them apart. A command that drives one way is only ever lowered, so
its test is never more dangerous than the stop that it may avoid.

Commands are shares of their reach, counted in the direction in which this one pushes. Times are in the blocks of the
guard's model. cython_ext/guard/arx_bank.pxi defines blocks, effort and effect.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from enum import Enum, auto
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rtsid._guard import Monitor, Suspicion

_PHASE = 3  # blocks for which a level is held: as many as a command acts on
_LONGEST_DIP = 3 * _PHASE  # while the reading follows weakly
_LONGEST_PHASE = 24  # in case the rig has become slower
_SETTLES_SOON = 0.15  # with this leak a longer phase shows the settled gain, which a model knows best

_DIP_SIGMAS = 8.0  # the least effort that a dip takes away, over the residual's noise
_LEAST_DIP = 0.03
_FIRM_DIP = 0.35  # spans any dead zone
_DEEPER = 3  # a second dip, and one that measures the gain, over the least that would show
_LIGHT_PULSE, _FIRM_PULSE = 0.25, 0.5  # to either side, to break the friction under a two-way command
_WINDING_UP = _LEAST_DIP / 10  # a command that rises by this in a phase is still being raised by its controller

_OWED_SIGMAS = 100.0  # the motion that a stuck reading must have failed to make, over the noise
_EDGE_SIGMAS = 5.0  # with less effort than this, an edge's gain ratio is not known within 0.2
_AGREEING_EDGES, _MOST_EDGES = 3, 9
_SOUND_GAIN = 0.5  # of the gain that was learned: twice the water in a kettle is on the line
_REVERSED_GAIN = -_SOUND_GAIN / 2
_AT_END = 0.02  # of the range seen: a reading this near to an end of it may lie on a stop
_LEVEL_OVER_MOVE = 5  # in choosing the command to test, a move counts this many times as much as a level

_UNBOUNDED = (-math.inf, math.inf)


class Finding(Enum):
    SOUND = auto()
    UNDECIDED = auto()
    STUCK = auto()
    WEAK = auto()
    REVERSED = auto()
    UNCOMMANDED = auto()


class Edge(NamedTuple):
    """How the reading took one fall or rise of the command."""

    effort: float
    """The change of effort."""
    gain_ratio: float
    """The change of effect over that of effort: 1 for the rig as it was learned."""
    blocks: int
    significant: bool
    """The effort stood far enough out of the noise for the ratio to be believed."""


class ActiveTest:
    """One test of one output. `run` yields until the end of the next block, while commands pass through `ease`."""

    def __init__(self, monitor: Monitor, output: int, longest_stall: int) -> None:
        """A load may hold a one-way rig at rest for `longest_stall` ticks while its controller winds up."""
        self.output, detector = output, monitor.detectors[output]
        self._detector, self._model = detector, detector.model
        self._baseline, self._stuck = detector.baseline, detector.stuck
        signals = monitor.commands

        def priority(i: int) -> tuple[bool, float]:
            """The command that can be lowered, and has done most: above all, since the reading last answered."""
            value = signals[i].value
            moved = abs(value - self._baseline.command(i)) + abs(value) / _LEVEL_OVER_MOVE
            return signals[i].two_way or value != 0, abs(self._model.gain(i)) * moved

        self.command = max(range(len(signals)), key=priority)
        self._signal = signal = signals[self.command]
        self._side = math.copysign(1, signal.value if signal.two_way else signal.low + signal.high)
        self._floor = -_LIGHT_PULSE * signal.two_way  # of the deepest dip
        self._gain = abs(self._model.gain(self.command)) or self._model.authority
        self._stall_blocks = math.inf if signal.two_way else longest_stall / self._model.block
        self._jumped = detector.sensor.jumped_at > detector.sound_at
        self._went_back = detector.jumped or self._baseline.has_retreated()
        self._met_end_stop = False
        self._bounds, self._offset = _UNBOUNDED, 0.0  # what `ease` does to the command
        self._effort, self._effect = self._model.effort, self._model.effect  # before the present edge
        self.gain_ratio = math.nan
        """Once measured: the share of its former effect that the command has."""

    @property
    def gain_changed(self) -> bool:
        return self.gain_ratio < _SOUND_GAIN or self.gain_ratio > 1 / _SOUND_GAIN

    def ease(self, command: float) -> float:
        """The controller's command as the test alters it, both in the command's own unit."""
        signal, (least, most) = self._signal, self._bounds
        # An arm under a propeller cannot wait for the block's end. Only the finding does, or a glitch would decide it.
        if self._detector.suspicion == Suspicion.STUCK and not signal.two_way and self._stuck.has_left():
            return command
        share = self._side * (command - signal.safe) / signal.reach
        eased = min(max(share - self._offset, least), most)
        return command if eased == share else signal.safe + signal.reach * self._side * eased

    def run(self) -> Generator[None, None, Finding]:
        if self._detector.suspicion == Suspicion.UNCOMMANDED:
            return Finding.UNCOMMANDED  # the command is safe already, so there is nothing to ease
        if self._detector.suspicion == Suspicion.LARGE_RESIDUAL:
            return (yield from self._measure_gain())
        reading, start = self._stuck.reading, abs(self._signal.value)
        if finding := (yield from self._try_to_move(gently=True)):
            return finding
        # On an end stop, it stands against more than friction could, and moves only once most of that is taken away.
        if self._signal.two_way and start > _LIGHT_PULSE and min(self._bounds[1], start - self._offset) < start / 2:
            self._stuck.note_end_stop(reading, self._effort)
        return Finding.SOUND

    def _try_to_move(self, gently: bool) -> Generator[None, None, Finding | None]:
        """Takes ever more away from a still reading, down to the safe value. Returns None as soon as it moves."""
        if not self._jumped and (yield from self._wait_out_stall()):
            return None
        start, two_way = abs(self._signal.value), self._signal.two_way
        depth = max(self._least_visible_dip(), _LEAST_DIP) + self._stuck.friction()
        # The first dips are taken off the controller's commands, so that it goes on holding an unstable rig.
        pulses = [
            (each, (-math.inf if two_way else 0, math.inf))
            for each in (depth, _DEEPER * depth)
            if gently and start - each > self._floor
        ]
        if two_way:
            sizes = (_LIGHT_PULSE, _FIRM_PULSE) if gently else (_FIRM_PULSE,)
            pulses += [(0, (side * size, side * size)) for size in sizes for side in (-1, 1)]
        for offset, bounds in pulses:
            if (yield from self._moves_under(bounds, _PHASE + 1, offset)):
                return None
        for blocks in range(1, _LONGEST_PHASE):
            if (yield from self._moves_under((0, 0), 1)):
                return None
            owed = blocks * (self._stuck.most_effort - self._stuck.least_effort)
            if blocks >= 2 * _PHASE and owed > _OWED_SIGMAS * self._model.noise:
                break
        return Finding.STUCK if self._detector.must_move() else Finding.UNDECIDED

    def _wait_out_stall(self) -> Generator[None, None, bool]:
        """A load may hold the rig at rest or on a stop until the controller has wound up. Returns whether it moved."""
        signal, before = self._signal, -math.inf
        behind = self._baseline.low if self._model.gain(self.command) * self._side > 0 else self._baseline.high
        while self._is_at(behind) and self._stall_blocks >= _PHASE and self._side * signal.value > before:
            if signal.saturated_ticks and not signal.two_way:
                break
            before = self._side * signal.value + _WINDING_UP
            self._stall_blocks -= _PHASE
            if (yield from self._moves_under(_UNBOUNDED, _PHASE)):
                return True
        return False

    def _moves_under(self, bounds: tuple[float, float], blocks: int, offset: float = 0) -> Generator[None, None, bool]:
        """Whether the reading moves within so many blocks, with the command lowered by `offset` and then bounded."""
        self._bounds, self._offset = bounds, offset
        for _ in range(blocks):
            yield
            if not self._stuck.blocks:
                return True
        return False

    def _measure_gain(self) -> Generator[None, None, Finding]:
        """Lowers and frees the command in turn, until three edges in a row agree on how well the reading follows.

        A load that comes or goes meanwhile makes a fall of the command look stronger and a rise weaker, or the reverse.
        """
        phase, low, high = self._plan_square_wave()
        edges: list[Edge] = []
        deep: list[Edge] = []  # the significant ones to or from the floor
        may_be_stuck = True
        for number in range(_MOST_EDGES):
            if rising := number % 2:
                longest = edges[-1].blocks + 1 if edges[-1].gain_ratio > _SOUND_GAIN else 0
                edge = yield from self._edge(high, phase, longest)
            elif self._signal.value == 0 and not self._signal.two_way:
                return Finding.UNDECIDED  # the controller has let go by itself
            else:
                edge = yield from self._edge(low, phase, _LONGEST_DIP, until_still=may_be_stuck)
                if may_be_stuck and self._is_stuck(edge):
                    if (finding := (yield from self._try_to_move(gently=False))) is Finding.STUCK:
                        return finding
                    # Once it has moved, however faintly, dips must last as long as the rises between them.
                    may_be_stuck = finding is not None
            edges.append(edge)
            deep += [edge] * (low == self._floor and edge.significant)
            if finding := self._judge_latest(edges, deep[-_AGREEING_EDGES:]):
                return finding
            if number and not (edge.significant or edges[-2].significant):
                phase = min(2 * phase, _LONGEST_PHASE)
            # Only a dip to the floor can show a fault: near its limit, a sound drive may well be weak.
            if rising and edges[-2].gain_ratio < _SOUND_GAIN and (edge.gain_ratio > 0 or number > 2):
                low = self._floor
        return self._judge_by_the_mean(edges, deep)

    def _plan_square_wave(self) -> tuple[int, float, float]:
        """The blocks in a phase, and the command's ceiling in the first dip and between dips."""
        signal, depth = self._signal, max(_DEEPER * self._least_visible_dip(), _FIRM_DIP)
        phase = _PHASE * (2 if self._model.leak() > _SETTLES_SOON else 1)
        if not signal.two_way and phase == _PHASE:
            # A slow rig, such as a heater, keeps what it is given. So it gets nothing, then no more than it must.
            return phase, self._floor, abs(self._baseline.command(self.command)) + depth
        if not signal.two_way:  # at its rest a reading can show no more
            depth = max(depth, abs(self._detector.sensor.value - self._baseline.rest) / (2 * phase * self._gain))
        low = abs(signal.value) - depth - 2 * self._stuck.friction()
        return phase, self._floor if self._jumped else max(low, self._floor), math.inf

    def _edge(self, ceiling: float, fewest: int, most: int, until_still: bool = False) -> Generator[None, None, Edge]:
        """Caps the command for `fewest` blocks, or up to `most` while the reading follows weakly: it may be late."""
        self._bounds, self._offset, model = (-math.inf, ceiling), 0, self._model
        efforts, effects = [], []
        while True:
            yield
            if self._signal.two_way and self._stuck.blocks and self._is_at(self._baseline.low, self._baseline.high):
                self._met_end_stop = True
            efforts.append(model.effort)
            effects.append(model.effect)
            averaged = max(2, fewest // 2)
            effort, effect = fmean(efforts[-averaged:]) - self._effort, fmean(effects[-averaged:]) - self._effect
            ratio, blocks = effect / effort if effort else 0.0, len(efforts)
            still = until_still and min(self._stuck.blocks, blocks) >= _PHASE
            if still or (blocks >= fewest and (ratio > _SOUND_GAIN or blocks >= most)):
                self._effort, self._effect = self._effort + effort, self._effect + effect
                significant = abs(effort) * math.sqrt(averaged / 2) > _EDGE_SIGMAS * model.noise
                return Edge(effort, ratio, blocks, significant)

    def _is_stuck(self, fall: Edge) -> bool:
        """Whether the reading stood through this fall of the command, and has not merely come to its rest."""
        return self._stuck.blocks >= fall.blocks or (self._stuck.blocks >= _PHASE and self._detector.must_move())

    def _judge_latest(self, edges: list[Edge], deep: list[Edge]) -> Finding | None:
        """The finding that the latest edges agree on, if any."""
        latest = edges[-_AGREEING_EDGES:]
        if len(latest) == _AGREEING_EDGES and all(edge.significant for edge in latest):
            weakest, middle, strongest = sorted(edge.gain_ratio for edge in latest)
            if weakest > max(_SOUND_GAIN, strongest / 2):
                self.gain_ratio = middle
                return Finding.SOUND
            pairs = _pair_means(edges[-5:])  # two whole periods
            against = min(strongest, max(pairs) if len(pairs) == 4 else 0) < _REVERSED_GAIN
            if against and self._went_back and self._detector.answered_at:
                return Finding.REVERSED
        weak = len(deep) == _AGREEING_EDGES and max(edge.gain_ratio for edge in deep) < _SOUND_GAIN
        return self._judge_weak(deep) if weak else None

    def _judge_by_the_mean(self, edges: list[Edge], deep: list[Edge]) -> Finding:
        if len(deep) > _MOST_EDGES / 2 and fmean(edge.gain_ratio for edge in deep) < _SOUND_GAIN:
            return self._judge_weak(deep)
        ratios = [edge.gain_ratio for edge in edges if edge.significant]
        return Finding.SOUND if ratios and fmean(ratios) > _SOUND_GAIN else Finding.UNDECIDED

    def _judge_weak(self, edges: list[Edge]) -> Finding:
        """A reading on a stop cannot show its gain, and one that follows and never went back is only saturated."""
        if self._met_end_stop:
            return Finding.SOUND
        self.gain_ratio = fmean(_pair_means(edges))
        follows = fmean(edge.gain_ratio * abs(edge.effort) for edge in edges) > self._model.noise
        if follows and not self._went_back:
            return Finding.SOUND
        return Finding.REVERSED if max(edge.gain_ratio for edge in edges) < _REVERSED_GAIN else Finding.WEAK

    def _least_visible_dip(self) -> float:
        return _DIP_SIGMAS * self._model.noise / self._gain

    def _is_at(self, *ends: float) -> bool:
        """Whether the reading lies at one of these ends of the range seen."""
        margin = _AT_END * (self._baseline.high - self._baseline.low) + 2 * self._model.noise
        return any(abs(self._detector.sensor.value - end) < margin for end in ends)


def _pair_means(edges: list[Edge]) -> list[float]:
    """The mean gain ratio of each edge and the next. One falls and one rises, so a runaway's trend cancels."""
    return [(a.gain_ratio + b.gain_ratio) / 2 for a, b in pairwise(edges)]
