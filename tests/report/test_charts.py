import re

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtsid.lti import Linear
from rtsid.report.charts import SIDE, Series, chart


def read_off(drawn):
    """The values that a reader would take from the path and the labels of the axes."""
    across, down = np.array(re.findall(r"[ML](-?\d+) (-?\d+)", drawn.shapes[0].path), float).T

    def values(percent, ticks):
        places, labels = zip(*ticks, strict=True)
        return np.polyval(np.polyfit(places, [float(label.replace("−", "-")) for label in labels], 1), percent)

    return values(100 * across / SIDE, drawn.x_ticks), values(100 - 100 * down / SIDE, drawn.y_ticks)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (-5e4, 300), (1e6, 0.01), (0, 1e-9)])
def test_a_line_stands_where_its_axes_say(offset, scale):
    x, y = np.arange(50.0), offset + scale * np.sin(np.arange(50))
    read_x, read_y = read_off(chart("", "", [Series(x, y, "model")]))
    np.testing.assert_allclose(read_x, x, atol=0.05)
    np.testing.assert_allclose(read_y, y, atol=0.005 * scale, rtol=0)


def test_thinning_keeps_a_spike_of_one_sample():
    y = np.zeros(100_000)
    y[[31_415, 77_777]] = 5, -2
    x, drawn = read_off(chart("", "", [Series(np.arange(100_000), y, "model")]))
    assert len(x) < 2000
    assert (drawn.max(), drawn.min()) == pytest.approx((5, -2), abs=0.01)
    assert x[drawn.argmax()] == pytest.approx(31_415, abs=200)


def test_a_line_breaks_at_a_missing_value():
    assert chart("", "", [Series(range(5), [1, 2, np.nan, 3, 4], "model")]).shapes[0].path.count("M") == 2


@given(st.lists(st.floats(), max_size=4))
def test_any_values_give_a_chart_with_different_labels(values):
    labels = [label for _, label in chart("", "", [Series(range(len(values)), values, "model")]).y_ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 7


def test_responses_equal_those_of_python_control():
    random = np.random.default_rng(0)
    system = Linear(0.3 * random.normal(size=(4, 4)), random.normal(size=(4, 3)), np.eye(2, 4), np.zeros((2, 3)), 0.1)
    peer, hertz = control.ss(*system), np.array([0.01, 0.7, 4.9])
    steps = control.step_response(peer, np.arange(20) * 0.1).outputs
    np.testing.assert_allclose(system.step_response(20), steps.transpose(2, 0, 1), atol=1e-12)
    sines = control.frequency_response(peer, 2 * np.pi * hertz).complex
    np.testing.assert_allclose(system.frequency_response(hertz), sines.transpose(2, 0, 1))
