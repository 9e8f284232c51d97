"""Recursive least squares."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from rtsid import _learner
from rtsid.learners.settings import Configured, positive, sizes

MOST_INPUTS = 4096


class RLS(Configured, _learner.RLS):
    """One linear model with a constant term, equal to batch least squares after every sample.

    With `forgetting` below 1, a sample that is k steps old has the weight `forgetting ** k`. A direction that is no
    longer excited keeps a thousandth of the most that was known about it, so the gain cannot wind up.

    >>> line = RLS(1)
    >>> line.learn_many([0, 1, 2], [1, 3, 5])
    >>> line.predict_one(10)
    array([21.])
    """

    n_models = 1

    def __init__(self, n_inputs: int, n_outputs: int = 1, forgetting: float = 1.0) -> None:
        forgetting = positive("forgetting", forgetting, most=1)
        super().__init__(**self._keep(**sizes(n_inputs, n_outputs, MOST_INPUTS), forgetting=forgetting))

    @property
    def weights(self) -> NDArray[np.float64]:
        """The slopes, of shape (n_outputs, n_inputs)."""
        return self._solution()[:, 1:]

    @property
    def intercept(self) -> NDArray[np.float64]:
        """The constant terms, of shape (n_outputs,)."""
        return self._solution()[:, 0]
