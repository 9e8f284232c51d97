"""The figures of docs/guard.md. From the project's root:

python benchmarks/guard_figures.py pi|track|klipper FIRST_SEED COUNT
"""

import logging
import sys
from functools import partial

import numpy as np
from helpers.guard_trials import RateOfRise, under_pi, under_track
from helpers.hazards import FAULTS, RIGS, UPSETS, Heater


def figures(trial, seeds, upsets=UPSETS):
    for name in FAULTS:
        broken = [outcome for seed in seeds if not (outcome := trial(seed, name)).early]
        caught, beyond = sum(bool(each.fault) for each in broken), [each.beyond for each in broken]
        harmful = sum(not each.fault and each.beyond > 0.25 for each in broken)
        median, high = np.quantile(beyond, [0.5, 0.9])
        print(
            f"{name}: {caught} of {len(broken)} stopped, {harmful} missed and over 25% past the set-point; "
            f"past it by {median:.0%} (median), {high:.0%} (90th percentile)",
            flush=True,
        )
    for name in upsets:
        outcomes = [trial(seed, name) for seed in seeds]
        stopped, tests = sum(bool(each.fault) for each in outcomes), np.mean([each.tests for each in outcomes])
        print(f"{name}: {stopped} of {len(outcomes)} stopped, {tests:.1f} tests in a run", flush=True)


def beside_klipper(seeds):
    heaters, upsets = [seed for seed in seeds if RIGS[seed % len(RIGS)] is Heater], UPSETS.keys() - {"set-points"}
    for title, trial in (("rtsid", under_pi), ("Klipper's rule", partial(under_pi, make_guard=RateOfRise))):
        print(title)
        figures(trial, heaters, sorted(upsets))


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    first, count = map(int, sys.argv[2:])
    runs = {"pi": partial(figures, under_pi), "track": partial(figures, under_track), "klipper": beside_klipper}
    runs[sys.argv[1]](range(first, first + count))
