import numpy as np
import pytest
from helpers.scripted_rig import Motor
from scipy.signal import hilbert

import rtsid


def played(*arguments, seconds=30, **options):
    motor = Motor()
    assert motor.run(rtsid.Waveform(*arguments, **options), seconds).fault is None
    return np.array(motor.commands[:-1])


@pytest.mark.parametrize("shape", ["steps", "prbs"])
def test_a_seed_repeats_the_experiment(shape):
    first, again, other = (played(shape, seed=seed, seconds=10) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("shape", ["step", "steps", "prbs", "chirp"])
def test_amplitude_bias_and_slew_hold(shape):
    commands = played(shape, amplitude=30, bias=100, slew=500, seconds=10)
    assert np.abs(np.diff([0, *commands])).max() <= 10 + 1e-9
    assert 20 < np.abs(commands[10:] - 100).max() <= 30 + 1e-9


def test_the_prbs_has_the_autocorrelation_of_a_maximal_sequence():
    bits = played("prbs", amplitude=1, bias=1, hold_s=0.02, seconds=511 / 50) - 1
    assert {bits @ np.roll(bits, lag) for lag in range(1, 511)} == {-1}


def test_the_chirp_sweeps_the_stated_band():
    hertz = 50 / (2 * np.pi) * np.diff(np.unwrap(np.angle(hilbert(played("chirp", bias=100, seconds=20) - 100))))
    assert np.median(hertz[480:520]) == pytest.approx((0.25 * 12.5) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("time,pwm\n0,10\n0.04,20\n0.1,30\n0.12,0\n", [10, 10, 20, 20, 20, 30, 0, 0]),
        ("time (ms);PWM\n0;10\n40;20,5\n80;30\n", [10, 10, 20.5, 20.5, 30, 30, 0, 0]),
        ("pwm\n10\n999\n30\n", [10, 255, 30, 0, 0, 0, 0, 0]),
    ],
)
def test_a_file_is_played_once_on_its_own_clock(content, expected, tmp_path):
    (tmp_path / "inputs.csv").write_text(content)
    assert played(str(tmp_path / "inputs.csv"), seconds=0.16).tolist() == expected


def test_it_rides_on_a_controller():
    assert set(played("prbs", amplitude=5, controller=lambda _: 100, seconds=10)) == {95, 105}


def test_a_swing_past_the_limits_is_refused_before_any_command():
    motor = Motor()
    with pytest.raises(rtsid.InputError, match="0:255"):
        motor.run(rtsid.Waveform("prbs", amplitude=100, bias=200))
    assert motor.commands == []
