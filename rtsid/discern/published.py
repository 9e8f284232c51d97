"""Training the paper's network for a plant, and scoring it as the paper does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from rtsid._physics import Actor, ContextFollower, FilterBank, Trainer
from rtsid.discern.network import PublishedNetwork, Signature
from rtsid.discern.protocols import SCORED_STEPS, Protocol, Transitions
from rtsid.discern.scaling import scaling_for
from rtsid.errors import InputError
from rtsid.plants.plant import Plant, bounds, on_trial

EPOCHS = 10_000
CANDIDATES = 4
PAPER = Protocol()

_STEPS = 25  # in an epoch
_EPOCHS_A_BATCH = 100
_TEST_EPOCHS = 400  # on which the candidates are compared
_LEARNING_RATE = 0.003
_FIRST_WEIGHTS = 0.6  # the largest
_FEWEST_HIDDEN = 12  # as in the paper
_HIDDEN_A_PARAMETER = 6
_FOLLOWED = 0.1  # an error within which a change counts as followed


class Score(NamedTuple):
    error_percent: dict[str, float]
    """Of each parameter, 50 steps after a change: the median. It is of the range where that includes zero."""
    steps: float | None
    """The median until every estimate stays within 10%. None if most changes are not followed in 50 steps."""


@on_trial()
def train_published(
    plant: Plant,
    protocol: Protocol = PAPER,
    *,
    seed: int = 0,
    epochs: int = EPOCHS,
    candidates: int = CANDIDATES,
    progress: Callable[[int], object] = lambda epochs: None,
) -> PublishedNetwork:
    """Train several networks from random weights, and keep the one whose model then predicts fresh data best."""
    if seed < 0 or epochs < 1 or candidates < 1:
        raise InputError("the seed must be zero or more, and the epochs and candidates at least 1.")
    plant, rng = plant.fully_measured, np.random.default_rng(seed)
    scaling, count = scaling_for(plant), len(plant.parameters)
    hidden = max(_FEWEST_HIDDEN, _HIDDEN_A_PARAMETER * count)
    features = len(scaling.watched) + len(scaling.inputs) + len(scaling.compared) + count
    first_weights = rng.uniform(-1, 1, (candidates, 2, (features + 1) * hidden + count * (hidden + 1))) * _FIRST_WEIGHTS
    trainers = [Trainer(plant, scaling, hidden, actor, critic) for actor, critic in first_weights]
    for done in range(0, epochs, _EPOCHS_A_BATCH):
        batch = min(_EPOCHS_A_BATCH, epochs - done)
        transitions = protocol.run(plant, rng, batch, _STEPS)[:3]
        for trainer in trainers:
            trainer.learn_epochs(*transitions, _STEPS, *_LEARNING_RATE * (1 - np.array([done, done + batch]) / epochs))
        progress(batch)

    def miss(trainer: Trainer) -> float:
        estimates = Actor(plant, scaling, None, hidden, trainer.actor)._follow_rows(*fresh[:3])
        predicted = plant.dynamics.advance_many(fresh.before[1:], fresh.u[1:], estimates[:-1])
        errors = (predicted - fresh.after[1:])[:, [list(plant.states).index(name) for name in scaling.compared]]
        return float(np.log1p(np.sum((errors / list(scaling.compared.values())) ** 2, axis=1)).mean())

    best = trainers[0]
    if candidates > 1:
        fresh = protocol.run(plant, rng, _TEST_EPOCHS, _STEPS)
        best = min(trainers, key=miss)
    record = {**asdict(protocol), "seed": seed, "epochs": epochs, "candidates": candidates}
    return PublishedNetwork(Signature.of(plant), scaling, hidden, best.actor.tolist(), record)


def actor(plant: Plant, network: PublishedNetwork, observer: FilterBank | None = None) -> Actor:
    return Actor(plant, network.scaling, observer, network.hidden, network.weights)


def score(follower: ContextFollower, trial: Transitions) -> Score:
    """How well an estimator follows a `trial` whose epochs have SCORED_STEPS."""
    low, high = bounds(follower.plant.parameters)
    errors = np.abs(follower._follow_rows(*trial[:3]) - trial.truth) / np.where(low > 0, trial.truth, high - low)
    errors = errors.reshape(-1, SCORED_STEPS, len(low))
    last_miss = np.max((errors > _FOLLOWED).any(axis=2) * np.arange(1, SCORED_STEPS + 1), axis=1)
    steps = float(np.median(last_miss + 1))
    final = 100 * np.median(errors[:, -1], axis=0)
    return Score(
        dict(zip(follower.plant.parameters, final.tolist(), strict=True)), None if steps > SCORED_STEPS else steps
    )
