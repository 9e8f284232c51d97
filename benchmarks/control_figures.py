"""The figures of docs/control.md. From the project's root:

python benchmarks/control_figures.py KIND FIRST_SEED COUNT

KIND is motor, track, curved, cogging, steps, swing, slow or trust.
"""

import logging
import random
import sys
from collections import defaultdict
from unittest.mock import patch

import numpy as np
from helpers.curved_rigs import LAPS, Cogging, curved_rig
from helpers.pendulums import HeavyPendulum
from helpers.random_rigs import KINDS, random_rig
from helpers.rig_trials import EXCITATIONS, judged_model, motor_trial, relay_autotuned, track
from helpers.slow_rigs import SlowRig, learned

import rtsid
from rtsid import SimulatedClock


def motor_figures(seeds):
    rows = np.array([np.concatenate(motor_trial(seed)[:2]) for seed in seeds])
    titles = ("RMS error at 20 s", "17 s after the gain grew", "load over SIMC's", "the same after the gain grew")
    for title, column in zip(titles, rows.T, strict=True):
        print(f"{title}: median {np.median(column):.3f}, worst {column.max():.3f}")


def track_figures(seeds):
    by_kind = defaultdict(list)
    for seed in seeds:
        truth = random_rig(seed)
        score, learned_in, result, controller, _ = track(truth)
        summed = score.summed if score else np.inf
        ratios = [summed / other.summed for other in relay_autotuned(truth)]
        reached = bool(score and score.reached and controller.summary()["designs"])
        ending = "reached" if reached else "stopped safe" if result.fault else "ASTRAY"
        print(seed, truth.kind, ending, f"{learned_in:.0f}", np.round(ratios, 2), result.fault or "", flush=True)
        for kind in (truth.kind, "all"):
            by_kind[kind].append([reached, bool(result.fault), bool(score and score.oscillating), learned_in, *ratios])
    print("kind: rigs, reached, stopped safe, oscillating; medians: time scales to learn, error over PI, over PID")
    for kind in filter(by_kind.get, (*KINDS, "all")):
        rows = np.array(by_kind[kind], float)
        print(f"{kind}: {len(rows)}", rows[:, :3].sum(axis=0), np.median(rows[:, 3:], axis=0).round(2))


def curved_figures(seeds):
    by_kind = defaultdict(list)
    for seed in seeds:
        rig = curved_rig(seed)
        result = rtsid.run(rig, rtsid.Track(rig.schedules), arm=True, seconds=LAPS * rig.lap_s, clock=SimulatedClock())
        error = np.inf if result.fault else 100 * rig.last_lap_error()
        print(seed, type(rig).__name__, f"{error:.3f}", "STRAYED" * rig.strayed(), result.fault or "", flush=True)
        for kind in (type(rig).__name__, "all"):
            by_kind[kind].append([error, bool(result.fault), rig.strayed()])
    print("kind: rigs, stopped, left a range; error of the last lap in % of its span: median, 90th percentile")
    for kind, rows in by_kind.items():
        errors, stopped, strayed = np.transpose(rows)
        quantiles = np.quantile(errors, [0.5, 0.9], method="nearest").round(2)
        print(f"{kind}: {len(rows)} {stopped.sum():.0f} {strayed.sum():.0f}", quantiles)


def cogging_figures(seeds):
    def error(seed):
        rig = Cogging(random.Random(seed))
        result = rtsid.run(rig, rtsid.Track(rig.schedules), arm=True, seconds=LAPS * rig.lap_s, clock=SimulatedClock())
        return np.inf if result.fault else rig.last_lap_error()

    corrected = np.array([error(seed) for seed in seeds])
    with patch("rtsid.control.mpc.designer.untrained_correction", return_value=None):
        ratios = corrected / [error(seed) for seed in seeds]
    print("error with the correction over that without:", np.sort(ratios).round(2))
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}")


def step_figures(seeds):
    rows = []
    for seed in seeds:
        rig = curved_rig(seed)
        times, levels = rig.steps()
        schedules = {f"y{j}": list(zip(times[:-1], column, strict=True)) for j, column in enumerate(levels.T)}
        result = rtsid.run(rig, rtsid.Track(schedules), arm=True, seconds=times[-1], clock=SimulatedClock())
        overshoots = [np.inf] * len(levels) if result.fault else 100 * rig.overshoots()
        print(seed, type(rig).__name__, np.round(overshoots, 1), result.fault or "", flush=True)
        rows.append([*overshoots, bool(result.fault), rig.strayed()])
    rows = np.array(rows)
    print("stopped, left a range:", rows[:, -2:].sum(axis=0), "overshoot in %: median, 90th percentile")
    for title, columns in (("first step", rows[:, 0]), ("later steps", rows[:, 1:-2])):
        quantiles = np.quantile(columns, [0.5, 0.9], method="nearest").round(1)
        print(title, quantiles, f"{np.mean(columns <= 3):.0%} within 3%")


def swing_figures(seeds):
    swings = np.array([HeavyPendulum(seed).swings_to_stand() for seed in seeds])
    stood = swings[np.isfinite(swings)]
    print(f"{len(stood)} of {len(swings)} stand. Periods: median {np.median(stood):.0f}, most {stood.max():.0f}")
    print("not:", *np.compress(np.isinf(swings), seeds))


def slow_figures(seeds):
    by_kind = defaultdict(list)
    for rig in map(SlowRig, seeds):
        result, designed_in = learned(rig, lags=40)
        reached = not result.fault and np.allclose(np.mean(rig.history[-10:], axis=0), rig.goals, rtol=0.04)
        for kind in (rig.kind, "all"):
            by_kind[kind].append([reached, designed_in, 100 * rig.overshoot()])
    print("kind: rigs, reached, median lags to a design; overshoot in %: median, 90th percentile, worst")
    for kind, rows in by_kind.items():
        reached, lags, overshoots = np.transpose(rows)
        print(f"{kind}: {len(rows)} {reached.sum():.0f} {np.median(lags):.1f}", end=" ")
        print(np.percentile(overshoots, [50, 90, 100]).round(1))


def trust_figures(seeds):
    """Each rig is excited well, and in one of the bad ways."""
    outcomes = defaultdict(list)
    for seed in seeds:
        for excitation in ("good", EXCITATIONS[1 + seed // len(KINDS) % (len(EXCITATIONS) - 1)]):
            trusted, error = judged_model(random_rig(seed), excitation)
            outcomes[excitation].append((trusted, error > 0.25))
            if error > 0.25 or (excitation == "good" and not trusted):
                print(seed, random_rig(seed).kind, excitation, f"{error:.2f}" if trusted else "untrusted", flush=True)
    for excitation, rows in outcomes.items():
        trusted, wrong = np.sum(rows, axis=0)
        print(f"{excitation}: {len(rows)} runs, {trusted} trusted, {wrong} of those with a gain over 25% wrong")


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    first, count = map(int, sys.argv[2:])
    figures = {"motor": motor_figures, "track": track_figures, "slow": slow_figures, "trust": trust_figures}
    figures |= {"curved": curved_figures, "cogging": cogging_figures, "steps": step_figures, "swing": swing_figures}
    figures[sys.argv[1]](range(first, first + count))
