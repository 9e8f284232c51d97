"""Models fitted to rigs' logs, and their exported controllers, compiled."""

import ctypes
import functools
import tempfile
from pathlib import Path

import numpy as np

from helpers.curved_rigs import curved_rig
from helpers.headers import STRICT, run
from rtsid.export.board.request import ControllerRequest
from rtsid.export.board.source import ControllerSource
from rtsid.logs import fit

NOT_STARTED, RUNNING, BAD_READING, BAD_SETPOINT, DIVERGED = range(5)

_LIBRARY = """
#include "control.h"
void start(void) { rtsid_control_start(); }
int step(const float *y, const float *r, const float *w, float *u) { return rtsid_control_step(y, r, w, u); }
"""


def fitted(rig, rows):
    """From rows of outputs and then inputs."""
    outputs, inputs = ([signal.name for signal in signals] for signals in (rig.outputs, rig.inputs))
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(log := Path(folder) / "log.csv", rows, delimiter=",", header=",".join(outputs + inputs), comments="")
        return fit(log, outputs, inputs, dt=rig.dt, effort=0.3).model


def stepped(bench, hold, count=2000):
    """The model from random steps of every command, each of about `hold` samples."""
    random, rows = np.random.default_rng(0), []
    low, high = np.transpose([(signal.low, signal.high) for signal in bench.rig.driven])
    u = low
    for _ in range(count):
        u = np.where(random.random(len(low)) < 1 / hold, random.uniform(low, high), u)
        rows.append([*bench.read()[0].y, *u])
        bench.write(u)
    return fitted(bench.rig, rows)


@functools.cache
def curved_model(seed):
    """From a run in which a rough proportional loop, with random pushes, keeps the rig near its profile."""
    rig, random, rows = curved_rig(seed), np.random.default_rng(seed), []
    low, high = np.transpose([(signal.low, signal.high) for signal in rig.rig.driven])
    ends = np.transpose([np.sort(np.array(corners)[:, 1])[[0, -1]] for corners in rig.corners])
    leg, loops = rig.lap_s / 12 / rig.dt, len(low)
    for k in range(3000):
        rig.time_s %= 3 * rig.lap_s  # its load comes later
        y = np.array(rig.read()[0].y)
        if k == 0 or random.random() < 1 / leg:
            goals = random.uniform(*ends)
        if k == 0 or random.random() < 5 / leg:
            push = random.uniform(-0.3, 0.3, loops)
        u = np.clip((low + high) / 2 + (high - low) * (push + 0.6 * (goals - y[:loops]) / rig.spans), low, high)
        rows.append([*y, *u, *[rig.fan] * rig.observed])
        rig.write(u)
    return fitted(rig.rig, rows)


def exported(model, rig, goals):
    track = [f"{signal.name}={goal}" for signal, goal in zip(rig.outputs, goals, strict=False)]
    inputs, outputs = ([f"{s.name}={s.low}:{s.high}" for s in signals] for signals in (rig.driven, rig.outputs))
    return ControllerSource(model, ControllerRequest.parse(model, track, inputs, outputs))


class Compiled:
    def __init__(self, source, folder):
        (folder / "control.h").write_text(source.header(), "utf-8")
        (folder / "control.c").write_text(_LIBRARY)
        run(folder, "cc", "-std=c99", "-O2", *STRICT, "-shared", "-fPIC", "control.c", "-lm", "-o", "control.so")
        self._library, self.status = ctypes.CDLL(str(folder / "control.so")), None
        self.start = self._library.start

    def step(self, y, setpoints, measured=()):
        arrays = [(ctypes.c_float * len(each))(*each) for each in (y, setpoints, measured, setpoints)]
        self.status = self._library.step(*arrays)
        return list(arrays[-1])

    def hold(self, bench, setpoints, samples):
        """The rig's true outputs."""
        for _ in range(samples):
            bench.write(self.step(bench.read()[0].y, setpoints))
            assert self.status == RUNNING
        return np.array(bench.outputs[-samples:])
