"""The Discerner and the network side by side, as `run` and `fit` use them."""

from __future__ import annotations

from typing import Any

import numpy as np

from rtsid.discern.cdn import CDN
from rtsid.discern.discerner import Discerner, Noise
from rtsid.discern.network import Network
from rtsid.files import StrPath
from rtsid.plants.plant import Array, Plant


class Discernment:
    """`observe(y, u)` and `gap()` feed both."""

    def __init__(self, discerner: Discerner, cdn: CDN) -> None:
        self.plant: Plant = cdn.plant
        self.outputs, self.inputs = self.plant.measured, tuple(self.plant.inputs)
        self.discerner, self.cdn = discerner, cdn
        self.observe, self.gap = cdn.observe, cdn.gap

    def observe_many(self, Y: Array, U: Array) -> Array:
        """Returns the parameters to steer by, after each row."""
        history = np.empty((len(Y), len(self.plant.parameters)))
        for row, y, u in zip(history, Y, U, strict=True):
            self.observe(y, u)
            row[:] = list(self.parameters.values())
        return history

    @property
    def parameters(self) -> dict[str, float]:
        """The ones to steer by: the Discerner's, since the network needs broad excitation and little noise."""
        return self.discerner.parameters

    def estimates(self) -> dict[str, dict[str, Any]]:
        """For each parameter, the Discerner's estimate and, under "cdn", the network's value."""
        network = self.cdn.parameters
        return {name: {**estimate, "cdn": network[name]} for name, estimate in self.discerner.estimates().items()}


def for_plant(plant: Plant, network: StrPath | Network | None = None, noise: Noise = None) -> Discernment:
    discerner = Discerner(plant, noise)
    return Discernment(discerner, CDN(plant, network, discerner))
