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


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("where", "chosen", "passed"), [("simulated", "", 10), ("emulated", "time_constant or dead", 2)]
)
def test_the_example_suite_passes(where, chosen, passed, run_pytest):
    run_pytest(EXAMPLE, "--rig", where, "-k", chosen, "-p", "no:cacheprovider").assert_outcomes(passed=passed)


@pytest.mark.realtime
def test_a_failed_test_leaves_the_board_safe_and_keeps_its_recording(run_pytest, pytester):
    pytester.makepyfile(FAILING)
    with Emulator("motor", "text") as board:
        pytester.makefile(".toml", RIG=f'port = "{board.port}"\ninputs = "pwm=0:255"\noutputs = "speed"')
        run_pytest("--rig=RIG.toml", "--rig-arm").assert_outcomes(passed=1, failed=1)
        assert board.status().commands > 1
        assert board.status().inputs == {"pwm": 0}
    page, kept = sorted((pytester.path / "rig-recordings").iterdir())
    assert page.suffix == ".html" and "ZeroDivisionError" in page.read_text()
    assert "ZeroDivisionError" in read_recording(kept).ending["fault"]


@pytest.mark.realtime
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


OWN_OPTION = "def pytest_addoption(parser): parser.addoption('--rig', default='none')"
READS_BOTH = "def test_it(rig, request): assert (request.config.getoption('--rig'), rig.is_real) == ({!r}, False)"


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "flags", "value"), [(".", ["--rig", "bench"], "bench"), ("deep/down", [], "none")])
def test_a_project_keeps_its_own_rig_option(folder, flags, value, run_pytest, pytester):
    pytester.makepyfile(**{f"{folder}/conftest": OWN_OPTION, f"{folder}/test_own": READS_BOTH.format(value)})
    run_pytest(*flags).assert_outcomes(passed=1)


def test_our_option_does_not_hide_a_projects_other_options(run_pytest, pytester):
    pytester.makeconftest("def pytest_addoption(parser): parser.addoption('--slow', action='store_true')")
    pytester.makepyfile("def test_it(rig): assert rig.is_real")
    run_pytest("--rig", "/dev/null", "--slow").assert_outcomes(passed=1)


def test_a_fault_that_is_expected_must_come_and_be_the_right_one(run_pytest, pytester):
    pytester.makepyfile("""
        import pytest

        def test_none(rig): rig.run(lambda sample: 9, seconds=0.2, expect_fault="")
        def test_other(rig): rig.run(lambda sample: 1 / 0, seconds=0.2, expect_fault="no reading")

        @pytest.mark.rig(faults=["drop"])
        def test_no_such_fault(rig): rig.run(seconds=0.2)

        @pytest.mark.rig(fault=["nan@0"])
        def test_no_such_key(rig): pass
    """)
    outcome = run_pytest()
    outcome.assert_outcomes(failed=3, errors=1)
    for line in (
        "*and it had none.",
        "*its fault was: the controller raised*",
        "*should be kind@start*",
        '*no "fault"*',
    ):
        outcome.stdout.fnmatch_lines([line])
