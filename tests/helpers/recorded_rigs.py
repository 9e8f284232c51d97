"""Recordings of real rigs and public benchmarks, from the folder that RTSID_DATA names. docs/models.md credits them."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from helpers.short_rigs import Recording

REAL = {"disk": 400, "silverbox": 400, "tclab": 400, "drone": 100, "pendulum": 200}
"""Each with the length of the free runs that it is scored on."""

PUBLIC = {
    "wiener_hammerstein": (7.67, "mV"),
    "bouc_wen": (1.61, "1e-5 m"),
    "mirror": (0.205, "µm"),
    "steam_generator": (10.9, "%"),
    "evaporator": (39.0, "%"),
    "exchanger": (45.3, "%"),
    "winding": (42.7, "%"),
}
"""Each with the least test error of nfoursid, SysIdentPy's FROLS and jax-sysid, untuned. % is of the deviation."""


def folder():
    if not Path(found := os.environ.get("RTSID_DATA", "none")).is_dir():
        raise SystemExit("This set needs RTSID_DATA to name the folder of recordings.")
    return Path(found)


def real(name):
    """In each file the last column is the output, and those between `time` and it are the inputs."""
    parts = []
    for part in ("train", "test"):
        table = np.genfromtxt(folder() / name / f"{part}.csv", delimiter=",", names=True)
        columns = table.dtype.names
        signals = np.column_stack([table[column] for column in columns[columns.index("time") + 1 :]])
        runs = np.split(signals, np.flatnonzero(np.diff(table["run"])) + 1 if "run" in columns else [])
        parts.append([(run[:, :-1], run[:, -1:]) for run in runs])
    return Recording(*parts, REAL[name])


class Public(NamedTuple):
    """Each test run is simulated whole, from its first `given` outputs."""

    train: list
    test: list
    given: int
    unit: str

    @classmethod
    def load(cls, name):
        file = np.load(folder() / "field" / f"{name}.npz")
        train, test = (list(zip(file[f"{part}_u"], file[f"{part}_y"], strict=True)) for part in ("train", "test"))
        return cls(train, test, int(file["given"]), PUBLIC[name][1])

    def error(self, model):
        errors = np.vstack([(model.simulate(u, y[: self.given]) - y)[self.given :] for u, y in self.test])
        unit = np.vstack([y[self.given :] for _, y in self.test]).std(axis=0) / 100 if self.unit == "%" else 1
        return np.mean(np.sqrt(np.mean(errors**2, axis=0)) / unit)
