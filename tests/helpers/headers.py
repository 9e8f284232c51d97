"""Exported headers, compiled and run beside `Model.simulate`; and models with every part that a member can have."""

import subprocess
from dataclasses import replace

import numpy as np

import rtsid
from rtsid._trees import Forest
from rtsid.export.header import CHeader
from rtsid.model.evidence import FOLDS
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import Scaling, exact_readings, no_limits, wrap
from rtsid.model.narx import NarxModel, NarxShape
from rtsid.model.simulation import UNFENCED, Blend

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]

_FILTER = """
#include "model.h"
#include <stdio.h>
int main(void) {
    float rows[RTSID_LAGS * (RTSID_OUTPUTS + RTSID_INPUTS)], y[RTSID_OUTPUTS];
    while (fread(rows, sizeof rows, 1, stdin)) {
        rtsid_predict(rows, RTSID_INPUTS ? rows + RTSID_LAGS * RTSID_OUTPUTS : NULL, y);
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""


def run(folder, *command, sent=None):
    done = subprocess.run(list(map(str, command)), cwd=folder, input=sent, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def windows(model, y, u, count=300):
    """Rows of y_past and then u_past, as floats."""
    starts = np.linspace(0, len(y) - model.lags, count).astype(int)
    return np.array([[*y[k : k + model.lags].flat, *u[k : k + model.lags].flat] for k in starts], np.float32)


def simulated(model, rows):
    def one(row):
        y, u = (part.reshape(model.lags, -1) for part in np.split(row, [model.lags * len(model.outputs)]))
        return model.simulate(np.vstack([u, u[-1:]]), y)[-1]

    return np.array([one(row) for row in rows])


def compiled(model, rows, folder, flags=()):
    (folder / "model.h").write_text(CHeader(model).text(), "utf-8")
    (folder / "main.c").write_text(_FILTER)
    run(folder, "cc", "-std=c99", *STRICT, *flags, "main.c", "-lm", "-o", "main")
    return np.frombuffer(run(folder, "./main", sent=rows.tobytes()), np.float32).reshape(len(rows), -1)


def worst_error(model, y, rows, predicted):
    """In deviations, beyond what rounding the right answer to a float would cost."""
    errors = np.abs(wrap(predicted - simulated(model, rows), model.reference.scaling.angles))
    return ((errors - np.spacing(np.abs(predicted)) / 2) / y.std(axis=0)).max()


def header_error(model, y, u, folder, flags=()):
    rows = windows(model, y, u)
    return worst_error(model, y, rows, compiled(model, rows, folder, flags))


class Workshop:
    """Wandering signals of unlike sizes, and members with random weights that suit them."""

    def __init__(self, ny=2, nu=2, angles=(), seed=0):
        self.random, self.angles = np.random.default_rng(seed), angles
        self.centre, self.scale = np.resize([500.0, -3.0, 0.02], ny + nu), np.resize([40.0, 2.0, 0.003], ny + nu)
        self.centre[list(angles)], self.scale[list(angles)] = 0, 1
        swings = np.sin(np.cumsum(self.random.uniform(0, 0.3, (1500, ny + nu)), axis=0))
        swings[:, list(angles)] *= 4
        self.y, self.u = (np.ascontiguousarray(part) for part in np.hsplit(self.centre + self.scale * swings, [ny]))

    @property
    def signals(self):
        return wrap(self.y.copy(), self.angles), self.u

    def member(self, lags=2, taps=2, delay=1, trees=False, limit=None, **parts):
        ny, nu = self.y.shape[1], self.u.shape[1]
        shape = NarxShape(lags, taps, tuple(delay * (i + 1) for i in range(nu)), **parts)
        steps = self.random.uniform(0.1, 0.3, ny)
        scaling = Scaling(self.centre[:ny], self.scale[:ny], steps, self.centre[ny:], self.scale[ny:], self.angles)
        weights = self.random.normal(0, 0.5, NarxModel.count_weights(shape, scaling))
        for curves in NarxModel.split(weights, shape, scaling)[2:4]:
            curves[:, :1] += 1
        limits = no_limits(ny, limit) if limit else no_limits(ny)
        member = NarxModel(shape, scaling, weights, exact_readings(ny), limits)
        return replace(member, forest=self._forest(member)) if trees else member

    def latent(self, states=3, delay=0, feedthrough=False, limit=None, **parts):
        ny, nu = self.y.shape[1], self.u.shape[1]
        shape, scaling = LatentShape(states, tuple(delay * i for i in range(nu)), **parts), self.member().scaling
        weights = self.random.normal(0, 0.3, LatentModel.count_weights(shape, scaling))
        tables = LatentModel.split(weights, shape, scaling)
        tables.linear[:states, 1 : 1 + states] += 0.3 * np.eye(states)
        tables.linear[states:, 1 + states :] *= feedthrough
        tables.hidden[:, 1 + states :] *= feedthrough
        for curves in tables[2:4]:
            curves[:, :1] += 1
        noise, limits = np.tile([0.01, 0.02, 0.05, 0.9], (ny, 1)), no_limits(states, limit or 1e9)
        pushes = self.random.normal(0, 1, (ny, states))
        return LatentModel(shape, scaling, weights, noise, limits, pushes, rest_map(tables.linear, states))

    def _forest(self, member):
        """Grown on part of the signals' range, so that the rest lies beyond it."""
        rows = np.arange(1, len(self.y))
        features = 0.7 * member.regressors(self.y, self.u, rows, 0 * rows)[:, 1:]
        ny = self.y.shape[1]
        forest = Forest(features.shape[1], ny, trees=2, max_bytes=ny << 20)
        forest.learn_many(features, 3 * np.abs(features[:, :ny]) + np.tanh(9 * features[:, -1:]))
        assert forest.n_models > 4 * ny
        return forest.freeze()

    def model(self, *members, fence=None, reference=None):
        ny, nu = self.y.shape[1], self.u.shape[1]
        outputs, inputs = [f"y{i}" for i in range(ny)], [f"u{i}" for i in range(nu)]
        blank = rtsid.Identifier(outputs, inputs, 0.02, angles=[outputs[i] for i in self.angles]).model()
        signals = np.hstack(self.signals)
        evidence = replace(
            blank.evidence,
            ranges=np.array([signals.min(axis=0), self.centre + 0.4 * self.scale, signals.max(axis=0)]),
            jackknife_weights=np.tile(members[0].weights, (FOLDS, 1)),
        )
        fences = np.tile(no_limits(ny, UNFENCED), (len(members), 1, 1))
        if fence:
            fences[:] = self.centre[:ny] + no_limits(ny, fence) * self.scale[:ny]
        shares = self.random.dirichlet(np.ones(len(members)), ny).T
        reference = reference or self.member()
        blend = Blend(members, shares, fences) if fence or members[1:] else None
        return replace(blank, member=members[0], blend=blend, reference=reference, evidence=evidence)


PARTS = {
    "linear": {},
    "first order": {"lags": 1, "taps": 1, "delay": 0},
    "long": {"lags": 24, "taps": 12, "delay": 20},
    "hidden": {"hidden": 6},
    "input_knots": {"input_knots": 3},
    "sensor_knots": {"sensor_knots": 3},
    "limits": {"limit": 0.8},
    "trees": {"trees": True},
    "quadratic trees": {"trees": True, "lags": 1, "taps": 1},
    "everything": {"hidden": 3, "input_knots": 2, "sensor_knots": 2, "limit": 3.5, "trees": True, "lags": 3},
}

LATENT_PARTS = {
    "linear": {},
    "feedthrough": {"feedthrough": True, "states": 1},
    "delays": {"delay": 3},
    "hinges": {"hinges": (True, False, True)},
    "input_knots": {"input_knots": 3},
    "sensor_knots": {"sensor_knots": 2},
    "limits": {"limit": 0.5},
    "everything": {"hinges": (False, True), "input_knots": 2, "sensor_knots": 2, "limit": 3, "feedthrough": True},
}
