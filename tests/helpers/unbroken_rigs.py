"""Simulated machines and process plants, scored as public benchmarks are: on one unbroken free run of other data.

Each function gives a record of (u, y) for training, and one for the test.
"""

import numpy as np
from scipy import signal

from helpers.linear_rigs import LinearRig
from helpers.recorded_rigs import Public
from helpers.short_rigs import binary, overflow, respond, ringing, smooth, steps, white


def halves(u, y, share=0.5):
    cut = int(share * len(u))
    return (u[:cut], y[:cut]), (u[cut:], y[cut:])


def simulate(step, state, u):
    """`step(state, u)` gives the next state."""
    states = [np.array(state, float)]
    for row in u[:-1]:
        states.append(step(states[-1], row))
    return np.array(states)


def stage(random, noise=0.3):
    """A carriage with dry friction and a slope, at 1 kHz under its own position loop. The test adds pulses of force."""

    def record(pulses):
        moves = [np.repeat([1, 0, -1, 0], [200, random.integers(300, 1400), 200, 150]) for _ in range(8)]
        pushes = np.concatenate([sign * random.uniform(0.2, 0.6) * move for move in moves for sign in (1, -1)])
        goal = 1e-6 * np.cumsum(np.cumsum(pushes))
        u, y, position, speed = np.zeros(len(goal)), np.zeros(len(goal)), 0.0, 0.0
        for k in range(len(goal)):
            y[k] = round(position / 5e-8) * 5e-8
            rate = 1000 * (y[k] - y[max(k - 1, 0)])
            u[k] = min(max(8000 * (150 * (goal[k] - y[k]) - rate) + pulses * (k % 1000 < 40), -350), 350)
            friction = (20 + 3 * np.sin(40 * position)) * np.tanh(speed / 5e-4) + 200 * speed
            speed += 1e-3 * (u[k] - friction + 3) / 95
            position += 1e-3 * speed
        return u + white(random, len(u), noise), y

    return record(0), record(100)


def quiet_stage(random):
    """The same with an exact record of the force, which shows the loop's law."""
    return stage(random, 0)


def tanks(random):
    return overflow(random, 1024), overflow(random, 1024)


def belt(random):
    """A speed sensor that knows no direction."""
    u = steps(random, 500, 5, -1.5, 2.5)
    speed = respond(u, np.polymul(ringing(12, 0.2), [7, 1]))
    return halves(u, respond(np.abs(np.roll(speed, -1)), [0.8, 1]) + white(random, 500, 0.03), 0.8)


def reactor(random):
    """A stirred tank with an exothermic reaction: the flow of coolant sets the concentration and the temperature."""

    def step(state, flow):
        for _ in range(10):
            rate = 7.2e10 * np.exp(-1e4 / state[1]) * state[0]
            cooling = 0.01 * flow * (1 - np.exp(-700 / flow)) * (350 - state[1])
            state = state + 0.01 * np.array([1 - state[0] - rate, 350 - state[1] + 1440 / 7.2 * rate + cooling])
        return state

    u = steps(random, 7500, 10, 92, 107)
    return halves(u, simulate(step, [0.09, 441], u) + [2e-4, 0.05] * random.standard_normal((7500, 2)))


def acidity(random):
    """A titration curve behind a tank, with two flows."""
    u = np.column_stack([steps(random, 2000, 25, 0.7, 1.3), steps(random, 2000, 10, 0.6, 1.5)])
    excess = simulate(lambda x, flow: x + 0.03 * (flow[1] - flow[0] - flow.sum() * x), [0], u)[:, 0]
    return halves(u, 7 + 1.2 * np.arcsinh(excess / 0.01) + white(random, 2000, 0.05))


def furnace(random):
    """Six temperatures from three inputs, under slow disturbances that nobody measured."""
    u = np.column_stack([binary(random, 1250, hold) for hold in (8, 15, 25)])
    zones = [respond(row, np.polymul([lag, 1], [3, 1]), 1) for row in u.T for lag in random.uniform(5, 90, 2)]
    y = np.transpose(zones) @ random.standard_normal((6, 6))
    weather = np.column_stack([smooth(random, 1250, 0.008, 1) for _ in range(3)]) @ random.standard_normal((3, 6))
    return halves(u, y / y.std(axis=0) + 0.15 * weather + 0.03 * random.standard_normal(y.shape))


def boiler(random):
    """Five inputs and three outputs, in 200 rows."""
    u = np.column_stack([steps(random, 200, 12) + white(random, 200, 0.05) for _ in range(5)])
    y = np.transpose([respond(row, [random.uniform(2, 10), 1]) for row in u.T]) @ random.standard_normal((5, 3))
    drift = np.column_stack([smooth(random, 200, 0.05, 1) for _ in range(3)])
    return halves(u, y / y.std(axis=0) + 0.1 * drift + 0.03 * random.standard_normal(y.shape))


def pickup(random):
    """A resonant arm of two axes under a controller, with dither and a disturbance."""
    rig, dither = LinearRig(2, 6, random.integers(1000), damping=(0.1, 0.5)), random.standard_normal((2048, 2))
    shaken = 0.3 * np.column_stack([smooth(random, 2048, 0.3) for _ in range(2)])
    gain = np.linalg.pinv(rig.C @ rig.B)
    while max(abs(np.linalg.eigvals(rig.A - rig.B @ (2 * gain) @ rig.C))) > 0.995:
        gain *= 0.7
    noise = 0.05 * random.standard_normal((2048, 2))
    drive = (dither + shaken - noise @ gain.T) @ rig.B.T
    y = signal.dlsim((rig.A - rig.B @ gain @ rig.C, np.eye(6), rig.C, np.zeros((2, 6)), 1), drive)[1] + noise
    return halves(dither - y @ gain.T, y)


def wing(random):
    """Three accelerometers on lightly damped modes, with a joint that softens, shaken in a band."""
    speeds, shapes = np.sort(random.uniform(0.08, 0.25, 5)), random.standard_normal((5, 5))

    def accelerate(state, force):
        joint = shapes[0] @ state[:5]
        spring = 0.002 * (joint - np.tanh(joint))
        return shapes[1] * 0.003 * force + shapes[0] * spring / 5 - speeds**2 * state[:5] - 0.04 * speeds * state[5:]

    def step(state, force):
        rates = state[5:] + accelerate(state, force)
        return np.concatenate([state[:5] + rates, rates])

    u = signal.lfilter(*signal.butter(4, [0.015, 0.09], "band"), white(random, 16_000, 4))
    y = np.array(list(map(accelerate, simulate(step, np.zeros(10), u), u))) @ shapes[2:].T
    return halves(u, y + 0.02 * y.std(axis=0) * random.standard_normal(y.shape))


def arm(random):
    """Two links under gravity and dry friction, following sines under PD control at 50 Hz."""
    time = 0.02 * np.arange(8000)[:, None, None]
    goal = 0.25 * np.sin(random.uniform(0.3, 4, (2, 8)) * time + random.uniform(0, 6, (2, 8))).sum(axis=2)
    u, y, angles, rates = np.zeros((8000, 2)), 1e-3 * random.standard_normal((8000, 2)), np.zeros(2), np.zeros(2)
    for k in range(8000):
        y[k] += angles
        u[k] = [30, 8] * (goal[k] - y[k]) - [100, 20] * (y[k] - y[max(k - 1, 0)])
        for _ in range(4):
            near, swing, outer = 0.12 * np.cos(angles[1]), 0.12 * np.sin(angles[1]), 3 * np.sin(angles.sum())
            forces = u[k] - [0.8, 0.2] * rates - [0.4, 0.1] * np.tanh(10 * rates) - outer
            forces += [swing * rates[1] * (2 * rates[0] + rates[1]) - 9 * np.sin(angles[0]), -swing * rates[0] ** 2]
            rates = rates + 0.005 * np.linalg.solve([[0.5 + 2 * near, 0.1 + near], [0.1 + near, 0.16]], forces)
            angles = angles + 0.005 * rates
    return halves(u, y)


def wall(random):
    """The flow of heat through a wall, from the temperatures on its two sides, which follow the days."""
    day = np.sin(2 * np.pi * np.arange(1680) / 240)
    u = np.column_stack([0.5 * day + smooth(random, 1680, 0.02), 3 * day + 2 * smooth(random, 1680, 0.006)])
    near = 3 * u[:, 0] - 1.2 * respond(u[:, 0], [8, 1]) - 1.3 * respond(u[:, 0], [60, 1])
    return halves(u, near - 0.5 * respond(u[:, 1], [1500, 90, 1]) + white(random, 1680, 0.1))


RIGS = {
    **dict.fromkeys([stage, quiet_stage, tanks, reactor, acidity, furnace, pickup, arm, wall], 50),
    belt: 10,
    boiler: 10,
    wing: 200,
}
"""Each with the rows of the test that are given."""


def record(rig, seed):
    train, test = ([tuple(part.reshape(len(part), -1) for part in run)] for run in rig(np.random.default_rng(seed)))
    return Public(train, test, RIGS[rig], "%")
