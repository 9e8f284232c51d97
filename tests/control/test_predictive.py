"""What predictive control adds: curved rigs, what is foreseen, limits, and models that one has."""

import math

import numpy as np
import pytest
from helpers.curved_rigs import KINDS, curved_rig
from helpers.mujoco_rigs import two_link_arm
from helpers.random_rigs import Bench, motor, servo
from helpers.slow_rigs import SlowRig
from helpers.tiers import slow_but_first

import rtsid
from rtsid import MPC, InputError, Rig, SimulatedRig, Track
from rtsid.control.mpc import designer
from rtsid.identify import one_step_ahead
from rtsid.plants import Heater, Pendulum, PoleCart


def run(rig, controller, seconds, **options):
    result = rtsid.run(rig, controller, arm=True, seconds=seconds, clock=rtsid.SimulatedClock(), **options)
    assert result.fault is None
    return result


class Traced(SimulatedRig):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.states = []

    def read(self):
        self.states.append(self.state)
        return super().read()


@pytest.mark.parametrize("seed", slow_but_first(range(1000, 1000 + len(KINDS))), ids=[kind.__name__ for kind in KINDS])
def test_each_kind_of_curved_rig_follows_its_profile_inside_its_range(seed):
    rig = curved_rig(seed)
    run(rig, Track(rig.schedules), 3 * rig.lap_s)
    assert not rig.strayed()
    assert rig.last_lap_error() < 0.015


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [392, 551, 558], ids=["first set-points in a deadband", "a misjudged current", "a ball that rolls on"]
)
def test_an_awkward_rig_gets_a_controller_inside_its_range(seed):
    rig = curved_rig(seed)
    run(rig, track := Track(rig.schedules), 4 * rig.lap_s)
    assert not rig.strayed()
    assert track.summary()["designs"]


@pytest.mark.slow
def test_mujocos_two_link_arm_follows_a_profile_under_gravity():
    times, rig = np.arange(0, 38, 1.5), two_link_arm(0)
    laps = {
        "shoulder": [0.4, 0.4, 1.3, 1.3, -0.8, -0.8, 0.6, 0.6],
        "elbow": [0.3, 1.2, 1.2, -0.5, -0.5, -1.2, -1.2, 0.3],
    }
    corners = {name: np.resize(lap, len(times)) for name, lap in laps.items()}
    ramps = {
        name: "/".join(f"~{y}@{t}" for t, y in zip(times[1:], each[1:], strict=True)) for name, each in corners.items()
    }
    run(rig, Track({name: f"{laps[name][0]}/{ramps[name]}" for name in laps}), 36)
    wanted = [np.interp(np.arange(len(rig.positions)) * 0.02, times, each) for each in corners.values()]
    assert abs(rig.positions - np.transpose(wanted))[-600:].mean() < 0.01


@pytest.mark.slow
def test_a_ramp_is_followed_best_if_foreseen_and_still_well_if_live():
    def ramp(time_s):
        return np.interp(time_s % 2, [0, 0.5, 1, 1.5, 2], [1000, 1400, 1400, 1000, 1000])

    errors = []
    for source in ("1000/" + "/".join(f"~{ramp(t)}@{t}" for t in np.arange(0.5, 25, 0.5)), ramp):
        run(bench := Bench(servo()), Track({"position": source}), 20)
        errors.append(abs(np.ravel(bench.outputs) - ramp(np.arange(len(bench.outputs)) * 0.02))[-200:].mean())
    lagging = 400 / 0.5 * 0.15 / 2  # of a loop that is as far behind as the motor lags, on ramps for half the time
    assert errors[0] < 0.3 * errors[1]
    assert errors[1] < lagging


@pytest.mark.slow
@pytest.mark.parametrize("still", [False, True], ids=["moving", "idle"])
def test_a_measured_load_is_met_as_it_comes(still):
    class Loaded(Bench):
        def read(self):
            self.load = 0.0 if still or self.time_s < 6 else -50.0 * (self.time_s % 2.6 > 1.3)
            y = super().read()[0].y
            return [rtsid.Reading(y, [None, self.load] if len(self.rig.inputs) > 1 else None)]

    errors = []
    for inputs in (["pwm=0:255", "brake"], ["pwm=0:255"]):
        truth = motor(noise=0.5)
        truth.delay, truth.rig = 0, Rig(["speed"], inputs)
        run(bench := Loaded(truth), Track({"speed": 300}), 25)
        errors.append(abs(np.ravel(bench.outputs)[-260:] - 300).mean())
    assert errors[0] < (1 if still else 0.7 * errors[1])


@pytest.mark.slow
def test_a_context_follows_payloads_that_come_and_go(monkeypatch):
    def last_lap_error(seed):
        rig = curved_rig(seed)
        move, lag_s = rig.move, rig.lag_s

        def loaded(u, dt):
            payload = (0, 1, 0.3, 0.8)[int(rig.time_s / (0.43 * rig.lap_s)) % 4]
            rig.weight, rig.lag_s = 0.2 * (1 + payload), lag_s * (1 + 2 * payload)
            move(u, dt)

        rig.move = loaded
        run(rig, Track(rig.schedules), 4 * rig.lap_s)
        return rig.last_lap_error()

    monkeypatch.setattr(designer, "untrained_correction", lambda *_: None)  # which would do part of the same work
    with_context = last_lap_error(1000) * last_lap_error(1030)
    monkeypatch.setattr(one_step_ahead, "_CONTEXT_ROWS", math.inf)
    assert with_context < 0.8**2 * last_lap_error(1000) * last_lap_error(1030)


@pytest.mark.slow
def test_a_current_is_kept_inside_its_range_while_a_step_is_made_quickly():
    rig = curved_rig(next(seed for seed in range(1, 999, 10) if curved_rig(seed).measured))
    far = 0.5 * rig.spans[0]
    run(rig, Track({"y0": [(0, far), (rig.lap_s, -far)]}), 1.3 * rig.lap_s)
    _, position, current, _ = np.transpose(rig.rows)
    assert not rig.strayed()
    assert position.min() == pytest.approx(-far, abs=0.03 * 2 * far)
    assert abs(current).max() > 0.25


class Second(Bench):
    """The motor, with one more output, or with a fan that is only measured."""

    def __init__(self, output=None, value=None, fan=None):
        truth = motor(noise=1.0)
        truth.rig = Rig(["speed", *filter(None, [output])], ["pwm=0:255", *["fan"] * bool(fan)])
        super().__init__(truth)
        self._value, self._fan = value, fan

    def read(self):
        y = super().read()[0].y
        if self._fan:
            self.load = -10 * (self.time_s % 2 > 1 and self.time_s > 6)
            return [rtsid.Reading(y, [None, self._fan(self)])]
        return [rtsid.Reading([*y, self._value(self)])]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("amps=-0.1:20", lambda bench: bench.command[0] / 300),
        ("volts=9:13", lambda bench: 12.8 - bench.command[0] / 500),
        ("volts=9:13", lambda bench: min(12 + bench.time_s / 16, 13.2) - bench.command[0] / 500),
    ],
    ids=["a small current", "a full battery", "one that charges"],
)
def test_the_margin_of_another_output_does_not_drive_the_rig_past_its_set_point(output, value):
    run(bench := Second(output, value), Track({"speed": 300}), 22)
    assert np.ravel(bench.outputs)[-100:] == pytest.approx(300, rel=0.05)


def test_a_measured_input_that_is_sometimes_nan_upsets_nothing():
    bench = Second(fan=lambda bench: math.nan if len(bench.outputs) % 97 == 1 else bench.load)
    run(bench, Track({"speed": 300}), 20)
    assert np.ravel(bench.outputs)[-500:] == pytest.approx(300, rel=0.03)


def test_rate_limits_hold_on_the_way_to_a_rest():
    run(bench := Bench(motor()), Track({"speed": "300/0@15"}, max_rates={"speed": 100, "pwm": 200}), 22)
    y, u = np.ravel(bench.outputs)[700:], np.ravel(bench.commands)
    assert abs(y[10:] - y[:-10])[y[10:] > 60].max() / 0.2 < 130
    assert abs(np.diff(u)).max() <= 200 * 0.02 + 1e-9
    assert not u[-50:].any()


def test_a_ramp_through_the_rest_does_not_start_the_learning_over():
    ramps = "300/" + "/".join(f"~{300 * (-1) ** k}@{0.9 * k}" for k in range(1, 20))
    result = run(Bench(motor("speed=-600:600", drive="pwm=-255:255")), track := Track({"speed": ramps}), 12)
    assert not [text for _, text in result.events if "stays at rest" in text]
    assert track.summary()["designs"]


@pytest.mark.slow
def test_a_set_point_at_the_end_of_its_range_does_not_trip_it():
    run(bench := Bench(motor("speed=-50:400", noise=1.0)), Track({"speed": 400}), 15)
    assert np.ravel(bench.outputs)[-100:] == pytest.approx(400, rel=0.03)


@pytest.mark.slow
def test_a_track_that_waited_starts_its_schedule_afresh_in_a_second_run():
    track = Track({"speed": "200/~400@3"}, wait=True)
    runs = [(run(bench := Bench(motor()), track, 14), bench.outputs)[1] for _ in range(2)]
    assert np.array_equal(*runs)


def stepped(**options):
    """The position and the command during a step of 1,000 counts."""
    run(bench := Bench(servo()), Track({"position": "2000/1000@14"}, **options), 20)
    return np.ravel(bench.outputs)[700:], np.ravel(bench.commands)


@pytest.mark.slow
def test_a_step_does_not_overshoot_and_the_pace_sets_its_speed():
    steps = [stepped(pace=pace)[0] for pace in (0.3, 1)]
    assert all(each.min() > 1000 - 20 and abs(each[-1] - 1000) < 10 for each in steps)
    gentle, usual = (np.argmax(each < 1050) for each in steps)
    assert gentle > 2 * usual


@pytest.mark.slow
def test_an_outputs_speed_is_bounded():
    y, _ = stepped(max_rates={"position": 500})
    assert 400 < abs(y[5:] - y[:-5]).max() / 0.1 < 625
    assert y[-1] == pytest.approx(1000, abs=10)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pace", "3"], "the pace must be from 0.1, gentle, to 2"),
        (["--max-rate", "speed"], "should be name=value"),
        (["--max-rate", "sped=1"], '"sped" has a rate limit, but is not one of'),
        (["--max-rate", "speed=0"], "must be above 0"),
    ],
)
def test_a_wrong_option_is_named(cli, flags, message):
    outcome = cli("run", "--simulate", "motor", "--arm", "--seconds", "0.1", "--track", "speed=300", *flags)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, -0.06], ids=["from the room's warmth", "from below it"])
def test_a_schedule_can_wait_until_the_rig_is_learned(first):
    rig = SlowRig(6, ranged=False)
    times, values = np.array([0, 1.5, 2, 2.8, 3.5]) * rig.lag_s, rig.reading(np.array([first, 0.3, 0.3, 0.5, 0.5]))
    schedule = f"{values[0]}/" + "/".join(f"~{value}@{time}" for time, value in zip(times[1:], values[1:], strict=True))
    result = rig.run(Track({"y0": schedule}, wait=True), 12)
    start_s = next(time_s for time_s, text in result.events if "starts now" in text)
    t, y = np.arange(len(rig.history)) * rig.rig.dt - start_s, np.ravel(rig.history)
    assert y[t < 0].max() < 0.15
    assert abs(rig.reading(y) - np.interp(t, times, values))[t > 0.5 * rig.lag_s].max() < 0.06 * np.ptp(values)


def test_a_plant_with_the_wrong_parameters_still_reaches_its_set_point():
    rig = Traced(plant := Heater(), {"gain": 0.75, "time_constant": 120, "ambient": 15}, noise=0.05)
    run(rig, MPC(plant, {"temperature": 50}), 900)
    assert np.array(rig.states)[-100:, 1] == pytest.approx(50, abs=0.3)


@pytest.mark.slow
def test_a_balancer_is_held_and_moved_by_the_model_that_its_own_loop_gave():
    plant = PoleCart()
    rig = Rig(["x=-2:2", "v", "theta=-0.5:0.5", "omega"], ["force=-20:20"], 1 / plant.dt)
    own = MPC(plant, {"x": "0/0.3@4/-0.3@9/0@14"})
    model = run(SimulatedRig(plant, noise=0.001, rig=rig), rtsid.Excite(own), 20).model
    cart = Traced(plant, noise=0.001, rig=rig, state=[0, 0, 0.03, 0])
    run(cart, Track({"x": "0/0.4@3"}, model=model), 12)
    assert np.array(cart.states)[-50:, 0] == pytest.approx(0.4, abs=0.02)


@pytest.mark.slow
def test_an_output_in_which_alone_the_rig_falls_is_steadied_too():
    def robot(z, u, p):
        push = (p[0] * u[0] - z[2]) / 0.15
        return [z[1], (9.81 * np.sin(z[0]) - push * np.cos(z[0])) / 0.15, push]

    states = {"tilt": (-0.5, 0.5), "rate": (-5, 5), "speed": (-1.5, 1.5)}
    plant = rtsid.Plant(
        robot, dt=0.01, states=states, inputs={"pwm": (-1, 1)}, parameters={"top": (1, 1.4)}, measured=["tilt", "speed"]
    )
    run(rig := Traced(plant, noise=0.001, state=[0.02, 0, 0]), MPC(plant, {"speed": "0/0.3@2"}), 6)
    assert np.array(rig.states)[-50:, 2] == pytest.approx(0.3, abs=0.03)


def test_a_plant_of_other_signals_is_refused():
    with pytest.raises(InputError, match="plant's outputs are theta, but the rig's are angle"):
        MPC(Pendulum(), {"angle": 1}).start(Rig(["angle"], ["torque=-1:1"]), print)
