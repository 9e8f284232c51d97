from dataclasses import dataclass

import numpy as np
from helpers.scripted_rig import Motor, steps

from rtsid.model.model import Model
from rtsid.runtime.parcel import Parcel, pack

LOADED = []


class Counted:
    def __init__(self, *inner):
        self.inner = inner

    def __setstate__(self, state):
        vars(self).update(state)
        LOADED.append(self)


@dataclass
class Node:
    values: object
    other: object = None


def unpacked(value):
    parcel = Parcel(pack(value))
    while not parcel.unpack(3):
        pass
    return parcel.value


def test_no_step_loads_more_objects_than_it_was_told():
    parcel, counts = Parcel(pack([Counted(Counted(), Counted(Counted())) for _ in range(10)])), [0]
    LOADED.clear()
    while not parcel.unpack(4):
        counts.append(len(LOADED))
    assert max(np.diff([*counts, len(LOADED)])) == 4
    assert (len(LOADED), len(parcel.value)) == (40, 10)


def test_shared_objects_and_cycles_survive():
    first = Node(np.arange(3.0))
    first.other = Node(first.values, first)
    copy = unpacked({"nodes": (first, first.other)})["nodes"]
    assert copy[0].values is copy[1].values
    assert copy[0].other is copy[1]
    assert copy[1].other is copy[0]
    assert copy[0].values.tolist() == [0, 1, 2]


def test_plain_values_and_models_arrive_unchanged():
    model = Model.from_bytes(Motor().run(steps()).model.to_bytes())
    assert unpacked(model).to_bytes() == model.to_bytes()
    assert unpacked(model).member.weights.flags.writeable == model.member.weights.flags.writeable
    assert not Parcel(pack(model)).unpack(20)  # it comes in pieces too
    assert [unpacked(value) for value in (None, 1.5, [b"", "x"])] == [None, 1.5, [b"", "x"]]
