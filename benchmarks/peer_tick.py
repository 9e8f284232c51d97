"""The demo's tick, built from padasip, river, filterpy and SciPy."""

import time
from collections import deque

import numpy as np
import padasip
from helpers.balancing import KalmanPeer, textbook_step
from river.tree import HoeffdingTreeRegressor
from scipy.linalg import solve_discrete_are

import rtsid
from rtsid.runtime.demo import Demo


class PeerTick:
    """The same work: learn, score each learner's prediction, discern, steer, and design when the parameters move."""

    def __init__(self):
        self.lines = [padasip.filters.FilterRLS(6, mu=1.0) for _ in range(4)]
        self.trees, self.kalman = [HoeffdingTreeRegressor() for _ in range(4)], KalmanPeer()
        self.last, self.designed_for, self.gains = np.zeros(6), np.zeros(2), np.zeros((1, 4))
        self.errors = deque(maxlen=400)

    def learn(self, y, u):
        features = dict(enumerate(self.last[:5].tolist()))
        for line, tree, change in zip(self.lines, self.trees, (y - self.last[:4]).tolist(), strict=True):
            line.adapt(change, self.last)
            tree.learn_one(features, change)
        self.kalman.observe(y, u)
        self.last = np.concatenate([y, u, [1.0]])

    def score_and_steer(self, y):
        features = dict(enumerate(self.last[:5].tolist()))
        for line, tree, change in zip(self.lines, self.trees, (y - self.last[:4]).tolist(), strict=True):
            self.errors.append((change - line.predict(self.last), change - tree.predict_one(features)))
        parameters = self.kalman.x[4:]
        if (np.abs(parameters - self.designed_for) > 0.02 * parameters).any():
            self.designed_for, nudges = parameters.copy(), 1e-6 * np.eye(5)
            a, b = np.hsplit(1e6 * textbook_step(nudges[:4], nudges[4], *parameters), [4])
            cost = solve_discrete_are(a, b, np.eye(4), np.eye(1))
            self.gains = np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)
        return np.clip(-self.gains @ y, -20, 20)


def peer_ticks_us(count, clock):
    """Two rows: the whole tick, and its learning alone. Our regulator drives the cart, so both see the same data."""
    demo, peer, durations = Demo(), PeerTick(), []
    demo.controller.start(demo.rig.rig, print)
    origin = clock.now()
    for tick in range(count):
        clock.sleep_until(origin + tick * demo.rig.rig.dt)
        y = np.array(demo.rig.read()[0].y)
        demo.controller.schedule(demo.rig.parameters)
        u = np.clip(demo.controller.step(rtsid.Sample(0.0, y, {})), -20, 20)
        started = time.perf_counter()
        peer.score_and_steer(y)
        steered = time.perf_counter()
        peer.learn(y, u)
        durations.append(time.perf_counter() - np.array([started, steered]))
        demo.rig.write(u.tolist())
    return 1e6 * np.transpose(durations)
