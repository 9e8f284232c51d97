"""Ticks as a rig gets them: at a real 50 Hz, each after a sleep. python benchmarks/cold_tick.py [--seconds S] [RUN ...]

By default it takes three and a half minutes. It needs a quiet machine, the right to SCHED_FIFO, and cyclictest
(Debian's rt-tests).
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from rtsid.cli.running import live_view
from rtsid.emulator import Emulator
from rtsid.runtime.clock import MonotonicClock
from rtsid.runtime.demo import Demo
from rtsid.runtime.realtime import PRIORITY, real_time
from rtsid.runtime.run import run
from rtsid.runtime.timing import LATENESS, QUANTILES, READ, STEPS, TOTAL

RATE_HZ = 50
# Not quite our period, or the two could fall due together in every tick. Unless told not to, cyclictest also keeps
# every core out of its idle states, which would warm the ticks that are to be cold.
CYCLICTEST = ["cyclictest", "--quiet", "--mlockall", f"-p{PRIORITY}", "-i20123", "-h20000", "--default-system"]
PROPORTIONAL = "def step(sample):\n    return 100 + 0.3 * (300 - sample.y[0])\n"


def figures(durations_us):
    quantiles = np.quantile(durations_us, list(QUANTILES.values()), method="inverted_cdf")
    return dict(zip(QUANTILES, quantiles, strict=True)) | {"mean": np.mean(durations_us)}


def demo(seconds, folder):
    """With the recorder and the live view. The time that the simulated rig takes is left out, as for the peers."""
    subject = Demo()
    with (
        subprocess.Popen([*CYCLICTEST, f"-D{seconds}"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as floor,
        live_view("demo", seconds, as_json=True) as watch,
    ):
        options = subject.options | {"record": folder / "demo", "watch": watch, "realtime": True}
        ticks = run(subject.rig, subject.controller, seconds=seconds, **options).timing.recent()[:, 1:]
        microseconds, counts = np.loadtxt(floor.stdout, dtype=int).T
    steps = {f"  {step}": figures(ticks[:, place]) for place, step in enumerate(STEPS) if place != READ}
    lateness = {"lateness": figures(ticks[:, LATENESS]), "cyclictest": figures(microseconds.repeat(counts))}
    return {"demo": figures(ticks[:, TOTAL] - ticks[:, READ])} | steps | lateness


def peers(seconds, _):
    from peer_tick import peer_ticks_us

    with real_time(None, print):
        whole, learning = peer_ticks_us(seconds * RATE_HZ, MonotonicClock())
    return {"peers": figures(whole), "  their learning alone": figures(learning)}


def on_a_board(name, seconds, folder, *flags):
    """`rtsid run` with all that it starts, and an emulated motor behind a pseudo-terminal."""
    with Emulator("motor", "framed", noise=2) as board:
        line = ["run", f"--port={board.port}", "--arm", f"--seconds={seconds}", f"--record={folder / name}", "--json"]
        printed = subprocess.run([sys.executable, "-P", "-m", "rtsid", *line, *flags], capture_output=True, check=True)
    result = json.loads(printed.stdout)
    steps = {f"  {step}": result[f"{step}_us"] for step in STEPS if step != "discern"}
    return {name: result["total_us"]} | steps | {f"{name}: latency": result["latency_us"]}


def track(seconds, folder):
    return on_a_board("track", seconds, folder, "--track=speed=300/~500@20/200@30/~400@50")


def function(seconds, folder):
    (folder / "law.py").write_text(PROPORTIONAL)
    return on_a_board("function", seconds, folder, f"--controller={folder / 'law.py'}:step")


RUNS = {"demo": (demo, 1), "peers": (peers, 0.7), "track": (track, 1), "function": (function, 0.5)}
"""Each with its share of --seconds."""
RATIOS = [
    ("demo", "p50", "peers", "p50"),
    ("demo", "p999", "demo", "p50"),
    ("track", "p999", "track", "p50"),
    ("lateness", "p50", "cyclictest", "p50"),
    ("lateness", "p99", "cyclictest", "p99"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, help=", ".join(RUNS))
    parser.add_argument("--seconds", type=int, default=60, help="up to 100, since a run keeps its last 5,000 ticks")
    arguments, rows = parser.parse_args(), {}
    print(f"{'µs':24}" + "".join(f"{column:>8}" for column in (*QUANTILES, "mean")))
    for name in arguments.runs:
        measure, share = RUNS[name]
        with tempfile.TemporaryDirectory() as folder:
            rows |= (found := measure(round(share * arguments.seconds), Path(folder)))
        for label, row in found.items():
            print(f"{label:24}" + "".join(f"{value:8.0f}" for value in row.values()), flush=True)
    for ours, quantile, theirs, other in RATIOS:
        if ours in rows and theirs in rows:
            print(f"{ours} {quantile} / {theirs} {other}: {rows[ours][quantile] / rows[theirs][other]:.3g}")


if __name__ == "__main__":
    main()
