from types import SimpleNamespace

import pytest

from rtsid.control.mpc.switching import ControllerSwitch


def controller(deviances):
    """Its filter scores each step as it is told."""
    scores = iter(deviances)
    return SimpleNamespace(observer=SimpleNamespace(observe=lambda y, u: next(scores)), inherit=lambda earlier: None)


@pytest.mark.parametrize(
    ("old", "new", "rolled_back"),
    [
        ([0] * 200, [0.9] * 200, False),
        ([0] * 200, [5] * 200, True),
        ([50] * 30 + [0] * 170, [5] * 200, False),
        ([50] * 30 + [0] * 170, [5] * 100 + [50] * 100, True),
    ],
    ids=["hardly worse", "worse throughout", "the old one is lost in motion", "the new one is lost for longer"],
)
def test_a_new_model_is_rolled_back_only_to_a_better_one(old, new, rolled_back):
    switch = ControllerSwitch(first := controller(old))
    switch.adopt(controller(new))
    assert any(switch.observe([], []) for _ in range(200)) == rolled_back
    assert (switch.active is first) == rolled_back
