"""Training the recurrent network for a plant, on simulated runs."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from rtsid._physics import Coordinates
from rtsid.arrays import Floats
from rtsid.discern.jax_process import call_in_process
from rtsid.discern.network import Network, Record, Signature, layer_shapes
from rtsid.discern.senses import Senses
from rtsid.discern.simulated_runs import ANY_RUN, Conditions, Runs, simulate_runs
from rtsid.errors import InputError
from rtsid.plants.plant import Plant, bounds, on_trial

EPOCHS = 9000

_UNITS = 16
_FEWEST_EQUATIONS = 6
_SAMPLES = 512  # of a run
_FEWEST_RUNS = 100
_MOST_RUNS = 3000
_CALIBRATING_RUNS = 200
_MOST_EVALUATIONS = 2e7  # of a derivative in plain Python: about a minute
# The size of each layer's first weights, times the root of its inputs:
_FIRST_SIZES = {"first": 0.5, "second": 0.5, "equations": 0.3, "recur": 1, "steer": 0.3, "read": 1, "answer": 0.1}
_NEARLY_LINEAR = 0.1  # a factor on those from the gated layers to the equations


def train(
    plant: Plant,
    conditions: Conditions = ANY_RUN,
    *,
    seed: int = 0,
    epochs: int = EPOCHS,
    progress: Callable[[int], object] = lambda epochs: None,
) -> Network:
    """Trains a network by supervised learning on simulated runs. An epoch is one step of descent.

    Its deviations are then calibrated on runs that it has not seen.
    """
    if seed < 0 or epochs < 1:
        raise InputError("the seed must be zero or more, and the epochs at least 1.")
    if not plant.parameters:
        raise InputError(f'the plant "{plant.name}" has no parameters to discern.')
    if not (find_spec("jax") and find_spec("optax")):
        raise InputError(
            'training a network needs JAX: pip install "rtsid[train]". The paper\'s network needs nothing, but suits '
            "only exact sensors: CDN.published(plant), or `rtsid train --published`."
        )
    rng = np.random.default_rng(seed)
    with on_trial():
        runs = simulate_runs(plant, rng, _affordable_runs(plant, epochs), _SAMPLES, conditions)
        fresh = simulate_runs(plant, rng, min(_CALIBRATING_RUNS, runs.y.shape[1]), _SAMPLES, conditions)
    senses = Senses.of(plant, np.diff(runs.channels, axis=0)[~runs.starts[1:]])
    count, equations = len(plant.parameters), max(_FEWEST_EQUATIONS, len(plant.measured) + 2)
    sizes = _UNITS, count + 1 + (count > 2), equations
    weights = _first_weights(layer_shapes(senses.features, count, *sizes), rng)
    datasets = _dataset(plant, senses, runs), _dataset(plant, senses, fresh)
    weights = call_in_process("rtsid.discern.backprop:learn", weights, *datasets, epochs, rng, progress=progress)
    flat = np.concatenate([table.ravel() for table in weights.values()]).astype("<f4")
    record: Record = {"seed": seed, "epochs": epochs, **conditions.describe()}
    return Network(Signature.of(plant), senses, *sizes, flat.tobytes(), record)


def network_coordinates(plant: Plant) -> Coordinates:
    """Those in which a network answers: the logarithm of each positive parameter."""
    return Coordinates(plant, (bounds(plant.parameters)[0] > 0).tolist())


def _affordable_runs(plant: Plant, epochs: int) -> int:
    evaluations = _SAMPLES * plant.substeps * (1 + len(plant.states) if plant.stiff else 4)
    most = _MOST_RUNS if plant.compiled else min(_MOST_RUNS, _MOST_EVALUATIONS / evaluations)
    return int(max(min(epochs // 3, most), _FEWEST_RUNS))


def _dataset(plant: Plant, senses: Senses, runs: Runs) -> tuple[np.ndarray, ...]:
    """The runs as `backprop.Dataset`, with the true coordinates scaled to ±1."""
    whole = ~np.any([np.roll(runs.starts, lag, axis=0) for lag in range(senses.lags)], axis=0)[..., None]
    scale = network_coordinates(plant)
    truth = (2 * scale.of(runs.truth) - scale.low - scale.high) / (scale.high - scale.low)
    parts = senses.look(runs.channels, runs.u) * whole, whole, truth
    return tuple(part.astype(np.float32).swapaxes(1, 2) for part in parts)


def _first_weights(shapes: dict[str, tuple[int, int]], rng: np.random.Generator) -> dict[str, Floats]:
    """Random weights that give nearly linear equations, slow filters and noise, and a context for each parameter."""
    weights = {name: rng.normal(0, _FIRST_SIZES[name] / np.sqrt(shape[0]), shape) for name, shape in shapes.items()}
    for table in weights.values():
        table[0] = 0
    count, equations = shapes["answer"][1] // 2, shapes["steer"][1] // 4
    weights["equations"][shapes["first"][0] :] *= _NEARLY_LINEAR
    weights["steer"][0] = np.r_[np.repeat([0, -2, 0, -2], equations), -2]
    weights["answer"][0, count:] = -1
    weights["answer"][1 : 1 + count, :count] += np.eye(count) / 2
    return {name: table.astype(np.float32) for name, table in weights.items()}
