"""The demo's whole tick, back to back, beside one built from padasip, river and filterpy."""

import gc

import numpy as np
from peer_tick import peer_ticks_us

import rtsid
from rtsid.runtime.clock import MonotonicClock
from rtsid.runtime.demo import Demo
from rtsid.runtime.timing import READ, TOTAL


class Hurried(rtsid.SimulatedClock, MonotonicClock):
    """Never sleeps, but counts as real, so that snapshots are made in their own process as in a run."""


def our_ticks_us(count):
    demo = Demo()
    rows = rtsid.run(demo.rig, demo.controller, seconds=count / 50, clock=Hurried(), **demo.options).timing.recent()
    assert len(rows) == count
    return rows[:, 1 + TOTAL] - rows[:, 1 + READ]


def test_whole_tick(benchmark):
    """Each tick's time is the least of three passes, which takes out the machine's noise."""
    count, passes = (200, 1) if benchmark.disabled else (5000, 3)
    gc.freeze()
    ours = benchmark.pedantic(lambda: np.min([our_ticks_us(count) for _ in range(passes)], axis=0), rounds=1)
    peers = np.min([peer_ticks_us(count, rtsid.SimulatedClock()) for _ in range(passes)], axis=0)
    gc.unfreeze()
    for peer_name, peer in zip(("peer", "peer's learning alone"), peers, strict=True):
        for name, figure in (("median", np.median), ("slowest", np.max)):
            ratio = benchmark.extra_info[f"{name} / {peer_name}"] = figure(ours) / figure(peer)
            print(f"\n{name}: {figure(ours):.0f} us, {peer_name} {figure(peer):.0f} us, ratio {ratio:.3f}")
