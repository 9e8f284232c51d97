"""Keeps an output that jumps with a command, such as a motor's current, inside its range whatever the plan believes.

It is a discrete-time control barrier function (Agrawal and Sreenath). It predicts from the reading itself and one
linear step response, as dynamic matrix control does, since a curved model goes flat beyond the ground that it knows.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtsid.control.law import Matrix

_APPROACH = 0.85  # of the room that is left, since the response is that of one point
_JUMP = 0.5  # of the most that a command ever does to an output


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
