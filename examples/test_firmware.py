"""Tests of the controller on a board, against a twin of its motor.

Upload the firmware bridge's SpeedPid example with RTSID_TWIN defined, then:
pytest examples/test_firmware.py --rig-board /dev/ttyACM0
"""

from pathlib import Path

import pytest

import rtsid

pytestmark = pytest.mark.rig(rtsid.logs.fit(Path(__file__).with_name("motor.csv"), ["speed"], ["pwm"]).model)


def test_a_step_is_quick_and_calm(rig):
    trace = rig.play({"set_point": {0.2: 400}}, seconds=3).trace  # the sketch clears its integral at a set-point of 0
    step = trace.step("speed", to=400, at_s=0.2)
    assert step.settling_s < 1 and step.overshoot < 0.05 and abs(step.steady_error) < 4


def test_the_loop_has_its_margins(rig):
    assert rig.margins({"set_point": 400}, seconds=10).phase_deg > 60


@pytest.mark.rig(changes={0: {"gain": 0.2}, 2: {"gain": 1}})
def test_the_integral_does_not_wind_up_while_the_motor_is_held_back(rig):
    trace = rig.play({"set_point": 400}, seconds=4).trace
    assert trace.between(1.5, 2)["pwm"].min() == 255
    assert trace.between(3.5)["speed"] == pytest.approx(400, abs=20)
