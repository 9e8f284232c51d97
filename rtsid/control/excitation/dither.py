"""Random steps to add to a controller's command, without which a closed loop teaches nothing."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from rtsid.control.drive import overlaid
from rtsid.control.gauge import Gauge
from rtsid.rig import Rig

_SMALLEST, _LARGEST = 0.005, 0.1  # shares of an input's range
# Two square waves, so that quick and slow rigs both get their share: (shortest hold, longest hold, weight).
_WAVES = ((2, 10, 0.65), (10, 200, 0.35))


class Dither:
    def __init__(self, rig: Rig, gauges: Sequence[Gauge], seed: int) -> None:
        self._inputs, self._random = rig.driven, Random(seed)
        self._gauges = gauges
        self._waves = [[[0, 0.0] for _ in _WAVES] for _ in self._inputs]
        self.share = _SMALLEST

    def add_to(self, command: list[float]) -> list[float]:
        strained = any(
            not signal.low < value < signal.high for signal, value in zip(self._inputs, command, strict=True)
        )
        if any(map(self._near_limit, self._gauges)):
            self.share = max(self.share * 0.8, _SMALLEST)
        elif strained:
            self.share = max(self.share * 0.95, _SMALLEST)
        else:
            self.share = min(self.share + 0.0004, _LARGEST)
        for index, signal in enumerate(self._inputs):
            more = self.share * (signal.high - signal.low) * self._next(self._waves[index])
            command[index] = overlaid(signal, command[index], more)
        return command

    def _next(self, waves: list[list[float]]) -> float:
        total = 0.0
        for wave, (shortest, longest, weight) in zip(waves, _WAVES, strict=True):
            if wave[0] <= 0:
                wave[0] = shortest * (longest / shortest) ** self._random.random()
                wave[1] = weight * self._random.uniform(0.5, 1) * self._random.choice((-1, 1))
            wave[0] -= 1
            total += wave[1]
        return total

    @staticmethod
    def _near_limit(gauge: Gauge) -> bool:
        heading = gauge.ahead(4) - gauge.rest
        return abs(heading) > gauge.room(heading)
