import contextlib
import pickle

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtsid import IMTI, InputError
from rtsid._trees import FrozenForest

PROBE = np.random.default_rng(1).uniform(-2, 2, (200, 5))


def grown(n_inputs, n=600):
    forest, x = IMTI(n_inputs, 2), np.random.default_rng(0).uniform(-1, 1, (n, n_inputs))
    forest.learn_many(x, np.abs(x[:, :2]))
    return forest


STORED = grown(2, 100).freeze().to_dict()


@pytest.mark.parametrize("n", [0, 1, 600])
@pytest.mark.parametrize("n_inputs", [2, 5])
def test_predicts_as_the_forest_did_even_after_storage(n_inputs, n):
    forest, probe = grown(n_inputs, n), PROBE[:, :n_inputs]
    frozen, expected = forest.freeze(), forest.predict_many(probe)
    forest.learn_many(probe, probe[:, :2])
    loaded = FrozenForest(msgpack.unpackb(msgpack.packb(frozen.to_dict())))
    for one in frozen, loaded, pickle.loads(pickle.dumps(frozen)):
        np.testing.assert_array_equal(one.predict_many(probe), expected)


@pytest.mark.parametrize("key", STORED)
@pytest.mark.parametrize("value", [None, -1, 2**70, 3, b"", b"\xff" * 32, "text"])
def test_refuses_a_wrong_field(key, value):
    with pytest.raises(InputError, match="the stored trees are damaged"):
        FrozenForest(STORED | {key: value})


@settings(max_examples=300)
@given(st.integers(0, len(STORED["nodes"]) // 4 - 1), st.integers(-3, 300))
def test_damaged_nodes_are_refused_or_harmless(index, value):
    words = np.frombuffer(STORED["nodes"], "<i4").copy()
    words[index] = value
    with contextlib.suppress(InputError):
        assert np.isfinite(FrozenForest(STORED | {"nodes": words.tobytes()}).predict_many(PROBE[:, :2])).all()


def test_boxes_tile_the_range_seen():
    low, high = grown(2).freeze().boxes(1)
    inside = ((low <= 0.49 * PROBE[:, None, :2]) & (0.49 * PROBE[:, None, :2] < high)).all(axis=2)
    assert len(low) > 1
    assert (inside.sum(axis=1) == 1).all()
    assert np.prod(high - low, axis=1).sum() == pytest.approx(4, rel=0.02)
