"""Incremental model tree induction: ours, and Potts and Sammut's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid import _trees
from rtsid.learners.settings import Configured, box, positive, sizes, whole

MOST_INPUTS = 128
_MOST_LEAVES = 100_000
_SMALL_TREES = 4
_SMALL_BYTES = 1 << 19


class IMTI(Configured, _trees.Forest):
    """Model trees that need no ranges and no tuning, and learn again by themselves when the function changes.

    Beyond the range of inputs that it has seen, a prediction continues along the slope of one linear model.

    >>> x = np.random.default_rng(0).uniform(-3, 3, 2000)
    >>> curve = IMTI(1)
    >>> curve.learn_many(x, np.sin(x))
    >>> curve.predict_one(1.0).round(2)
    array([0.84])
    """

    def __init__(self, n_inputs: int, n_outputs: int = 1) -> None:
        super().__init__(**self._keep(**sizes(n_inputs, n_outputs, MOST_INPUTS)))

    @staticmethod
    def published(
        n_inputs: int,
        n_outputs: int = 1,
        delta0: float = 0.004,
        bounds: ArrayLike | None = None,
        max_leaves: int | None = None,
    ) -> PublishedIMTI:
        """The algorithm of Potts and Sammut, "Online Nonlinear System Identification in High Dimensional Environments".

        A split must lower the residual variance by `delta0` times the output's. `bounds` has each input's (low, high),
        by default (-1, 1). A tree stops at `max_leaves`: by default 1,024, or as many as fit in 64 MiB.
        """
        return PublishedIMTI(n_inputs, n_outputs, delta0, bounds, max_leaves)


class SmallIMTI(Configured, _trees.Forest):
    """Four trees for each output in half a megabyte, which a tick can copy in."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__(
            **self._keep(n_inputs=n_inputs, n_outputs=n_outputs), trees=_SMALL_TREES, max_bytes=_SMALL_BYTES
        )


class Leaf(NamedTuple):
    """One region of the inputs, as (inputs, 2) bounds, and its linear model."""

    bounds: NDArray[np.float64]
    intercept: float
    weights: NDArray[np.float64]


class PublishedIMTI(Configured, _trees.PublishedTrees):
    """What `IMTI.published` makes."""

    def __init__(
        self, n_inputs: int, n_outputs: int, delta0: float, bounds: ArrayLike | None, max_leaves: int | None
    ) -> None:
        super().__init__(
            **self._keep(
                **sizes(n_inputs, n_outputs, MOST_INPUTS),
                delta0=positive("delta0", delta0, or_zero=True),
                bounds=box(bounds, n_inputs),
                max_leaves=None if max_leaves is None else whole("max_leaves", max_leaves, 1, _MOST_LEAVES),
            )
        )

    def _name(self) -> str:
        return "IMTI.published"

    def leaves(self, output: int = 0) -> list[Leaf]:
        """One output's partition of the inputs, with each region's linear model before smoothing."""
        found = self._leaves(whole("output", output, 0, self.n_outputs - 1))
        return [Leaf(np.array(bounds), intercept, np.array(weights)) for bounds, intercept, weights in found]
