"""Leaves out of a log the rows in which a rig lay on its stop. Its commands did nothing there, which a fit would take
for a deadband, or for a gain that fades away: a motor at a standstill, or an arm that gravity holds down.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from rtsid.control.law import Matrix
from rtsid.model.member import Flags

_SHORTEST = 8  # rows on the stop. A rig that only touches it loses none
_LEAD = 4  # rows that stay before it leaves, for a filter to start in
_FEWEST_LEFT = 40


def off_the_stop(rows: Matrix, rests: dict[int, tuple[float, float]]) -> Flags:
    """Which rows to keep. `rests` has where each tracked output lay at the start, and the tolerance of its reading."""
    lying = np.ones(len(rows), bool)
    for i, (rest, tolerance) in rests.items():
        reaches = np.nanmax(rows[:, i]) - rest, rest - np.nanmin(rows[:, i])
        lying &= (np.abs(rows[:, i] - rest) <= tolerance) & (min(reaches) <= 2 * tolerance)
    lying = ndimage.binary_opening(lying, np.ones(_SHORTEST))
    kept = ~(lying & np.r_[lying[_LEAD:], np.ones(_LEAD, bool)])
    return kept if kept.sum() >= _FEWEST_LEFT else np.ones(len(rows), bool)


def only(kept: Flags, rows: Matrix, starts: Sequence[int]) -> tuple[Matrix, list[int]]:
    begins = np.isin(np.arange(len(rows)), starts) | ~np.r_[False, kept[:-1]]
    return rows[kept], np.flatnonzero(begins[kept]).tolist()
