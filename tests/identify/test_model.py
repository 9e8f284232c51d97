import dataclasses

import numpy as np
import pytest
from helpers import short_rigs
from helpers.short_rigs import binary, identify, record, respond, ringing, steps, white
from hypothesis import given
from hypothesis import strategies as st

import rtsid
from rtsid import InputError


def fitted(u, y, dt=1.0):
    return identify([(u[:, None], y[:, None])], dt).model()


@pytest.fixture(scope="module")
def curved():
    return identify(record(short_rigs.stiff_spring, 1500).train).model()


@pytest.mark.parametrize("delay", [0, 3, 20])
def test_it_finds_the_delay_gain_and_time_constant_through_noise(delay):
    random = np.random.default_rng(delay)
    u = steps(random, 1500, 15)
    model = fitted(u, 3 * respond(u, [10, 1], delay) + white(random, 1500, 0.1), dt=0.02)
    assert model.trust.ok
    assert model.delay == delay
    assert model.gains["y0", "u0"].value == pytest.approx(3, rel=0.03)
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.05)
    assert model.errors["y0"].model.value == pytest.approx(0.1, rel=0.15)


@pytest.mark.slow
def test_the_intervals_mostly_hold_the_truth_and_are_narrow():
    held = []
    for seed in range(30):
        random = np.random.default_rng([seed, 1])
        u = steps(random, 500, 15)
        model = fitted(u, 3 * respond(u, [10, 1]) + white(random, 500, 0.1))
        gain, lag = model.gains["y0", "u0"], model.time_constants[0]
        assert gain.high - gain.low < 0.6
        held += [3 in gain, 10 in lag]
    assert np.mean(held) >= 0.85


def test_a_resonance_has_its_frequency_and_damping():
    random = np.random.default_rng(1)
    u = steps(random, 1000, 6)
    mode = fitted(u, respond(u, ringing(20, 0.15)) + white(random, 1000, 0.05), dt=0.01).modes[0]
    assert (mode.frequency_hz.value, mode.damping.value) == pytest.approx((5, 0.15), rel=0.05)


def test_an_integrator_has_the_gain_of_its_rate():
    random = np.random.default_rng(2)
    u = steps(random, 1500, 15)
    gain = fitted(u, np.cumsum(0.4 * respond(u, [6, 1])) + white(random, 1500, 0.05), dt=0.1).gains["y0", "u0"]
    assert (gain.integrators, gain.value) == (1, pytest.approx(4, rel=0.05))


def test_a_deadband_is_found():
    assert identify(record(short_rigs.deadband, 1500).train).model().deadband["u0"] == pytest.approx((-70, 70), abs=8)


@pytest.mark.parametrize("seed", range(3))
def test_the_unstable_pole_is_found_from_a_dithered_balancing_loop(seed):
    model = identify(record(short_rigs.balancing, 1500, seed).train).model()
    assert model.modes[0].pole == pytest.approx(0.1, rel=0.1)


@pytest.mark.slow
def test_python_control_steps_the_linearisation_as_the_model_steps(curved):
    import control

    y, u = curved.operating_point
    rest = curved.simulate(np.tile(u, (600, 1)), [y])[-1]
    small = (curved.simulate(np.tile(u + 0.05, (61, 1)), [rest]) - rest)[:, 0] / 0.05
    linear = np.array(control.step_response(curved.to_control(rest, u), np.arange(61.0)).outputs)
    assert small == pytest.approx(linear, abs=0.15 * abs(linear).max())


@given(st.lists(st.floats(-1e50, 1e50), min_size=1, max_size=30), st.floats(-1e50, 1e50))
def test_a_simulation_is_always_finite(curved, inputs, start):
    assert np.isfinite(curved.simulate(np.repeat(inputs, 50), [start])).all()


def test_a_model_cannot_be_changed(curved):
    with pytest.raises(dataclasses.FrozenInstanceError):
        curved.dt = 2


@pytest.mark.parametrize(
    ("u", "y_past", "cause"),
    [(np.zeros((5, 2)), [0], "u"), ([0, np.nan], [0], "u"), ([0, 0], [0, 0, 0], "y_past has 3 rows")],
)
def test_a_wrong_simulation_is_named(curved, u, y_past, cause):
    with pytest.raises(InputError, match=cause):
        curved.simulate(u, y_past)


def doubts(u, y):
    return fitted(u, y).trust.codes


def test_trust_is_withheld_with_the_cause():
    random = np.random.default_rng(3)
    u, noise = steps(random, 1000, 15), white(random, 1000, 0.05)
    assert doubts(u[:30], respond(u[:30], [5, 1])) == ("few_samples",)
    assert doubts(np.ones(1000), noise) == ("input_still",)
    assert doubts(u, noise) == ("poor_fit",)


def test_a_closed_loop_is_trusted_only_with_dither():
    def loop(dither):
        random = np.random.default_rng(4)
        loads, extra = iter(white(random, 2000, 0.03)), dither * short_rigs.binary(random, 2000, 8)

        def step(state, u):
            state[0] += 0.1 * (u - state[0]) + next(loads)

        return short_rigs.integrate(random, 2000, 1, step, lambda k, y: extra[k] - 2 * y[k], 0.01)

    assert doubts(*loop(0)) == ("no_dither",)
    assert doubts(*loop(1.5)) == ()


def test_a_model_of_no_samples_says_so():
    assert rtsid.Identifier(["y"], ["u"], 1).model().trust.codes == ("few_samples",)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20, 26))
def test_a_deadband_seen_once_is_not_explained_by_a_hidden_slow_mode(seed):
    """The tutorial's run: one climb from rest, a few swings, and then a held speed."""
    rig = rtsid.SimulatedRig(rtsid.plants.Motor(delay=1), noise=1, seed=seed)
    model = rtsid.run(rig, rtsid.Track({"speed": 300}), arm=True, seconds=20, clock=rtsid.SimulatedClock()).model
    assert model.trust.ok
    assert model.gains["speed", "pwm"].value == pytest.approx(4, rel=0.05)
    assert model.simulate(np.full(200, 95), [0])[[75, -1], 0] == pytest.approx([300, 300], rel=0.05)


def test_a_mode_that_no_step_shows_is_not_reported():
    u = np.repeat([0.0, 1.0], [50, 200])
    for seed in range(5):
        model = fitted(u, respond(u, [12, 1]) + white(np.random.default_rng(seed), 250, 0.005))
        assert [mode for mode in model.modes if mode.frequency_hz.value] == []


def test_hum_is_not_a_resonance():
    random = np.random.default_rng(5)
    u = steps(random, 800, 20)
    model = fitted(u, respond(u, [6, 1]) + 0.01 * np.sin(2.0 * np.arange(800)) + white(random, 800, 0.001))
    assert [mode.frequency_hz.value for mode in model.modes] == [0]
    assert model.time_constants[0].value == pytest.approx(6, rel=0.02)


@pytest.mark.parametrize("friction", [0, 0.1])
def test_a_mass_under_a_controller_is_a_double_integrator(friction):
    random = np.random.default_rng(6)
    dither = binary(random, 2000, 10)

    def step(state, u):
        for _ in range(10):
            state[1] += 0.001 * (u - friction * np.sign(state[1]))
            state[0] += 0.1 * state[1]

    law = lambda k, y: dither[k] - 2 * y[k] - 15 * (y[k] - y[max(k - 1, 0)])  # noqa: E731
    gain = fitted(*short_rigs.integrate(random, 2000, 2, step, law, 0.005)).gains["y0", "u0"]
    assert (gain.integrators, gain.value) == (2, pytest.approx(0.01, rel=0.05))


@pytest.mark.parametrize(
    ("numerator", "denominator", "delay"), [([3], [10, 1], 4), ([2], [64, 4, 1], 0), ([0.4], [6, 1, 0], 0)]
)
def test_the_transfer_function_is_the_rig_s(numerator, denominator, delay):
    random = np.random.default_rng(7)
    u = steps(random, 1500, 15)
    found = fitted(u, respond(u, denominator, delay, numerator) + white(random, 1500, 0.02)).transfer_function()
    assert found.numerator == pytest.approx(numerator, rel=0.03)
    assert found.denominator == pytest.approx(denominator, rel=0.05)
    assert found.delay == delay


@pytest.mark.slow
@pytest.mark.parametrize("rig", [short_rigs.deadband, short_rigs.equation_noise, short_rigs.stiff_spring])
def test_the_band_holds_about_95_percent_of_new_readings(rig):
    recording = record(rig, 1500)
    assert 0.91 < short_rigs.band_coverage(identify(recording.train).model(), recording) < 0.99
