"""Hardware-in-the-loop tests of a motor's speed controller, on a twin that is fitted to a log of the motor.

pytest examples/test_motor.py
pytest examples/test_motor.py --rig emulated
pytest examples/test_motor.py --rig /dev/ttyACM0 --rig-arm
"""

from pathlib import Path

import pytest

import rtsid

MOTOR = rtsid.logs.fit(Path(__file__).with_name("motor.csv"), ["speed"], ["pwm"]).model
pytestmark = pytest.mark.rig(MOTOR)


class SpeedPi:
    integral = 0.0

    def step(self, sample):
        error = 400 - sample.y[0]
        self.integral = min(max(self.integral + 0.02 * 1.5 * error, 0), 255)
        return [0.3 * error + self.integral]


def test_the_time_constant_is_within_10_percent_of_200_ms(rig):
    model = rig.run(rtsid.Waveform("steps", hold_s=0.3), seconds=8).model
    assert model.trust.ok, model.trust.reasons
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.1)


@pytest.mark.parametrize("twin", [pytest.param(n, marks=pytest.mark.rig(variant=n, seed=n)) for n in range(3)])
def test_a_step_is_quick_and_calm(rig, twin):
    step = rig.run(SpeedPi, seconds=3).trace.step("speed", to=400)
    assert step.rise_s < 0.5 and step.settling_s < 1
    assert step.overshoot < 0.05
    assert abs(step.steady_error) < 4


def test_the_loop_has_its_margins(rig):
    margins = rig.margins(SpeedPi, seconds=30)
    assert margins.phase_deg > 60 and margins.gain > 3


@pytest.mark.rig(changes={2: {"gain": 0.7, "friction": 15}})
def test_it_recovers_from_a_weak_battery_and_a_dry_bearing(rig):
    trace = rig.run(SpeedPi, seconds=5).trace
    assert trace.between(2, 3)["speed"].min() < 380
    assert trace.between(4)["speed"] == pytest.approx(400, abs=15)


@pytest.mark.rig(faults=["nan@1+2"])
def test_a_dead_sensor_stops_the_motor(rig):
    trace = rig.run(SpeedPi, seconds=4, expect_fault='no reading of "speed"').trace
    assert trace["pwm"][-1] == 0


@pytest.mark.rig(faults=["garbage@1+1"])
def test_noise_on_the_cable_does_not(rig):
    assert rig.run(SpeedPi, seconds=3).trace["speed"][-1] == pytest.approx(400, abs=15)


def test_the_motor_is_as_it_was(rig):
    verdict = rtsid.check(MOTOR, rig.run(rtsid.Waveform("steps"), seconds=10).trace)
    assert verdict.ok, verdict.describe()


@pytest.mark.rig(parameters={"lag": 1.5})
def test_a_heavier_load_would_be_noticed(rig):
    (change,) = rtsid.check(MOTOR, rig.run(rtsid.Waveform("steps"), seconds=10).trace).changes
    assert change.kind == "lag" and change.size.value == pytest.approx(1.5, rel=0.05)
