"""Windows and macOS, simulated by taking away what they lack."""

import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.scripted_rig import Motor, steps

from rtsid.cli import commands

FOREIGN_SYSTEM = Path(__file__).parents[1] / "helpers/foreign_system.py"
COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
WITH_A_RIG = ["demo", "emulate", "probe", "profile", "run --simulate motor", "set speed=1", "status", "stop"]
WITHOUT_A_RIG = [
    "inspect run.rec",
    "fit run.rec --save motor.model",
    "replay run.rec",
    "check motor.model run.rec",
    "report run.rec",
    "tune motor.model",
    "export motor.model --to motor.h",
    "export motor.model --to motor.mat",
    "export motor.model --to hold.h --track speed=300 --inputs pwm=0:255",
]


def outcomes(system, calls, folder):
    line = [sys.executable, "-P", FOREIGN_SYSTEM, system, *calls]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
@pytest.mark.parametrize("system", ["Windows", "macOS"])
def test_help_and_the_commands_that_need_no_rig_work(system, tmp_path):
    Motor().run(steps(), seconds=10, record=tmp_path / "run.rec")
    calls = ["--help", *(f"{name} --help" for name in COMMANDS), *WITHOUT_A_RIG]
    assert {call: err for call, (status, err) in outcomes(system, calls, tmp_path).items() if status} == {}


def test_on_windows_each_command_that_needs_a_rig_says_so_and_names_the_others(tmp_path):
    ((status, message),) = set(map(tuple, outcomes("Windows", WITH_A_RIG, tmp_path).values()))
    assert status == 2 and "needs Linux" in message
    assert {name for name in COMMANDS if f" {name}" not in message} == {call.split()[0] for call in WITH_A_RIG}
