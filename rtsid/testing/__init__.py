"""A pytest plugin: the `rig` fixture runs one test on a simulated plant, on the emulator or on a real board.

pytest loads it in every project of the environment, so it imports the rest of rtsid only when the fixture is used.
"""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from rtsid.testing.target import RigUnderTest

_RIG = pytest.StashKey["RigUnderTest"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rtsid")
    group.addoption("--rig", default="simulated", help="simulated (the default), emulated, a serial port or a RIG.toml")
    group.addoption("--rig-arm", action="store_true", help="let the tests drive a real board")
    group.addoption("--rig-recordings", default="rig-recordings", help="the folder for failed tests' recordings")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rig(plant, parameters, noise, seed): what stands in for the real rig")


@pytest.fixture
def rig(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> RigUnderTest:
    """`rig.run(controller, seconds=10)` returns the run's result. The outputs are safe between runs."""
    from rtsid.testing.target import RigUnderTest

    marker = request.node.get_closest_marker("rig")
    where, may_arm = request.config.getoption("--rig"), request.config.getoption("--rig-arm")
    args, kwargs = (marker.args, marker.kwargs) if marker else ((), {})
    request.node.stash[_RIG] = rig = RigUnderTest(where, may_arm, tmp_path_factory.mktemp("rig"), *args, **kwargs)
    return rig


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and _RIG in item.stash:
        folder = Path(item.config.getoption("--rig-recordings"))
        stem = f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', item.name)[:100]}-{time.strftime('%Y%m%d-%H%M%S')}"
        for recording in filter(Path.exists, item.stash[_RIG].recordings):
            folder.mkdir(parents=True, exist_ok=True)
            kept = shutil.move(recording, folder / f"{stem}-{recording.parent.name}-{recording.name}")
            report.sections.append(("rig", f"The run is recorded in {kept}"))
    return report
