"""Keeps an output that jumps with a command, such as a motor's current, inside its range whatever the plan believes.

It is a discrete-time control barrier function (Agrawal and Sreenath). It predicts from the reading itself and one
linear step response, as dynamic matrix control does, since a curved model goes flat beyond the ground that it knows.
Where there is a log, that response comes straight from it, so that one wrong model cannot fool both plan and barrier.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.control.law import Matrix

_APPROACH = 0.85  # of the room that is left, since the response is that of one point
_JUMP = 0.5  # of the most that a command ever does to an output
_TAIL, _ROWS_A_TAP = 20, 8  # the most taps after the jump, and the rows that each needs
_FAINT = 0.01  # of the strongest pattern of moves: a fainter one says nothing
JUMP_STEPS = 2  # after its last tap, in which an output that jumps with a command has done so


def measured_responses(y: Matrix, u: Matrix, starts: Sequence[int], soon: int, steps: int) -> Matrix:
    """By step, output and command: a finite impulse response, fitted to the increments in a logbook's columns."""
    taps = soon + min(_TAIL, len(y) // _ROWS_A_TAP)
    changes, moves = np.diff(y, axis=0, prepend=y[:1]), np.diff(u, axis=0, prepend=u[:1])
    changes[list(starts)], moves[list(starts)] = np.nan, 0
    lagged = sliding_window_view(np.pad(moves, ((taps - 1, 0), (0, 0))), taps, axis=0)[:, :, ::-1]
    rows = np.isfinite(changes).all(axis=1)
    impulses = np.linalg.lstsq(lagged[rows].reshape(-1, taps * u.shape[1]), changes[rows], rcond=_FAINT)[0]
    responses = impulses.reshape(u.shape[1], taps, -1).transpose(1, 2, 0).cumsum(axis=0)
    # A row's commands came a step before its readings.
    return np.pad(responses, ((1, 0), (0, 0), (0, 0)))[np.minimum(np.arange(steps), taps)]


class Barrier:
    def __init__(self, responses: Matrix, soon: int) -> None:
        """`responses` are to a unit of each command: by step, output and command. A jump shows within `soon` steps."""
        self._kicks: dict[int, Matrix] = {}
        self._coming: dict[int, Matrix] = {}  # what each earlier move has yet to do, by the time of the jump
        self._moves = np.zeros((len(responses) - soon - 1, responses.shape[2]))  # newest first
        self._last: Sequence[float] | None = None
        for output, response in enumerate(responses.transpose(1, 0, 2)):
            sizes = np.abs(response).sum(axis=1)
            if sizes[peak := int(np.argmax(sizes[: soon + 1]))] > _JUMP * sizes.max():
                ages = np.arange(1, len(self._moves) + 1)
                self._kicks[output], self._coming[output] = response[peak], response[ages + peak] - response[ages]

    def note(self, sent: Sequence[float]) -> None:
        self._moves[1:] = self._moves[:-1]
        self._moves[0], self._last = np.subtract(sent, self._last or sent), sent

    def inherit(self, earlier: Barrier) -> None:
        count = min(len(self._moves), len(earlier._moves))
        self._moves[:count], self._last = earlier._moves[:count], earlier._last

    def limit(self, commands: list[float], output: int, down: float, up: float) -> list[float]:
        """For an output that may fall and rise so far. The commands may always stay where they are."""
        if output not in self._kicks or self._last is None:
            return commands
        move, coming = np.subtract(commands, self._last), np.vdot(self._coming[output], self._moves)
        jump = float(self._kicks[output] @ move)
        allowed = _APPROACH * max(up - coming if jump > 0 else coming - down, 0)
        return commands if abs(jump) <= allowed else (self._last + move * allowed / abs(jump)).tolist()
