"""Linear time-invariant systems in discrete time: poles, responses, and a low-order transfer function to read."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtsid.arrays import Complexes, Floats

ALTERNATING_ANGLE = 2.5  # radians a sample: a pole that turns by more only alternates, and may be an alias
_RESIDUE_OFFSET = 1e-7  # how far from a pole the transfer matrix is evaluated to find its residue

# A transfer function is fitted from well below the slowest pole up to where sampling begins to shape the response.
_FREQUENCIES = 120
_BELOW_SLOWEST_POLE = 0.1  # the lowest frequency, over that pole's
_MOST_LOWEST_FREQUENCY = 0.003  # over the sample rate
_HIGHEST_FREQUENCY = 0.1  # over the sample rate
_REWEIGHTINGS = 12
_GOOD_FIT = 0.05  # the mean relative misfit of a transfer function that needs no higher order
_SMALL_RESPONSE = 0.05  # of the peak. It is added to each misfit's denominator, so that the roll-off counts less


class Linear(NamedTuple):
    """A state-space system: x[k + 1] = A x[k] + B u[k] and y[k] = C x[k] + D u[k], with `dt` in seconds.

    The signals are differences from an operating point.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    dt: float

    def poles(self) -> Complexes:
        return np.linalg.eigvals(self.A).astype(complex)

    def transfer(self, z: complex) -> np.ndarray:
        """The (outputs, inputs) transfer matrix at one point of the z-plane. At 1 it is the steady gain."""
        shifted = z * np.eye(len(self.A)) - self.A
        try:
            return self.C @ np.linalg.solve(shifted, self.B) + self.D
        except np.linalg.LinAlgError:  # z is a pole
            return self.C @ np.linalg.lstsq(shifted, self.B)[0] + self.D

    def frequency_response(self, hertz: ArrayLike) -> Complexes:
        """Returns (frequencies, outputs, inputs)."""
        return np.array([self.transfer(z) for z in np.exp(2j * np.pi * np.asarray(hertz) * self.dt)])

    def step_response(self, count: int) -> Floats:
        """The response to a unit step of each input. Returns (samples, outputs, inputs)."""
        state, outputs = np.zeros_like(self.B), []
        for _ in range(count):
            outputs.append(self.C @ state + self.D)
            state = self.A @ state + self.B
        return np.array(outputs)

    def prominence(self, pole: complex, u_scale: Floats, horizon: int) -> float:
        """About what share of a step response of `horizon` samples is this mode's, in the output that shows it most.

        It is near 0 if a zero cancels the pole, and no sample can then tell where that pole is. `u_scale` is each
        input's usual size.
        """
        if not self.B.any():
            return 1.0
        slow = 1 + 1 / horizon
        part, whole = (abs(self.transfer(z) * u_scale).max(axis=1) for z in (pole + _RESIDUE_OFFSET, slow))
        return float(np.max(part * _RESIDUE_OFFSET / abs(slow - pole) / (whole + 1e-300)))


def spectral_radius(A: Floats) -> float:
    """The largest modulus of a pole. It is infinite if A is not finite."""
    return float(np.abs(np.linalg.eigvals(A)).max()) if np.isfinite(A).all() else math.inf


def rate_beyond_poles(radius: float, least: float) -> float:
    """A rate r, in a sample, for which z = 1 + r lies clear of every pole within this spectral radius.

    The transfer function there has the sign in which an input pushes in the end, even if the system has an integrator
    or is unstable, and so has no steady gain. `least` is the rate for a system that does not grow.
    """
    return max(2 * (radius - 1), least)


def within_radius(A: Floats, radius: float = 1.0) -> Floats:
    """A, with each pole that lies beyond this circle reflected into it."""
    if not radius < spectral_radius(A) < math.inf:
        return A
    poles, vectors = np.linalg.eig(A)
    return (vectors * (poles / np.maximum(np.abs(poles) / radius, 1) ** 2) @ np.linalg.pinv(vectors)).real


class TransferFunction(NamedTuple):
    """numerator(s) / denominator(s) · exp(-delay s), with the highest power first, as python-control takes them."""

    numerator: Floats
    denominator: Floats
    delay: float
    misfit: float
    """The mean relative distance from the frequency response that it was fitted to."""

    def __str__(self) -> str:
        delay = f" · exp(-{self.delay:.4g} s)" if self.delay else ""
        return f"{_polynomial(self.numerator)} / {_polynomial(self.denominator)}{delay}"


def fit_transfer_function(
    hertz: Floats, response: Complexes, delay: float, integrators: int, orders: range
) -> TransferFunction:
    """Fits a frequency response by the lowest order that fits well, with the fewest zeros; or else by the best.

    `delay` is in seconds. It and the `integrators` are taken as known, and `orders` do not count the latter.
    """
    s = (2j * np.pi * hertz).astype(complex)
    target = np.nan_to_num(response * np.exp(s * delay) * s**integrators, posinf=0, neginf=0)
    fits, scale = [], abs(target).max() or 1  # far from 1, a gain would drown the other unknowns
    for order in orders:
        for zeros in range(order + 1):
            numerator, denominator, misfit = _sanathanan_koerner(s, target / scale, zeros, order)
            denominator = np.append(denominator, np.zeros(integrators))
            fits.append(TransferFunction(scale * numerator, denominator, delay, misfit))
            if misfit < _GOOD_FIT:
                return fits[-1]
    return min(fits, key=lambda fit: fit.misfit)


def fitted_frequencies(dt: float, slowest_s: float) -> Floats:
    """The frequencies, in hertz, at which to fit a rig whose slowest time constant is `slowest_s`."""
    lowest = min(_BELOW_SLOWEST_POLE / (2 * math.pi * slowest_s), _MOST_LOWEST_FREQUENCY / dt)
    return np.geomspace(lowest, _HIGHEST_FREQUENCY / dt, _FREQUENCIES).astype(float)


def _sanathanan_koerner(s: Complexes, target: Complexes, zeros: int, poles: int) -> tuple[Floats, Floats, float]:
    """Fits a ratio of polynomials to `target` at the points `s`, by Sanathanan and Koerner's iteration.

    Each round of least squares is weighted by the last denominator, whose constant term is held at 1. Returns the
    numerator, the denominator and the misfit.
    """
    unit, size = abs(s).max(), abs(target) + (_SMALL_RESPONSE * abs(target).max() or 1)
    powers = (s / unit)[:, None] ** np.arange(poles + 1)
    design, below = np.hstack([powers[:, : zeros + 1], -target[:, None] * powers[:, 1:]]), np.ones(len(s))
    for _ in range(_REWEIGHTINGS):
        rows = np.column_stack([design, target]) / (size * abs(below))[:, None]
        rows = np.vstack([rows.real, rows.imag])
        found = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        numerator, denominator = found[: zeros + 1], np.append(1, found[zeros + 1 :])
        below = powers @ denominator
    misfit = np.mean(abs(powers[:, : zeros + 1] @ numerator / below - target) / size)
    numerator, denominator = ((each / unit ** np.arange(len(each)))[::-1] for each in (numerator, denominator))
    return numerator, denominator, float(misfit)


def _polynomial(coefficients: Floats) -> str:
    terms = []
    for power, value in reversed(list(enumerate(coefficients[::-1].tolist()))):
        letter = "" if power == 0 else "s" if power == 1 else f"s^{power}"
        if value:
            terms.append(letter if letter and value == 1 else f"{value:.4g} {letter}".rstrip())
    text = " + ".join(terms).replace("+ -", "- ") or "0"
    return f"({text})" if " " in text else text
