"""The demo's whole tick beside one built from padasip, river and filterpy. Run with -s to see each tick's figures."""

import gc
import time

import numpy as np
import padasip
from balancing import KalmanPeer
from river.tree import HoeffdingTreeRegressor

import rtsid
from rtsid.runtime.clock import MonotonicClock
from rtsid.runtime.demo import Demo
from rtsid.runtime.timing import ADOPT, COMPUTE, READ


class Hurried(rtsid.SimulatedClock, MonotonicClock):
    """Never sleeps, but counts as real, so that snapshots are made in their own process as in a run."""


def our_ticks_us(count):
    demo = Demo()
    rows = rtsid.run(demo.rig, demo.controller, seconds=count / 50, clock=Hurried(), **demo.options).timing.recent()
    assert len(rows) == count
    return rows[:, 1 + COMPUTE] + rows[:, 1 + ADOPT] - rows[:, 1 + READ]


def peer_ticks_us(count):
    """It has less to do: our regulator steers it, unmeasured, with the true parameters."""
    demo, durations = Demo(), []
    lines = [padasip.filters.FilterRLS(6, mu=1.0) for _ in range(4)]
    trees, kalman, last = [HoeffdingTreeRegressor() for _ in range(4)], KalmanPeer(), np.zeros(6)
    demo.controller.start(demo.rig.rig, print)
    for _ in range(count):
        y = np.array(demo.rig.read()[0].y)
        demo.controller.schedule(demo.rig.parameters)
        command = demo.controller.step(rtsid.Sample(0.0, y, {}))
        started = time.perf_counter()
        u = np.clip(command, -20, 20)
        features = dict(enumerate(last[:5].tolist()))
        for line, tree, change in zip(lines, trees, (y - last[:4]).tolist(), strict=True):
            line.adapt(change, last)
            tree.learn_one(features, change)
        kalman.observe(y, u)
        last = np.concatenate([y, u, [1.0]])
        durations.append(1e6 * (time.perf_counter() - started))
        demo.rig.write(u.tolist())
    return np.array(durations)


def test_whole_tick(benchmark):
    """Each tick's time is the least of three passes, which takes out the machine's noise."""
    count, passes = (200, 1) if benchmark.disabled else (5000, 3)
    gc.freeze()
    ours = benchmark.pedantic(lambda: np.min([our_ticks_us(count) for _ in range(passes)], axis=0), rounds=1)
    peer = np.min([peer_ticks_us(count) for _ in range(passes)], axis=0)
    gc.unfreeze()
    for name, figure in (("median", np.median), ("slowest", np.max)):
        benchmark.extra_info[f"{name} / peer"] = figure(ours) / figure(peer)
        print(f"\n{name}: {figure(ours):.0f} us, peer {figure(peer):.0f} us, ratio {figure(ours) / figure(peer):.3f}")
