"""A controller's step beside a bare PID in Python, and the time of a design."""

import numpy as np
import pytest
from random_rigs import Bench, drive, motor, random_rig
from rig_trials import PlainPid, track, true_problem

from rtsid import Excite, Sample
from rtsid.control.design import design


@pytest.mark.parametrize("name", ["bare PID", "Track, PI", "Track, LQR", "Excite", "Excite, dither"])
def test_step(benchmark, name):
    benchmark.group = "a controller's step"
    truth = random_rig(5) if "LQR" in name else motor()
    sample = Sample(100.0, truth.setpoint, {})
    if name == "bare PID":
        pid = PlainPid(1, 0.3, 0.01, truth.rig.driven[0], truth.rig.dt)
        benchmark(lambda: pid(sample.y.tolist()[0], 300.0))
    elif "Track" in name:
        benchmark(track(truth).track.step, sample)
    else:
        excite = Excite((lambda sample: 100.0) if "dither" in name else None)
        drive(Bench(truth), excite, 10)
        benchmark(excite.step, sample)


@pytest.mark.parametrize("seed", [0, 2, 3, 23], ids=["lag", "long delay", "resonance", "coupled, with delay"])
def test_design(benchmark, seed):
    benchmark.group = "a design, off the tick"
    truth = random_rig(seed)
    benchmark(lambda: design(true_problem(truth), [(0.0, 0.0)] * np.size(truth.setpoint)))
