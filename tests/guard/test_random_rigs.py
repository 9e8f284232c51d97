"""Both kinds of error on random rigs. benchmarks/guard_figures.py measures them on many more."""

import pytest
from helpers.guard_trials import under_pi
from helpers.hazards import FAULTS, RIGS, UPSETS, Heater

SEEDS = range(1000, 1030)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_nearly_every_fault_that_does_harm_is_stopped(fault):
    outcomes = {seed: under_pi(seed, fault) for seed in SEEDS}
    assert sum(bool(each.fault) and not each.early for each in outcomes.values()) > len(SEEDS) / 2
    assert sum(not each.fault and each.beyond > 0.25 for each in outcomes.values()) <= 2
    assert max(each.beyond for seed, each in outcomes.items() if RIGS[seed % len(RIGS)] is Heater) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("upset", UPSETS)
def test_an_upset_all_but_never_stops_a_run(upset):
    assert sum(bool(under_pi(seed, upset).fault) for seed in SEEDS) <= 1
