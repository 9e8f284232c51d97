import pytest

import rtsid


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")

    def record(name, seed, **parameters):
        rig = rtsid.SimulatedRig(rtsid.plants.Motor(), parameters, noise=3, seed=seed)
        options = {"arm": True, "seconds": 20, "clock": rtsid.SimulatedClock(), "record": folder / name}
        return rtsid.run(rig, rtsid.Waveform(seed=seed), **options)

    record("first", 0).model.save(folder / "model")
    record("same", 1)
    record("weaker", 2, gain=3.6)
    record("slower", 3, time_constant=0.3)
    return folder


@pytest.mark.parametrize(("log", "status"), [("same", 0), ("weaker", 1), ("slower", 1), ("absent", 2)])
def test_check_tells_a_changed_rig_from_the_same_one(nightly, log, status, cli):
    assert cli("check", nightly / "model", nightly / log).status == status


def test_a_run_with_a_plant_replays_bit_for_bit(cli, tmp_path):
    plant = rtsid.plants.Motor()
    options = {"arm": True, "seconds": 4, "clock": rtsid.SimulatedClock(), "record": tmp_path / "r", "plant": plant}
    model = rtsid.run(rtsid.SimulatedRig(plant, noise=3), rtsid.Waveform(), **options).model
    assert cli("replay", tmp_path / "r", "--save", tmp_path / "m", "--json").json["identical"] is True
    assert (tmp_path / "m").read_bytes() == model.to_bytes()
