"""Holmstrom, Santiago and Lendaris's context discerning network, and the gradient descent they contrast it with."""

from __future__ import annotations

import math
from pathlib import Path

from rtsid._physics import Actor, Descent
from rtsid.discern.discerner import Discerner
from rtsid.discern.network import Network
from rtsid.discern.scaling import scaling_for
from rtsid.discern.training import train
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.plants.plant import Plant

SHIPPED = Path(__file__).with_name("polecart.cdn")


class CDN(Actor):
    """`network` is a file from `rtsid train`. The pole-cart comes with one; any other plant gets a brief training.

    The network needs the whole state. Where that is not measured, a Discerner supplies the rest: `discerner`, which
    `observe` then feeds, or one of its own.
    """

    def __init__(
        self, plant: Plant, network: StrPath | Network | None = None, discerner: Discerner | None = None
    ) -> None:
        observer = _observer(plant, discerner)
        self.network = _network_for(plant, network)
        super().__init__(plant, self.network.scaling, observer, self.network.hidden, self.network.weights)


class GradientDescent(Descent):
    """The baseline: after each sample, one step down the slope of the error that the network is trained on."""

    def __init__(self, plant: Plant, rate: float = 0.1) -> None:
        if not 0 < rate < math.inf:
            raise InputError(f"the rate must be positive, not {rate}.")
        super().__init__(plant, scaling_for(plant), _observer(plant, None), rate)


def _observer(plant: Plant, discerner: Discerner | None) -> Discerner | None:
    if discerner is None:
        return Discerner(plant) if len(plant.measured) < len(plant.states) else None
    if discerner.plant is not plant:
        raise InputError("the discerner must be of the same plant.")
    return discerner


def _network_for(plant: Plant, given: StrPath | Network | None) -> Network:
    network = given if isinstance(given, Network) else Network.load(SHIPPED if given is None else given)
    mismatch = network.plant.mismatch(plant)
    if mismatch is None:
        return network
    if given is None:
        return train(plant, epochs=max(10, 2000 // (1 + plant.substeps)), candidates=1)  # a second or two in Python
    source = "the network" if given is network else given
    raise InputError(
        f'{source} was trained for another plant, "{network.plant.name}": {mismatch}. Make one with `rtsid train`.'
    )
