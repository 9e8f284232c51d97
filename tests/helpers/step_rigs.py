"""Known rigs, logs of them as people make them, and an independent judge of gains."""

from typing import NamedTuple

import numpy as np
from scipy import signal


class Lags(NamedTuple):
    gain: float
    lags: tuple[float, ...]
    delay: float = 0.0
    integrators: int = 0

    def polynomials(self, dt):
        denominator = np.poly([-1 / lag for lag in self.lags] + [0] * self.integrators) * np.prod(self.lags)
        top, bottom, _ = signal.cont2discrete(([self.gain], denominator), dt)
        return np.append(np.zeros(round(self.delay / dt)), top[0]), bottom

    def respond(self, u, dt):
        return signal.lfilter(*self.polynomials(dt), u)

    def peak_sensitivity(self, answer):
        """Of the gains in `rtsid tune --json`, from the closed loop's polynomial. Infinite if that is unstable."""
        dt, gains = answer["sample_time_ms"] / 1000, answer["suggested"]["gains"]
        kp, ki, kd = np.array([gains["kp"], gains["ki"] * dt, gains["kd"] / dt]) * (-1 if answer["reverse"] else 1)
        top, bottom = self.polynomials(dt)
        open_poles = np.convolve(bottom, [1, -1])
        closed = np.polynomial.polynomial.polyadd(open_poles, np.convolve(top, [kp + ki + kd, -kp - 2 * kd, kd]))
        if abs(np.roots(closed)).max() >= 1:
            return np.inf
        return abs(signal.freqz(open_poles, closed, np.geomspace(1e-4, np.pi, 1000))[1]).max()

    def simc_ki(self, dt):
        """Skogestad's PI, by his half rule."""
        slow, fast = (*sorted(self.lags, reverse=True), 0)[:2]
        dead, lag = self.delay + (fast + dt) / 2, slow + fast / 2
        return lag / (2 * dead * abs(self.gain) * min(lag, 8 * dead))


def noisy(y, deviation, quantum=0.0, seed=0):
    y = y + np.random.default_rng(seed).normal(0, deviation, len(y))
    return np.round(y / quantum) * quantum if quantum else y


def pulse(rows, start, stop=None, level=1.0):
    return level * ((np.arange(rows) >= start) & (np.arange(rows) < (stop or rows)))


def thermostat(rig, dt, rows, low, high):
    """The input of an on-off control between two levels of the output."""
    u, polynomials = np.zeros(rows), rig.polynomials(dt)
    for k in range(10, rows):
        y = signal.lfilter(*polynomials, u[: k + 1])[-1]
        u[k] = 1 if y < low else 0 if y > high else u[k - 1]
    return u
