"""A pytest plugin: the `rig` fixture runs one test on a simulated plant, on the emulator or on a real board.

pytest loads it in every project of the environment. So it imports the rest of rtsid only when the fixture is used,
needs nothing that pytest 7 lacks, and leaves to a project any option that it defines itself.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Generator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from rtsid.testing.target import RigUnderTest

_OPTIONS: dict[str, dict[str, Any]] = {
    "rig": {"default": "simulated", "help": "simulated (the default), emulated, a port or a RIG.toml"},
    "rig-arm": {"action": "store_true", "help": "let the tests drive a real board"},
    "rig-board": {"help": "the port of a board whose sketch has RTSID_TWIN defined"},
    "rig-recordings": {"default": "rig-recordings", "help": "the folder for failed tests' recordings and reports"},
}
_MARKER = "rig(plant, parameters, noise, seed, variant, state, changes, faults): what stands in for the real rig"
_RIG = pytest.StashKey["RigUnderTest"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, settings in _OPTIONS.items():
        about = f"{settings['help']}. Also --{name}, unless the project has that."
        parser.getgroup("rtsid").addoption(f"--rtsid-{name}", **settings | {"help": about})


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, None]:
    """`--rig` and its kin stand for ours only if the project, once its conftest files are read, has not taken them."""
    # pytest looks for those files beside each word that it does not know, and /dev/ttyACM0 would lead it astray.
    values = {value for flag, value in pairwise(args) if flag[2:] in _OPTIONS and not _may_hold_tests(value)}
    early = early_config.known_args_namespace
    early.file_or_dir = [path for path in early.file_or_dir if path not in values]
    yield
    if any(arg.startswith("--rig") for arg in args):
        free = {arg for arg in parser.parse_known_and_unknown_args(args)[1] if arg.partition("=")[0][2:] in _OPTIONS}
        args[:] = [f"--rtsid-{arg[2:]}" if arg in free else arg for arg in args]


def _may_hold_tests(word: str) -> bool:
    return ".py" in word or os.path.isdir(word)  # noqa: PTH112, since Path raises on a word that is too long


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)


@pytest.fixture
def rig(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> RigUnderTest:
    """`rig.run(controller, seconds=10)` returns the run's result. The outputs are safe between runs."""
    from rtsid.testing.target import RigUnderTest

    options, stand_in = request.config.option, dict[str, Any]()
    for marker in request.node.iter_markers("rig"):  # closest first: one that names no plant adds to the next
        positional = dict(zip(("plant", "parameters", "noise", "seed"), marker.args, strict=False))
        if "plant" in (stand_in := positional | dict(marker.kwargs) | stand_in):
            break
    folder = tmp_path_factory.mktemp("rig")
    rig = RigUnderTest(options.rtsid_rig, options.rtsid_rig_arm, options.rtsid_rig_board, folder, stand_in)
    request.node.stash[_RIG] = rig
    return rig


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and _RIG in item.stash:
        stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', item.name)[:100]}-{time.strftime('%Y%m%d-%H%M%S')}"
        for line in item.stash[_RIG].keep_evidence(Path(item.config.option.rtsid_rig_recordings), stem):
            report.sections.append(("rig", line))
