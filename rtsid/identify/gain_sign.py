"""The sign of a single loop's gain, as its controller shows it by pushing against what it reads.

A controller's inverse fits such samples as well as the rig does, or better, and has the other sign.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.feedback import examine_loop
from rtsid.identify.feedthrough import find_feedthrough
from rtsid.identify.pid_law import follows_a_pid
from rtsid.identify.samples import Samples, clear_of_limits

_INPUT_LAGS = 12
_OUTPUT_LAGS = 4
_ROWS_A_LAG = 25
_FEWEST_ROWS = 30
_MOST_ROWS = 4000

_LATEST_ANSWER = 2  # rows from a reading to the input that answers it
_ANSWERING_WEIGHT = 0.1  # of a law's largest: the first lag with so much is the one at which the controller answers
_SIGNIFICANT = 3.0  # standard errors of a correlation
_OVER_ECHOES = 1.2  # a late answer's correlation, over that at any other lag
_PLAIN_CORRELATION = 0.6  # it shows a controller even where no law is found, as behind a coarse sensor
_LEAST_GRADED_ROWS = 0.1  # the share in which the input is at neither end of its range, as a relay's never is

# For a log whose columns are a row out of step:
_LEAST_OPPOSED_MOVES = 0.4  # the share of a reading's moves against which the input moves
_MOST_LEFT_BY_A_PID = 0.2  # stricter than usual, since a rig's own response explains a fair part of its input's moves
_WHITE_CORRELATION = 0.15  # of neighbouring rows: a signal with less is white


class ControllerSign(NamedTuple):
    """What a controller that was found in a log shows of its rig."""

    sign: float
    """The sign of the rig's gain, given that the feedback is negative."""
    lag: int
    """The rows from a reading to the input that answers it."""


def find_controller(samples: Samples) -> ControllerSign | None:
    """Finds a controller in the samples of one loop, by how its input answers the reading's innovations."""
    rows = np.flatnonzero(samples.measured[:, 0])
    if len(rows) < _FEWEST_ROWS or find_feedthrough(samples).any():
        return None
    if len(innovations := _innovations(samples, rows)) < _FEWEST_ROWS:
        return None
    # Rows without a reading are closed up, which blurs a law, and may even feign one.
    weights, plain = examine_loop(_closed_up(samples, rows)).laws[0, :, 0], _partial_correlations(innovations)
    lag = int(np.argmax(abs(weights) > _ANSWERING_WEIGHT * abs(weights).max()))
    if weights.any() and lag <= _LATEST_ANSWER:
        ranks = innovations.argsort(axis=0).argsort(axis=0)  # a step of the set-point is an outlier
        answer = float(np.sign(weights[lag]))
        shown = max(plain, _partial_correlations(ranks - ranks.mean()), key=lambda each: answer * each[lag])
        # Smooth dither gives an answer echoes of either sign, so a late one must stand out.
        echo = abs(np.delete(shown, lag)).max() if lag else 0
        if answer * shown[lag] > max(_SIGNIFICANT / np.sqrt(len(innovations)), _OVER_ECHOES * echo):
            return ControllerSign(-answer, lag)
    lag = int(np.argmax(abs(plain[:2])))
    # In a relay's log, such a match comes from rows that show the input which acted before them.
    if abs(plain[lag]) > _PLAIN_CORRELATION and clear_of_limits(samples.u[:, 0], 0).mean() > _LEAST_GRADED_ROWS:
        return ControllerSign(-float(np.sign(plain[lag])), lag)
    return None


def answers_the_next_reading(samples: Samples) -> bool:
    """Whether each row's input is what a PID computes from the next row's reading, so that a log is out of step.

    A rig with one lag and no noise obeys such a law too. So the input must keep moving against the reading, as the
    usual controller's does, and must not be white noise beside a smooth reading.
    """
    y, u = samples.y[1:], samples.u[:-1]
    if len(y) < _FEWEST_ROWS or not np.ptp(y) or not np.ptp(u):
        return False
    rises, moves = np.diff(y[:, 0]), np.diff(u[:, 0])
    opposed = np.mean(rises[rises != 0] * moves[rises != 0] < 0) > _LEAST_OPPOSED_MOVES and rises @ moves < 0
    y_white, u_white = (abs(np.diff(each[:, 0]).var() / (2 * each.var()) - 1) < _WHITE_CORRELATION for each in (y, u))
    shifted = Samples(y, samples.measured[1:], u, samples.starts[:1], ())
    return bool(opposed and (y_white or not u_white) and follows_a_pid(shifted, 0, 0, _MOST_LEFT_BY_A_PID))


def _closed_up(samples: Samples, rows: np.ndarray) -> Samples:
    """Only these rows, as if they followed one another."""
    starts = np.flatnonzero(np.diff(samples.firsts[rows], prepend=-1))
    return Samples(samples.y[rows], samples.measured[rows], samples.u[rows], starts, ())


def _innovations(samples: Samples, rows: np.ndarray) -> Floats:
    """What the past does not predict, as (rows, 4): of each reading, and of the input in its row and the next two."""
    lags = int(np.clip(len(rows) // _ROWS_A_LAG, 2, _INPUT_LAGS))
    places = np.arange(_OUTPUT_LAGS, np.searchsorted(rows, len(samples) - _LATEST_ANSWER))
    oldest = np.minimum(rows[places - _OUTPUT_LAGS], rows[places] - lags)
    places = places[oldest >= samples.firsts[rows[places] + _LATEST_ANSWER]][:: 1 + len(rows) // _MOST_ROWS, None]
    y, u = samples.offsets[rows, 0] / samples.deviation, samples.delayed_inputs((0,))[:, 0]
    past = [np.ones(places.shape), y[places - np.arange(1, _OUTPUT_LAGS + 1)], u[rows[places] - np.arange(1, lags + 1)]]
    inputs = u[rows[places] + np.arange(_LATEST_ANSWER + 1)]
    known, targets = np.hstack(past), np.hstack([y[places], inputs])
    return targets - known @ np.linalg.lstsq(known, targets, rcond=1e-9)[0]


def _partial_correlations(innovations: Floats) -> Floats:
    """The correlation of the reading with each input, less what the inputs before that one explain of both."""
    parts = np.linalg.qr(np.roll(innovations, -1, axis=1)).R
    shares = parts[:, -1] * np.sign(parts.diagonal())
    return (shares / (np.sqrt(np.cumsum(shares[::-1] ** 2)[::-1]) + 1e-300))[:-1]
