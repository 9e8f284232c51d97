import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import short_rigs
from helpers.short_rigs import free_run_error, identify, over_arx, record, respond, steps, white
from scipy import signal

from rtsid import Identifier, InputError


def lag(random, n, gain=2.0, samples=8.0):
    u = steps(random, n, 12)
    return gain * respond(u, [samples, 1]) + white(random, n, 0.02), u


def watching(*runs):
    identifier = Identifier(["y"], ["u"], dt=1)
    for y, u in runs:
        identifier.observe_many(y, u)
    return identifier


@pytest.mark.slow
def test_short_recordings_are_seldom_worse_than_batch_arx_and_mostly_far_better():
    ratios = {rig.__name__: over_arx(record(rig, 300)) for rig in short_rigs.RIGS}
    assert sum(ratio > 1.1 for ratio in ratios.values()) <= 2, ratios
    assert np.exp(np.log(list(ratios.values())).mean()) < 0.8


@pytest.mark.slow
def test_the_real_disk_is_simulated_far_better_than_by_arx(data):
    tables = (pd.read_csv(data / "disk" / f"{part}.csv").to_numpy() for part in ("train", "test"))
    train, test = ([(table[:, -2:-1], table[:, -1:])] for table in tables)
    assert over_arx(short_rigs.Recording(train, test, horizon=400)) < 0.3


def test_results_do_not_depend_on_units_or_offsets():
    recording = record(short_rigs.deadband, 700)
    errors = []
    for scale, offset in ((1, 0), (1e-4, 0), (1e3, 1e8)):
        train, test = ([(u / scale - 7, y * scale + offset) for u, y in runs] for runs in recording[:2])
        errors.append(free_run_error(identify(train).model().simulate, test, recording.horizon) / scale)
    assert errors[1:] == pytest.approx([errors[0]] * 2, rel=0.02)


def test_samples_one_by_one_arrays_and_frames_give_the_same_model():
    y, u = lag(np.random.default_rng(0), 400)
    single, framed = watching(), watching()
    for pair in zip(y, u, strict=True):
        single.observe(*pair)
    framed.observe_many(pd.DataFrame({"u": u, "note": "text", "y": y}))
    assert single.model().to_bytes() == framed.model().to_bytes() == watching((y, u)).model().to_bytes()


def test_a_snapshot_and_a_refused_sample_change_nothing():
    y, u = lag(np.random.default_rng(1), 600)
    disturbed = watching((y[:300], u[:300]))
    disturbed.model()
    for bad in (([np.inf], [0]), ([0], [np.nan]), ([0], [np.inf]), ([0, 0], [0]), ([0], [])):
        with pytest.raises(InputError):
            disturbed.observe(*bad)
    disturbed.observe_many(y[300:], u[300:])
    assert disturbed.model().to_bytes() == watching((y, u)).model().to_bytes()


def test_nothing_is_learned_across_a_gap():
    random, identifier = np.random.default_rng(2), watching()
    y, u = lag(random, 4000)
    for start in random.permutation(np.arange(0, 4000, 40)):
        identifier.gap()
        identifier.observe_many(y[start : start + 30], u[start : start + 30])
    assert identifier.model().gains["y", "u"].value == pytest.approx(2, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "samples"), [(0.7, 8), (5, 8), (-2, 8), (2, 30)])
def test_a_change_is_reported_and_learned_again(gain, samples):
    random = np.random.default_rng(3)
    model = watching(lag(random, 3000), lag(random, 1000, gain, samples)).model()
    assert model.changes >= 1
    assert model.gains["y", "u"].value == pytest.approx(gain, rel=0.05)
    assert model.time_constants[0].value == pytest.approx(samples, rel=0.1)


def test_trust_is_withheld_just_after_a_change():
    random = np.random.default_rng(4)
    assert "changed" in watching(lag(random, 3000), lag(random, 140, gain=-3, samples=2)).model().trust.codes


@pytest.mark.slow
@pytest.mark.parametrize("regulated", [False, True])
def test_an_hour_at_rest_or_in_steady_regulation_does_not_erode_the_model(regulated):
    random, hour = np.random.default_rng(5), 50 * 3600
    noise, pole = white(random, hour, 0.02), np.exp(-1 / 8)
    u = signal.lfilter([-1, pole], [1, 2 * (1 - pole) - pole], noise) * regulated  # u = -y
    model = watching(lag(random, 1500), (2 * respond(u, [8, 1]) + noise, u)).model()
    assert model.trust.ok
    assert model.changes == 0
    assert model.gains["y", "u"].value == pytest.approx(2, rel=0.03)


def test_an_angle_that_wraps_is_simulated_across_the_wrap():
    random = np.random.default_rng(6)
    u = steps(random, 2200, 25) + 0.3
    true = np.cumsum(0.2 * respond(u, [5, 1]))
    y = np.angle(np.exp(1j * (true + white(random, 2200, 0.005))))
    identifier = Identifier(["y"], ["u"], dt=1, angles=["y"])
    identifier.observe_many(y[:2000], u[:2000])
    path = identifier.model().simulate(u[2000:], y[2000:2050])[:, 0]
    assert np.ptp(true[2050:]) > 2 * np.pi
    assert abs(path).max() <= np.pi
    assert abs(np.angle(np.exp(1j * (path - true[2000:])))).max() < 0.1


def test_a_rig_without_inputs_gives_its_ring():
    random, identifier = np.random.default_rng(7), Identifier(["y"], [], dt=0.01)
    time_s = np.arange(600) * 0.01
    identifier.observe_many(np.exp(-0.5 * time_s) * np.cos(2 * np.pi * 3 * time_s) + white(random, 600, 0.01))
    assert identifier.model().modes[0].pole == pytest.approx(-0.5 + 6j * np.pi, abs=0.05)


@pytest.mark.slow
def test_sixteen_outputs_and_sixteen_inputs_work():
    random = np.random.default_rng(8)
    gains, u = random.normal(size=(16, 16)), np.column_stack([steps(random, 3000, 6) for _ in range(16)])
    y = signal.lfilter([0, 0.3], [1, -0.7], u @ gains.T, axis=0) + random.normal(0, 0.02, u.shape)
    A, B, C, D, _ = identify([(u, y)]).model().linearize()
    assert C @ np.linalg.solve(np.eye(len(A)) - A, B) + D == pytest.approx(gains, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([f"y{i}" for i in range(17)], [], 1), "16"),
        ((["y"], [f"u{i}" for i in range(17)], 1), "16"),
        (([], ["u"], 1), "at least one output"),
        ((["y"], ["y"], 1), "named twice"),
        ((["y"], ["u"], 0), "dt"),
        ((["y"], ["u"], 1, ["theta"]), "not one of the outputs"),
        ((["y"], ["u"], 1, [], 0), "lags"),
    ],
)
def test_a_wrong_description_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Identifier(*arguments)


def test_one_input_and_one_output_hold_under_20_mb():
    watching()
    tracemalloc.start()
    identifier = watching()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert identifier.samples == 0
    assert 2e6 < held < 20e6


def test_noise_in_the_measured_state_does_not_bias_a_wide_rig():
    random = np.random.default_rng(9)
    u = np.column_stack([steps(random, 20_000, 30) for _ in range(2)])
    true = signal.lfilter([0, 0.05], [1, -0.95], np.hstack([u, np.abs(u)]), axis=0)
    model = identify([(u, true + random.normal(0, 0.1, true.shape))], lags=1).model()
    path = model.simulate(u[:2000], true[:1])
    assert np.sqrt(np.mean((path - true[:2000]) ** 2)) < 0.06
    assert np.sqrt(np.mean((model.linear.simulate(u[:2000], true[:1]) - true[:2000]) ** 2)) > 0.1
