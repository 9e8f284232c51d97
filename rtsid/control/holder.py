"""A design at work: its law, and a watchdog on each tracked output. Times are in samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from rtsid.control.drive import Drive
from rtsid.control.gauge import Gauge
from rtsid.control.law import Design, Law
from rtsid.control.rest import Rest
from rtsid.control.swing import out_of_reach
from rtsid.control.tone import ToneTest
from rtsid.control.watchdog import Swinging, Trouble, Watchdog
from rtsid.errors import RigError
from rtsid.rig import Signal

# A law that takes over does not yet know the input that holds the rig. Its set-point closes in with this time constant,
# as a share of the settling time, so that it finds out on the near side.
_EASING = 0.35
_IDLE = 0.02  # of an input's range: the mean of a command at its safe value, with the kicks that noise gives it
_STALLED = 0.9  # an error that keeps this share through a settling time is not about to go away


class Holder:
    """A loop whose set-point the safe values hold rests at them, if it is in `rests`.

    `outputs` has the one that each input serves.
    """

    def __init__(
        self, design: Design, inputs: Sequence[Signal], gauges: Sequence[Gauge], targets: dict[int, float],
        tolerances: list[float], centre: list[float], rests: Mapping[int, Rest], outputs: Sequence[int],
    ) -> None:  # fmt: skip
        self.design, self._inputs, self._gauges, self._targets = design, inputs, gauges, targets
        self._law, self._tolerances = Law(design, inputs), tolerances
        self._drives, self._rests = [Drive(signal) for signal in inputs], rests
        self._outputs = outputs
        self._resting: list[int] = []
        self._age, self._excesses = 0, dict.fromkeys(rests, math.inf)
        self.arrived = False
        """It has brought the outputs to their set-points at some time."""
        self.tone: ToneTest | None = None
        self.swinging = Swinging(0.0, 0.0, False)
        self._swung = 0
        self.failed = False
        """An attempt to replace it has come to nothing."""
        self.loudness = 1.0
        """Of the tone, which must rise above any disturbance."""
        self.restart([gauge.level for gauge in gauges], centre, 1.0)

    @property
    def gain(self) -> float:
        return self._law.gain

    @property
    def calm(self) -> int:
        return min(watchdog.calm for watchdog in self._watchdogs)

    @property
    def steady(self) -> int:
        return min(watchdog.steady for watchdog in self._watchdogs)

    def take_upset(self) -> bool:
        """Whether there has been a large error since the last call."""
        upset = False
        for watchdog in self._watchdogs:
            upset, watchdog.upset = upset or watchdog.upset, False
        return upset

    @property
    def saturated(self) -> bool:
        return self._law.saturated

    @property
    def outgrown(self) -> bool:
        """A loop that rested while the rig was learned has been given work."""
        return any(not self._rests[self._outputs[i]].resting for i in self.design.left_out)

    @property
    def idle(self) -> bool:
        """A loop rests, or waits at its safe value, where any test of the rig would be a push that nobody asked for."""
        return bool(self._resting) or any(drive.way and self._is_off(i) for i, drive in enumerate(self._drives))

    def restart(self, y: list[float], centre: list[float], gain: float) -> None:
        """`centre` is the input that is thought to hold the rig at its set-points."""
        self.centre, self._law.gain, self._paced = list(centre), gain, False
        self._law.start(y, [y[j] for j in self._targets], self.centre)
        self._gaps = dict.fromkeys(self._targets, 0.0)
        setpoints = self._targets.values()
        self._watchdogs = [Watchdog(self.design, *pair) for pair in zip(self._tolerances, setpoints, strict=True)]

    def ease(self, outputs: Iterable[int]) -> None:
        """Leads these outputs to their set-points from where they are."""
        for j in outputs:
            self._gaps[j] = self._gauges[j].level - self._targets[j]

    def tolerate(self, error: float) -> None:
        """Of the output that last oscillated, from the next restart."""
        self.loudness *= error / self._tolerances[self._swung]
        self._tolerances[self._swung] = error

    def start_tone(self) -> ToneTest:
        assert self.design.tone
        sizes = zip(self.design.tone.inputs, self._inputs, strict=True)
        loudest = 0.1 / max(abs(size) / (signal.high - signal.low) for size, signal in sizes)
        self.tone = ToneTest(self.design.tone, list(self._targets.values()), self.centre, min(self.loudness, loudest))
        return self.tone

    def follow(self, y: list[float], command: list[float]) -> None:
        self._law.follow(y, self._references(), command)

    def step(self, y: list[float]) -> tuple[list[float], Trouble | None]:
        law, pace = self._law, 1 / self.design.period
        if not self._paced:
            self._paced = True
            for gauge in self._gauges:
                gauge.smooth_over(self.design.period / 25)
        self._rest_or_wake(y)
        left_out = self.design.left_out
        held = {i: self._drives[i].safe for i, j in enumerate(self._outputs) if j in self._resting or i in left_out}
        command = law.step(y, self._references(), held)
        for j in self._gaps:
            self._gaps[j] *= math.exp(-1 / (_EASING * self.design.settling))
        if self.tone and not held:
            added = zip(command, self.tone.next_inputs(), self._drives, strict=True)
            command = [drive.clamp(value + more) for value, more, drive in added]
            self.tone.hear([y[j] for j in self._targets], command)
        self.centre = [mean + pace * (value - mean) for mean, value in zip(self.centre, command, strict=True)]
        found = None
        for index, (output, setpoint) in enumerate(self._targets.items()):
            watchdog = self._watchdogs[index]
            level = setpoint if output in self._resting else self._gauges[output].level - self._gaps[output]
            trouble = watchdog.update(level, setpoint, law.saturated)
            if trouble is Trouble.OSCILLATING:
                self.swinging, self._swung = watchdog.swinging, index
            if trouble and found is not Trouble.OSCILLATING:
                found = trouble
        self.arrived |= self.calm > self.design.settling and len(self._resting) < len(self._targets)
        return list(map(Drive.modulate, self._drives, command)), found

    def out_of_reach(self) -> RigError:
        """What to stop with when an input is stuck at its limit."""
        margins = [
            min(u - d.low, d.high - u) / (d.high - d.low) for d, u in zip(self._drives, self.centre, strict=True)
        ]
        working = [i for i, j in enumerate(self._outputs) if j not in self._resting]
        i = min(working, key=margins.__getitem__)
        drive, output = self._drives[i], self._outputs[i]
        limit = min(drive.low, drive.high, key=lambda end: abs(end - self.centre[i]))
        return out_of_reach(self._gauges[output], drive, limit, self._targets[output])

    def _references(self) -> list[float]:
        """A resting loop is given no error, which the other loops would work against."""
        return [self._gauges[j].level if j in self._resting else r + self._gaps[j] for j, r in self._targets.items()]

    def _rest_or_wake(self, y: list[float]) -> None:
        settling, before = self.design.settling, self._resting
        self._age += 1
        if self._age % settling == 0:
            self._find_stalls()
        self._resting = [
            j
            for j, tolerance in zip(self._targets, self._tolerances, strict=True)
            if j in self._rests and self._rests[j].update(self._targets[j], tolerance, settling, 0)
        ]
        if woken := [j for j in before if j not in self._resting]:
            if len(before) == len(self._targets):
                self.restart(y, [drive.safe for drive in self._drives], self.gain)
            self.ease(woken)

    def _find_stalls(self) -> None:
        """An output that stays beyond its set-point with its inputs off rests there: the room has warmed up, say."""
        for (j, rest), tolerance in zip(self._rests.items(), self._tolerances, strict=False):
            off = rest.push and all(self._is_off(i) for i, output in enumerate(self._outputs) if output == j)
            excess = -rest.shortfall(self._targets[j], self._gauges[j].level)
            if off and not rest.resting and excess > _STALLED * self._excesses[j]:
                rest.settle()
            self._excesses[j] = excess if off and excess > tolerance / 2 else math.inf

    def _is_off(self, i: int) -> bool:
        drive = self._drives[i]
        return abs(self.centre[i] - drive.safe) < _IDLE * (drive.high - drive.low)
