"""RLS and IMTI correct the planner's model between fits. Each is held against the same run without them."""

import math
import random

import numpy as np
import pytest
from helpers.curved_rigs import LAPS, Cogging

import rtsid
from rtsid import MPC, SimulatedRig, Track
from rtsid.control.mpc import designer
from rtsid.plants import Pendulum

TIMES = np.arange(0, 30, 0.02)


def run(rig, controller, seconds):
    result = rtsid.run(rig, controller, arm=True, seconds=seconds, clock=rtsid.SimulatedClock())
    assert result.fault is None
    return result


def ablated(trial):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(designer, "untrained_correction", lambda *_: None)
        return trial()


def cogging():
    rig = Cogging(random.Random(2))
    run(rig, track := Track(rig.schedules), LAPS * rig.lap_s)
    return rig.last_lap_error(), track.summary()["correction"]


def swung(**options):
    """The controller has the pendulum's nominal equations, and never fits others."""
    wanted = 0.2 * np.sin(0.6 * math.tau * TIMES)
    controller = MPC(Pendulum(), {"theta": "/".join(["0", *map("~{}@{}".format, wanted[1:], TIMES[1:])])})
    result = run(SimulatedRig(Pendulum(), noise=3e-4, **options), controller, TIMES[-1])
    theta = result.trace["theta"]
    return np.abs(theta - wanted[: len(theta)])[-300:].mean(), controller.summary()["correction"]


@pytest.mark.slow
def test_imti_learns_the_cogging_of_a_direct_drive():
    (error, shares), (plain, _) = cogging(), ablated(cogging)
    assert shares["IMTI"] > 0.5
    assert error < 0.8 * plain


@pytest.mark.slow
def test_rls_corrects_equations_with_the_wrong_weight_and_friction():
    def trial():
        return swung(parameters={"g_over_l": 55, "friction": 3})

    (error, shares), (plain, _) = trial(), ablated(trial)
    assert shares["RLS"] > 0.5
    assert error < 0.25 * plain


@pytest.mark.slow
def test_the_right_equations_are_left_alone():
    (error, shares), (plain, _) = swung(), ablated(swung)
    assert shares == {"RLS": 0, "IMTI": 0}
    assert error == pytest.approx(plain, rel=0.05)
