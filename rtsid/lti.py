"""Sampled linear systems: their responses, and a low-order transfer function for people to read."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]

_BESIDE_A_POLE = 1e-7  # how far from a pole its residue is taken
_FREQUENCIES, _REWEIGHTINGS = 120, 12
_GOOD_FIT = 0.05  # the mean relative misfit of a transfer function that needs no higher order
_FADED = 0.05  # of the largest response: below this, the misfit counts in proportion to it and not to the response


class Linear(NamedTuple):
    """x[k + 1] = A x[k] + B u[k] and y[k] = C x[k] + D u[k], in differences from an operating point."""

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    dt: float

    def poles(self) -> Complexes:
        return np.linalg.eigvals(self.A).astype(complex)

    def transfer(self, z: complex) -> np.ndarray:
        """The transfer matrix at one point of the z-plane. At 1 it is the steady gain."""
        shifted = z * np.eye(len(self.A)) - self.A
        try:
            return self.C @ np.linalg.solve(shifted, self.B) + self.D
        except np.linalg.LinAlgError:  # z is a pole
            return self.C @ np.linalg.lstsq(shifted, self.B)[0] + self.D

    def frequency_response(self, hertz: ArrayLike) -> Complexes:
        """By frequency, output and input."""
        return np.array([self.transfer(z) for z in np.exp(2j * np.pi * np.asarray(hertz) * self.dt)])

    def step_response(self, count: int) -> Floats:
        """By sample, output and input."""
        state, outputs = np.zeros_like(self.B), []
        for _ in range(count):
            outputs.append(self.C @ state + self.D)
            state = self.A @ state + self.B
        return np.array(outputs)

    def prominence(self, pole: complex, u_scale: Floats, horizon: int) -> float:
        """About what share of a step response of this length a mode makes up, in the output that shows it most.

        It is near 0 if a zero cancels the pole. No sample can then tell where that pole is.
        """
        if not self.B.any():
            return 1.0
        slow = 1 + 1 / horizon
        part, whole = (abs(self.transfer(z) * u_scale).max(axis=1) for z in (pole + _BESIDE_A_POLE, slow))
        return float(np.max(part * _BESIDE_A_POLE / abs(slow - pole) / (whole + 1e-300)))


def spectral_radius(A: Floats) -> float:
    return float(np.abs(np.linalg.eigvals(A)).max()) if np.isfinite(A).all() else math.inf


def within_radius(A: Floats, radius: float = 1.0) -> Floats:
    """With each pole that lies beyond this circle mirrored into it."""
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
    """The lowest order that fits well, with the fewest zeros; or else the best fit. `orders` leave out integrators."""
    s = (2j * np.pi * hertz).astype(complex)
    target = np.nan_to_num(response * np.exp(s * delay) * s**integrators, posinf=0, neginf=0)
    fits, scale = [], abs(target).max() or 1  # far from 1, a gain would drown the other unknowns
    for order in orders:
        for zeros in range(order + 1):
            numerator, denominator, misfit = _rational_fit(s, target / scale, zeros, order)
            denominator = np.append(denominator, np.zeros(integrators))
            fits.append(TransferFunction(scale * numerator, denominator, delay, misfit))
            if misfit < _GOOD_FIT:
                return fits[-1]
    return min(fits, key=lambda fit: fit.misfit)


def fitted_frequencies(dt: float, slowest_s: float) -> Floats:
    """From well below the slowest motion to a tenth of the sample rate, beyond which sampling shapes the response."""
    return np.geomspace(min(0.1 / (2 * math.pi * slowest_s), 0.003 / dt), 0.1 / dt, _FREQUENCIES).astype(float)


def _rational_fit(s: Complexes, target: Complexes, zeros: int, poles: int) -> tuple[Floats, Floats, float]:
    """Sanathanan and Koerner's reweighted least squares, with the denominator's constant term held at 1."""
    unit, size = abs(s).max(), abs(target) + (_FADED * abs(target).max() or 1)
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
