"""The instructions of each tick, by valgrind's callgrind: python benchmarks/instructions.py [RUN ...]

Unlike a time, a count carries over to another computer, and other programs do not change it. It is of all that the
loop's own process does in user space, the simulated rig included. The workers run at full speed beside it.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import rtsid
from rtsid.cli.running import live_view
from rtsid.runtime.clock import MonotonicClock
from rtsid.runtime.demo import Demo

TICKS = 1000
CALLGRIND = [
    *("valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no", "--combine-dumps=yes", "--dump-line=no"),
    *("--zero-before=*Stopwatch_start", "--dump-after=*Stopwatch_close_tick"),
]


class Counting(rtsid.SimulatedClock, MonotonicClock):
    """Never sleeps, but counts as real, so that the workers are processes. Only the ticks are slowed by counting."""

    ticks = 0

    def sleep_until(self, deadline):
        if not self.ticks:
            subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], capture_output=True, check=True)
        if self.ticks == TICKS:
            os._exit(0)  # the last fit would take minutes
        self.ticks += 1
        super().sleep_until(deadline)


def demo():
    subject = Demo()
    return subject.rig, subject.controller, subject.options


def motor():
    rig = rtsid.SimulatedRig(rtsid.plants.Motor(), noise=2)
    return rig, rtsid.Track({"speed": "300/~500@10/200@15"}), {"arm": True}


def swing_up():
    rig = rtsid.SimulatedRig(rtsid.plants.Pendulum(), noise=0.001)
    return rig, rtsid.Track({"theta": math.pi}), {"arm": True, "angles": ["theta"]}


RUNS = {run.__name__: run for run in (demo, motor, swing_up)}


def under_callgrind(name, folder):
    rig, controller, options = RUNS[name]()
    with live_view(name, None, as_json=True, lines=False) as watch:
        sys.exit(rtsid.run(rig, controller, clock=Counting(), record=Path(folder, "run"), watch=watch, **options).fault)


def count(name):
    with tempfile.TemporaryDirectory() as folder:
        dumps = Path(folder, "counts")
        line = [*CALLGRIND, f"--callgrind-out-file={dumps}", sys.executable, __file__, "--inside", name, folder]
        ended = subprocess.run(line, capture_output=True, text=True)
        if ended.returncode:
            sys.exit(ended.stderr)
        counts = np.array(re.findall(rb"^totals: (\d+)", dumps.read_bytes(), re.MULTILINE)[:TICKS], int)
    assert len(counts) == TICKS
    print(f"{name:10}" + "".join(f"{value:12,.0f}" for value in np.quantile(counts, [0.5, 0.99, 1])), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        under_callgrind(*sys.argv[2:])
    print(f"{'':10}{'median':>12}{'p99':>12}{'worst':>12}")
    for name in sys.argv[1:] or RUNS:
        count(name)
