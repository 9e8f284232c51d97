from pathlib import Path

import pytest

from rtsid.emulator import Emulator
from rtsid.logs.recording import read_recording

EXAMPLE = Path(__file__).parents[2] / "examples/test_motor.py"
FAILING = """
def test_fails(rig):
    rig.run(lambda sample: [200] if sample.time_s < 0.5 else 1 / 0, seconds=5)

def test_passes(rig):
    rig.run(seconds=0.1)
"""


@pytest.fixture
def run_pytest(pytester):
    return lambda *arguments: pytester.runpytest_subprocess("-p", "rtsid.testing", *arguments)


@pytest.mark.parametrize("where", ["simulated", "emulated"])
def test_the_example_suite_passes(where, run_pytest):
    run_pytest(EXAMPLE, "--rig", where, "-p", "no:cacheprovider").assert_outcomes(passed=2)


def test_a_failed_test_leaves_the_board_safe_and_keeps_its_recording(run_pytest, pytester):
    pytester.makepyfile(FAILING)
    with Emulator("motor", "text") as board:
        pytester.makefile(".toml", RIG=f'port = "{board.port}"\ninputs = "pwm=0:255"\noutputs = "speed"')
        run_pytest("--rig=RIG.toml", "--rig-arm").assert_outcomes(passed=1, failed=1)
        assert board.status().commands > 1
        assert board.status().inputs == {"pwm": 0}
    (kept,) = (pytester.path / "rig-recordings").iterdir()
    assert "ZeroDivisionError" in read_recording(kept).ending["fault"]


def test_a_named_board_is_not_driven_without_leave(run_pytest, pytester):
    pytester.makepyfile(FAILING)
    with Emulator("motor", "framed") as board:
        outcome = run_pytest(f"--rig={board.port}")
        assert board.status().commands == 0
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["*--rig-arm*"])


def test_an_absent_board_fails_every_test(run_pytest, pytester):
    pytester.makepyfile(FAILING)
    run_pytest(f"--rig={pytester.path / 'absent'}", "--rig-arm").assert_outcomes(failed=2)
