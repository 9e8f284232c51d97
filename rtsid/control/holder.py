"""A design at work: its law, and a watchdog on each tracked output."""

from __future__ import annotations

from collections.abc import Sequence

from rtsid.control.gauge import Gauge
from rtsid.control.law import Design, Law
from rtsid.control.tone import ToneTest
from rtsid.control.watchdog import Swinging, Trouble, Watchdog
from rtsid.rig import Signal


class Holder:
    def __init__(
        self, design: Design, inputs: Sequence[Signal], gauges: Sequence[Gauge], targets: dict[int, float],
        tolerances: list[float], centre: list[float],
    ) -> None:  # fmt: skip
        self.design, self._inputs, self._gauges, self._targets = design, inputs, gauges, targets
        self._law, self._tolerances = Law(design, inputs), tolerances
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

    def restart(self, y: list[float], centre: list[float], gain: float) -> None:
        """`centre` is the input that is thought to hold the rig at its set-points."""
        self.centre, self._law.gain, self._paced = list(centre), gain, False
        setpoints = list(self._targets.values())
        self._law.start(y, [y[j] for j in self._targets], self.centre)
        self._watchdogs = [Watchdog(self.design, *pair) for pair in zip(self._tolerances, setpoints, strict=True)]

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
        self._law.follow(y, list(self._targets.values()), command)

    def step(self, y: list[float]) -> tuple[list[float], Trouble | None]:
        law, pace = self._law, 1 / self.design.period
        if not self._paced:
            self._paced = True
            for gauge in self._gauges:
                gauge.smooth_over(self.design.period / 25)
        command = law.step(y, list(self._targets.values()))
        if self.tone:
            added = zip(command, self.tone.next_inputs(), self._inputs, strict=True)
            command = [min(max(value + more, signal.low), signal.high) for value, more, signal in added]
            self.tone.hear([y[j] for j in self._targets], command)
        self.centre = [mean + pace * (value - mean) for mean, value in zip(self.centre, command, strict=True)]
        found = None
        for index, (output, setpoint) in enumerate(self._targets.items()):
            watchdog = self._watchdogs[index]
            trouble = watchdog.update(self._gauges[output].level, setpoint, law.saturated)
            if trouble is Trouble.OSCILLATING:
                self.swinging, self._swung = watchdog.swinging, index
            if trouble and found is not Trouble.OSCILLATING:
                found = trouble
        return command, found
