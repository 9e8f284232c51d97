import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtsid.adapters.template import CommandTemplate
from rtsid.errors import InputError
from rtsid.rig import Signal


def template(text, *inputs):
    return CommandTemplate(text, [Signal.parse(signal) for signal in inputs])


@pytest.mark.parametrize(
    ("text", "inputs", "command", "line", "sent"),
    [
        (None, ["pwm=0:255"], [127.9], "128\n", [128]),  # parseInt would read "127.9" as 127, and then 9
        (None, ["pwm=-255:255", "volts=-3:3"], [-0.2, 1.23456], "0,1.2346\n", [0, 1.2346]),
        (None, ["amps=0:0.001"], [1e-6], "0.000001\n", [1e-6]),
        (None, ["volts=0:12"], [10], "10\n", [10]),
        (None, ["servo=0:180:92.5"], [92.5], "92.5\n", [92.5]),
        (None, ["pwm=60:255:0"], [0], "0\n", [0]),
        (None, ["pwm=60:255:0"], [0.2], "60\n", [60]),
        ("M{pwm:d}", ["pwm=0.5:254.6"], [254.6], "M254\n", [254]),
        ("M{pwm:03d}\\r", ["PWM=0.5:254.6"], [0.5], "M001\r", [1]),
        ("{b:.1f} {a:X}\\r\\n", ["a=0:255", "b=0:0.3"], [255, 0.3], "0.3 FF\r\n", [255, 0.3]),
        ('{{"duty":{Fan speed}}}', ["Fan speed=0:1"], [0.5], '{"duty":0.5}\n', [0.5]),
    ],
)
def test_lines(text, inputs, command, line, sent):
    assert template(text, *inputs).format(command) == (line.encode(), sent)


@given(st.floats(-1e4, 1e4), st.floats(2, 1e4), st.floats(0, 1), st.sampled_from([None, "{u:d}", "{u:.2f}"]))
def test_a_line_has_no_exponent_stays_inside_the_limits_and_says_what_was_sent(low, span, share, text):
    line, (sent,) = CommandTemplate(text, [Signal("u", low, low + span)]).format([low + share * span])
    assert re.fullmatch(rb"-?\d+(\.\d+)?\n", line)
    assert low <= float(line) == sent <= low + span


@pytest.mark.parametrize(
    ("text", "signal", "cause"),
    [
        ("M{rpm}", "pwm=0:255", "{rpm}"),
        ("M{pwm.real}", "pwm=0:255", "not an input"),
        ("M", "pwm=0:255", 'leaves out "pwm"'),
        ("M{pwm", "pwm=0:255", "brace"),
        ("{pwm:e}", "pwm=0:255", "cannot be printed"),
        ("{pwm:d}", "pwm=0:0.9", "too coarse"),
        ("{pwm:d}", "pwm=0:9:4.5", "safe value"),
    ],
)
def test_a_wrong_template_is_refused_with_its_cause(text, signal, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        template(text, signal)
