"""The Identifier beside padasip and river on the same lagged signals, and its fit."""

import itertools

import numpy as np
import padasip
import pytest
from helpers import short_rigs
from river.tree import HoeffdingTreeRegressor
from scipy import signal

import rtsid


class Peer:
    """One RLS and one tree for each output, on two lags."""

    def __init__(self, ny, nu):
        self.learners = [
            (padasip.filters.FilterRLS(2 * (ny + nu), mu=1.0), HoeffdingTreeRegressor()) for _ in range(ny)
        ]
        self.past = np.zeros(2 * (ny + nu))

    def observe(self, y, u):
        features = dict(enumerate(self.past.tolist()))
        for (line, tree), value in zip(self.learners, y.tolist(), strict=True):
            line.adapt(value, self.past)
            tree.learn_one(features, value)
        self.past = np.concatenate([y, u, self.past[: len(self.past) // 2]])


@pytest.mark.parametrize(("ny", "nu"), [(1, 1), (9, 13), (16, 16)])
@pytest.mark.parametrize("name", ["rtsid", "padasip and river"])
def test_observe(benchmark, name, ny, nu):
    random = np.random.default_rng(0)
    u = random.standard_normal((1000, nu)).repeat(5, axis=0)
    y = signal.lfilter([0, 0.2], [1, -0.8], np.tanh(u @ random.standard_normal((nu, ny))), axis=0)
    rows = itertools.cycle(zip(y + random.normal(0, 0.02, y.shape), u, strict=True))
    names = [f"y{i}" for i in range(ny)], [f"u{i}" for i in range(nu)]
    learner = rtsid.Identifier(*names, dt=0.02) if name == "rtsid" else Peer(ny, nu)
    benchmark.group = f"observe, {nu} inputs and {ny} outputs"
    benchmark.pedantic(learner.observe, setup=lambda: (next(rows), {}), rounds=3000)


@pytest.mark.parametrize("rows", [1000, 20_000])
@pytest.mark.parametrize("rig", [short_rigs.deadband, short_rigs.servo], ids=["open loop", "closed loop"])
def test_model(benchmark, rig, rows):
    benchmark.group = "model()"
    benchmark.pedantic(short_rigs.identify(short_rigs.record(rig, rows).train).model, rounds=3)
