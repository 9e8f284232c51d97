"""Logs of one loop as people have them, from `fit` to gains that are judged on the true rig."""

import re

import numpy as np
import pytest
from helpers.step_rigs import Lags, noisy, pulse, thermostat
from scipy import signal

import rtsid.logs
from rtsid.identify.process.dynamics import ProcessDynamics, Structure
from rtsid.identify.process.readings import Run
from rtsid.identify.process.stuck import stuck_readings

SAFE = 2.2  # peak sensitivity
HEATER, HOT_END, MOTOR = Lags(0.6, (110, 12), 4), Lags(430, (170, 10), 3), Lags(0.25, (0.22,))


def lags_of(model):
    return [each.value for each in model.time_constants]


@pytest.mark.parametrize("delay", [0, 7])
def test_a_process_responds_as_its_transfer_function_does(delay):
    u, structure = np.random.default_rng(0).normal(size=300), Structure(lags=1, resonant=True, zero=True)
    level, rate = ProcessDynamics(structure, np.array([delay, *np.log([20, 5, 0.3])])).respond(u)
    top, bottom, _ = signal.cont2discrete(([4, 2], np.polymul([20, 1], [25, 3, 1])), 1)
    np.testing.assert_allclose(2 * level + 4 * rate, signal.lfilter(np.append([0] * delay, top), bottom, u), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rest", [0, 2, 15])
def test_one_step_gives_the_rig_and_gains_that_beat_simc(desk, rest):
    u = pulse(600, rest, level=70)
    model = desk.fit(1, noisy(24 + HEATER.respond(u, 1), 0.15, 0.05, rest), u)
    assert model.trust.ok
    assert 0.6 in model.gains["y", "u"]
    assert lags_of(model) == pytest.approx([110, 12], rel=0.15)
    assert model.delay == pytest.approx(4, abs=2)
    assert ("taken as a step from 0" in desk.said.out) == (rest == 0)
    answer = desk.tune()
    assert HEATER.peak_sensitivity(answer) < SAFE
    assert answer["suggested"]["gains"]["ki"] > HEATER.simc_ki(1)
    assert desk.cli("check", desk.model, desk.log).status == 0


def test_a_constant_input_is_a_step_from_rest(desk):
    u = np.full(200, 120)
    model = desk.fit(0.01, noisy(Lags(1.5, (0.1,), 0.01).respond(u, 0.01), 1, 0.5), u)
    assert model.trust.ok
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([1.5, 0.1], rel=0.03)


def test_a_step_from_a_running_level_is_not_taken_for_one_from_zero(desk):
    u = pulse(900, 3, level=30)
    assert 0.6 in desk.fit(1, noisy(50 + HEATER.respond(u, 1), 0.3), 40 + u).gains["y", "u"]


@pytest.mark.slow
def test_an_oven_that_never_settles_gets_gains_but_no_trust(desk):
    oven, u = Lags(14, (800, 28)), pulse(1200, 40, 380, 100)
    model = desk.fit(0.5, noisy(23 + oven.respond(u, 0.5), 0.2, 0.25), u)
    assert model.trust.codes == ("gain_uncertain",)
    assert "ends before" in model.trust.reasons[0]
    assert model.gains["y", "u"].value / lags_of(model)[0] == pytest.approx(0.0175, rel=0.05)
    assert lags_of(model)[1] == pytest.approx(28, rel=0.1)
    assert oven.peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
def test_poorer_data_gives_more_cautious_gains_and_names_an_experiment(desk):
    u, answers = pulse(600, 15, level=70), []
    for rows, deviation in ((600, 0.02), (90, 0.6)):
        desk.fit(1, noisy(HEATER.respond(u, 1), deviation)[:rows], u[:rows])
        answers.append(desk.tune("--setpoint", 10, "--limits", "0:1000"))
        assert HEATER.peak_sensitivity(answers[-1]) < SAFE
    assert answers[1]["suggested"]["gains"]["ki"] < 0.5 * answers[0]["suggested"]["gains"]["ki"]
    assert 'switch "u" between two levels' in " ".join(answers[1]["notes"])


@pytest.mark.slow
def test_a_heater_that_weakens_as_it_warms_is_tuned_for_its_set_point(desk):
    block, sensor, total, rows = 22.0, 22.0, 0.0, []
    for k, error in enumerate(np.random.default_rng(0).normal(0, 0.03, 200)):
        miss = 200 - sensor - error
        total = np.clip(total + 0.5 * miss * (miss < 5), 0, 127)
        rows.append((200 - miss, u := np.clip(8 * miss + total, 0, 127) * (k >= 20)))
        for _ in range(10):
            block += 0.1 * (u * 0.02 * (1 + (200 - block) / 250) - (block - 22) / 178)
            sensor += 0.1 * (block - sensor) / 1.5
    desk.fit(1, *np.transpose(rows))
    assert Lags(0.02 * 104, (104, 1.5)).peak_sensitivity(desk.tune("--setpoint", 200)) < SAFE


@pytest.mark.slow
def test_bursts_of_spikes_are_set_aside_and_the_sensor_is_named(desk):
    u, random = thermostat(HOT_END, 0.3, 1500, 175, 180), np.random.default_rng(1)
    y = noisy(22 + HOT_END.respond(u, 0.3), 0.05)
    for row in random.integers(0, 1490, 25):
        y[row : row + random.integers(2, 5)] += random.choice([-1, 1]) * random.uniform(8, 35)
    model = desk.fit(0.3, y, u)
    assert model.trust.ok
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([430, 170, 10], rel=0.03)
    assert "Check the sensor" in desk.said.out


@pytest.mark.slow
def test_wild_rows_at_the_step_are_set_aside(desk):
    rig, u = Lags(1.3, (0.15,)), pulse(300, 100, level=9)
    y = np.where(u > 0, noisy(rig.respond(u, 0.02), 0.2, 0.7), 0)
    y[100:102] = 16
    model = desk.fit(0.02, y, u)
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([1.3, 0.15], rel=0.12)
    assert "2 wild readings" in desk.said.out
    assert rig.peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
def test_a_jump_behind_wild_rows_may_be_the_sensors_and_the_overshoot_says_so(desk):
    u = pulse(300, 100, level=9)
    y = np.where(u > 0, noisy(6 + Lags(0.63, (0.2,)).respond(u, 0.02), 0.2, 0.7), 0)
    y[100:102] = 16
    desk.fit(0.02, y, u)
    suggested = desk.tune()["suggested"]
    top, bottom = Lags(1.3, (0.13,)).polynomials(0.02)
    kp, ki, kd = (suggested["gains"][term] * 0.02**power for term, power in (("kp", 0), ("ki", 1), ("kd", -1)))
    closed = np.polynomial.polynomial.polyadd(
        np.convolve(bottom, [1, -1]), np.convolve(top, [kp + ki + kd, -kp - 2 * kd, kd])
    )
    forward = [ki] if suggested["gains"]["on_measurement"] else [kp + ki, -kp]
    overshoot = signal.lfilter(np.convolve(top, forward), closed, np.ones(200)).max() - 1
    assert suggested["worst_overshoot"] == pytest.approx(overshoot, abs=0.08)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "value"),
    [(slice(1), 85), (slice(10), 0), (slice(200, 215), -127), (slice(540, 600), 0), (slice(180, 600), None)],
    ids=["power-on", "no reading yet", "loose", "unplugged", "at its limit"],
)
def test_a_stuck_sensor_is_set_aside(desk, rows, value):
    y = noisy(22 + HEATER.respond(u := pulse(600, 20, level=100), 1), 0.1, 0.25)
    y[rows] = y[rows.start] if value is None else value
    model = desk.fit(1, y, u)
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([0.6, 110, 12], rel=0.1)
    assert "stays on one value" in desk.said.out
    assert model.trust.ok == (value is not None)


@pytest.mark.parametrize("integrators", [0, 1])
@pytest.mark.parametrize("delay", [0, 60])
@pytest.mark.parametrize("lag", [0.1, 2, 30])
def test_a_rig_without_noise_is_not_stuck(lag, delay, integrators):
    u = np.repeat([0.0, 100, 30, 0], 200)
    assert not stuck_readings(Run(u, (3 + Lags(1, (lag,), delay, integrators).respond(u, 1)).round(1))).any()


@pytest.mark.slow
def test_a_position_that_wraps_is_not_trusted_until_it_is_unwrapped(desk):
    rig, u = Lags(20, (0.1,), integrators=1), np.repeat([0, 100, -100, 200, -200, 0], 100)
    assert desk.fit(0.02, rig.respond(u, 0.02).round() % 4096, u).trust.codes == ("wraps",)
    model = desk.fit_again("--inputs", "u", "--signal", re.search(r'--signal "(.*)"', desk.said.out)[1])
    assert (model.trust.ok, model.gains["y", "u"].value) == (True, pytest.approx(20, rel=0.01))


@pytest.mark.slow
def test_a_coarse_encoder_is_trusted(desk):
    rig, u = Lags(10, (0.08,)), np.repeat(np.random.default_rng(0).uniform(0.25, 1.2, 12), 400)
    counts = np.floor(np.cumsum(rig.respond(u, 0.001)) / 10.5)
    model = desk.fit(0.001, 10.5 * np.diff(counts, prepend=0), u)
    assert model.trust.ok
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([10, 0.08], rel=0.08)
    assert rig.peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
@pytest.mark.parametrize("hertz", [40, 50])
def test_hum_is_no_resonance_and_does_not_stand_in_the_way_of_gains(desk, hertz):
    rig, u = Lags(1, (0.05, 0.006), 0.008), 1000 + 1000 * (np.arange(600) // 100 % 2)
    model = desk.fit(
        0.008, noisy(rig.respond(u, 0.008) + 10 * np.sin(2 * np.pi * hertz * 0.008 * np.arange(600)), 1), u
    )
    assert not any(mode.pole.imag for mode in model.modes)
    assert [model.gains["y", "u"].value, lags_of(model)[0]] == pytest.approx([1, 0.05], rel=0.05)
    answer = desk.tune("--gains", "1,20")
    assert rig.peak_sensitivity(answer) < SAFE
    assert answer["present"]["response_time_s"] == pytest.approx(0.09, abs=0.02)
    assert answer["present"]["overshoot"] < 0.02


@pytest.mark.slow
def test_ramps_and_steps_behind_a_deadband_give_friction_delay_and_feedforward(desk):
    rig, ramp = Lags(9, (0.05,), 0.11), np.linspace(0, 3.75, 1200)
    runs = [ramp, -ramp, np.full(300, 7), np.full(300, -7)]
    y = np.concatenate([rig.respond(u - np.clip(u, -0.7, 0.7), 0.005) for u in runs])
    model = desk.fit(0.005, noisy(y, 0.2), np.concatenate(runs), run=np.repeat(range(4), list(map(len, runs))))
    assert model.trust.ok
    assert not any(mode.pole.imag for mode in model.modes)
    assert [model.gains["y", "u"].value, *model.deadband["u"]] == pytest.approx([9, -0.7, 0.7], rel=0.03)
    assert model.delay * model.dt == pytest.approx(0.11, abs=0.01)
    answer = desk.tune("--setpoint", 30, "--gains", "0.02,0.35", "--feedforward", "motor")
    pushes, total = [0.0], 0.0
    while (speed := rig.respond([*pushes, 0], 0.005)[-1]) < 27:
        total += 0.35 * 0.005 * (30 - speed)
        pushes.append(max(0.02 * (30 - speed) + total - 0.7, 0))
    assert answer["present"]["response_time_s"] == pytest.approx(0.005 * len(pushes), abs=0.02)
    assert answer["suggested"]["response_time_s"] < 0.56
    assert [answer["feedforward"][key] for key in ("ks", "kv", "ka")] == pytest.approx([0.7, 1 / 9, 0.05 / 9], rel=0.08)


@pytest.mark.slow
def test_a_motor_that_coasts_is_tuned_by_its_rise(desk):
    rig, u = Lags(2, (0.3,), 0.04), pulse(400, 20, 200, 100)
    y = rig.respond(u, 0.02)
    y[202:] = np.maximum(y[202] - 1.5 * np.arange(198), 0)
    model = desk.fit(0.02, noisy(y, 1), u)
    assert "falls otherwise than it rises" in model.trust.reasons[0]
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([2, 0.3], rel=0.03)
    assert rig.peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("acted", "logged", "told"),
    [
        ((0, 250), 0, "as if the input was switched off"),
        ((20, None), 28, '"y" moves 0.12 s before "u" does'),
        ((-8, None), 0, "may have missed the start of the rise"),
    ],
)
def test_an_input_that_acted_otherwise_than_the_log_says(desk, acted, logged, told):
    rig, (on, off) = Lags(2, (0.3,), 0.04), acted
    y = rig.respond(pulse(410, 10 + on, off and 10 + off, 100), 0.02)[10:]
    desk.fit(0.02, noisy(y, 1), pulse(400, logged, level=100))
    assert told in desk.said.out
    assert rig.peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
@pytest.mark.parametrize("on_change", [False, True])
def test_a_slow_thermostat_gets_gains_in_seconds(desk, on_change):
    room = Lags(12, (7200, 600))
    u = thermostat(room, 60, 1440, 5.5, 6)
    rows = np.column_stack([60 * np.arange(1440), (15 + room.respond(u, 60)).round(1), u])
    if on_change:
        rows = rows[np.diff(rows[:, 1:], axis=0, prepend=0).any(axis=1)]
    np.savetxt(desk.log, rows, "%g", ",", header="time,y,u", comments="")
    assert "--time time:s" in desk.cli("fit", desk.log, "--outputs", "y", "--inputs", "u").err
    model = desk.fit_again("--inputs", "u", "--time", "time:s")
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([12, 7200, 600], rel=0.15)
    answer = desk.tune()
    assert 5e-5 < answer["suggested"]["gains"]["ki"] < 5e-4
    assert room.peak_sensitivity(answer) < SAFE


@pytest.mark.slow
def test_a_few_lost_rows_do_not_cut_the_step_in_two(desk):
    u = pulse(600, 15, level=70)
    desk.fit(1, noisy(HEATER.respond(u, 1), 0.1), u)
    lines = desk.log.read_text().splitlines()
    desk.log.write_text("\n".join(lines[:22] + lines[24:60] + lines[61:]) + "\n")
    assert lags_of(desk.fit_again("--inputs", "u")) == pytest.approx([110, 12], rel=0.1)


@pytest.mark.slow
def test_a_long_log_with_a_long_delay_is_fitted_at_its_own_rate(desk):
    rig, u = Lags(-2, (1.5,), 0.2), pulse(20_000, 3000)
    model = desk.fit(0.001, noisy(rig.respond(u, 0.001), 0.02), u)
    assert [model.gains["y", "u"].value, lags_of(model)[0], model.delay] == pytest.approx([-2, 1.5, 200], rel=0.03)
    assert rig.peak_sensitivity(desk.tune("--sample-time", 0.02)) < SAFE


@pytest.mark.slow
def test_a_position_is_an_integrator(desk):
    rig, u = Lags(750, (0.4,), integrators=1), pulse(500, 40, level=12)
    model = desk.fit(0.01, rig.respond(u, 0.01).round(), u)
    assert (model.trust.ok, model.gains["y", "u"].integrators) == (True, 1)
    assert [model.gains["y", "u"].value, *lags_of(model)] == pytest.approx([750, 0.4], rel=0.01)
    assert "pushes one way only" in " ".join(desk.tune()["notes"])
    assert rig.peak_sensitivity(desk.tune("--limits", "-12:12")) < SAFE


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_drift_beside_a_step_that_does_nothing_gives_no_gains(desk, seed):
    model = desk.fit(1, np.cumsum(np.random.default_rng(seed).normal(size=400)), pulse(400, 50))
    assert not model.trust.ok
    assert desk.cli("tune", desk.model).status == 2


@pytest.mark.slow
@pytest.mark.parametrize("kd", [0, 1])
def test_a_controller_is_not_taken_for_its_rig(desk, kd):
    x, last, rows = 0.0, 0.0, []
    for push in np.random.default_rng(0).normal(size=800):
        rows.append((x, u := -2 * x - kd * (x - last)))
        x, last = 0.95 * x + 0.05 * u + push, x
    assert not desk.fit(1, *np.transpose(rows)).trust.ok


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--step", "12@1.24"], ["--step", 12], ["--signal", "step=6+6*sign(time-1.239)"]])
def test_a_step_that_was_not_logged_can_be_stated(desk, flags):
    y = noisy(MOTOR.respond(pulse(2000, 620, level=12), 0.002), 0.05, 0.05)
    model = desk.fit(0.002, y, None, "--inputs", "step", *flags)
    assert (model.trust.ok, model.dt) == (True, 0.002)
    assert [model.gains["y", "step"].value, *lags_of(model)] == pytest.approx([0.25, 0.22], rel=0.03)
    assert ("a delay cannot be seen" in desk.said.out) == (flags[1] == 12)
    assert MOTOR._replace(delay=0.02 * (flags[1] == 12)).peak_sensitivity(desk.tune()) < SAFE


@pytest.mark.slow
def test_a_pulse_that_was_not_logged_is_no_resonance(desk):
    y = noisy(21 + Lags(4, (160, 14)).respond(pulse(1100, 10, 250, 100), 0.5), 0.1, 0.25)
    assert desk.fit(0.5, y).trust.codes[0] == "not_free"
    assert lags_of(desk.fit_again("--step", "100@5", "--step", "0@125")) == pytest.approx([160, 14], rel=0.03)


@pytest.mark.slow
def test_only_a_free_swing_or_decay_is_trusted_without_an_input(desk):
    t = np.arange(1800) * 0.001
    assert desk.fit(0.001, noisy(np.exp(-2 * t) * np.cos(40 * t), 0.003)).trust.ok
    assert desk.fit(0.001, noisy(20 + 60 * np.exp(-3 * t), 0.05)).trust.ok
    assert "--step" in desk.fit(0.001, noisy(3 - 3 * np.exp(-np.maximum(t - 0.6, 0) / 0.2), 0.05)).trust.reasons[0]
    coasting = desk.fit(0.001, np.interp(t, [0.02, 0.05, 0.87], [10, 5.83, 0]).round(2))
    assert "37% of the way left at 0.35 s and 3% at 0.83 s" in coasting.trust.reasons[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--step", "twelve"], "as in 12 or 12@1.5"),
        (["--step", "12@-1"], "as in 12 or 12@1.5"),
        (["--step", "0"], "0 is no step"),
        (["--step", "12@99"], "after the log's end"),
        (["--step", "12", "--step", "0@5"], "each needs its time"),
        (["--step", "12", "--inputs", "a,b"], "the only input"),
        (["--step", "12", "--inputs", "y"], "twice"),
        (["--step", "12"], "shows no response"),
    ],
)
def test_a_wrong_step_gets_one_message(desk, flags, cause):
    desk.fit(0.1, np.ones(100))
    status, out, err = desk.cli("fit", desk.log, "--outputs", "y", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_recorded_step_test_gives_no_trusted_model_live_and_a_process_model_from_fit(cli, tmp_path):
    heater, recording = rtsid.SimulatedRig(rtsid.plants.Heater(), noise=0.1, state=[21, 21]), tmp_path / "step.rec"
    step = rtsid.Waveform("step", bias=0, amplitude=50, hold_s=4)
    result = rtsid.run(heater, step, arm=True, seconds=600, clock=rtsid.SimulatedClock(), record=recording)
    assert result.model.trust.codes == ("one_step",)
    assert cli("replay", recording, "--json").json["identical"]
    model = rtsid.logs.fit(recording).model
    assert model.trust.ok
    assert [model.gains["temperature", "power"].value, *lags_of(model)] == pytest.approx([0.6, 150, 15], rel=0.05)
