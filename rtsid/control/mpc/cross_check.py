"""What a predictive controller can tell the guard about a reading that the guard's own small model doubts."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rtsid.control.mpc.pilot import Pilot

_STEADY = 0.15  # spans of the commands that the context may have moved by
_PLAIN_MOVE = 3  # tolerances
_SUSPECT = 300  # steps after a fit that may have been fitted to a fault
_CLOSE, _FADING = 0.2, 0.97  # of an output's move: an error that is still following; what is kept of it in a step


class Testimony:
    def __init__(self, braked: Iterable[int]) -> None:
        """`braked` are the tracked outputs that a command drives both ways."""
        self._errors = dict.fromkeys(braked, 0.0)
        self._shaken, self._since_suspect = False, _SUSPECT

    def note_error(self, output: int, error: float) -> None:
        if output in self._errors:
            self._errors[output] = max(abs(error), _FADING * self._errors[output])

    def note_fit(self, pilot: Pilot, upset: bool, answered: bool) -> None:
        """Once a step. A fine sensor is upset by errors that are too small for any fault."""
        self._shaken = upset and (self._shaken or not _is_steady(pilot))
        self._since_suspect = 0 if self._shaken and answered else self._since_suspect + 1

    def explains(self, pilot: Pilot, output: int, steps: float, still: bool) -> bool:
        """Whether it has gone as the model foresaw with no new load or gain, or else along its set-point.

        A one-way input cannot hold a reading back, so there a loose sensor may well fall along a set-point.
        """
        moved = float(np.ptp(np.asarray(pilot.observer.trail)[:, output]))
        foreseen = self._since_suspect >= min(steps, _SUSPECT) and _is_steady(pilot)
        if moved < _PLAIN_MOVE * pilot.tolerances[output]:
            return foreseen and not still
        return foreseen or self._errors.get(output, moved) < _CLOSE * moved


def _is_steady(pilot: Pilot) -> bool:
    units = pilot.design.units
    moved = np.ptp(np.asarray(pilot.observer.trail)[:, -len(units) :], axis=0)
    return bool((moved <= _STEADY * units)[units > 0].all())
