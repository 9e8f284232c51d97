import sys

import numpy as np
import pytest
from helpers.scripted_rig import Motor, steps
from hypothesis import given
from hypothesis import strategies as st

import rtsid
from rtsid.runtime.actuator import Actuator
from rtsid.runtime.watchdog import Watchdog


def test_nothing_is_sent_unarmed():
    motor = Motor()
    assert motor.run(steps(), arm=False).samples == 100
    assert motor.commands == []


def test_one_command_a_tick_and_then_the_safe_value():
    motor = Motor(inputs=["pwm=10:255:30"])
    motor.run(lambda _: 99)
    assert motor.commands == [99] * 100 + [30]
    assert motor.closed


@pytest.mark.parametrize(("limits", "safe"), [("0:255", 0), ("-5:5", 0), ("60:255:0", 0), ("1000:2000:1500", 1500)])
def test_the_safe_value_is_zero_unless_given(limits, safe):
    motor = Motor(inputs=[f"pwm={limits}"])
    motor.run()
    assert set(motor.commands) == {safe}


@pytest.mark.parametrize("limits", ["60:255", "-9:-3"])
def test_limits_without_zero_need_a_safe_value_to_be_armed_but_not_to_be_watched(limits):
    motor = Motor(inputs=[f"pwm={limits}"])
    with pytest.raises(rtsid.InputError, match=f"needs a safe value.*pwm={limits}:0"):
        motor.run(steps())
    assert (motor.run(arm=False).samples, motor.commands) == (100, [])


def test_only_the_safe_value_itself_passes_outside_the_limits():
    motor, commands = Motor(inputs=["pwm=60:255:0"]), iter([1, 0, -1, 300])
    motor.run(lambda _: next(commands), seconds=0.08)
    assert motor.commands == [60, 0, 60, 255, 0]


def test_a_plant_whose_range_lacks_zero_is_simulated_without_a_safe_value():
    plant = rtsid.plants.find("motor").replace(inputs={"pwm": (60, 255)})
    assert rtsid.run(rtsid.SimulatedRig(plant), steps(), arm=True, seconds=1, clock=rtsid.SimulatedClock()).ticks == 50


@given(st.floats() | st.integers() | st.text(max_size=3) | st.none() | st.complex_numbers())
def test_a_command_is_inside_its_limits_or_refused(value):
    actuator = Actuator(motor := Motor(), Watchdog(motor.rig, motor.clock))
    for command in (value, [value], np.array([value])):
        try:
            (clamped,) = actuator.clamp(command)
        except rtsid.RigError:
            assert not (isinstance(value, float) and np.isfinite(value))
        else:
            assert clamped == min(max(value, 0), 255)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: sys.exit(3), "SystemExit"),
        (lambda: [np.nan], "nan"),
        (lambda: np.array([np.inf]), "inf"),
        (lambda: [1, 2], "[1, 2]"),
        (lambda: None, "None"),
        (lambda: {"pwm": 3}, "pwm"),
    ],
)
def test_outputs_go_safe_when_the_controller_fails_and_the_model_is_kept(failure, cause):
    motor = Motor()
    result = motor.run(lambda sample: [200] if sample.time_s < 1 else failure())
    assert motor.commands == [200] * 50 + [0]
    assert cause in result.fault
    assert result.model.samples == 51


def test_outputs_go_safe_when_adopt_raises():
    class Broken:
        def step(self, _):
            return [200]

        def adopt(self, _):
            raise ValueError("no gains")

    motor = Motor()
    assert "no gains" in motor.run(Broken).fault
    assert motor.commands[-2:] == [200, 0]


def test_outputs_go_safe_when_the_adapter_raises():
    motor = Motor(report=lambda m, reading: [reading] if m.reads < 20 else [][0])
    assert "IndexError" in motor.run(lambda _: [200]).fault
    assert motor.commands[-2:] == [200, 0]


def test_safe_values_that_cannot_be_sent_fail_the_run():
    class Jammed(Motor):
        def safe_stop(self):
            raise OSError("jammed")

    assert "check the rig" in Jammed().run(steps()).fault


@pytest.mark.parametrize("silence", [[], [rtsid.Reading([np.nan])]])
@pytest.mark.parametrize(("rate_hz", "patience_s"), [(50, 0.5), (1, 5)])
def test_a_silent_sensor_is_named_and_the_outputs_go_safe(silence, rate_hz, patience_s):
    motor = Motor(rate_hz=rate_hz, report=lambda m, reading: [reading] if m.reads <= 10 else silence)
    result = motor.run(lambda _: [200], seconds=1000)
    assert '"speed"' in result.fault
    assert motor.commands[-2:] == [200, 0]
    assert motor.times[-1] == pytest.approx(9 / rate_hz + patience_s)
    assert motor.clock.now() < 30


def test_readings_that_come_back_are_learned_but_the_rig_stays_disarmed():
    motor = Motor(report=lambda m, reading: [] if 50 < m.reads <= 150 else [reading])
    result = motor.run(lambda _: [200], seconds=5)
    assert motor.commands == [200] * 74 + [0]
    assert (result.samples, result.counts["gaps"]) == (150, 1)
    assert result.fault


def test_a_rig_that_never_speaks_is_never_armed():
    motor = Motor(report=lambda *_: [])
    assert "10 s" in motor.run(steps()).fault
    assert motor.commands == []


def test_an_output_out_of_range_stops_the_run_in_the_same_tick():
    motor = Motor(outputs=["speed=-10:300"], noise=0)
    assert '"speed"' in motor.run(lambda _: [200]).fault
    assert motor.commands == [200] * 14 + [0]  # 400 (1 - exp(-1.4)) is the first above 300


def test_an_observed_input_that_the_rig_does_not_report_is_named():
    assert '"load"' in Motor(inputs=["pwm=0:255", "load"]).run(steps()).fault


def test_the_live_view_is_told_that_the_controller_has_stopped():
    seen = []
    motor = Motor(report=lambda motor, reading: [reading] * (motor.reads < 20))
    motor.run(rtsid.Excite(), watch=lambda status: seen.append(status.controller))
    assert (seen[0], seen[-1]) == ("listening", "stopped safe, no readings")
