"""A member's linear equations about an operating point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from rtsid.identify.member import Floats, Member


class Linear(NamedTuple):
    """x[k + 1] = A x[k] + B u[k] and y[k] = C x[k] + D u[k], in differences from the operating point.

    The state is the outputs at k, k - 1 and so on, and then each input in turn at k - 1, k - 2 and so on.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    dt: float


def linearize(member: Member, y: Floats, u: Floats, dt: float, span: float, weights: Floats | None = None) -> Linear:
    by_output, by_input = slopes(member, y, u, span, weights)
    shape, ny, nu = member.shape, len(y), len(u)
    kept = [delay + shape.taps - 1 for delay in shape.delays]
    lagged = shape.lags * ny
    size = lagged + sum(kept)
    A, B = np.zeros((size, size)), np.zeros((size, nu))
    A[:ny, :lagged], B[:ny] = by_output.transpose(1, 0, 2).reshape(ny, lagged), by_input[0]
    A[ny:lagged, : lagged - ny] = np.eye(lagged - ny)
    at = lagged
    for i, count in enumerate(kept):
        if count:
            A[:ny, at : at + count], B[at, i] = by_input[1 : count + 1, :, i].T, 1
            A[at : at + count, at : at + count] = np.eye(count, k=-1)
        at += count
    return Linear(A, B, np.eye(ny, size), np.zeros((ny, nu)), dt)


def slopes(member: Member, y: Floats, u: Floats, span: float, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The next outputs' slopes by past outputs, (lag, output, output), and by past inputs, (lag, output, input).

    They are secants over `span` deviations to each side: of the level, of each increment and of each input.
    """
    shape, scaling, ny, nu = member.shape, member.scaling, len(y), len(u)
    if member.forest is not None:
        span = max(span, 0.5)  # or it would see one leaf
    rows, n_y = shape.history, shape.lags * ny
    y_nudge = span * scaling.y_scale * np.vstack([np.ones(ny), np.tile(scaling.y_step, (shape.lags - 1, 1))])
    u_nudge = span * scaling.u_scale
    count = n_y + rows * nu
    dy, du = np.zeros((count, rows, ny)), np.zeros((count, rows, nu))
    for lag, i in np.ndindex(shape.lags, ny):
        dy[lag * ny + i, : rows - lag, i] = y_nudge[lag, i]  # this lag and all older ones
    du[n_y:] = np.eye(rows * nu).reshape(rows * nu, rows, nu)[:, ::-1] * u_nudge
    firsts = rows * np.arange(2 * count)
    windows = firsts[:, None] + np.array([0, rows, rows, rows, rows + 1])
    ys, us = np.vstack([y + dy, y - dy]).reshape(-1, ny), np.vstack([u + du, u - du]).reshape(len(firsts) * rows, nu)
    above, below = member.predict(ys, us, windows, 2 * count, weights).reshape(2, count, ny)
    change = (above - below) / 2
    tails = change[:n_y].reshape(shape.lags, ny, ny) / y_nudge[:, :, None]
    by_output = -np.diff(tails, axis=0, append=0)
    by_input = change[n_y:].reshape(rows, nu, ny) / u_nudge[:, None]
    return by_output.transpose(0, 2, 1), by_input.transpose(0, 2, 1)


def transfer(by_output: Floats, by_input: Floats, z: complex) -> np.ndarray:
    """The transfer matrix, which at 1 is the steady gain."""
    powers = z ** -(1.0 + np.arange(len(by_input)))
    left = np.eye(by_output.shape[1]) - np.tensordot(powers[: len(by_output)], by_output, 1)
    return np.linalg.lstsq(left, np.tensordot(powers, by_input, 1), rcond=1e-300)[0]


def poles(by_output: Floats) -> np.ndarray:
    lags, ny, _ = by_output.shape
    companion = np.eye(lags * ny, k=-ny)
    companion[:ny] = by_output.transpose(1, 0, 2).reshape(ny, -1)
    return np.linalg.eigvals(companion).astype(complex)


def prominence(by_output: Floats, by_input: Floats, u_scale: Floats, pole: complex, horizon: int) -> float:
    """About what share of a step response of this length a mode makes up, in the output that shows it most.

    It is near 0 if a zero cancels the pole. No sample can then tell where that pole is.
    """
    if not by_input.any():
        return 1.0
    slow, nudge = 1 + 1 / horizon, 1e-7
    part, whole = (abs(transfer(by_output, by_input, z) * u_scale).max(axis=1) for z in (pole + nudge, slow))
    return float(np.max(part * nudge / abs(slow - pole) / (whole + 1e-300)))
