from pathlib import Path

import numpy as np
import pytest
from helpers.balancing import balance, error_percent, random_poles
from helpers.own_plants import PLANT_FILE, lag

from rtsid import CDN
from rtsid.discern import GradientDescent, Protocol, train_published
from rtsid.discern.cdn import SHIPPED_PUBLISHED
from rtsid.discern.network import load_network
from rtsid.discern.published import actor, score
from rtsid.plants import Heater, Pendulum, PoleCart

pytestmark = pytest.mark.usefixtures("plain_python")
STORED = Path(__file__).parent / "stored/heater-v1.cdn"


def test_the_shipped_network_is_the_papers_and_beats_gradient_descent():
    plant = PoleCart()
    cdn, trial = CDN.published(plant), Protocol().run(plant, np.random.default_rng(7), 200, 50)
    assert (list(cdn.network.scaling.watched), list(cdn.network.scaling.compared)) == (
        ["theta", "omega"],
        ["v", "omega"],
    )
    assert len(cdn.network.weights) == (7 + 1) * 12 + (12 + 1) * 2
    ours = score(actor(plant, cdn.network), trial)
    assert ours.steps <= 6 and max(ours.error_percent.values()) < 1
    assert all((score(GradientDescent(plant, rate), trial).steps or 50) > 3 * ours.steps for rate in (0.03, 0.1, 0.3))


def test_inference_equals_the_documented_formula():
    plant, run = PoleCart(), balance([(0.4, 1.1)], 30, dither=5)
    cdn, context = CDN.published(plant), np.zeros(2)
    weights, sizes = np.array(cdn.network.weights), list(cdn.network.scaling.compared.values())
    first, second = weights[:96].reshape(8, 12), weights[96:].reshape(2, 13)

    def parameters():
        return 0.76 + 0.74 * context[0], 0.02 * 75 ** ((context[1] + 1) / 2)

    for before, u, after in zip(run.y[:-1], run.u, run.y[1:], strict=False):
        errors = np.arcsinh((plant.advance(before, u, parameters()) - after)[[1, 3]] / sizes)
        hidden = np.tanh(np.r_[1, before[2] / (np.pi / 4), before[3], u / 5, errors, context] @ first)
        context = np.clip(context + 0.47 * np.tanh(second @ np.r_[1, hidden]), -1, 1)
    assert cdn.observe_many(run.y, run.u)[-1] == pytest.approx(parameters(), rel=1e-8)


@pytest.mark.slow
def test_the_command_makes_the_shipped_network(cli, tmp_path):
    outcome = cli("train", "--published", "--save", tmp_path / "again.cdn", "--json")
    assert outcome.status == 0 and outcome.json["cdn_as_trained"]["steps"] <= 6
    assert outcome.json["cdn"]["error_percent"]["mass"] > 5 * outcome.json["cdn_as_trained"]["error_percent"]["mass"]
    # Another mathematics library rounds differently, which training amplifies a little.
    assert load_network(tmp_path / "again.cdn").weights == pytest.approx(
        load_network(SHIPPED_PUBLISHED).weights, abs=0.01
    )


def test_training_in_closed_loop_helps_in_closed_loop():
    plant, run = PoleCart(), balance(random_poles(60, 1), 50)
    network = train_published(plant, Protocol(closed_loop=True, noise=0.001), epochs=4000, candidates=1)
    ours, papers = (
        error_percent(CDN(plant, n).observe_many(run.y, run.u), run.truth) for n in (network, SHIPPED_PUBLISHED)
    )
    assert ours < 0.7 * papers


def test_a_plant_without_a_network_gets_one():
    plant = Pendulum(measured=None)
    errors = score(
        actor(plant, CDN.published(plant).network), Protocol().run(plant, np.random.default_rng(7), 100, 50)
    ).error_percent
    assert errors["g_over_l"] < 10 and errors["gain"] < 15


@pytest.mark.slow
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


def test_it_does_not_claim_to_know_its_errors():
    run, cdn = balance([(0.4, 1.1)], 100), CDN.published(PoleCart())
    cdn.observe_many(run.y, run.u)
    assert all(estimate["cannot_tell"] for estimate in cdn.estimates().values())


def test_a_network_of_version_1_opens():
    assert CDN(Heater(), STORED).network.training["epochs"] == 500
