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
# Between them they have every part: curves, units, an angle, delays, stops, trees, latent states and feedthrough.
NAMES = "every-part-1", "motor-1", "narx-2", "latent-2"
CONTENT = (STORED / "every-part-1.model").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_model_predicts_what_it_did_when_it_was_saved_on_x86_64(name):
    model, saved = rtsid.load(STORED / f"{name}.model"), json.loads((STORED / f"{name}.json").read_text())
    for rows, expected in saved["simulated"].items():
        assert model.simulate(saved["u"], saved["y"][: int(rows)]) == pytest.approx(np.array(expected), abs=1e-9)
    assert (model.units, model.parameters) == (saved["units"], saved["parameters"])


def test_a_fitted_model_of_version_1_says_what_it_did():
    model, saved = rtsid.load(STORED / "motor-1.model"), json.loads((STORED / "motor-1.json").read_text())
    gain = model.gains["speed", "pwm"]
    assert [gain.value, gain.low, gain.high, model.time_constants[0].value] == pytest.approx(saved["said"], rel=1e-5)
    assert [member.name for member in model.members] == saved["members"]


@pytest.mark.parametrize("name", ["narx-2", "latent-2"])
def test_the_present_version_is_written_as_it_was(name):
    content = (STORED / f"{name}.model").read_bytes()
    assert msgpack.unpackb(Model.from_bytes(content).to_bytes())["model"] == msgpack.unpackb(content)["model"]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_whole_after_saving_and_after_pickling(name, tmp_path):
    model, saved = rtsid.load(STORED / f"{name}.model"), json.loads((STORED / f"{name}.json").read_text())
    model.save(tmp_path / "again.model")
    for copy in (rtsid.load(tmp_path / "again.model"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert np.array_equal(copy.simulate(saved["u"], saved["y"][:30]), model.simulate(saved["u"], saved["y"][:30]))


def test_a_cut_or_flipped_file_is_refused():
    random = np.random.default_rng(0)
    for at in random.integers(0, len(CONTENT), 100):
        for content in (CONTENT[:at], CONTENT[:at] + bytes([CONTENT[at] ^ 16]) + CONTENT[at + 1 :]):
            with pytest.raises(InputError, match=r"damaged|not an rtsid model|format"):
                Model.from_bytes(content)


def test_a_later_version_is_refused_by_name():
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        Model.from_bytes(msgpack.packb(msgpack.unpackb(CONTENT) | {"version": 3}))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["every-part-1", "narx-2", "latent-2"])
def test_an_edited_file_with_a_right_checksum_is_refused_or_simulates(name):
    random, refused = np.random.default_rng(1), 0
    for _ in range(500):
        file = msgpack.unpackb((STORED / f"{name}.model").read_bytes())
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


def test_stored_samples_are_learned_again_and_edited_ones_are_refused_or_learned():
    content = (STORED / "samples-2.model").read_bytes()
    again = rtsid.Identifier.resume(Model.from_bytes(content)).model(refine=False)
    assert (again.samples, again.gains["speed", "pwm"].value) == (100, pytest.approx(2, rel=0.05))
    refused = 0
    for key in msgpack.unpackb(content)["model"]["experience"]:
        for value in (None, -1, 0, 3, 2**63, 1e300, [], [-5], [2**63], [50, 50], b"\xff" * 1600, b"\x7f" * 1600):
            file = msgpack.unpackb(content)
            file["model"]["experience"][key] = value
            file["crc32"] = zlib.crc32(msgpack.packb(file["model"]))
            try:
                assert rtsid.Identifier.resume(Model.from_bytes(msgpack.packb(file))).samples == 100
            except InputError:
                refused += 1
    assert refused > 70
