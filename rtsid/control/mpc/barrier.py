"""Keeps an output that jumps with a command, such as a motor's current, inside its range whatever the plan believes.

It is a discrete-time control barrier function (Agrawal and Sreenath). It predicts from the reading itself and one
linear step response, as dynamic matrix control does, since a nonlinear model goes flat beyond the range that it knows.
Where there is a log, that response comes straight from it, so that one wrong model cannot fool both plan and barrier.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.arrays import Floats

JUMP_STEPS = 2  # after a model's last lag, by when an output that jumps with a command has done so
_LEAST_JUMP = 0.5  # of the peak of its step response: an output that gets this far by then counts as jumping
_APPROACH = 0.85  # of the room that is left may be used in a step, since the response is that of one operating point
_MOST_TAIL_TAPS = 20  # of the impulse response, after the jump
_ROWS_PER_TAP = 8  # that the log must have
_LEAST_SINGULAR_VALUE = 0.01  # of the largest: a fainter pattern of moves says nothing


def measured_responses(y: Floats, u: Floats, starts: Sequence[int], jump_steps: int, steps: int) -> Floats:
    """Step responses, (steps, outputs, commands), from a least-squares FIR model of the increments in a log.

    `y` and `u` are the log's columns of outputs and commands, and `starts` the first rows of its unbroken runs.
    """
    taps = jump_steps + min(_MOST_TAIL_TAPS, len(y) // _ROWS_PER_TAP)
    changes, moves = np.diff(y, axis=0, prepend=y[:1]), np.diff(u, axis=0, prepend=u[:1])
    changes[list(starts)], moves[list(starts)] = np.nan, 0
    lagged = sliding_window_view(np.pad(moves, ((taps - 1, 0), (0, 0))), taps, axis=0)[:, :, ::-1]
    rows = np.isfinite(changes).all(axis=1)
    regressors = lagged[rows].reshape(-1, taps * u.shape[1])
    impulses = np.linalg.lstsq(regressors, changes[rows], rcond=_LEAST_SINGULAR_VALUE)[0]
    responses = impulses.reshape(u.shape[1], taps, -1).transpose(1, 2, 0).cumsum(axis=0)
    # A row's commands came a step before its readings.
    return np.pad(responses, ((1, 0), (0, 0), (0, 0)))[np.minimum(np.arange(steps), taps)]


class Barrier:
    def __init__(self, responses: Floats, jump_steps: int) -> None:
        """`responses` are to a unit step: (steps, outputs, commands). A jump shows within `jump_steps`."""
        self._jumps: dict[int, Floats] = {}  # by output: the jump for a unit move of each command
        self._pending: dict[int, Floats] = {}  # by output: what each earlier move has yet to do, by the time of a jump
        self._moves = np.zeros((len(responses) - jump_steps - 1, responses.shape[2]))  # newest first
        self._last: Sequence[float] | None = None
        for output, response in enumerate(responses.transpose(1, 0, 2)):
            sizes = np.abs(response).sum(axis=1)
            if sizes[peak := int(np.argmax(sizes[: jump_steps + 1]))] > _LEAST_JUMP * sizes.max():
                ages = np.arange(1, len(self._moves) + 1)
                self._jumps[output], self._pending[output] = response[peak], response[ages + peak] - response[ages]

    def update(self, sent: Sequence[float]) -> None:
        """Takes the commands that were sent in each step."""
        self._moves[1:] = self._moves[:-1]
        self._moves[0], self._last = np.subtract(sent, self._last or sent), sent

    def inherit(self, earlier: Barrier) -> None:
        count = min(len(self._moves), len(earlier._moves))
        self._moves[:count], self._last = earlier._moves[:count], earlier._last

    def limit(self, commands: list[float], output: int, down: float, up: float) -> list[float]:
        """Shortens the commands' move so that `output` changes by between `down` and `up`. They may always stay."""
        if output not in self._jumps or self._last is None:
            return commands
        move, pending = np.subtract(commands, self._last), np.vdot(self._pending[output], self._moves)
        jump = float(self._jumps[output] @ move)
        allowed = _APPROACH * max(up - pending if jump > 0 else pending - down, 0)
        return commands if abs(jump) <= allowed else (self._last + move * allowed / abs(jump)).tolist()
