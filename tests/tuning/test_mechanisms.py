"""Rigs that gravity acts on: a balancing robot, a lift and an arm."""

import numpy as np
import pytest
from helpers.random_rigs import sampled


@pytest.mark.slow
def test_a_noisy_balancing_robot_gets_gains_that_hold_it(desk):
    A, B, C = sampled(8, (1, 0, -40), 0.01)
    random, x, last, u, rows = np.random.default_rng(0), np.zeros(2), 0.0, 0.0, []
    for target in np.repeat(random.uniform(-0.02, 0.02, 30), 100):
        y = (C @ x).item() + random.normal(0, 0.001)
        x, u, last = A @ x + B[:, 0] * u, 15 * (target - y) - 120 * (y - last) + random.normal(0, 0.1), y
        rows.append((y, u))
    desk.fit(0.01, *np.transpose(rows))
    answer = desk.tune("--gains", "20,20,2")
    assert answer["present"]["margins"]["peak_sensitivity"] == pytest.approx(1.5, abs=0.2)
    assert "noise holds the gains down" in " ".join(desk.tune("--limits", "-1:1")["notes"])
    assert "the sensor's noise" in desk.cli("tune", desk.model, "--limits", "-0.01:0.01").err
    gains, x, seen, total, u = answer["suggested"]["gains"], np.full(2, 0.01), 0.0, 0.0, 0.0
    for _ in range(1500):
        change = ((C @ x).item() - seen) / max(gains["filter_s"] / 0.01, 1)
        seen, total = seen + change, total + 0.01 * seen
        x, u = A @ x + B[:, 0] * u, -gains["kp"] * seen - gains["ki"] * total - gains["kd"] * change / 0.01
    assert abs(seen) < 1e-4


@pytest.mark.slow
def test_a_lift_gets_its_feedforward(desk):
    ks, kv, ka, kg = 0.4, 3.0, 0.6, 1.1
    u, speeds = np.repeat(np.random.default_rng(0).uniform(-5, 7, 40), 50), [0.0]
    for volts in u[:-1] - kg:
        settled = (volts - np.clip(volts, -ks, ks)) / kv
        speeds.append(settled + (speeds[-1] - settled) * np.exp(-0.02 * kv / ka))
    desk.fit(0.02, speeds + np.random.default_rng(1).normal(0, 0.005, len(u)), u)
    found = desk.tune("--feedforward", "lift")["feedforward"]
    assert [found[key] for key in ("ks", "kv", "ka", "kg")] == pytest.approx([ks, kv, ka, kg], rel=0.1)


@pytest.mark.slow
def test_an_arm_gets_its_feedforward_and_its_level(desk):
    kv, ka, kg, level = 1.5, 0.2, 2.0, 0.3
    random, angle, speed, rows = np.random.default_rng(0), 0.0, 0.0, []
    for target, push in zip(
        np.repeat(random.uniform(-1, 1.6, 30), 80), np.repeat(random.normal(0, 1, 480), 5), strict=True
    ):
        rows.append((angle + random.normal(0, 0.001), volts := 5 * (target - angle) + 1.5 + push))
        for _ in range(20):
            speed += 0.001 * (volts - kv * speed - kg * np.cos(angle - level)) / ka
            angle += 0.001 * speed
    desk.fit(0.02, *np.transpose(rows))
    found = desk.tune("--feedforward", "arm", "--board", "wpilib")["feedforward"]
    assert [found[key] for key in ("kv", "ka", "kg")] == pytest.approx([kv, ka, kg], rel=0.15)
    assert [found["ks"], found["level_at"]] == pytest.approx([0, level], abs=0.1)
