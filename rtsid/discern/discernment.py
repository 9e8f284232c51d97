"""The estimators of a plant's parameters, as `run` and `fit` use them."""

from __future__ import annotations

import time

import numpy as np

from rtsid.arrays import Floats
from rtsid.discern.cdn import CDN, network_for, shipped
from rtsid.discern.discerner import Discerner, Noise
from rtsid.discern.network import Network, PublishedNetwork
from rtsid.estimate import Estimates
from rtsid.files import StrPath
from rtsid.plants.plant import Plant, on_trial

_SHARE_OF_A_TICK = 0.5  # the most that the Discerner may take, where a network can stand in
_EVALUATIONS = 8  # steps with slopes that it takes in a usual sample
_TIMED_STEPS = 5
_AGREES = 0.1  # of a value: how near to the Discerner's the network's must be, or how small its deviation


class Discernment:
    """A Discerner, a network, or both, which `observe(y, u)` and `gap()` feed. The Discerner leads if there is one."""

    def __init__(self, discerner: Discerner | None, cdn: CDN | None) -> None:
        leader, first = discerner or cdn, cdn or discerner
        assert leader and first
        self.discerner, self.cdn, self._leader, self.plant = discerner, cdn, leader, leader.plant
        self.outputs, self.inputs = self.plant.measured, tuple(self.plant.inputs)
        self.observe, self.gap = first.observe, first.gap

    def observe_many(self, Y: Floats, U: Floats) -> Floats:
        """Returns the parameters to steer by, after each row."""
        if not (self.discerner and self.cdn):
            return self._leader.observe_many(Y, U)
        history = np.empty((len(Y), len(self.plant.parameters)))
        for row, y, u in zip(history, Y, U, strict=True):
            self.observe(y, u)
            row[:] = list(self.parameters.values())
        return history

    @property
    def parameters(self) -> dict[str, float]:
        """The leader's estimates, which are the ones to steer by."""
        return self._leader.parameters

    def estimates(self) -> Estimates:
        """For each parameter, the leader's estimate and, under "cdn", the network's value if it is known to be good."""
        estimates = self._leader.estimates()
        for name, own in self.cdn.estimates().items() if self.cdn else ():
            estimates[name]["cdn"] = own["value"] if _vouched_for(own, estimates[name]) else None
        return estimates

    def __reduce__(self) -> tuple[object, ...]:
        return Discernment, (self.discerner, self.cdn)


def for_plant(
    plant: Plant, network: StrPath | Network | PublishedNetwork | None = None, noise: Noise = None, live: bool = True
) -> Discernment:
    """The estimators for a plant. Without a network, given or shipped, the Discerner works alone.

    In a `live` run the network works alone if the Discerner would be too slow.
    """
    discerner = Discerner(plant, noise)
    found = shipped(plant) if network is None else network_for(plant, network)
    if live and isinstance(found, Network) and _discerner_seconds(plant) > _SHARE_OF_A_TICK * plant.dt:
        return Discernment(None, CDN(plant, found))
    return Discernment(discerner, CDN(plant, found, discerner) if found else None)


def _vouched_for(own: dict, leading: dict) -> bool:
    """Whether the network's estimate is good: its interval is narrow and meets the leader's, or it is close to that."""
    (low, high), (least, most) = own["interval"], leading["interval"]
    if leading["cannot_tell"]:
        return False
    meets = own["deviation"] <= _AGREES * abs(own["value"]) and not own["cannot_tell"] and low <= most and least <= high
    return meets or abs(own["value"] - leading["value"]) <= _AGREES * abs(leading["value"])


@on_trial()
def _discerner_seconds(plant: Plant) -> float:
    """About how long the Discerner takes for one sample, from the quickest of a few timed steps."""
    if plant.compiled:
        return 0.0
    times = []
    for z, u, p in list(zip(*plant.trial_points(), strict=True))[:_TIMED_STEPS]:
        began = time.perf_counter()
        plant.dynamics.advance(z, u, p)
        times.append(time.perf_counter() - began)
    slopes = len(plant.states) + len(plant.parameters)
    return _EVALUATIONS * min(times) * (1 + (slopes if plant.stiff else slopes / 4))
