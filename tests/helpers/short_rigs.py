"""Short recordings of many kinds of simulated rig, the batch ARX model that an engineer would fit, and a score."""

from typing import NamedTuple

import numpy as np
from scipy import signal

import rtsid

WARM_UP = 50


class Recording(NamedTuple):
    """Lists of (u, y) runs."""

    train: list
    test: list
    horizon: int


def steps(random, n, hold, low=-1.0, high=1.0):
    return random.uniform(low, high, n)[np.cumsum(random.random(n) < 1 / hold) % n]


def binary(random, n, hold):
    return (-1.0) ** np.cumsum(random.random(n) < 1 / hold)


def smooth(random, n, cutoff, order=2):
    """Noise of deviation 1 below a share of the Nyquist frequency."""
    noise = signal.lfilter(*signal.butter(order, cutoff), random.standard_normal(n + 500))[500:]
    return noise / noise.std()


def respond(u, denominator, delay=0, numerator=None):
    """Through a continuous system of gain 1, with time in samples."""
    b, a, _ = signal.cont2discrete((numerator or denominator[-1:], denominator), 1.0)
    return signal.lfilter(np.r_[np.zeros(delay), b.ravel()], a, u)


def ringing(period, damping):
    omega = 2 * np.pi / period
    return np.array([1, 2 * damping * omega, omega**2])


def white(random, n, deviation):
    return deviation * random.standard_normal(n)


def linear(random, n):
    u = steps(random, n, 5)
    return u, respond(u, np.polymul(ringing(14, 0.25), [6, 1])) + white(random, n, 0.04)


def equation_noise(random, n):
    """ARX is the true model here, so it can only be matched."""
    u = steps(random, n, 4)
    return u, signal.lfilter([0, 1], [1, -1.5, 0.7], 0.2 * u + white(random, n, 0.04))


def air_heater(random, n):
    u = binary(random, n, 6)
    return 5 + 1.5 * u, 4.8 + respond(u, [5, 5, 1], 2) + 0.03 * smooth(random, n, 0.03, 1) + white(random, n, 0.025)


def furnace(random, n):
    u = smooth(random, n, 0.12, 3)
    y = 53 - 3 * respond(u, [2, 3, 1], 2) + 0.7 * smooth(random, n, 0.1) + white(random, n, 0.05)
    return u, y.round(1)


def flexible_arm(random, n):
    phase = np.arange(n) % 170
    u = np.sin(0.1 * phase + 0.0065 * phase**2) + white(random, n, 0.02)
    modes = ((23, 0.02, 1), (7.3, 0.015, -0.6), (4.1, 0.02, 0.4), (3.0, 0.03, -0.3))
    y = sum(weight * respond(u, ringing(period, damping)) for period, damping, weight in modes)
    return u, y + 0.0005 * y**2 + white(random, n, 0.01)


def long_delay(random, n):
    u = steps(random, n, 12)
    return u, respond(u, [8, 1], 17) + white(random, n, 0.03)


def slow_heater(random, n):
    u = steps(random, n, 60, 0, 100)
    y = 21 + 0.6 * respond(u - 0.002 * u**2, [700, 75, 1]) + 0.5 * smooth(random, n, 0.004, 1) + white(random, n, 0.1)
    return u, np.round(y / 0.32) * 0.32


def drifting(random, n):
    u = steps(random, n, 8)
    return u, respond(u, [6, 1], 1) + np.cumsum(white(random, n, 0.015)) + white(random, n, 0.02)


def glitches(random, n):
    u = steps(random, n, 8)
    spikes = (random.random(n) < 0.01) * random.uniform(-4, 4, n) * (np.arange(n) < n - 2000)
    return u, respond(u, [12, 8, 1]) + white(random, n, 0.02) + spikes


def deadband(random, n):
    u = steps(random, n, 10, -255, 255)
    return u, 3 * respond(u - np.clip(u, -70, 70), [15, 8, 1], 2) + white(random, n, 8)


def saturating_drive(random, n):
    u = smooth(random, n, 0.15)
    return u, respond(np.clip(u, -0.9, 0.6), ringing(18, 0.3), 1) + white(random, n, 0.03)


def bent_sensor(random, n):
    u = steps(random, n, 6)
    z = respond(u, ringing(15, 0.3))
    return u, np.tanh(1.8 * z + 0.4) + white(random, n, 0.02)


def rectified(random, n):
    """A belt whose speed sensor knows no direction."""
    u = steps(random, n, 5, -1.5, 2.5)
    z = respond(u, np.polymul(ringing(11, 0.15), [5, 1]), 1)
    return u, respond(np.abs(np.roll(z, -1)), [0.7, 1]) + white(random, n, 0.03)


def rectified_both_ways(random, n):
    u = binary(random, n, 7)
    return u, np.abs(respond(u, np.polymul(ringing(9, 0.2), [4, 1]))) + white(random, n, 0.03)


def integrate(random, n, size, step, command, noise):
    """`step(state, u)` advances in place, `command(k, y)` is the input, and state[0] is measured."""
    state, u, y = [0.0] * size, np.empty(n), white(random, n, noise)
    for k in range(n):
        y[k] += state[0]
        u[k] = command(k, y)
        step(state, u[k])
    return u, y


def tanks(random, n, top=np.inf):
    pump, spill = np.clip(1 + 0.42 * smooth(random, n, 0.025, 4), 0, None), white(random, n, 0.02)

    def step(level, u):
        level[1] = max(level[1] + 0.05 * u - 0.05 * level[1] ** 0.5, 0)
        over, level[1] = max(level[1] - top, 0), min(level[1], top)
        level[0] = min(max(level[0] + 0.045 * (level[1] ** 0.5 - level[0] ** 0.5) + 0.5 * over, 0), top)

    u, y = integrate(random, n, 2, step, lambda k, _: pump[k] + spill[k], 0.008)
    return u - spill, y


def overflow(random, n):
    return tanks(random, n, top=1.45)


def exchanger(random, n):
    """The flow sets both the temperature and the time constant."""
    flow, steam = steps(random, n, 3, 0.1, 0.7), iter(0.4 * smooth(random, n, 0.02, 1))

    def step(state, u):
        state[1] += 0.12 * (10 + next(steam) - state[1]) - 0.6 * u * state[1]
        state[0] += 0.5 * (state[1] - state[0])

    u, y = integrate(random, n, 2, step, lambda k, _: flow[k], 0.04)
    return u, y + 90


def hydraulic(random, n):
    valve = steps(random, n, 25) + 0.1 * smooth(random, n, 0.2)

    def step(state, u):
        state[0] += 0.3 * (u * abs(1.2 - 0.4 * np.sign(u) * state[0]) ** 0.5 - state[1]) - 0.04 * abs(u) * state[0]
        state[1] += 0.25 * state[0] - 0.03 * state[1] - 0.03 * np.tanh(5 * state[1])

    return integrate(random, n, 2, step, lambda k, _: valve[k], 0.02)


def generator(random, n):
    """Switched on and off: it speeds up faster than it coasts."""
    switch = 2.5 + 2.5 * binary(random, n, 2)

    def step(state, u):
        state[1] += 0.09 * u * (1 - state[1]) - 0.12 * state[1]
        state[0] += 0.7 * (6000 * state[1] - state[0])

    return integrate(random, n, 2, step, lambda k, _: switch[k], 25)


def stiff_spring(random, n):
    force = 0.7 * smooth(random, n, 0.25, 4)

    def step(state, u):
        for _ in range(5):
            state[1] += 0.12 * (u - 0.15 * state[1] - state[0] - 0.25 * state[0] ** 3)
            state[0] += 0.12 * state[1]

    return integrate(random, n, 2, step, lambda k, _: force[k], 0.01)


def backlash(random, n):
    u = smooth(random, n, 0.1)

    def step(state, u):
        state[1] = min(max(state[1], u - 0.3), u + 0.3)
        state[0] += 0.25 * (state[1] - state[0])

    return integrate(random, n, 2, step, lambda k, _: u[k], 0.02)


def _steer(random, n, hold, proportional, derivative, dither):
    goal, extra = steps(random, n, hold), white(random, n, dither)
    return lambda k, y: (
        np.clip(proportional * (goal[k] - y[k]) - derivative * (y[k] - y[max(k - 1, 0)]), -2, 2) + extra[k]
    )


def servo(random, n):
    """Position under its own controller, with dry friction."""

    def step(state, u):
        for _ in range(4):
            state[1] += 0.005 * (7 * u - 2.5 * state[1] - 1.3 * np.tanh(state[1] / 0.03))
            state[0] += 0.005 * state[1]

    return integrate(random, n, 2, step, _steer(random, n, 60, 2.5, 20, 0.05), 0.001)


def ball(random, n):
    """Two integrators under a controller, on a beam that is not quite straight."""
    gusts = iter(0.015 * smooth(random, n, 0.1))

    def step(state, u):
        state[2] += 0.6 * (u - state[2])
        state[1] += 0.1 * (state[2] + next(gusts) + 0.02 * np.sin(4 * state[0]) - 0.02 * np.tanh(20 * state[1]))
        state[0] += 0.1 * state[1]

    return integrate(random, n, 3, step, _steer(random, n, 20, 0.5, 7, 0.03), 0.003)


def balancing(random, n):
    """An unstable pole of 0.1 a sample."""

    def step(state, u):
        for _ in range(10):
            state[1] += 0.001 * (np.sin(state[0]) + u)
            state[0] += 0.1 * state[1]

    dither = 0.15 * binary(random, n, 4)
    return integrate(random, n, 2, step, lambda k, y: dither[k] - 3 * y[k] - 22 * (y[k] - y[max(k - 1, 0)]), 0.001)


def regulated(random, n):
    """A lag under PI control with dither, against a wandering load."""
    load, dither, goal, total = (
        iter(0.15 * smooth(random, n, 0.03, 1)),
        0.2 * binary(random, n, 5),
        steps(random, n, 80),
        [0],
    )

    def step(state, u):
        state[0], state[1] = 0.9 * state[0] + 0.1 * (state[1] + next(load)), u

    def command(k, y):
        total[0] += 0.12 * (goal[k] - y[k])
        return total[0] + 1.2 * (goal[k] - y[k]) + dither[k]

    return integrate(random, n, 2, step, command, 0.02)


def two_inputs(random, n):
    a, b = steps(random, n, 8), smooth(random, n, 0.08)
    y = respond(a, [5, 1], 6) + 0.6 * respond(b, [30, 11, 1]) + white(random, n, 0.03)
    return np.column_stack([1e-3 * a, 4e4 + 500 * b]), 1e5 + y


def coupled(random, n):
    a, b = steps(random, n, 12), steps(random, n, 15)
    first = respond(a, [9, 1], 1) + 0.5 * respond(b, [14, 1], 1)
    second = respond(b + 0.3 * b**2, [6, 1], 1) - 0.4 * respond(a, [11, 1], 1)
    return np.column_stack([a, b]), np.column_stack([first, second]) + 0.02 * random.standard_normal((n, 2))


RIGS = {
    **dict.fromkeys([linear, equation_noise, air_heater, furnace, flexible_arm, long_delay, drifting, glitches], 100),
    **dict.fromkeys([deadband, saturating_drive, bent_sensor, rectified, rectified_both_ways, exchanger], 100),
    **dict.fromkeys([hydraulic, generator, stiff_spring, backlash, regulated, two_inputs, coupled], 100),
    **dict.fromkeys([slow_heater, tanks, overflow], 300),
    servo: 50,
    ball: 20,
    balancing: 20,
}
"""Each with the length of the free runs that it is scored on."""


def record(rig, n, seed=0):
    """The first n rows train, and the next 2,000 test. Slow rigs get 400 more."""
    n += 400 * (RIGS[rig] > 100)
    u, y = (part.reshape(n + 2000, -1) for part in rig(np.random.default_rng([seed, n]), n + 2000))
    return Recording([(u[:n], y[:n])], [(u[n:], y[n:])], RIGS[rig])


def free_run_error(simulate, runs, horizon):
    errors = [
        simulate(u[k - WARM_UP : k + horizon], y[k - WARM_UP : k])[WARM_UP:] - y[k : k + horizon]
        for u, y in runs
        for k in range(WARM_UP, len(y) - horizon + 1, horizon)
    ]
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.sqrt(np.mean(np.square(errors))), nan=np.inf)


def arx(runs, order):
    def regressors(u, y):
        return np.hstack([np.hstack([y, u])[lag : len(y) - order + lag] for lag in range(order)])

    design = np.vstack([regressors(u, y) for u, y in runs])
    targets = np.vstack([y[order:] for _, y in runs])
    middle, mean = design.mean(axis=0), targets.mean(axis=0)
    weights = np.linalg.lstsq(design - middle, targets - mean)[0]

    def simulate(u, y_past):
        rows = np.hstack([np.resize(y_past, (len(u), y_past.shape[1])), u])
        with np.errstate(all="ignore"):
            for k in range(len(y_past), len(u)):
                rows[k, : len(mean)] = mean + (rows[k - order : k].ravel() - middle) @ weights
        return rows[:, : len(mean)]

    return simulate


def best_arx_error(recording):
    """At the order that simulates the training data best."""
    models = [arx(recording.train, order) for order in (1, 2, 3, 4, 6, 8, 12)]
    head = [(u[:4000], y[:4000]) for u, y in recording.train]
    best = min(models, key=lambda model: free_run_error(model, head, recording.horizon))
    return free_run_error(best, recording.test, recording.horizon)


def identify(runs, dt=1.0, **settings):
    u, y = runs[0]
    names = [[f"{letter}{i}" for i in range(part.shape[1])] for letter, part in (("y", y), ("u", u))]
    identifier = rtsid.Identifier(*names, dt, **settings)
    for u, y in runs:
        identifier.gap()
        identifier.observe_many(y, u)
    return identifier


def over_arx(recording):
    ours = free_run_error(identify(recording.train).model().simulate, recording.test, recording.horizon)
    return ours / best_arx_error(recording)


def band_coverage(model, recording):
    """The share of the test's readings that lie inside the prediction band."""
    [(u, y)], inside = recording.test, []
    for start in range(0, len(y) - WARM_UP - recording.horizon + 1, recording.horizon):
        rows = slice(start, start + WARM_UP + recording.horizon)
        band = model.predict(u[rows], y[rows][:WARM_UP])
        inside.append(((band.low <= y[rows]) & (y[rows] <= band.high))[WARM_UP:])
    return np.mean(inside)
