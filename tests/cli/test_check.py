import numpy as np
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


@pytest.mark.slow
def test_a_position_that_has_travelled_far_is_checked_and_tuned_by_its_noise(cli, tmp_path):
    pwm = np.random.default_rng(0).uniform(0, 255, 100).repeat(30)
    for name, time_constant in (("same", 0.2), ("slower", 0.24)):
        speed = rtsid.plants.Motor().simulate([0], pwm, {"time_constant": time_constant})[:, 0]
        rows = np.column_stack([0.02 * np.arange(len(pwm)), pwm, np.cumsum(0.2 * speed) // 1 % 65536])
        np.savetxt(tmp_path / name, rows, "%g", ",", header="time,pwm,count", comments="")
    model, unwrap = tmp_path / "model", "--signal=count=unwrap(count, 65536)"
    cli("fit", tmp_path / "same", "--outputs=count", "--inputs=pwm", unwrap, "--save", model)
    assert [cli("check", model, tmp_path / name, unwrap).status for name in ("same", "slower")] == [0, 1]
    assert "unwrap(count, 65536)" in cli("check", model, tmp_path / "same").out
    assert cli("tune", model, "--gains=0.1,0.1,0", "--json").json["present"]["input_noise"] < 0.2
