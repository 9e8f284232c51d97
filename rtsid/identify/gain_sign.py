"""The sign of a single loop's gain, as its controller shows it by pushing against what it reads.

A controller's inverse fits such samples as well as the rig does, or better, and has the other sign.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid.identify.feedback import examine_loop
from rtsid.identify.feedthrough import find_feedthrough
from rtsid.identify.pid_law import follows_a_pid
from rtsid.identify.samples import Samples, clear_of_limits
from rtsid.model.member import Floats

_INPUT_LAGS, _OUTPUT_LAGS, _LATEST_ANSWER = 12, 4, 2
_FEWEST_ROWS, _MOST_ROWS = 30, 4000
_ANSWERS = 0.1  # of a law's largest weight: the first lag with so much is the one at which the controller answers
_GRADED = 0.1  # of the rows, in which the input is at neither end of its range
_OPPOSED = 0.4  # of a reading's moves, against which the input moves
_LEFT_OVER = 0.2  # a rig's own response explains a fair part of its input's moves
_WHITE = 0.15  # a correlation of neighbouring rows
_SIGNIFICANT = 3.0  # standard errors
_STANDS_OUT = 1.2
_CLOSE = 0.6  # a correlation that shows a controller even where no law is found, as behind a coarse sensor


class Controller(NamedTuple):
    sign: float
    """Of the gain of the rig that it holds."""
    lag: int
    """The rows from a reading to the input that answers it."""


def find_controller(samples: Samples) -> Controller | None:
    rows = np.flatnonzero(samples.measured[:, 0])
    if len(rows) < _FEWEST_ROWS or find_feedthrough(samples).any():
        return None
    if len(surprises := _surprises(samples, rows)) < _FEWEST_ROWS:
        return None
    # Rows without a reading are closed up, which blurs a law, and may even feign one.
    weights, plain = examine_loop(_closed_up(samples, rows)).laws[0, :, 0], _correlations(surprises)
    lag = int(np.argmax(abs(weights) > _ANSWERS * abs(weights).max()))
    if weights.any() and lag <= _LATEST_ANSWER:
        ranks = surprises.argsort(axis=0).argsort(axis=0)  # a step of the set-point is an outlier
        answer = float(np.sign(weights[lag]))
        shown = max(plain, _correlations(ranks - ranks.mean()), key=lambda each: answer * each[lag])
        # Smooth dither gives an answer echoes of either sign, so a late one must stand out.
        echo = abs(np.delete(shown, lag)).max() if lag else 0
        if answer * shown[lag] > max(_SIGNIFICANT / np.sqrt(len(surprises)), _STANDS_OUT * echo):
            return Controller(-answer, lag)
    lag = int(np.argmax(abs(plain[:2])))
    # In a relay's log, such a match comes from rows that show the input which acted before them.
    if abs(plain[lag]) > _CLOSE and clear_of_limits(samples.u[:, 0], 0).mean() > _GRADED:
        return Controller(-float(np.sign(plain[lag])), lag)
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
    opposed = np.mean(rises[rises != 0] * moves[rises != 0] < 0) > _OPPOSED and rises @ moves < 0
    y_white, u_white = (abs(np.diff(each[:, 0]).var() / (2 * each.var()) - 1) < _WHITE for each in (y, u))
    shifted = Samples(y, samples.measured[1:], u, samples.starts[:1], ())
    return bool(opposed and (y_white or not u_white) and follows_a_pid(shifted, 0, 0, _LEFT_OVER))


def _closed_up(samples: Samples, rows: np.ndarray) -> Samples:
    starts = np.flatnonzero(np.diff(samples.firsts[rows], prepend=-1))
    return Samples(samples.y[rows], samples.measured[rows], samples.u[rows], starts, ())


def _surprises(samples: Samples, rows: np.ndarray) -> Floats:
    """What the past does not foretell: of each reading, and of the input in its row and in the next few."""
    lags = int(np.clip(len(rows) // 25, 2, _INPUT_LAGS))
    places = np.arange(_OUTPUT_LAGS, np.searchsorted(rows, len(samples) - _LATEST_ANSWER))
    oldest = np.minimum(rows[places - _OUTPUT_LAGS], rows[places] - lags)
    places = places[oldest >= samples.firsts[rows[places] + _LATEST_ANSWER]][:: 1 + len(rows) // _MOST_ROWS, None]
    y, u = samples.offsets[rows, 0] / samples.deviation, samples.delayed_inputs((0,))[:, 0]
    past = [np.ones(places.shape), y[places - np.arange(1, _OUTPUT_LAGS + 1)], u[rows[places] - np.arange(1, lags + 1)]]
    inputs = u[rows[places] + np.arange(_LATEST_ANSWER + 1)]
    known, targets = np.hstack(past), np.hstack([y[places], inputs])
    return targets - known @ np.linalg.lstsq(known, targets, rcond=1e-9)[0]


def _correlations(surprises: Floats) -> Floats:
    """Of a reading with each input, less what the inputs before that one explain of both."""
    parts = np.linalg.qr(np.roll(surprises, -1, axis=1)).R
    shares = parts[:, -1] * np.sign(parts.diagonal())
    return (shares / (np.sqrt(np.cumsum(shares[::-1] ** 2)[::-1]) + 1e-300))[:-1]
