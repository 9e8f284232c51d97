"""A context discerning network as a C99 header, in single precision and without a heap."""

from __future__ import annotations

import numpy as np

from rtsid.discern.network import Network, PublishedNetwork
from rtsid.errors import InputError
from rtsid.export import ctext
from rtsid.export.header import PREFIX, check_prefix, is_beyond_avr, template
from rtsid.plants.plant import bounds


def network_header(network: Network | PublishedNetwork, prefix: str = PREFIX) -> str:
    """The text of discerner.h, with this network's weights and scales."""
    check_prefix(prefix)
    if isinstance(network, PublishedNetwork):
        raise InputError("this is the paper's network, which needs the plant's equations. Make one with `rtsid train`.")
    plant, shapes = network.plant, network.shapes()
    ends = np.cumsum([rows * columns for rows, columns in shapes.values()])
    flat = np.split(np.frombuffer(network.weights, "<f4"), ends[:-1])
    layers = {name: weights.reshape(shape) for (name, shape), weights in zip(shapes.items(), flat, strict=True)}
    limits = bounds(plant.parameters)
    low, high = np.log(limits, out=limits.copy(), where=limits[0] > 0)
    named = (("y", plant.measured), ("u", plant.inputs), ("value", plant.parameters))
    places = [f"{f'{letter}[{place}]':<14}{name}" for letter, names in named for place, name in enumerate(names)]
    preface = [
        "Written by `rtsid export`.",
        "",
        f"Discerns the parameters of {plant.name}, every {plant.dt:.4g} s.",
        "",
    ]
    return template("discerner.h", prefix).render(
        network=network,
        preface=ctext.comment_lines([*preface, *places]),
        layers=layers,
        senses={
            name: np.array(getattr(network.senses, name), float) for name in ("middles", "scales", "steps", "wraps")
        },
        commanded=np.isin(plant.inputs, plant.commanded).astype(float),
        coordinates=np.column_stack([(low + high) / 2, (high - low) / 2, limits[0] > 0]),
        beyond_avr=is_beyond_avr(layers.values()),
    )
