"""Hardware-in-the-loop tests of a motor. The same file runs three ways:

pytest examples/test_motor.py
pytest examples/test_motor.py --rig emulated
pytest examples/test_motor.py --rig /dev/ttyACM0 --rig-arm
"""

import pytest

import rtsid

pytestmark = pytest.mark.rig("motor", parameters={"time_constant": 0.2}, noise=2)


def test_the_time_constant_is_within_10_percent_of_200_ms(rig):
    model = rig.run(rtsid.Waveform("steps", hold_s=0.3), seconds=8).model
    assert model.trust.ok, model.trust.reasons
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.1)


def test_our_controller_holds_its_speed(rig):
    speeds, integral = [], 0.0

    def pi(sample):
        nonlocal integral
        speeds.append(sample.y[0])
        error = 400 - sample.y[0]
        integral = min(max(integral + 0.02 * 1.5 * error, 0), 255)
        return [0.3 * error + integral]

    rig.run(pi, seconds=3)
    assert speeds[-25:] == pytest.approx([400] * 25, abs=15)
