"""The experiments in examples/papers."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "papers"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_the_cart_follows_the_papers_equations_and_is_balanced_at_times(load):
    before, after = load("tasks")._swing(np.random.default_rng(0), 2000)
    state, force = before[:, :4].copy(), before[:, 4]
    for _ in range(5):
        sin, cos, omega = np.sin(state[:, 2]), np.cos(state[:, 2]), state[:, 3]
        matrix = np.moveaxis([[cos, np.full(2000, -1)], [np.full(2000, 2), -cos]], 2, 0)
        push, spin = np.linalg.solve(matrix, np.c_[9.81 * sin, force - omega**2 * sin][..., None])[..., 0].T
        state += 0.01 * np.c_[state[:, 1], push, omega, spin]
    free = np.abs(after[:, 0]) < 1.8
    np.testing.assert_allclose(after[free], state[free], atol=1e-9)
    assert np.mean((np.abs(before[:, 2]) > 2.9) & (np.abs(before[:, 3]) < 1)) > 0.1


def test_a_flight_takes_off_turns_and_comes_down(load):
    height, roll, *_, grounded = load("flight").fly(0)[:, :9].T
    assert grounded[0] == 1
    assert height.max() > 400 > 30 > height[-1]
    assert np.abs(roll).max() > 0.35


@pytest.mark.slow
def test_the_quick_run_writes_every_figure_and_table(tmp_path):
    subprocess.run([sys.executable, FOLDER / "reproduce.py", "--quick", "--jobs", "2"], cwd=tmp_path, check=True)
    made = tmp_path / "papers-results"
    shown = FOLDER.parents[1] / "docs" / "papers"
    assert {path.name for path in made.glob("*.png")} == {path.name for path in shown.glob("*.png")}
    tables = (made / "tables.md").read_text(encoding="utf-8")
    assert tables.count("| IMTI, ours |") == 3
    assert tables.count("| EKF |") == 4
    assert "nan" not in tables
