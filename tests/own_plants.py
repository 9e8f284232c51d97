"""Plants as users write them."""

import math

import numpy as np

from rtsid import Plant
from rtsid.plants import PoleCart, jit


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
    z = plant.simulate(np.zeros(len(plant.states)) if start is None else start, u, parameters)
    y = z[:, [list(plant.states).index(name) for name in plant.measured]]
    return y + noise * np.random.default_rng(seed).standard_normal(y.shape)
