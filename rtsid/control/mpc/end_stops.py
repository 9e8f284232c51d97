"""Leaves out of a log the rows in which a rig lay on an end stop.

Its commands did nothing there, which a fit would take for a deadband, or for a gain that fades away. A motor at a
standstill is such a case, and so is an arm that gravity holds down.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from rtsid.arrays import Flags, Floats

_SHORTEST_STAY = 8  # rows on the stop. A rig that only touches it loses none
_LEAD_ROWS = 4  # that are kept before it leaves, for a filter to start in
_FEWEST_LEFT = 40  # rows, or else all are kept


def off_the_stop(rows: Floats, rests: dict[int, tuple[float, float]]) -> Flags:
    """Which rows to keep. `rests` has where each tracked output lay at the start, and the tolerance of its reading.

    That place counts as a stop if the output has only ever been on one side of it.
    """
    lying = np.ones(len(rows), bool)
    for i, (rest, tolerance) in rests.items():
        reaches = np.nanmax(rows[:, i]) - rest, rest - np.nanmin(rows[:, i])
        lying &= (np.abs(rows[:, i] - rest) <= tolerance) & (min(reaches) <= 2 * tolerance)
    lying = ndimage.binary_opening(lying, np.ones(_SHORTEST_STAY))
    kept = ~(lying & np.r_[lying[_LEAD_ROWS:], np.ones(_LEAD_ROWS, bool)])
    return kept if kept.sum() >= _FEWEST_LEFT else np.ones(len(rows), bool)


def select_rows(kept: Flags, rows: Floats, starts: Sequence[int]) -> tuple[Floats, list[int]]:
    """The kept rows, and the starts of their unbroken runs."""
    begins = np.isin(np.arange(len(rows)), starts) | ~np.r_[False, kept[:-1]]
    return rows[kept], np.flatnonzero(begins[kept]).tolist()
