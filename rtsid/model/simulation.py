"""Free runs from measured rows, and the band in which the readings will lie."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.model.evidence import Evidence, band_ends
from rtsid.model.member import LearnedDynamics
from rtsid.model.response import jackknife_margin, jackknife_members

UNFENCED = 1e300  # a blend's fence where it has none
FALLBACK_SHARE = 1e-30  # so small that the fallback counts only once no other member is left
_WIDEST_BAND = 1e300  # keeps the band of a run that diverges finite
_MOST_FILTERED = 2000  # rows: a filter has forgotten anything older


class Band(NamedTuple):
    """Each has a row for each sample. 95% of the readings lie between `low` and `high`."""

    mean: Floats
    low: Floats
    high: Floats


def filtered(member: LearnedDynamics, u: Floats, past: Floats, lags: int = 0) -> tuple[Floats, Floats]:
    """The Kalman filter's state at the last row of `past`, and its covariance.

    A `past` of up to `lags` rows is taken as exact, as files of version 1 expect.
    """
    past = past.copy()
    for i in member.scaling.angles:
        known = ~np.isnan(past[:, i])
        past[known, i] = np.unwrap(past[known, i])
    return member.state_space.filter(past, u, len(past) if len(past) <= lags else len(past) - _MOST_FILTERED)


def free_run(member: LearnedDynamics, u: Floats, past: Floats, lags: int = 0) -> Floats:
    """Simulates the (rows, outputs) that follow `past`, with angles unwrapped."""
    return member.state_space.simulate(filtered(member, u, past, lags)[0], u[len(past) - 1 :])[1:]


def half_widths(member: LearnedDynamics, evidence: Evidence, u: Floats, past: Floats) -> Floats:
    """Half the width of the 95% prediction band, as (rows, outputs), for the rows that follow `past`.

    The held-out errors give it as far ahead as they reach. Beyond, it grows as the filter's variance does. The
    jackknife's uncertainty of the weights comes on top, and widens the band on new ground and behind an integrator.
    """
    ahead, ends = np.arange(1, len(u) - len(past) + 1), band_ends(evidence.horizon)
    middles = np.log((np.append(1, ends[:-1] + 1) + ends) / 2)
    widths = np.column_stack([np.interp(np.log(ahead), middles, column) for column in evidence.margins[0].T])
    state, covariance = filtered(member, u, past)
    variances = member.state_space.variances(state, covariance, u[len(past) - 1 :])[1:]
    if len(ahead) > (last := int(np.exp(middles[-1]))):
        widths[last:] *= np.sqrt(np.fmax(variances[last:] / (variances[last] + 1e-300), 1))
    others = [free_run(each, u, past) for each in jackknife_members(member, evidence.jackknife_weights)]
    return np.fmin(np.hypot(widths, jackknife_margin(np.array(others))), _WIDEST_BAND)


@dataclass(frozen=True, eq=False)
class Blend:
    """The weighted mean of several members' free runs, which is what a file of version 1 may hold."""

    members: tuple[LearnedDynamics, ...]
    shares: Floats
    """Of each member in each output."""
    fences: Floats
    """For each member, a row of least and a row of greatest outputs. A run that passes them goes on without it."""

    def free_run(self, fallback: LearnedDynamics, u: Floats, past: Floats) -> Floats:
        """The blend's rows after `past`. `fallback` takes over once every member has passed its fences."""
        lags = max(member.window for member in self.members)
        paths, shares = np.array([free_run(member, u, past, lags) for member in self.members]), self.shares[:, None]
        if (astray := (paths < self.fences[:, None, 0]) | (paths > self.fences[:, None, 1])).any():
            shares = shares * ~np.logical_or.accumulate(astray.any(axis=2, keepdims=True), axis=1)
            shares = np.concatenate([shares, np.full_like(shares[:1], FALLBACK_SHARE)])
            paths = np.concatenate([paths, free_run(fallback, u, past, lags)[None]])
            shares /= shares.sum(axis=0)
        return (shares * paths).sum(axis=0)
