"""Context discerning networks: ours, and Holmstrom, Santiago and Lendaris's with its baseline."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from rtsid._physics import Actor, ContextDescent, RecurrentCdn
from rtsid.discern.discerner import Discerner
from rtsid.discern.network import Network, PublishedNetwork, load_network
from rtsid.discern.published import actor, train_published
from rtsid.discern.scaling import scaling_for
from rtsid.discern.training import network_coordinates, train
from rtsid.errors import InputError
from rtsid.estimate import Estimates
from rtsid.files import StrPath
from rtsid.plants.plant import Plant

SHIPPED = Path(__file__).with_name("polecart.cdn")
SHIPPED_PUBLISHED = Path(__file__).with_name("polecart-published.cdn")

# The training of a network that was not given:
_BRIEF_EPOCHS = 5000
_BRIEF_PUBLISHED_WORK = 2000  # epochs times substeps, which takes a second or two in Python
_FEWEST_PUBLISHED_EPOCHS = 10


class CDN:
    """A context discerning network: it estimates a plant's parameters from its signals, sample by sample.

    `network` is a file from `rtsid train`. The pole-cart comes with one; any other plant is trained for a minute.
    `observe` feeds `discerner` too, which takes the network's estimates as hypotheses.
    """

    def __init__(
        self,
        plant: Plant,
        network: StrPath | Network | PublishedNetwork | None = None,
        discerner: Discerner | None = None,
    ) -> None:
        if discerner is not None and discerner.plant is not plant:
            raise InputError("the discerner must be of the same plant.")
        if network is None:
            network = shipped(plant) or train(plant, epochs=_BRIEF_EPOCHS)
        self.plant, self.network, self._coordinates = plant, network_for(plant, network), network_coordinates(plant)
        self._kernel: RecurrentCdn | Actor
        if isinstance(self.network, Network):
            self._kernel = RecurrentCdn(plant, self.network, discerner)
        else:
            discerner = discerner or _observer(plant)
            self._kernel = actor(plant, self.network, discerner)
        self._discerner = discerner
        self.observe, self.observe_many, self.gap = self._kernel.observe, self._kernel.observe_many, self._kernel.gap

    @classmethod
    def published(cls, plant: Plant) -> CDN:
        """The paper's network, which needs exact sensors and broad excitation. A Discerner supplies hidden states."""
        epochs = max(_FEWEST_PUBLISHED_EPOCHS, _BRIEF_PUBLISHED_WORK // (1 + plant.substeps))
        return cls(plant, shipped(plant, SHIPPED_PUBLISHED) or train_published(plant, epochs=epochs, candidates=1))

    @property
    def parameters(self) -> dict[str, float]:
        """The estimates by name, in the plant's order. `estimates` says how good they are."""
        return self._kernel.parameters

    def estimates(self) -> Estimates:
        """The same as `Discerner.estimates`. The paper's network does not know its errors, so it can never tell."""
        scale = self._coordinates
        if isinstance(self._kernel, RecurrentCdn):
            return scale.report(*self._kernel._posterior())
        return scale.report(scale.of(list(self.parameters.values())), scale.prior)

    def __reduce__(self) -> tuple[Any, ...]:
        return CDN, (self.plant, self.network, self._discerner), self._kernel.__getstate__()

    def __setstate__(self, state: Any) -> None:
        self._kernel.__setstate__(state)


class GradientDescent(ContextDescent):
    """The baseline: after each sample, one step down the slope of the error that the paper's network is trained on."""

    def __init__(self, plant: Plant, rate: float = 0.1) -> None:
        if not 0 < rate < math.inf:
            raise InputError(f"the rate must be positive, not {rate}.")
        super().__init__(plant, scaling_for(plant), _observer(plant), rate)


def shipped(plant: Plant, path: Path = SHIPPED) -> Network | PublishedNetwork | None:
    """The network that comes with rtsid, if it was trained for this plant."""
    network = load_network(path)
    return None if network.mismatch(plant) else network


def network_for(plant: Plant, given: StrPath | Network | PublishedNetwork) -> Network | PublishedNetwork:
    """The network that was given, or loaded from that path. It must have been trained for this plant."""
    network = given if isinstance(given, Network | PublishedNetwork) else load_network(given)
    if mismatch := network.mismatch(plant):
        source = "the network" if given is network else given
        raise InputError(
            f'{source} was trained for another plant, "{network.plant.name}": {mismatch}. Make one with `rtsid train`.'
        )
    return network


def _observer(plant: Plant) -> Discerner | None:
    """A Discerner to supply the states that are not measured, if there are any."""
    return None if set(plant.states) <= set(plant.measured) else Discerner(plant)
