"""A controller's step beside a bare PID in Python."""

import itertools

import pytest
from helpers.random_rigs import Bench, drive, motor, random_rig
from helpers.rig_trials import PlainPid, track

from rtsid import Excite, Sample


@pytest.mark.parametrize("name", ["bare PID", "Track", "Track, two loops", "Excite", "Excite, dither"])
def test_step(benchmark, name):
    benchmark.group = "a controller's step"
    truth = random_rig(5) if "two" in name else motor()
    sample = Sample(100.0, truth.setpoint, {})
    if name == "bare PID":
        pid = PlainPid(1, 0.3, 0.01, truth.rig.driven[0], truth.rig.dt)
        benchmark(lambda: pid(sample.y.tolist()[0], 300.0))
    elif "Track" in name:
        controller, bench = track(truth)[-2:]
        times, u = itertools.count(bench.time_s, truth.rig.dt), bench.command.tolist()
        benchmark(lambda: controller.step(Sample(next(times), truth.setpoint, {}, u=u)))
    else:
        excite = Excite((lambda sample: 100.0) if "dither" in name else None)
        drive(Bench(truth), excite, 10)
        benchmark(excite.step, sample)
