"""Potts and Sammut's experiments: one seeded run of each gives every learner's learning curve."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tasks
from tasks import Array, Task

from rtsid import IMTI, RLS
from rtsid.baselines import LOLIMOT, NLWL, NRBF, RFWR, NeuralNetwork

Learners = dict[str, Callable[[int, int], Any]]

ON_FUNCTION: Learners = {
    "Neural network": NeuralNetwork,
    "nRBF": NRBF,
    "nLWL": NLWL,
    "RFWR": partial(RFWR, metric=25),
    "RFWR, narrow start": RFWR,
    "LOLIMOT": LOLIMOT,
    "IMTI, published": IMTI.published,
    "IMTI, ours": IMTI,
}
ON_CART: Learners = {
    "RFWR": partial(RFWR, metric=10, penalty=1e-7, learning_rate=1000),
    "LOLIMOT": partial(LOLIMOT, k_improve=1.3, max_models=100),
    "IMTI, published": partial(IMTI.published, delta0=0.001),
    "IMTI, ours": IMTI,
    "RLS": RLS,
}
IN_FLIGHT: Learners = {
    "RFWR": partial(RFWR, metric=2.5, penalty=1e-5, learning_rate=1000),
    "LOLIMOT": partial(LOLIMOT, k_improve=2.0, max_models=30),
    "IMTI, published": partial(IMTI.published, delta0=0.02),
    "IMTI, ours": IMTI,
    "RLS": RLS,
}
NOISES = (0.02, 0.1, 0.2, 0.4)


class Curve(NamedTuple):
    samples: list[int]
    errors: list[float]
    models: int
    microseconds: float  # of CPU time, to learn one sample


def nrmse(learner: Any, task: Task) -> float:
    """Each output's RMS error over its standard deviation, averaged."""
    errors = np.sqrt(np.mean((learner.predict_many(task.test_x) - task.test_y) ** 2, axis=0))
    return float(np.mean(errors / task.test_y.std(axis=0)))


def curves(learners: Learners, task: Task, points: int = 9) -> dict[str, Curve]:
    stops = np.geomspace(len(task.x), 100, points).round().astype(int)[::-1].tolist()
    found = {}
    for name, make in learners.items():
        learner, errors, seconds = make(task.x.shape[1], task.y.shape[1]), [], 0.0
        for start, stop in zip([0, *stops], stops, strict=False):
            began = time.process_time()
            learner.learn_many(task.x[start:stop], task.y[start:stop])
            seconds += time.process_time() - began
            errors.append(nrmse(learner, task))
        found[name] = Curve(stops, errors, learner.n_models, 1e6 * seconds / stops[-1])
    return found


def function_2d(seed: int, samples: int, tests: int) -> dict[str, Curve]:
    return curves(ON_FUNCTION, tasks.function_2d(np.random.default_rng(seed), samples, tests))


def sensitivity(seed: int, samples: int, tests: int) -> dict[str, list[float]]:
    """The final error at each of NOISES, with the settings unchanged."""
    learners = {
        name: ON_FUNCTION[name] for name in ("nRBF", "nLWL", "RFWR", "LOLIMOT", "IMTI, published", "IMTI, ours")
    }
    runs = [
        curves(learners, tasks.function_2d(np.random.default_rng(seed), samples, tests, noise), 1) for noise in NOISES
    ]
    return {name: [run[name].errors[-1] for run in runs] for name in learners}


def cart(seed: int, samples: int, tests: int) -> dict[str, Curve]:
    return curves(ON_CART, tasks.cart(np.random.default_rng(seed), samples, tests))


def flying(seed: int, flights: list[Array], samples: int, tests: int) -> dict[str, Curve]:
    """A fifth of the flights, drawn at random, are for testing. The rest are learned in a random order."""
    rng = np.random.default_rng(seed)
    shuffled, held = [flights[k] for k in rng.permutation(len(flights))], max(1, len(flights) // 5)
    (x, y), (test_x, test_y) = (
        (np.vstack([rows[:-1] for rows in part]), np.vstack([rows[1:, :8] for rows in part]))
        for part in (shuffled[held:], shuffled[:held])
    )
    drawn = rng.permutation(len(test_x))[:tests]
    return curves(IN_FLIGHT, Task(x[:samples], y[:samples], test_x[drawn], test_y[drawn]).scaled())
