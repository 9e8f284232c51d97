"""What a predictive controller can tell the guard about a reading that the guard's own small model suspects."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from rtsid.control.mpc.controller import PredictiveController

_STEADY_CONTEXT = 0.15  # in spans of the commands: a context that has moved further may be making up for a fault
_CLEAR_MOVE = 3  # tolerances
_SUSPECT_STEPS = 300  # after a fit that may have been fitted to a fault
_FOLLOWING = 0.2  # of an output's recent move: with a smaller error, it has followed its set-point
_ERROR_DECAY = 0.97  # of the peak error, in a step


class ModelCrossCheck:
    def __init__(self, two_way: Iterable[int]) -> None:
        """`two_way` are the tracked outputs that a command drives both ways."""
        self._peak_errors = dict.fromkeys(two_way, 0.0)
        self._context_moved = False  # since the present upset began
        self._since_suspect_fit = _SUSPECT_STEPS

    def note_error(self, output: int, error: float) -> None:
        """Takes each step's distance of an output from its set-point."""
        if output in self._peak_errors:
            self._peak_errors[output] = max(abs(error), _ERROR_DECAY * self._peak_errors[output])

    def note_fit(self, controller: PredictiveController, upset: bool, refitted: bool) -> None:
        """Called once a step. A fit during an upset is suspect only if the context has moved too.

        A fine sensor is upset by errors that are too small for any fault.
        """
        self._context_moved = upset and (self._context_moved or not _has_steady_context(controller))
        self._since_suspect_fit = 0 if self._context_moved and refitted else self._since_suspect_fit + 1

    def explains(self, controller: PredictiveController, output: int, steps: float, still: bool) -> bool:
        """Whether the output has gone as the model predicted with no new load or gain, or else along its set-point.

        The latter counts only under a two-way input. A one-way input cannot hold a reading back, so there a loose
        sensor may well fall along a set-point.
        """
        moved = float(np.ptp(np.asarray(controller.observer.history)[:, output]))
        predicted = self._since_suspect_fit >= min(steps, _SUSPECT_STEPS) and _has_steady_context(controller)
        if moved < _CLEAR_MOVE * controller.tolerances[output]:
            return predicted and not still
        return predicted or self._peak_errors.get(output, moved) < _FOLLOWING * moved


def _has_steady_context(controller: PredictiveController) -> bool:
    scales = controller.design.context_scales
    moved = np.ptp(np.asarray(controller.observer.history)[:, -len(scales) :], axis=0)
    return bool((moved <= _STEADY_CONTEXT * scales)[scales > 0].all())
