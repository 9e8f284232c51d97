"""Random rigs, a log of one step or pulse of each, and the gains that come of it, judged on the truth."""

import argparse

import numpy as np
import pandas as pd
from helpers.step_rigs import Lags, noisy, pulse

from rtsid.errors import InputError
from rtsid.logs import fit
from rtsid.tuning.tuner import Tuner

DT = 0.1
FAULTS = ("none", "coarse", "hum", "spikes", "drift", "lost rows")


def make_log(seed: int, fault: str) -> tuple[Lags, pd.DataFrame]:
    random = np.random.default_rng(seed)
    rows = int(random.integers(150, 1500))
    slow = DT * rows * np.exp(random.uniform(np.log(0.04), 0))
    fast, delay = np.minimum(slow * random.uniform(0.03, 0.3, 2), DT * rows / 25)
    rig = Lags(random.choice([-1, 1]) * np.exp(random.uniform(-2, 2)), (slow, fast), delay)
    u = pulse(rows, random.choice([0, 3, rows // 10]), random.choice([rows // 2, rows]), 100)
    y = rig.respond(u, DT)
    swing, wild = np.ptp(y), random.random(rows) < 0.02
    y += swing * {
        "hum": 0.02 * np.sin(random.uniform(1, 3) * np.arange(rows)),
        "spikes": wild * random.uniform(-1, 1, rows),
        "drift": 0.02 * np.cumsum(random.normal(size=rows)) / np.sqrt(rows),
    }.get(fault, 0)
    y = noisy(y, swing * np.exp(random.uniform(np.log(0.001), np.log(0.01))), swing / 30 * (fault == "coarse"), seed)
    log = pd.DataFrame({"time (s)": DT * np.arange(rows), "u": u, "y": 20 + y})
    return rig, log[~wild] if fault == "lost rows" else log


def trial(rig: Lags, log: pd.DataFrame, dt: float = DT) -> tuple[float, float, bool]:
    """The true peak sensitivity, a SIMC PI's Ki over ours, and whether a trusted gain is over 25% off."""
    model = fit(log, "y", "u").model
    wrong = model.trust.ok and abs(model.gains["y", "u"].value / rig.gain - 1) > 0.25
    try:
        evaluation = (tuner := Tuner(model)).suggest().evaluation
    except InputError:
        evaluation = None
    if evaluation is None:
        return np.nan, np.nan, wrong
    answer = {"sample_time_ms": 1000 * dt, "reverse": tuner.reverse, "suggested": {"gains": evaluation.gains._asdict()}}
    return rig.peak_sensitivity(answer), rig.simc_ki(dt) / evaluation.gains.ki, wrong


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--logs", type=int, default=20, help="of each fault")
    options = parser.parse_args()
    print("| fault | gave gains | worst peak sensitivity | median load error | trusted and wrong |")
    for place, fault in enumerate(FAULTS):
        first = (options.seed * len(FAULTS) + place) * options.logs
        peaks, loads, wrong = np.transpose([trial(*make_log(first + k, fault)) for k in range(options.logs)])
        given = f"{np.count_nonzero(~np.isnan(peaks))} of {options.logs}"
        print(
            f"| {fault} | {given} | {np.nanmax(peaks):.2f} | {np.nanmedian(loads):.2f} | {wrong.sum():.0f} |",
            flush=True,
        )
