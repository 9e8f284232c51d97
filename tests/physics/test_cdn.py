import shutil
from pathlib import Path

import msgpack
import numpy as np
import pytest
from balancing import balance, error_percent, random_poles
from own_plants import lag, python_polecart

from rtsid import CDN, InputError
from rtsid.discern import GradientDescent, Protocol, train
from rtsid.discern.cdn import SHIPPED
from rtsid.discern.network import Network
from rtsid.discern.training import score
from rtsid.plants import Heater, Motor, Pendulum, PoleCart

pytestmark = pytest.mark.usefixtures("plain_python")
STORED = Path(__file__).with_name("heater-v1.cdn")
PLANT_FILE = """
import rtsid
def lag(z, u, p):
    return [p[0] * u[0] - z[0]]
plant = rtsid.Plant(lag, dt=0.1, states={"x": (-5, 5)}, inputs={"u": (-1, 1)}, parameters={"gain": (1, 5)})
"""


def test_the_shipped_network_is_the_papers_and_beats_gradient_descent():
    plant = PoleCart()
    cdn, trial = CDN(plant), Protocol().run(plant, np.random.default_rng(7), 200, 50)
    assert (list(cdn.network.scaling.watched), list(cdn.network.scaling.compared)) == (
        ["theta", "omega"],
        ["v", "omega"],
    )
    assert len(cdn.network.weights) == (7 + 1) * 12 + (12 + 1) * 2
    ours = score(cdn, trial)
    assert ours.steps <= 6 and max(ours.error_percent.values()) < 1
    assert all((score(GradientDescent(plant, rate), trial).steps or 50) > 3 * ours.steps for rate in (0.03, 0.1, 0.3))


def test_inference_equals_the_documented_formula():
    plant, run = PoleCart(), balance([(0.4, 1.1)], 30, dither=5)
    cdn, context = CDN(plant), np.zeros(2)
    weights, sizes = np.array(cdn.network.weights), list(cdn.network.scaling.compared.values())
    first, second = weights[:96].reshape(8, 12), weights[96:].reshape(2, 13)

    def parameters():
        return 0.76 + 0.74 * context[0], 0.02 * 75 ** ((context[1] + 1) / 2)

    for before, u, after in zip(run.y[:-1], run.u, run.y[1:], strict=False):
        errors = np.arcsinh((plant.advance(before, u, parameters()) - after)[[1, 3]] / sizes)
        hidden = np.tanh(np.r_[1, before[2] / (np.pi / 4), before[3], u / 5, errors, context] @ first)
        context = np.clip(context + 0.47 * np.tanh(second @ np.r_[1, hidden]), -1, 1)
    assert cdn.observe_many(run.y, run.u)[-1] == pytest.approx(parameters(), rel=1e-8)


def test_the_command_makes_the_shipped_network(cli, tmp_path):
    outcome = cli("train", "--save", tmp_path / "again.cdn", "--json")
    assert outcome.status == 0 and outcome.json["cdn"]["steps"] <= 6
    # Another mathematics library rounds differently, which training amplifies a little.
    assert Network.load(tmp_path / "again.cdn").weights == pytest.approx(Network.load(SHIPPED).weights, abs=0.01)


def test_training_in_closed_loop_helps_in_closed_loop():
    plant, run = PoleCart(), balance(random_poles(60, 1), 50)
    network = train(plant, Protocol(closed_loop=True, noise=0.001), epochs=4000, candidates=1)
    ours, papers = (error_percent(CDN(plant, n).observe_many(run.y, run.u), run.truth) for n in (network, None))
    assert ours < 0.7 * papers


def test_a_plant_without_a_network_gets_one():
    plant = Pendulum(measured=None)
    errors = score(CDN(plant), Protocol().run(plant, np.random.default_rng(7), 100, 50)).error_percent
    assert errors["g_over_l"] < 10 and errors["gain"] < 15


def test_a_users_plant_is_trained_and_then_used_by_fit(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rig.py").write_text(PLANT_FILE)
    outcome = cli("train", "rig.py:plant", "--epochs", 600, "--candidates", 1)
    assert outcome.status == 0 and "plant.cdn" in outcome.out and "gradient descent" in outcome.out
    assert "exists" in cli("train", "rig.py:plant").err
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    x = lag(lambda z, u, p: [3 * u[0] - z[0]], dt=0.1).simulate([0], u)
    np.savetxt("log.csv", np.column_stack([u, x]), delimiter=",", header="u,x", comments="")
    fit = ("fit", "log.csv", "--inputs", "u", "--outputs", "x", "--dt", 0.1, "--plant", "rig.py:plant", "--json")
    gain = cli(*fit, "--network", "plant.cdn").json["model"]["discerned"]["gain"]
    assert (gain["value"], gain["cdn"]) == pytest.approx((3, 3), rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["robot"], 'no plant "robot"'),
        (["missing.py:plant"], "no such file"),
        (["--dither", 0.1], "needs --closed-loop"),
        (["--closed-loop", "--dither", 3], "dither must be"),
        (["--noise", -1], "noise must be"),
        (["--rate", 0], "--rate"),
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


def test_a_network_of_version_1_opens():
    assert CDN(Heater(), STORED).network.training["epochs"] == 500


def test_a_damaged_network_is_refused(tmp_path):
    path, content = Path(shutil.copy(SHIPPED, tmp_path)), SHIPPED.read_bytes()
    flipped = (content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in range(0, len(content), 7))
    for damaged in (b"", b"time,pwm\n", b"\x91" * 100_000, content[:-1], *flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"polecart\.cdn"):
            CDN(PoleCart(), path)
    path.write_bytes(msgpack.packb({"format": "rtsid-cdn", "version": 2}))
    with pytest.raises(InputError, match="version 2"):
        Network.load(path)
    with pytest.raises(InputError, match="cannot read"):
        Network.load(tmp_path / "missing.cdn")
