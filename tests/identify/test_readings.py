"""Outputs that are not measured in every sample, and outputs that follow an input in the same sample."""

import numpy as np
import pytest
from helpers import short_rigs
from helpers.short_rigs import binary, identify, respond, steps, white

from rtsid import Identifier
from rtsid.identify.repeated_readings import fresh_readings


def two_lags(seed, n=2000):
    random = np.random.default_rng(seed)
    u = steps(random, n, 25)
    return u[:, None], np.column_stack([respond(u, [15, 1]), 2 * respond(u, [30, 1])]) + random.normal(0, 0.01, (n, 2))


def check_two_lags(model):
    assert model.trust.ok
    assert [gain.value for gain in model.gains.values()] == pytest.approx([1, 2], rel=0.02)
    assert [each.value for each in model.time_constants[:2]] == pytest.approx([30, 15], rel=0.05)
    assert not any(mode.frequency_hz.value for mode in model.modes)


@pytest.mark.slow
@pytest.mark.parametrize("missing", [lambda k: k % 7 != 3, lambda k: k * 0.618 % 1 < 0.5, lambda k: abs(k - 900) < 200])
def test_nan_is_an_output_that_was_not_measured(missing):
    u, y = two_lags(0)
    y[missing(np.arange(len(y))), 1] = np.nan
    model = identify([(u, y)]).model()
    check_two_lags(model)
    assert np.nanstd(model.simulate(u, y[:40]) - y) < 0.015


@pytest.mark.slow
@pytest.mark.parametrize("period", [2, 5, 7.4])
def test_a_held_sensor_is_recognised(period):
    u, y = two_lags(1)
    y[:, 1] = y[np.ceil(np.arange(len(y)) // period * period).astype(int), 1]
    model = identify([(u, y)]).model()
    check_two_lags(model)
    assert '"y1" has a new reading in' in model.notes[0]


def test_a_coarse_sensor_and_a_rig_that_settles_at_once_are_not_taken_for_held():
    u, y = two_lags(2)
    even_steps = np.random.default_rng(2).uniform(-1, 1, (100, 1)).repeat(20, axis=0)
    assert fresh_readings(np.round(y * 10), u).all()
    assert fresh_readings(np.round(respond(u[:, 0], [200, 1]) * 100)[:, None], u).all()
    assert fresh_readings(np.roll(even_steps, 1), even_steps).all()


def test_an_output_that_is_never_measured_is_named():
    u, y = two_lags(3, 500)
    y[:, 1] = np.nan
    identifier = Identifier(["fast", "dead"], ["u"], 1)
    identifier.observe_many(y, u)
    assert np.isfinite(identifier.prediction).all()
    assert '"dead" was measured only 0 times' in identifier.model().trust.reasons[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "excite", [lambda r: steps(r, 1500, 20), lambda r: white(r, 1500, 1), lambda r: binary(r, 1500, 2)]
)
def test_feedthrough_is_found(excite):
    random = np.random.default_rng(4)
    u = excite(random)
    model = identify([(u[:, None], (0.6 * u + respond(u, [8, 1]) + white(random, 1500, 0.02))[:, None])]).model()
    assert model.trust.ok
    assert not any("controller" in note for note in model.notes)
    assert model.linearize().D[0, 0] == pytest.approx(0.6, rel=0.02)
    assert (model.gains["y0", "u0"].value, model.time_constants[0].value) == pytest.approx((1.6, 8), rel=0.05)


LAWS = {
    "P": lambda y, k: -2 * y[k],
    "PD": lambda y, k: -y[k] - 3 * (y[k] - y[max(k - 1, 0)]),
    "PI": lambda y, k: -y[k] - 0.1 * y[: k + 1].sum(),
    "relay": lambda y, k: -np.sign(y[k]),
    "whole counts": lambda y, k: np.round(-20 * y[k]) / 10,
    "every fourth sample": lambda y, k: -2 * y[k - k % 4],
}


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("dither", "load"), [(0, 0), (0, 0.05), (0.05, 0), (0.3, 0.05)])
def test_a_controller_is_never_taken_for_feedthrough(law, dither, load):
    random = np.random.default_rng(5)
    loads, extra = iter(white(random, 800, load)), white(random, 800, dither)

    def step(state, u):
        state[0] += 0.1 * (u - state[0]) + next(loads)

    u, y = short_rigs.integrate(random, 800, 1, step, lambda k, y: extra[k] + LAWS[law](y, k), 0.05)
    assert not identify([(u[:, None], y[:, None])]).model().linearize().D.any()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [slice(1200, 1600), slice(1500, None)], ids=["for a while", "for good"])
def test_a_sensor_that_has_frozen_is_not_learned(rows):
    u, y = two_lags(3)
    y[rows, 1] = y[rows.start, 1]
    check_two_lags(identify([(u, y)]).model())


def test_a_rig_that_stands_still_is_not_taken_for_a_frozen_sensor():
    u, y = two_lags(4)
    tachometer = np.where(np.arange(len(y)) < 1500, y[:, 0], 0)
    encoder = np.round(1000 * respond(np.where(np.arange(len(y)) < 1500, u[:, 0], 0.3), [15, 1]))
    assert fresh_readings(np.column_stack([tachometer, encoder]), u).all()
