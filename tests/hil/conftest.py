from pathlib import Path

import pytest

import rtsid


@pytest.fixture(scope="session")
def motor_file(tmp_path_factory):
    """Fitted to a log of a motor with a gain of 4, a deadband of 20, a time constant of 0.2 s and noise of 3."""
    path = tmp_path_factory.mktemp("hil") / "motor.model"
    rtsid.logs.fit(Path(__file__).parents[2] / "examples/motor.csv", ["speed"], ["pwm"]).model.save(path)
    return path


@pytest.fixture(scope="session")
def motor(motor_file):
    return rtsid.load(motor_file)
