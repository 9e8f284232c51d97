import tempfile
from pathlib import Path

import pytest
from helpers.live_run import motor_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return motor_model(tmp_path_factory.mktemp("model") / "motor.model")


@pytest.fixture
def folder(monkeypatch):
    """Short, as a socket's path must be. The commands of this process look for runs in it."""
    with tempfile.TemporaryDirectory() as path:
        monkeypatch.setattr(tempfile, "tempdir", path)
        yield Path(path)
