import math

import numpy as np
import pytest

from rtsid.errors import InputError
from rtsid.logs.columns.derived import Derived, sources

SPEED = "speed [rad/s]=rate(unwrap(counts, 2**16)) * 2*pi/2048"


def test_a_wrapping_counter_gives_the_rate_of_the_true_count():
    position = np.cumsum(np.random.default_rng(0).integers(-9000, 20000, 500))
    derived = Derived([SPEED], ["Counts"], 0.02)
    _, speed = derived.extend([position.astype(np.int16).astype(float)], np.zeros(500, bool))
    assert math.isnan(speed[0])
    np.testing.assert_allclose(speed[1:], np.diff(position) / 0.02 * 2 * np.pi / 2048)
    assert (derived.names, derived.units) == (["Counts", "speed"], {"speed": "rad/s"})


def test_sample_by_sample_equals_whole_arrays_with_gaps_and_missing_values():
    random = np.random.default_rng(1)
    counts = np.cumsum(random.integers(0, 20000, 200)) % 65536.0
    counts[random.random(200) < 0.05] = np.nan
    gaps = random.random(200) < 0.05
    signals = [SPEED, "acceleration=rate(speed)"]
    whole = np.column_stack(Derived(signals, ["counts"], 0.02).extend([counts], gaps))
    live = Derived(signals, ["counts"], 0.02)
    np.testing.assert_array_equal([live.step([c], gap) for c, gap in zip(counts, gaps, strict=True)], whole)
    assert np.isnan(whole[gaps, 1]).all()


def test_a_signal_may_replace_a_column_and_combine_columns():
    derived = Derived(["pwm=pwm*(2*dir-1)", "hot='Case temp'*0.1-40"], ["pwm", "dir", "Case temp (raw)"], 1)
    assert derived.step([100, 0, 650]) == [-100, 0, 650, 25]


def test_sources_are_the_columns_that_the_rig_must_print():
    assert sources(["speed", "pwm"], [SPEED, "fast=speed*2"]) == ["pwm", "counts"]


@pytest.mark.parametrize(
    ("signal", "cause"),
    [
        ("speed", "name=formula"),
        ("speed=Fan speed*2", "quotes"),
        ("speed=open('x')", "cannot use"),
        ("speed=unwrap(counts)", r"unwrap\(x, period\)"),
        ("speed=unwrap(counts, 0)", "positive number"),
        ("speed=ticks*2", 'no "ticks"'),
        ("speed=3", "no column"),
        ("speed=" + "-" * 500 + "counts", "limit"),
    ],
)
def test_a_wrong_formula_is_named(signal, cause):
    with pytest.raises(InputError, match=cause):
        Derived([signal], ["counts"], 0.02)
