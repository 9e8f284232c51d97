"""The recurrent network: what it finds, its training, its file, and its three implementations."""

import ctypes
import shutil
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest
from helpers.balancing import KalmanPeer, balance, error_percent, mujoco_simulator, random_poles, with_outliers
from helpers.headers import STRICT, run
from helpers.own_plants import PLANT_FILE, cell, discharge, lag, python_polecart, steps
from helpers.uno import needs_avr

from rtsid import CDN, InputError
from rtsid.discern import training
from rtsid.discern.cdn import SHIPPED, SHIPPED_PUBLISHED
from rtsid.discern.jax_process import call_in_process
from rtsid.discern.network import Network, Signature, layer_shapes, load_network
from rtsid.discern.senses import Senses
from rtsid.export.network import network_header
from rtsid.plants import Motor, Pendulum, PoleCart

pytestmark = pytest.mark.usefixtures("plain_python")
SWAPS = balance(random_poles(100, 0), 50)


def followed(cdn, y, u):
    """Rows of the values, the deviations and whether each is told."""
    rows = []
    for sample in zip(y, u, strict=True):
        cdn.observe(*sample)
        rows.append([[each["value"], each["deviation"], not each["cannot_tell"]] for each in cdn.estimates().values()])
    return np.moveaxis(rows, -1, 0)


def untrained(plant, channels):
    """A network of random weights, and those by layer."""
    senses = Senses.of(plant, np.diff(channels, axis=0))
    weights = training._first_weights(
        layer_shapes(senses.features, len(plant.parameters), 8, 5, 6), np.random.default_rng(0)
    )
    flat = np.concatenate([table.ravel() for table in weights.values()])
    return Network(Signature.of(plant), senses, 8, 5, 6, flat.astype("<f4").tobytes(), {}), weights


def turning():
    plant, u = Pendulum(), steps(200, -1, 1, 10)
    return plant, np.angle(np.exp(1j * plant.simulate([0, 0], u, [10, 0.3, 60])[:, :1])), u[:, None]


def battery(**changes):
    return cell(**changes), *(part[:, None] for part in discharge(200))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: SWAPS, 0.7),
        (lambda: with_outliers(SWAPS), 0.7),
        (lambda: balance(random_poles(40, 2), 100, simulator=mujoco_simulator), 0.8),
    ],
    ids=["noise", "outliers", "MuJoCo"],
)
def test_in_a_noisy_loop_it_beats_a_tuned_kalman_filter(make, limit):
    y, u, truth = make()
    ours, peers = (error_percent(each.observe_many(y, u), truth) for each in (CDN(PoleCart()), KalmanPeer()))
    assert ours < limit * peers


@pytest.mark.parametrize(("noise", "dither"), [(0.001, 1), (0.0003, 3), (0.004, 1), (0.001, 0)])
def test_it_knows_its_errors(noise, dither):
    y, u, truth = balance(random_poles(30, 1), 100, noise=noise, dither=dither)
    values, deviations, told = followed(CDN(PoleCart()), y, u)
    errors = np.abs(np.log(values / truth))
    assert np.mean(errors < 1.96 * deviations / values) > 0.85
    assert np.mean((errors > 0.5) * told) < 0.06  # most of them just after a swap


def test_it_cannot_tell_from_signals_unlike_those_of_its_training():
    cdn = CDN(PoleCart())
    assert followed(cdn, SWAPS.y[:50], SWAPS.u[:50])[2, -1].all()
    assert not followed(cdn, SWAPS.y[:50] + np.array([30, 0, 0, 0]), SWAPS.u[:50])[2, -1].any()


def test_it_stays_accurate_for_far_longer_than_it_was_trained():
    y, u, _ = balance([(0.8, 0.6)], 30_000)
    assert CDN(PoleCart()).observe_many(y, u)[-5000:].mean(axis=0) == pytest.approx([0.8, 0.6], rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("make", [turning, battery])
def test_the_kernel_runs_the_network_that_is_trained(make):
    plant, y, u = make()
    channels = np.hstack([y, u]) if plant.outputs else y
    network, weights = untrained(plant, channels)
    features = network.senses.look(channels, u)[network.senses.lags :, :, None]
    means = call_in_process("rtsid.discern.backprop:answers", weights, features, np.ones((len(features), 1, 1)))[0]
    scale = training.network_coordinates(plant)
    shares = np.clip(np.array(means[..., 0], float), -1, 1)
    coordinates = (scale.low + scale.high + (scale.high - scale.low) * shares) / 2
    expected = np.where(scale.logarithmic, np.exp(coordinates), coordinates)
    assert np.ptp(expected, axis=0).min() > 0
    assert CDN(plant, network).observe_many(y, u)[network.senses.lags :] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (PoleCart(), SWAPS.y[:600].copy(), SWAPS.u[:600]),
        turning,
        lambda: battery(delay=2),
        lambda: battery(commanded=["amps"]),
    ],
    ids=["shipped", "wrapping", "delayed", "commanded"],
)
def test_the_exported_c_gives_the_same(make, cli, tmp_path):
    plant, y, u = make()
    network = (
        load_network(SHIPPED)
        if plant.name == "polecart"
        else untrained(plant, np.hstack([y, u]) if plant.outputs else y)[0]
    )
    network.save(tmp_path / "net.cdn")
    assert cli("export", tmp_path / "net.cdn", "--to", tmp_path / "net.h", "--prefix", "rig").status == 0
    (tmp_path / "net.c").write_text("""#include "net.h"
        static rig_cdn cdn;
        void follow(int rows, const float *y, const float *u, float *out) {
            rig_cdn_begin(&cdn);
            for (int k = 0; k < rows; k++) {
                rig_cdn_observe(&cdn, y + k * RIG_CDN_OUTPUTS, u + k * RIG_CDN_INPUTS);
                for (int j = 0; j < RIG_CDN_PARAMETERS; j++)
                    *out++ = cdn.value[j], *out++ = cdn.deviation[j], *out++ = cdn.told[j];
            }
        }""")
    run(tmp_path, "gcc", "-std=c99", *STRICT, "-shared", "-fPIC", "net.c", "-lm", "-o", "net.so")
    y[100] = np.nan
    arrays = y.astype(np.float32), u.astype(np.float32), np.zeros((len(y), len(plant.parameters), 3), np.float32)
    ctypes.CDLL(str(tmp_path / "net.so")).follow(len(y), *(array.ctypes.data_as(ctypes.c_void_p) for array in arrays))
    found, expected = np.moveaxis(arrays[2], -1, 0)[:, 10:], followed(CDN(plant, network), y, u)[:, 10:]
    assert found[:2] == pytest.approx(expected[:2], rel=0.02) and np.mean(found[2] == expected[2]) > 0.99


@needs_avr
def test_the_shipped_network_fits_an_uno(tmp_path):
    (tmp_path / "net.h").write_text(network_header(load_network(SHIPPED)))
    (tmp_path / "main.c").write_text(
        '#include "net.h"\nrtsid_cdn cdn; float v[5];\n'
        "int main(void) { rtsid_cdn_begin(&cdn); for (;;) rtsid_cdn_observe(&cdn, v, v + 4); }\n"
    )
    run(tmp_path, "avr-gcc", "-mmcu=atmega328p", "-Os", "-std=c99", *STRICT, "main.c", "-lm", "-o", "main.elf")
    text, data, bss = map(int, run(tmp_path, "avr-size", "main.elf").splitlines()[1].split()[:3])
    assert text + data < 30_000 and data + bss < 1000


def test_the_papers_network_is_not_exported(cli, tmp_path):
    outcome = cli("export", SHIPPED_PUBLISHED, "--to", tmp_path / "net.h")
    assert outcome.status == 2 and "rtsid train" in outcome.err


@pytest.mark.slow
def test_a_users_plant_is_trained_like_its_log_and_scored_honestly(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rig.py").write_text(PLANT_FILE)
    plant, u = lag(lambda z, u, p: [p[0] * u[0] - z[0]], dt=0.05, parameters={"gain": (1, 5)}), steps(600, -1, 1, 10)
    x = plant.simulate([0], u, [3]) + np.random.default_rng(0).normal(0, 0.01, (600, 1))
    np.savetxt("log.csv", np.column_stack([0.05 * np.arange(600), u, x]), delimiter=",", header="time,u,x", comments="")
    claimed = cli("train", "rig.py:plant", "--like", "log.csv", "--epochs", 500, "--json").json["cdn"]
    error = 100 * np.median(np.abs(CDN(plant, "plant.cdn").observe_many(x, u)[50:] / 3 - 1))
    assert error < claimed["worst_tenth_percent"]["gain"] < 20 and claimed["held_percent"]["gain"] > 85
    gain = cli("fit", "log.csv", "--plant", "rig.py:plant", "--network", "plant.cdn", "--json").json["model"][
        "discerned"
    ]["gain"]
    assert (gain["value"], gain["cdn"]) == pytest.approx((3, 3), rel=0.1)
    assert "exists" in cli("train", "rig.py:plant").err
    assert "jax" not in sys.modules  # its threads could deadlock a later fork


def test_no_network_is_trained_like_a_log_that_it_could_not_follow(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rig.py").write_text(PLANT_FILE)
    Path("log.csv").write_text("time,u,x\n" + "".join(f"{k / 20},{k % 7},{'' if k % 5 else k}\n" for k in range(300)))
    outcome = cli("train", "rig.py:plant", "--like", "log.csv")
    assert outcome.status == 2 and '"x" has a reading in only 20%' in outcome.err


def test_a_run_takes_a_network_by_its_flag(cli):
    outcome = cli(
        "run", "--simulate", "polecart", "--plant", "polecart", "--network", SHIPPED, "--seconds", 0.2, "--json"
    )
    assert outcome.status == 0, outcome.err
    assert "cdn" in outcome.json["model"]["discerned"]["mass"]


def test_a_trainer_that_dies_gives_one_message():
    with pytest.raises(InputError, match="ended early"):
        call_in_process("os:_exit", 1)


def test_training_without_its_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr(training, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"rtsid\[train\]"):
        CDN(Motor())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["robot"], 'no plant "robot"'),
        (["missing.py:plant"], "no such file"),
        (["--published", "--dither", 0.1], "needs --closed-loop"),
        (["--dither", 3], "dither must be"),
        (["--noise", -1], "noise must be"),
        (["--rate", 0], "--rate"),
        (["--like", "missing.csv"], "missing.csv"),
        (["--like", "a.csv", "--rate", 10], "--like"),
        (["--save", "nowhere/a.cdn"], "no folder"),
    ],
)
def test_a_wrong_call_of_train_gets_one_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = cli("train", *arguments)
    assert outcome.status == 2 and message in outcome.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (Motor(), "its states were x, v"),
        (PoleCart(dt=0.01), "its dt was 0.02 s"),
        (PoleCart(measured=["x", "theta"]), "it measured x, v"),
        (PoleCart(parameters={"mass": (0.02, 3), "length": (0.02, 1.5)}), '"mass" ranged from 0.02 to 1.5'),
        (lag(lambda z, u, p: -z, states=PoleCart().states, inputs={"force": (-5, 5)}, parameters=PoleCart().parameters),
         "its equations differed"),
    ],
)  # fmt: skip
def test_a_network_refuses_another_plant(plant, message):
    with pytest.raises(InputError, match=message):
        CDN(plant, SHIPPED)


def test_a_network_knows_its_plant_by_the_equations():
    assert CDN(python_polecart(), SHIPPED).network == CDN(PoleCart(delay=1)).network


@pytest.mark.parametrize("shipped", [SHIPPED, SHIPPED_PUBLISHED])
def test_a_damaged_network_is_refused(tmp_path, shipped):
    path, content = Path(shutil.copy(shipped, tmp_path)), shipped.read_bytes()
    places = [*range(0, 70, 7), *range(70, len(content), 211)]
    flipped = (content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in places)
    for damaged in (b"", b"time,pwm\n", b"\x91" * 100_000, content[:-1], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="polecart"):
            CDN(PoleCart(), path)
    path.write_bytes(msgpack.packb({"format": "rtsid-cdn", "version": 3}))
    with pytest.raises(InputError, match="version 3"):
        load_network(path)
    with pytest.raises(InputError, match="cannot read"):
        load_network(tmp_path / "missing.cdn")
