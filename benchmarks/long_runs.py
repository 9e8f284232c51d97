"""What a model keeps from run to run: python benchmarks/long_runs.py [holding] [pieces] [week]"""

import gc
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

import rtsid

HOUR_S, DAY_S = 3600, 86_400
LEVELS = 45, 130
RIG = {"outputs": ["level=-20:400"], "inputs": ["pump=0:100"]}


class Tank(rtsid.Adapter):
    """A curved pump with a dead band, two lags and a delay. Its sensor is noisy and counts in tenths."""

    def __init__(self, seed, rate_hz=1.0):
        super().__init__(rtsid.Rig(**RIG, rate_hz=rate_hz))
        self.rng, self.gain, self.lag = np.random.default_rng(seed), 1.0, 12.0
        self.flow = self.level = self.pump = self.delayed = 0.0
        self.samples, self.last, self.script = 0, 0.0, lambda tank: None

    def advance(self, pump):
        push, self.delayed = max(self.delayed - 8, 0), pump
        self.flow += (self.gain * 3 * push * (1 - push / 400) - self.flow) / 3
        self.level += (self.flow - self.level) / self.lag
        return self.level

    def read(self):
        self.samples += 1
        level, fault = self.advance(self.pump), self.script(self)
        self.last = self.last if fault == "stuck" else round(level + self.rng.normal(0, 0.5), 1)
        return [] if fault == "silent" else [rtsid.Reading([np.nan if fault == "garbled" else self.last])]

    def write(self, command):
        self.pump = command[0]

    def run(self, controller, samples, **options):
        clock = rtsid.SimulatedClock()
        return rtsid.run(self, controller, arm=True, seconds=samples * self.rig.dt, clock=clock, **options)


def error(model, rig):
    """Of a free run on fresh steps between the LEVELS, in % of the true output's deviation."""
    pushes = 200 * (1 - np.sqrt(1 - np.array(LEVELS) / (300 * rig.gain)))
    truth, u = Tank(0), 8 + np.random.default_rng(99).uniform(*pushes, 50).repeat(40)
    truth.gain, truth.lag = rig.gain, rig.lag
    y = np.array([0.0, *map(truth.advance, u[:-1])])
    return 100 * np.sqrt(np.mean((model.simulate(u[100:], y[100:200])[100:, 0] - y[200:]) ** 2)) / y[200:].std()


def steps(seed):
    levels = np.random.default_rng(seed).uniform(15, 80, 10_000).repeat(15)
    return lambda sample: [levels[round(sample.time_s)]]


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
