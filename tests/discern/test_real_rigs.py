import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from rtsid import Discerner

EXAMPLES = Path(__file__).parents[2] / "examples" / "physics"


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs one, and gives the numbers that it prints and its namespace."""

    def run(name, *files):
        monkeypatch.setattr("sys.argv", [name, *map(str, files)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return {key: float(value) for key, value in re.findall(r"(.+) = (\S+)", capsys.readouterr().out)}, names

    return run


def arx_error(train, test, lags):
    """Of a least-squares ARX model running free over the example's stretches."""

    def regressors(theta, u, k):
        return np.r_[theta[k - lags : k], u[k - lags : k], 1]

    rows = [regressors(train["theta"], train["u"], k) for k in range(lags, len(train))]
    weights, errors = np.linalg.lstsq(rows, train["theta"][lags:])[0], []
    for start in range(50, len(test) - 399, 400):
        theta = test["theta"].copy()
        for k in range(start, start + 400):
            theta[k] = regressors(theta, test["u"], k) @ weights
        errors.append((theta - test["theta"])[start : start + 400])
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.usefixtures("plain_python")
@pytest.mark.parametrize("part", ["train.csv", "test.csv"])
def test_a_real_swing_gives_the_published_g_over_l(example, data, part):
    assert example("pendulum.py", data / "pendulum" / part)[0]["g_over_l"] == pytest.approx(64.2, rel=0.02)


@pytest.mark.slow
def test_the_real_disks_parameters_simulate_far_better_than_arx_and_hold_still(example, data):
    printed, names = example("disk.py", data / "disk" / "train.csv", data / "disk" / "test.csv")
    train, test = names["train"], names["test"]
    assert printed["free-run error"] <= 0.3 * min(arx_error(train, test, lags) for lags in (2, 4, 8, 12))
    gravity = Discerner(names["plant"]).observe_many(train["theta"], train["u"])[1000:, 1]
    assert np.mean(np.abs(gravity / printed["gravity"] - 1) > 0.1) < 0.01
