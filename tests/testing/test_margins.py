import control
import numpy as np
import pytest
from helpers.boards import quick_models

from rtsid.plants import Motor
from rtsid.testing.target import RigUnderTest


def measured(folder, kp, ki, delay, noise, **options):
    integral = 120.0

    def pi(sample):
        nonlocal integral
        integral += ki * 0.02 * (400 - sample.y[0])
        return kp * (400 - sample.y[0]) + integral

    marked = {"plant": Motor(delay=delay), "noise": noise, "state": [400]}
    with quick_models():
        return RigUnderTest("simulated", False, None, folder, marked).margins(pi, seconds=40, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("kp", "ki", "delay"), [(0.3, 1.5, 0), (0.5, 4, 3), (0.05, 2, 1), (2, 5, 0)])
@pytest.mark.parametrize(("noise", "slack"), [(0, 0.04), (2, 0.12)])
def test_measured_margins_are_those_that_python_control_computes(kp, ki, delay, noise, slack, tmp_path):
    z, pole = control.tf([1, 0], [1], 0.02), np.exp(-0.1)
    loop = (kp + ki * 0.02 * z / (z - 1)) * 4 * (1 - pole) / (z - pole) / z**delay
    gain, phase_deg, distance, _, crossover, _ = control.stability_margins(loop, method="frd")
    margins = measured(tmp_path, kp, ki, delay, noise)
    assert margins.gain == pytest.approx(gain if delay else -1 / loop(-1).real, rel=slack)
    assert margins.phase_deg == pytest.approx(phase_deg, rel=slack)
    assert margins.crossover_hz == pytest.approx(crossover / 2 / np.pi, rel=slack)
    assert margins.peak_sensitivity == pytest.approx(1 / min(distance, abs(1 + loop(-1))), rel=slack)


def test_a_loop_that_swings_between_its_limits_has_no_margins(tmp_path):
    with pytest.raises(pytest.fail.Exception, match="reaches its limits"):
        measured(tmp_path, 2, 5, 3, 0)
