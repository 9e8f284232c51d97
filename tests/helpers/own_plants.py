"""Plants as users write them."""

import math

import numpy as np
from scipy.signal import lfilter

from rtsid import Plant
from rtsid.plants import PoleCart, jit

PLANT_FILE = """
import rtsid
def lag(z, u, p):
    return [p[0] * u[0] - z[0]]
plant = rtsid.Plant(lag, dt=0.1, states={"x": (-5, 5)}, inputs={"u": (-1, 1)}, parameters={"gain": (1, 5)})
"""
CELL = {"capacity": 2.5, "ohmic": 0.03, "polar": 0.02, "settling": 40.0}


def cell_rates(z, u, p):
    return -u[0] / 3600 / p[0], (p[2] * u[0] - z[1]) / p[3]


def cell_volts(z, u, p):
    return 3.3 + 0.9 * z[0] - 0.25 * math.exp(-12 * z[0]) - p[1] * u[0] - z[1]


def cell(**changes):
    """A battery, whose terminals show no state as it is."""
    ranges = {"capacity": (1, 5), "ohmic": (0.005, 0.2), "polar": (0.005, 0.1), "settling": (5, 200)}
    states, outputs = {"charge": (0, 1), "sag": (-0.2, 0.2)}, {"volts": (2.8, 4.3)}
    return Plant(cell_rates, 1, states, {"amps": (-5, 5)}, ranges, output=cell_volts, outputs=outputs, **changes)


def discharge(rows=3000, seed=0):
    """That battery's volts and amps, in closed form."""
    amps, kept = steps(rows, -2, 5, 20, seed), math.exp(-1 / 40)
    charge = 0.9 - np.r_[0, np.cumsum(amps[:-1])] / 3600 / 2.5
    volts = (
        3.3
        + 0.9 * charge
        - 0.25 * np.exp(-12 * charge)
        - 0.03 * amps
        - lfilter([0, 0.02 * (1 - kept)], [1, -kept], amps)
    )
    return volts + np.random.default_rng(seed).normal(0, 0.002, rows), amps


def polecart_in_python(z, u, p):
    _, v, theta, omega = z
    mass, length = p
    sin, cos = math.sin(theta), math.cos(theta)
    determinant = 4 / 3 * (1 + mass) - mass * cos**2
    push = u[0] + mass * length * omega**2 * sin
    acceleration = (4 / 3 * push - mass * 9.8 * sin * cos) / determinant
    return [v, acceleration, omega, ((1 + mass) * 9.8 * sin - cos * push) / (length * determinant)]


def python_polecart():
    like = PoleCart()
    return Plant(
        polecart_in_python, like.dt, like.states, like.inputs, like.parameters, nominal=like.nominal, substeps=1
    )


def without_numba(monkeypatch):
    monkeypatch.setattr(jit, "find_spec", lambda name: None)


def lag(derivative=lambda z, u, p: [(p[0] * u[0] - z[0]) / p[1]], **changes):
    usual = {"dt": 0.02, "states": {"x": (-5, 5)}, "inputs": {"u": (-1, 1)}}
    return Plant(derivative, **usual | {"parameters": {"gain": (0.5, 5), "tau": (0.1, 2)}} | changes)


def steps(count, low, high, hold=25, seed=0):
    return np.random.default_rng([seed, 2]).uniform(low, high, count // hold).repeat(hold)


def measure(plant, u, noise, parameters=None, start=None, seed=0):
    y = plant.measure(
        plant.simulate(np.zeros(len(plant.states)) if start is None else start, u, parameters), u, parameters
    )
    return y + noise * np.random.default_rng(seed).standard_normal(y.shape)
