"""Rigs that need latent states, and the work that is spent on them."""

import os

import numpy as np
import pytest
from helpers import linear_rigs
from helpers.short_rigs import free_run_error, identify, respond, ringing, steps, white
from scipy import signal

from rtsid import InputError


@pytest.fixture(scope="module")
def resonant():
    rig = linear_rigs.LinearRig(width=3, order=8, seed=0)
    return rig, identify([rig.record(3000)]).model()


@pytest.mark.slow
def test_a_rig_of_several_modes_and_outputs_gets_its_order_poles_and_gains(resonant):
    rig, model = resonant
    system = model.linearize()
    assert len(system.A) == 8
    assert np.sort(system.poles())[-4:] == pytest.approx(
        np.sort(np.linalg.eigvals(rig.A))[-4:], abs=0.01
    )  # the slowest
    assert rig.judge(model).error < 0.02
    assert rig.judge(model).intervals_missed <= 2 / 9


def test_its_band_holds_95_percent_of_new_readings(resonant):
    rig, model = resonant
    assert rig.judge(model).covered == pytest.approx(0.95, abs=0.02)


def test_from_one_row_it_starts_at_rest(resonant):
    rig, model = resonant
    held = np.tile([0.5, -1, 0.3], (50, 1))
    rest = held @ rig.gains.T
    assert model.simulate(held, rest[:1]) == pytest.approx(rest, abs=0.05 * abs(rest).max())


def sandwich(random, n):
    """A saturation between two filters, which no curve on the input or the sensor can stand for."""
    u = steps(random, n, 3, -2, 2)
    y = respond(np.tanh(1.5 * respond(u, ringing(20, 0.3))), ringing(9, 0.4))
    return u[:, None], y[:, None]


@pytest.mark.slow
def test_a_curve_between_two_filters_is_found():
    random = np.random.default_rng(0)
    u, y = sandwich(random, 4000)
    model, test = identify([(u, y + white(random, 4000, 0.01)[:, None])]).model(), [sandwich(random, 2000)]
    assert free_run_error(model.simulate, test, 500) < 0.1 * free_run_error(model.linear.simulate, test, 500)


@pytest.mark.slow
def test_work_that_was_asked_for_gives_the_same_model_on_any_number_of_cores(monkeypatch):
    random, found = np.random.default_rng(1), []
    u, y = sandwich(random, 1200)
    identifier = identify([(u, y + white(random, 1200, 0.01)[:, None])])
    for cores in (1, 3):
        monkeypatch.setattr(os, "cpu_count", lambda count=cores: count)
        shares = []
        found.append(identifier.model(seconds=1, progress=shares.append))
        assert len(shares) > 2
        assert shares == sorted(shares)
    assert found[0].to_bytes() == found[1].to_bytes()
    assert found[0].errors["y0"].model.value < 0.012  # the noise is 0.01


def test_a_model_can_be_fitted_for_the_next_few_samples():
    random = np.random.default_rng(2)
    u, y = sandwich(random, 600)
    assert identify([(u, y)]).model(horizon=8).horizon == 8


@pytest.mark.parametrize("wrong", [{"seconds": 0}, {"seconds": np.nan}, {"seconds": "1"}, {"horizon": 0.5}])
def test_a_wrong_effort_is_named(wrong):
    with pytest.raises(InputError, match=r"effort|horizon"):
        identify([(np.zeros((5, 1)), np.zeros((5, 1)))]).model(**wrong)


@pytest.mark.slow
def test_a_band_limited_input_gives_no_model_that_diverges():
    random = np.random.default_rng(3)
    rig = linear_rigs.LinearRig(width=3, order=20, seed=3, damping=(0.01, 0.05), speeds=(0.1, 2.5))
    u = signal.lfilter(*signal.butter(8, 0.8), random.standard_normal((5000, 3)), axis=0)
    y = rig.respond(u)
    model = identify([(u, y + 0.02 * y.std() * random.standard_normal(y.shape))]).model()
    for each, limit in ((model, 0.05), (model.linear, 0.05)):
        assert np.std(each.simulate(u, y[:100]) - y) < limit * y.std()


@pytest.mark.slow
def test_a_drifting_sensor_is_not_an_integrator():
    random = np.random.default_rng(4)
    u = np.column_stack([steps(random, 4000, 10) for _ in range(2)])
    true = np.column_stack([respond(u[:, 0], [24, 11, 1]), respond(u.sum(axis=1), ringing(25, 0.3))])
    model = identify([(u, true + np.cumsum(random.normal(0, 0.01, true.shape), axis=0))]).model()
    assert [gain.integrators for gain in model.gains.values()] == [0] * 4
    assert [gain.value for gain in model.gains.values()] == pytest.approx([1, 0, 1, 1], abs=0.1)


@pytest.mark.slow
def test_a_long_dead_time_is_a_delay_and_not_a_row_of_states():
    random = np.random.default_rng(1)
    u = steps(random, 5000, 10)
    y = np.tanh(1.5 * respond(u, np.polymul(ringing(30, 0.3), [5, 1]), 25)) + white(random, 5000, 0.01)
    model = identify([(u[:, None], y[:, None])]).model()
    assert model.delay == pytest.approx(25, abs=2)
    assert model.member.order <= 6
    assert model.trust.ok
