import gc
import json
import os
import subprocess

import numpy as np
import pytest
from helpers.scripted_rig import Motor

import rtsid
from rtsid.runtime import host, profile
from rtsid.runtime.realtime import real_time
from rtsid.runtime.timing import COMPUTE, LATENESS, Timing


def timing_of(durations_us, stage=COMPUTE):
    timing = Timing()
    for duration in durations_us:
        timing.add_tick({stage: duration})
    return timing


def test_quantiles_agree_with_sorting():
    durations = np.random.default_rng(0).lognormal(4, 2, 20_000)
    exact = np.quantile(durations, [0.5, 0.99, 0.999, 1], method="inverted_cdf")
    assert list(timing_of(durations)["compute"].values()) == pytest.approx(exact, rel=0.017)


def test_the_histogram_counts_every_tick_once():
    assert profile.histogram(timing_of([3, 4, 15, 150]), "compute") == {5: 2, 10: 0, 20: 1, 50: 0, 100: 0, 200: 1}


def test_the_safe_rate_goes_by_the_worst_tick():
    assert profile.safe_rate_hz(timing_of([10, 10, 10_000], LATENESS)) == 50


def test_real_time_puts_everything_back():
    def state():
        return os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK, os.sched_getaffinity(0), gc.get_freeze_count()

    before, cpu = state(), min(os.sched_getaffinity(0))
    with real_time(cpu, print) as core, core:
        assert os.sched_getaffinity(0) == {cpu}
        assert gc.get_freeze_count() > 0
    assert state() == before


@pytest.mark.parametrize("cpu", [None, min(os.sched_getaffinity(0))])
def test_a_controllers_children_inherit_neither_the_priority_nor_the_core(cpu):
    def spawns(sample):
        if sample.time_s and not seen:
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
                seen.append((os.sched_getparam(child.pid).sched_priority, os.sched_getaffinity(child.pid)))
        return [0]

    seen = []
    Motor().run(spawns, seconds=0.1, realtime=True, cpu=cpu)
    assert seen == [(0, os.sched_getaffinity(0))]


def test_the_loop_sleeps_on_the_core_that_it_was_given():
    class Clock(rtsid.SimulatedClock):
        def sleep_until(self, deadline):
            cores.update(os.sched_getaffinity(0))
            super().sleep_until(deadline)

    cores, cpu = set(), max(os.sched_getaffinity(0))
    Motor(Clock()).run(seconds=0.1, realtime=True, cpu=cpu)
    assert cores == {cpu}


def test_a_user_who_may_not_clear_the_fork_flag_still_gets_the_normal_priority_back(monkeypatch):
    def set_policy(_, policy, priority):
        if policies and not policy & os.SCHED_RESET_ON_FORK:
            raise PermissionError
        policies.append(policy)

    policies = []
    monkeypatch.setattr(os, "sched_setscheduler", set_policy)
    with real_time(None, print):
        assert policies == [os.SCHED_FIFO | os.SCHED_RESET_ON_FORK]
    assert policies[-1] == os.sched_getscheduler(0) | os.SCHED_RESET_ON_FORK


def test_a_refused_priority_says_how_to_grant_it(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    notes = []
    with real_time(10_000, notes.append):
        assert "rtprio" in notes[0]
        assert "CPU 10000" in notes[-1]


def test_a_slow_governor_and_a_usb_latency_timer_are_named(tmp_path):
    files = {
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "ondemand\n",
        "sys/bus/usb-serial/devices/ttyUSB7/latency_timer": "16\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    governor, timer, *_ = host.findings(str(tmp_path / "ttyUSB7"), tmp_path)
    assert "ondemand" in governor
    assert "16 ms" in timer


def test_profile_reports_every_stage_and_writes_a_trace(cli, tmp_path):
    outcome = cli("profile", "--rate", 200, "--seconds", 0.5, "--trace", tmp_path / "t.json", "--json")
    report = outcome.json
    assert (outcome.status, report["ticks"] + report["missed"]) == (0, 100)
    for stage in ("compute", "lateness", "identify", "discern", "latency"):
        assert 0 < report[f"{stage}_us"]["p50"] <= report[f"{stage}_us"]["p99"] <= report[f"{stage}_us"]["max"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert sum(event["name"] == "control" for event in events) == report["ticks"]


def test_profile_says_when_it_could_not_time_the_planner(cli):
    assert "The planner never ran" in cli("profile", "--plant", "motor", "--track", "speed=300", "--seconds", 0.2).out
    outcome = cli("profile", "--track", "speed=300")
    assert (outcome.status, "--track needs a rig" in outcome.err) == (2, True)


def test_profile_fails_a_budget_that_nothing_meets(cli):
    outcome = cli("profile", "--seconds", 0.2, "--budget", "compute.p50=0")
    assert outcome.status == 1
    assert "compute.p50" in outcome.err
    assert "Highest safe rate" in outcome.out
