"""What a model keeps from run to run: python benchmarks/long_runs.py [holding] [pieces] [week]"""

import gc
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from helpers.tank import LEVELS, Tank, error, steps

import rtsid

HOUR_S, DAY_S = 3600, 86_400


def holding():
    for seed in range(5):
        before = Tank(seed, 50).run(rtsid.Excite(seed=seed), 3000).model
        after = Tank(seed + 10, 50).run(rtsid.Track({"level": 120}, before), 3000).model
        gains = [model.gains_at(*before.operating_point)["level", "pump"].value for model in (before, after)]
        print(f"seed {seed}: trusted {before.trust.ok}, then {after.trust.ok}; gain {gains[1] / gains[0] - 1:+.2%}")


def pieces():
    errors = []
    for seed in range(12):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "m")
            for piece in range(100 * seed, 100 * seed + 10):
                Tank(piece).run(steps(piece), 200, model=path, save=path)
            models = rtsid.load(path), Tank(seed).run(steps(seed), 2000).model
        errors.append([error(model, Tank(0)) for model in models])
        print(f"seed {seed}: ten runs {errors[-1][0]:.2f}% ({models[0].samples} samples), one run {errors[-1][1]:.2f}%")
    print("geometric means: ten runs {:.2f}%, one run {:.2f}%".format(*np.exp(np.log(errors).mean(axis=0))))


def resident_mb():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def week():
    for seed in range(3):
        print(f"seed {seed}")
        one_week(seed)


def one_week(seed):
    """At 1 Hz under --track, with a new set-point every 5 minutes. Each row is a run from the saved file."""
    tank, rng = Tank(seed), np.random.default_rng(seed)
    changes = {int(1.1 * DAY_S): ("gain", 0.75), int(3.4 * DAY_S): ("lag", 20.0), int(5.2 * DAY_S): ("gain", 1.1)}
    faults = {int(0.8 * DAY_S): "stuck", int(2.6 * DAY_S): "silent", int(4.5 * DAY_S): "stuck"}
    goals, failing = rng.uniform(*LEVELS, 7 * DAY_S // 300 + 2), []

    def script(tank):
        if tank.samples in changes:
            setattr(tank, *changes[tank.samples])
        if tank.samples in faults:
            failing.append(faults[tank.samples])
        return failing[0] if failing else "garbled" if tank.samples % 5000 == 0 else None

    tank.script = script
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m")
        while (left := 7 * DAY_S - tank.samples) > 0:
            failing.clear()
            track = rtsid.Track({"level": lambda _: goals[tank.samples // 300]}, path if path.exists() else None)
            result = tank.run(track, min(left, DAY_S // 2 if path.exists() else HOUR_S), model=path, save=path)
            model, fault = rtsid.load(path), (result.fault or "")[:60]
            kept = "" if model.samples == result.model.samples else " (kept)"
            del result
            figures = f"error {error(model, tank):.2f}%{kept}, trusted {model.trust.ok}, {model.changes} changes"
            sizes = f"file {path.stat().st_size / 1e6:.2f} MB, process {resident_mb():.0f} MB"
            print(f"day {tank.samples / DAY_S:.2f}: {figures}; {sizes}. {fault}", flush=True)
    fresh = Tank(seed)
    fresh.gain, fresh.lag = tank.gain, tank.lag
    model = fresh.run(rtsid.Track({"level": lambda _: goals[fresh.samples // 300]}), HOUR_S).model
    print(f"a first hour on the rig as it has become: error {error(model, fresh):.2f}%")


if __name__ == "__main__":
    logging.disable()
    checks = {check.__name__: check for check in (holding, pieces, week)}
    for name in sys.argv[1:] or checks:
        checks[name]()
