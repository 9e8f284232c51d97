import io

import pytest
from rich.console import Console

import rtsid
from rtsid.report.live import Screen, plain_line
from rtsid.runtime.demo import POLES, Demo, SwingUp


def watched(demo, seconds):
    seen = []

    def watch(status):
        seen.append((status, demo.rig.parameters, ""))

    options = {"seconds": seconds, "clock": rtsid.SimulatedClock(), "watch": watch, **demo.options}
    return rtsid.run(demo.rig, demo.controller, **options), seen


@pytest.mark.parametrize("paper", [False, True])
def test_the_pole_stays_up_through_swaps_that_topple_fixed_gains(paper):
    result, seen = watched(Demo(paper), 15)
    assert result.fault is None
    assert Demo(paper).fall_time_without_adopt_s() < 15
    for (status, truth, _), pole in zip(seen[29::30], POLES, strict=True):
        assert tuple(truth.values()) == pole
        assert status.parameters == pytest.approx(truth, rel=0.15)


def test_the_view_shows_truth_estimates_errors_and_tick_time():
    update = watched(Demo(), 0.5)[1][-1]
    console = Console(file=io.StringIO(), width=80)
    console.print(Screen("angle [bold]", 1, console).render(*update))
    assert "angle [bold]" in console.file.getvalue()
    for text in (console.file.getvalue(), plain_line(*update)):
        assert all(word in text for word in ("mass", "true", "discerned", "CDN", "RLS", "IMTI", "tick"))


@pytest.mark.slow
def test_the_pendulum_stands_before_its_scene_ends():
    scene = SwingUp()
    options = {"seconds": 15, "clock": rtsid.SimulatedClock(), "watch": lambda _: scene.look(), **scene.options}
    assert rtsid.run(scene.rig, scene.controller, **options).fault is None
    assert scene.stood_s < 12


@pytest.mark.realtime
def test_the_demo_ends_by_itself(cli):
    outcome = cli("demo", "--seconds", 0.5, "--json")
    assert (outcome.status, outcome.json["ticks"] + outcome.json["missed"]) == (0, 25)
