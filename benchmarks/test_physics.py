"""The estimators of parameters beside filterpy, and the regulator's design beside SciPy's. A round is 500 samples."""

import numpy as np
import pytest
from helpers.balancing import KalmanPeer, balance, random_poles
from helpers.own_plants import python_polecart, without_numba
from scipy.linalg import solve_discrete_are

from rtsid import CDN, Discerner
from rtsid.control.scheduled import ScheduledLQR
from rtsid.discern import for_plant
from rtsid.plants import PoleCart

ESTIMATORS = {
    "filterpy": (PoleCart, lambda plant: KalmanPeer()),
    "CDN": (PoleCart, CDN),
    "Discerner": (PoleCart, Discerner),
    "both": (PoleCart, for_plant),
    "Discerner, numba": (python_polecart, Discerner),
    "Discerner, plain Python": (python_polecart, Discerner),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_observe(benchmark, monkeypatch, name):
    benchmark.group = "discerning the pole-cart"
    if "plain" in name:
        without_numba(monkeypatch)
    make_plant, make = ESTIMATORS[name]
    plant, run = make_plant(), balance(random_poles(10, 0), 50)
    samples = list(zip(run.y, run.u, strict=True))

    def feed(observe):
        for y, u in samples:
            observe(y, u)

    benchmark.pedantic(feed, setup=lambda: ((make(plant).observe,), {}), rounds=5)


@pytest.mark.parametrize("name", ["ScheduledLQR", "scipy"])
def test_design(benchmark, name):
    benchmark.group = "gains for a new pole"
    plant = PoleCart()
    if name == "scipy":
        benchmark(solve_discrete_are, *plant.linearize(np.zeros(4), [0]), np.eye(4), np.eye(1))
    else:
        benchmark(ScheduledLQR(plant).schedule, plant.nominal)
