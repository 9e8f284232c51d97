import os
from pathlib import Path

import pytest
from helpers.command_line import cli  # noqa: F401
from helpers.desk import Desk
from helpers.own_plants import without_numba
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

import rtsid

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture
def desk(cli, tmp_path):  # noqa: F811
    return Desk(cli, tmp_path)


@pytest.fixture(scope="session")
def data():
    """The folder of recordings of real rigs, which are not ours to ship."""
    return Path(os.environ["RTSID_DATA"])


@pytest.fixture
def plain_python(monkeypatch):
    """Compiling takes seconds, and has its own tests."""
    without_numba(monkeypatch)


@pytest.fixture(scope="session")
def motor_file(tmp_path_factory):
    """Fitted to a log of a motor with a gain of 4, a deadband of 20, a time constant of 0.2 s and noise of 3."""
    path = tmp_path_factory.mktemp("motor") / "motor.model"
    rtsid.logs.fit(Path(__file__).parents[1] / "examples/motor.csv", ["speed"], ["pwm"]).model.save(path)
    return path


@pytest.fixture(scope="session")
def motor(motor_file):
    return rtsid.load(motor_file)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("realtime"):
            item.add_marker("slow")
    if not os.environ.get("RTSID_DATA"):
        config.hook.pytest_deselected(items=[item for item in items if "data" in item.fixturenames])
        items[:] = [item for item in items if "data" not in item.fixturenames]


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("RTSID_DATA"):
        terminalreporter.write_line("RTSID_DATA is not set, so any test on recordings of real rigs was left out.")


def pytest_xdist_make_scheduler(config, log):
    """A file's tests share its fixtures, so they go to one process. `--dist` as a setting would stop the benchmarks."""
    return LoadFileScheduling(config, log)


def pytest_xdist_setupnodes():
    """The workers fill the cores already."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("RTSID_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test is a failure when RTSID_NO_SKIPS is set.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
