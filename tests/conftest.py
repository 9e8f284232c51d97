import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from desk import Desk
from hypothesis import settings

from rtsid.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def desk(cli, tmp_path):
    return Desk(cli, tmp_path)


@pytest.fixture(scope="session")
def data():
    """The folder of recordings of real rigs, which are not ours to ship."""
    if "RTSID_DATA" not in os.environ:
        pytest.skip("RTSID_DATA is not set")
    return Path(os.environ["RTSID_DATA"])


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("RTSID_NO_SKIPS") and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test is a failure when RTSID_NO_SKIPS is set.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
