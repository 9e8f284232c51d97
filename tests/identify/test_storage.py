import json
import pickle
import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest

import rtsid
from rtsid import InputError, Model

STORED = Path(__file__).parent / "stored"
CONTENT = (STORED / "every-part-1.model").read_bytes()


def test_a_model_of_version_1_predicts_what_it_did_when_it_was_saved_on_x86_64():
    """Its members have every part: curves, units, an angle, delays, stops and trees."""
    model, saved = rtsid.load(STORED / "every-part-1.model"), json.loads((STORED / "every-part-1.json").read_text())
    for rows, expected in saved["simulated"].items():
        assert model.simulate(saved["u"], saved["y"][: int(rows)]) == pytest.approx(np.array(expected), abs=1e-9)
    assert [gain.value for gain in model.gains.values()] == pytest.approx(saved["gains"], rel=1e-5)
    assert (model.units, model.parameters) == (saved["units"], saved["parameters"])


def test_a_model_is_whole_after_saving_and_after_pickling(tmp_path):
    model = Model.from_bytes(CONTENT)
    model.save(tmp_path / "again.model")
    for copy in (rtsid.load(tmp_path / "again.model"), pickle.loads(pickle.dumps(model))):
        assert msgpack.unpackb(copy.to_bytes()) == msgpack.unpackb(CONTENT)


def test_a_cut_or_flipped_file_is_refused():
    random = np.random.default_rng(0)
    for at in random.integers(0, len(CONTENT), 100):
        for content in (CONTENT[:at], CONTENT[:at] + bytes([CONTENT[at] ^ 16]) + CONTENT[at + 1 :]):
            with pytest.raises(InputError, match=r"damaged|not an rtsid model|format"):
                Model.from_bytes(content)


def test_a_later_version_is_refused_by_name():
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Model.from_bytes(msgpack.packb(msgpack.unpackb(CONTENT) | {"version": 2}))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_edited_file_with_a_right_checksum_is_refused_or_simulates():
    random, refused = np.random.default_rng(1), 0
    for _ in range(500):
        file = msgpack.unpackb(CONTENT)
        parent, key = file, "model"
        while isinstance(child := parent[key], dict | list) and child and (key == "model" or random.random() < 0.85):
            keys = list(child) if isinstance(child, dict) else range(len(child))
            parent, key = child, keys[random.integers(len(keys))]
        parent[key] = [None, -1, 0, 3, 10**9, 1e300, "text", [], [[1.0]], b"\0" * 16][random.integers(10)]
        file["crc32"] = zlib.crc32(msgpack.packb(file["model"]))
        try:
            model = Model.from_bytes(msgpack.packb(file))
        except InputError:
            refused += 1
        else:
            assert model.simulate(np.zeros((80, len(model.inputs))), np.zeros((40, len(model.outputs)))).shape[0] == 80
    assert 250 < refused < 500
