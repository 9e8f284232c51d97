"""A frozen forest as plain arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid._trees import FrozenForest
from rtsid.arrays import Floats, Rows
from rtsid.errors import InputError

_NODE = np.dtype([("axis", "<i4"), ("next", "<i4"), ("cut", "<f8")])
_KEYS = {
    "format",
    "inputs",
    "outputs",
    "trees",
    "width",
    "nodes",
    "weights",
    "shares",
    "lines",
    "origin",
    "low",
    "high",
}
_MARGIN = 0.05  # as in frozen.pxi: leaves are used this share of the seen range beyond it


class Trees(NamedTuple):
    """Tree t has its root at node t, and each output has the same number of trees."""

    axis: Rows
    """For each node, the input that it splits, or -1 in a leaf."""
    next: Rows
    """The child for values up to the cut, with the other after it; in a leaf, its row of `leaves`."""
    cut: Floats
    leaves: Floats
    """Weights of 1, the inputs and, if there are more, the inputs' products."""
    lines: Floats
    """For each tree, one linear model of all its samples."""
    shares: Floats
    origin: Floats
    """Inputs, then outputs. All else but the cuts is relative to it."""
    low: Floats
    """With `high`, the range in which leaves are believed."""
    high: Floats

    @classmethod
    def of(cls, forest: FrozenForest) -> Trees:
        stored = forest.to_dict()
        if stored["format"] != 1 or set(stored) != _KEYS:
            raise InputError("this model's trees are of a kind that cannot be exported.")
        nodes = np.frombuffer(stored["nodes"], _NODE)
        leaves, lines, shares, origin, low, high = (
            np.frombuffer(stored[key]) for key in ("weights", "lines", "shares", "origin", "low", "high")
        )
        leaves, lines = leaves.reshape(-1, stored["width"]), lines.reshape(len(shares), -1)
        margin = _MARGIN * (high - low)
        return cls(
            nodes["axis"], nodes["next"], nodes["cut"], leaves, lines, shares, origin, low - margin, high + margin
        )
