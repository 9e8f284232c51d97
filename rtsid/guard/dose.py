"""Bounds the drive that a rig gets while nothing is known of how it answers.

The dose is the time at full range that a command's effort adds up to. A reading that moves clears it. Once it is
spent, the command is held at its safe value for a while: a slow rig may yet answer, and one that was running before
the run began shows that by running down.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator
from statistics import median

from rtsid._guard import Monitor

WINDOWS = 8  # into which the patience is cut
_TREND = 4.0  # noise, even if it is filtered, ranges under three times as far in all windows as in one
_HEARD_SIGMAS = 10.0


class Dose:
    def __init__(self, monitor: Monitor, patience: int) -> None:
        """`patience` is in ticks."""
        self._monitor, self._patience = monitor, patience
        self.window = math.ceil(patience / WINDOWS)
        """Ticks between calls of `look`."""
        self._extremes: deque[list[tuple[float, float]]] = deque(maxlen=WINDOWS)
        self._ranges = [(0.0, 0.0)] * len(monitor.sensors)  # since the doses were last cleared
        self._has_moved = False
        self._heard = [False] * len(monitor.drives)
        self.held: list[int] = []
        """The commands that must be at their safe values."""
        self.silent = list(range(len(monitor.sensors)))
        """The outputs that have no model and have not moved lately."""

    def look(self) -> None:
        monitor = self._monitor
        self._extremes.append([sensor.take_extremes() for sensor in monitor.sensors])
        self._ranges = [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(self._ranges, self._extremes[-1], strict=True)]
        self.silent = [j for j, each in enumerate(monitor.answers) if each.response.level < 0 and not self._moved(j)]
        pushing = [drive for drive, heard in zip(monitor.drives, self._heard, strict=True) if drive.dose or heard]
        # An output such as a supply's voltage never moves, so it is enough if each command may have one that does.
        enough = not self.silent or len(monitor.sensors) - len(self.silent) >= len(pushing)
        for drive, heard in zip(monitor.drives, self._heard, strict=True):
            if enough or heard:
                drive.dose = 0
        if enough:
            self._ranges, self._has_moved = self._extremes[-1], self._has_moved or bool(pushing)

    def is_spent(self, command: int) -> bool:
        """For a dose that has reached its allowance: whether a last look leaves it so."""
        self.look()
        return self._monitor.drives[command].dose > 0

    def listen(self, command: int) -> Generator[None, None, bool]:
        """Yields once a tick. Returns whether the rig has answered this command."""
        monitor, drive = self._monitor, self._monitor.drives[command]
        nothing_moves = len(self.silent) == len(monitor.sensors)
        self.held = list(range(len(monitor.drives))) if nothing_moves else [command]
        began, before = monitor.ticks, {j: self._range(j) for j in self.silent}
        # A rig that has moved before may be far slower than the patience.
        for _ in range(max(self._patience, monitor.ticks * self._has_moved) // 2):
            yield
            self._heard[command] = not nothing_moves and self._has_effect(command, began)
            if self._heard[command] or any(self._left(j, *extremes) for j, extremes in before.items()):
                self.held, drive.dose, drive.allowance = [], 0, 2 * drive.allowance
                return True
        return False

    def _moved(self, output: int) -> bool:
        low, high = self._ranges[output]
        usual = median(window[output][1] - window[output][0] for window in self._extremes)
        sensor = self._monitor.sensors[output]
        return high - low > _TREND * max(usual, sensor.resolution, 2 * sensor.noise)

    def _left(self, output: int, low: float, high: float) -> bool:
        sensor = self._monitor.sensors[output]
        return self._monitor.answers[output].response.level >= 0 or max(sensor.value - high, low - sensor.value) > max(
            (high - low) / 2, 4 * sensor.noise
        )

    def _range(self, output: int) -> tuple[float, float]:
        lows, highs = zip(*(window[output] for window in self._extremes), strict=True)
        return min(lows), max(highs)

    def _has_effect(self, command: int, since: int) -> bool:
        """Whether a reading has followed this command alone: a model shares out what two did together."""
        return any(
            answers.answered_at > since + 2 * answers.response.block
            and abs(answers.response.gain(command)) > _HEARD_SIGMAS * answers.response.noise
            for answers in self._monitor.answers
        )
