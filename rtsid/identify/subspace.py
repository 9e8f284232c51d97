"""Subspace identification: linear state-space models of any order without iteration, as starts for a fit.

The states are the combinations of past samples that best predict the future outputs, once the future inputs are allowed
for: N4SID (Van Overschee and De Moor), or with the future whitened, canonical variate analysis (CVA, Larimore).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rtsid.arrays import Flags, Floats
from rtsid.identify.budget import subspace_cost
from rtsid.identify.cross_validation import GOLDEN
from rtsid.identify.samples import Samples
from rtsid.lti import within_radius

_RIDGE = 1e-7  # a band-limited input leaves the Gram matrix singular
_TINY = 1e-12  # keeps a state that nothing moves from making a matrix singular
_BLOCK_ROWS = 2000  # of the Hankel matrix, held in memory at a time
_LEAST_RATE = 0.01  # of `Realization.rates`


class Realization(NamedTuple):
    """A linear model in innovations form, in scaled signals, with states of deviation 1.

    Unlike `lti.Linear`, it has offsets and a Kalman gain, and is laid out as the weights of a `LatentModel`.
    """

    linear: Floats
    """Rows for the next states and then the outputs; columns for 1, the states and the inputs."""
    gain: Floats
    """(states, outputs): the Kalman gain."""
    rates: Floats
    """Each state's usual change in a sample."""

    @property
    def order(self) -> int:
        return len(self.gain)

    def transformed(self, project: Floats, restore: Floats) -> Realization:
        """The model in new states `project @ x`, from which `restore` gives back the old, or what is kept of them."""
        n = self.order
        rows = np.vstack([project @ self.linear[:n], self.linear[n:]])
        linear = np.hstack([rows[:, :1], rows[:, 1 : 1 + n] @ restore, rows[:, 1 + n :]])
        shares = project**2 / (np.sum(project**2, axis=1, keepdims=True) + 1e-300)
        return Realization(linear, project @ self.gain, np.sqrt(shares @ self.rates**2))

    def stabilized(self) -> Realization:
        """The model with its unstable poles reflected into the unit circle."""
        n, linear = self.order, self.linear.copy()
        linear[:n, 1 : 1 + n] = within_radius(linear[:n, 1 : 1 + n])
        return self._replace(linear=linear)

    def balanced(self, states: Floats, horizon: int) -> tuple[Floats, Floats]:
        """Arguments for `transformed` that put first what the inputs move and the outputs show (Moore's balancing).

        The (rows, states) of a free run stand in for the controllability Gramian, so hum and drift, which no input
        drives, come last.
        """
        n = self.order
        A, C = self.linear[:n, 1 : 1 + n], self.linear[n:, 1 : 1 + n]
        observability = C.T @ C
        for _ in range(horizon.bit_length()):
            observability, A = observability + A.T @ observability @ A, A @ A
        root = np.linalg.cholesky(states.T @ states / len(states) + 1e-9 * np.eye(n))
        restore = root @ np.linalg.eigh(root.T @ observability @ root)[1][:, ::-1]
        return np.linalg.inv(restore), restore

    def modal(self) -> tuple[Realization, Flags]:
        """The real modal form, with A in blocks of two states; and where those blocks are.

        A fit of it has 2 n weights there, not n².
        """
        n = self.order
        poles, vectors = np.linalg.eig(self.linear[:n, 1 : 1 + n])
        pairs, reals = vectors[:, poles.imag > 0], vectors[:, poles.imag == 0].real
        restore = np.hstack([np.stack([pairs.real, pairs.imag], axis=2).reshape(n, -1), reals])
        restore[:, n - reals.shape[1] :] = reals[:, np.argsort(poles[poles.imag == 0].real)]
        project = np.linalg.pinv(restore)
        sizes, blocks = np.linalg.norm(project, axis=1) + 1e-300, np.arange(n) // 2
        return self.transformed(project / sizes[:, None], restore * sizes), blocks[:, None] == blocks


class Subspace:
    """The Gram matrix of the block Hankel matrix of `past` rows before each sample and as many from it on.

    It serves every order. If `differenced`, it is of the signals' changes from row to row, which obey the same linear
    equations as their levels and have no drift in them. `work` is what it cost, in seconds.
    """

    def __init__(
        self, samples: Samples, delays: tuple[int, ...], past: int, most_rows: int, differenced: bool = False
    ) -> None:
        scaling = samples.scaling
        signals = np.hstack([samples.delayed_inputs(delays), (samples.y - scaling.y_centre) / scaling.y_scale])
        if differenced:
            signals = np.diff(signals, axis=0, prepend=signals[:1]) * (samples.ages > 0)[:, None]
        self.nu, self.ny, self.past = len(delays), samples.y.shape[1], past
        width = 2 * past * signals.shape[1]
        rows = np.flatnonzero(samples.ages >= 2 * past - 1) - (2 * past - 1)
        rows = rows[np.arange(len(rows)) * GOLDEN % 1 < most_rows / len(rows)]
        hankel, self._gram = sliding_window_view(signals.ravel(), width)[:: signals.shape[1]], np.zeros((width, width))
        self._mean = np.zeros(width)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = hankel[rows[start : start + _BLOCK_ROWS]]
            self._gram += block.T @ block / len(rows)
            self._mean += block.sum(axis=0) / len(rows)
        self._gram += _RIDGE * np.eye(width) - np.outer(self._mean, self._mean)
        self.work = subspace_cost(len(rows), width)
        self.bases = self._bases()

    def _bases(self) -> list[Floats]:
        """For N4SID and for CVA: a matrix whose rows each make a state of the past samples, the best first."""
        gram, split = self._gram, len(self._gram) // 2
        future = np.arange(split, 2 * split).reshape(self.past, -1)
        inputs, both = future[:, : self.nu].ravel(), np.append(np.arange(split), future[:, self.nu :])
        cross = gram[np.ix_(inputs, both)]
        gram = gram[np.ix_(both, both)] - cross.T @ np.linalg.solve(gram[np.ix_(inputs, inputs)], cross)
        predictor = np.linalg.solve(gram[:split, :split], gram[:split, split:])
        explained, total = gram[split:, :split] @ predictor, gram[split:, split:]
        weightings = np.eye(len(total)), np.linalg.inv(np.linalg.cholesky(total + _RIDGE * np.eye(len(total))))
        return [(predictor @ each.T @ np.linalg.eigh(each @ explained @ each.T)[1][:, ::-1]).T for each in weightings]

    def realize(self, basis: Floats, feedthrough: Flags) -> Realization:
        """The model whose states these rows of a basis make, by least squares."""
        n, nu, ny, split = len(basis), self.nu, self.ny, basis.shape[1]
        now, following = np.zeros((2, n, len(self._gram)))
        now[:, :split] = following[:, nu + ny : split + nu + ny] = basis
        # White states, the slowest first.
        covariance = now @ self._gram @ now.T
        whiten = np.linalg.inv(np.linalg.cholesky(covariance + _TINY * np.diag(np.diag(covariance) + 1e-30)))
        change = whiten @ (following - now)
        rates, turn = np.linalg.eigh(change @ self._gram @ change.T)
        now, following = turn.T @ whiten @ now, turn.T @ whiten @ following
        picks = np.vstack([now, np.eye(nu + ny, len(self._gram), split), following])
        gram, mean = picks @ self._gram @ picks.T + _TINY * np.eye(len(picks)), picks @ self._mean
        mean[-n:], mean[:n] = mean[-n:] - mean[:n], 0
        m, seen = n + nu, np.flatnonzero(np.append(np.ones(n, bool), feedthrough))
        outputs = np.zeros((ny, m))
        outputs[:, seen] = np.linalg.solve(gram[np.ix_(seen, seen)], gram[seen, m : m + ny]).T
        innovate = np.eye(m + ny)
        innovate[m:, :m] = -outputs
        moments = innovate @ gram[: m + ny, : m + ny] @ innovate.T
        states = np.linalg.solve(moments, innovate @ gram[: m + ny, m + ny :]).T
        linear = np.vstack([states[:, :m], outputs])
        offsets = np.append(mean[-n:], mean[m : m + ny]) - linear @ mean[:m]
        return Realization(
            np.column_stack([offsets, linear]), states[:, m:], np.sqrt(np.clip(rates, _LEAST_RATE**2, 1))
        )
