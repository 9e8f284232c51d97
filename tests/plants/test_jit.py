import math

import numpy as np
import pytest
from helpers.balancing import balance, random_poles
from helpers.own_plants import lag, python_polecart, without_numba

from rtsid import Discerner, RigError
from rtsid.plants import PoleCart

GAINS = {"x": 1.0}


def saturate(value):
    if value > 1e3:
        raise ValueError("burnt out")
    return math.tanh(value)


def test_built_in_compiled_and_plain_equations_discern_alike(monkeypatch):
    run, compiled = balance(random_poles(1, 0), 100), python_polecart()
    assert compiled.compiled and compiled.replace(dt=0.01).compiled
    without_numba(monkeypatch)
    plain = python_polecart()
    assert not plain.compiled
    built_in, *others = (Discerner(plant).observe_many(run.y, run.u) for plant in (PoleCart(), compiled, plain))
    assert np.allclose(others, built_in, rtol=1e-4)


def test_helpers_are_compiled_and_their_failures_are_not_swallowed():
    def derivative(z, u, p):
        return np.array([(p[0] * saturate(u[0]) - z[0]) / p[1] if u[0] > -1e3 else p[5]])

    plant = lag(derivative)
    assert plant.compiled
    for u, message in ((2e3, r"burnt out \(test_jit.py"), (-2e3, "IndexError")):
        with pytest.raises(RigError, match=message):
            Discerner(plant).observe_many([0, 0], [u, u])


def test_what_cannot_be_compiled_runs_in_python():
    plant = lag(lambda z, u, p: [(p[0] * u[0] - GAINS["x"] * z[0]) / p[1]])
    assert not plant.compiled
    assert plant.dynamics.advance([1], [1], [2, 1]) == pytest.approx(lag().advance([1], [1], [2, 1]))
