"""Rigs recorded under a controller while a load disturbs them, and scored in open loop without the load.

The controller writes the load into the input, so a model can fit such a recording well and be wrong about the rig.
"""

import itertools

import numpy as np
from scipy import signal

from helpers.short_rigs import (
    Recording,
    best_arx_error,
    binary,
    free_run_error,
    identify,
    ringing,
    smooth,
    steps,
    white,
)

RIGS = {  # the denominator, the delay, the deadband, and a PI controller's gains
    "lag": ([10, 1], 0, 0, 2, 0),
    "lag under PI": ([10, 1], 1, 0, 1.5, 0.15),
    "two lags": ([60, 19, 1], 2, 0, 1.2, 0.06),
    "resonance": (ringing(30, 0.4), 0, 0, 0.5, 0.05),
    "deadband": ([12, 1], 1, 0.3, 1.5, 0.12),
}
EXCITATIONS = {  # what is added to the input, and the set-point
    "two levels": lambda random, n: (binary(random, n, 8), np.zeros(n)),
    "noise": lambda random, n: (0.7 * smooth(random, n, 0.3), np.zeros(n)),
    "set-points": lambda random, n: (np.zeros(n), steps(random, n, 50)),
    "two set-points": lambda random, n: (np.zeros(n), 0.6 * binary(random, n, 50)),
}
LOADS = {
    "none": lambda random, n: np.zeros(n),
    "quick": lambda random, n: white(random, n, 0.3),
    "slow": lambda random, n: 0.2 * smooth(random, n, 0.02, 1),
}
CASES = list(itertools.product(RIGS, EXCITATIONS, LOADS))


def run(rig, added, goal, load, noise, closed=True):
    denominator, delay, deadband, kp, ki = RIGS[rig]
    b, a, _ = signal.cont2discrete((denominator[-1:], denominator), 1.0)
    b, n = np.r_[np.zeros(delay), b.ravel()], len(load)
    u, y, pushes, true, total = np.empty(n), np.empty(n), np.zeros(n + 9), np.zeros(n + 9), 0.0
    for k in range(n):
        true[k + 9] = b[1:] @ pushes[k + 8 : k + 9 - len(b) : -1] - a[1:] @ true[k + 8 : k + 9 - len(a) : -1]
        y[k] = true[k + 9] + noise[k]
        total += ki * (goal[k] - y[k])
        u[k] = added[k] + closed * (kp * (goal[k] - y[k]) + total)
        pushes[k + 9] = u[k] - np.clip(u[k], -deadband, deadband) + load[k]
    return u[:, None], y[:, None]


def record(rig, excitation, load, n=2000, seed=0):
    random, still = np.random.default_rng([seed, CASES.index((rig, excitation, load))]), np.zeros(2000)
    train = run(rig, *EXCITATIONS[excitation](random, n), LOADS[load](random, n), white(random, n, 0.01))
    test = run(rig, train[0].std() * steps(random, 2000, 30), still, still, still, closed=False)
    return Recording([train], [test], 100)


def judge(recording, seconds=None):
    """The model, and its error and ARX's as shares of the output's deviation."""
    model, deviation = identify(recording.train).model(seconds=seconds), recording.test[0][1].std()
    ours = free_run_error(model.simulate, recording.test, recording.horizon)
    return model, ours / deviation, best_arx_error(recording) / deviation
