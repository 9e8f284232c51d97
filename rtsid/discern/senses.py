"""The features that the recurrent network makes of a rig's samples."""

from __future__ import annotations

import math
from typing import Annotated

import msgspec
import numpy as np

from rtsid.arrays import Floats
from rtsid.plants.plant import Plant, bounds

MOST_LAGS = 4
_LEVEL = 3.0  # the feature of a signal at the end of its range
_LARGEST = 50.0  # a feature is clipped here
_LEAST_STEP = 1e-9  # of half a channel's range

Number = Annotated[float, msgspec.Meta(gt=-1e300, lt=1e300)]
Positive = Annotated[float, msgspec.Meta(gt=1e-300, lt=1e300)]


class Senses(msgspec.Struct, frozen=True):
    """The scales of the features, as a network's file holds them.

    A channel is a sensor or, with an output equation, an input as that equation gets it.
    """

    lags: Annotated[int, msgspec.Meta(ge=1, le=MOST_LAGS)]
    middles: list[Number]
    """Of each channel, then of each input."""
    scales: list[Positive]
    """Likewise: what a distance from the middle is multiplied by."""
    steps: list[Positive]
    """Each channel's usual move in a sample."""
    wraps: list[bool]

    def __post_init__(self) -> None:
        if not len(self.wraps) == len(self.steps) <= len(self.middles) == len(self.scales):
            raise ValueError("its senses are cut short")

    @classmethod
    def of(cls, plant: Plant, moves: Floats) -> Senses:
        """The scales for a plant, from (rows, channels) `moves` of the channels in a sample."""
        inputs = list(plant.inputs.items())
        channels = [*plant.sensors.items(), *(inputs if moves.shape[1] > len(plant.measured) else ())]
        wraps = [name in plant.angles for name, _ in channels]
        low, high = bounds(dict(enumerate(limits for _, limits in channels + inputs)))  # type: ignore[arg-type]
        half = np.where(wraps + [False] * len(inputs), np.minimum((high - low) / 2, 1), (high - low) / 2)
        steps = np.sqrt(np.mean(moves**2, axis=0)) + _LEAST_STEP * half[: len(channels)]
        lags = min(math.ceil(len(plant.states) / len(plant.measured)), MOST_LAGS)
        return cls(lags, ((low + high) / 2).tolist(), (_LEVEL / half).tolist(), steps.tolist(), wraps)

    @property
    def features(self) -> int:
        return len(self.wraps) + sum(self.wraps) + self.lags * len(self.middles)

    def look(self, channels: Floats, u: Floats) -> Floats:
        """The features that recurrent.pxi makes, for all samples at once. The first `lags` rows mean nothing."""
        count, middles, scales = len(self.wraps), np.array(self.middles), np.array(self.scales)
        steps = channels - np.roll(channels, 1, axis=0)
        steps = np.where(self.wraps, (steps + np.pi) % (2 * np.pi) - np.pi, steps)
        offsets = np.moveaxis(channels - steps / 2 - middles[:count], -1, 0)
        levels = [
            scale * part
            for offset, scale, wraps in zip(offsets, scales, self.wraps, strict=False)
            for part in ((1 - np.cos(offset), np.sin(offset)) if wraps else (offset,))
        ]
        row = np.concatenate([steps / self.steps, (np.roll(u, 1, axis=0) - middles[count:]) * scales[count:]], axis=-1)
        rows = [np.roll(row, lag, axis=0) for lag in range(self.lags)]
        return np.clip(np.concatenate([np.stack(levels, axis=-1), *rows], axis=-1), -_LARGEST, _LARGEST)
