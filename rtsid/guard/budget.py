"""Bounds the drive that a rig gets while nothing is known of how it answers.

Each command has a budget of time at full range, which it spends in proportion to its size. A reading that moves clears
what was spent. Once all is spent, the command is held at its safe value for a while: a slow rig may yet answer, and one
that was running before the run began shows that by running down.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Generator
from statistics import median

from rtsid._guard import Monitor

WINDOWS = 8  # into which the patience is cut
_TREND = 4.0  # noise, even if it is filtered, ranges under three times as far in all windows as in one
_CLEAR_GAIN_SIGMAS = 10.0  # a command's gain over the residual's noise, at which it plainly has an effect
_LEFT_SIGMAS = 4  # a reading has left its earlier range once it is this far out, and half of that range


class DriveBudget:
    def __init__(self, monitor: Monitor, patience: int) -> None:
        """`patience` is each command's first budget, in ticks."""
        self._monitor, self._patience = monitor, patience
        self.window = math.ceil(patience / WINDOWS)
        """Ticks between calls of `end_window`."""
        self._extremes: deque[list[tuple[float, float]]] = deque(maxlen=WINDOWS)  # by window and output
        self._ranges = [(0.0, 0.0)] * len(monitor.sensors)  # of each output, since the spending was last cleared
        self._has_moved = False
        self._effective = [False] * len(monitor.commands)  # shown, each by itself, to move a reading
        self.held: list[int] = []
        """The commands that must be at their safe values."""
        self.silent = list(range(len(monitor.sensors)))
        """The outputs that have no model and have not moved lately."""

    def end_window(self) -> None:
        """Clears what the commands have spent, if enough readings have moved."""
        monitor = self._monitor
        self._extremes.append([sensor.take_extremes() for sensor in monitor.sensors])
        self._ranges = [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(self._ranges, self._extremes[-1], strict=True)]
        self.silent = [j for j, each in enumerate(monitor.detectors) if each.model.level < 0 and not self._moved(j)]
        commands = list(zip(monitor.commands, self._effective, strict=True))
        active = sum(bool(command.spent or effective) for command, effective in commands)
        # An output such as a supply's voltage never moves, so it is enough if each command may have one that does.
        enough = not self.silent or len(monitor.sensors) - len(self.silent) >= active
        for command, effective in commands:
            if enough or effective:
                command.spent = 0
        if enough:
            self._ranges, self._has_moved = self._extremes[-1], self._has_moved or bool(active)

    def is_spent(self, command: int) -> bool:
        """For a command that has reached its budget: whether a last look at the readings leaves it so."""
        self.end_window()
        return self._monitor.commands[command].spent > 0

    def hold_and_wait(self, command: int) -> Generator[None, None, bool]:
        """Holds the command safe, and yields once a tick. Returns whether the rig answers, which doubles the budget."""
        monitor, signal = self._monitor, self._monitor.commands[command]
        nothing_moves = len(self.silent) == len(monitor.sensors)
        self.held = list(range(len(monitor.commands))) if nothing_moves else [command]
        began, before = monitor.ticks, {j: self._recent_range(j) for j in self.silent}
        # A rig that has moved before may be far slower than the patience.
        for _ in range(max(self._patience, monitor.ticks * self._has_moved) // 2):
            yield
            self._effective[command] = not nothing_moves and self._has_effect(command, began)
            if self._effective[command] or any(self._has_left(j, *extremes) for j, extremes in before.items()):
                self.held, signal.spent, signal.budget = [], 0, 2 * signal.budget
                return True
        return False

    def _moved(self, output: int) -> bool:
        """Whether it has ranged further in all than its noise, or its usual range in one window, explains."""
        low, high = self._ranges[output]
        usual = median(window[output][1] - window[output][0] for window in self._extremes)
        sensor = self._monitor.sensors[output]
        return high - low > _TREND * max(usual, sensor.resolution, 2 * sensor.noise)

    def _has_left(self, output: int, low: float, high: float) -> bool:
        """Whether a silent output has left this range, or has a model by now."""
        sensor = self._monitor.sensors[output]
        outside = max(sensor.value - high, low - sensor.value) > max((high - low) / 2, _LEFT_SIGMAS * sensor.noise)
        return self._monitor.detectors[output].model.level >= 0 or outside

    def _recent_range(self, output: int) -> tuple[float, float]:
        lows, highs = zip(*(window[output] for window in self._extremes), strict=True)
        return min(lows), max(highs)

    def _has_effect(self, command: int, since: int) -> bool:
        """Whether a reading has followed this command alone since that tick: a model shares out what two did."""
        return any(
            detector.answered_at > since + 2 * detector.model.block
            and abs(detector.model.gain(command)) > _CLEAR_GAIN_SIGMAS * detector.model.noise
            for detector in self._monitor.detectors
        )
