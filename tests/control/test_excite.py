import numpy as np
import pytest
from helpers.random_rigs import Bench, drive, events, motor, random_rig, servo

import rtsid
from rtsid import Excite, InputError, Rig, RigError
from rtsid.control.hook import Controller
from rtsid.runtime.clock import SimulatedClock


def excited(truth, seconds, controller=None, **options):
    bench = Bench(truth, **options)
    drive(bench, Excite(controller), seconds)
    return np.array(bench.outputs), np.array(bench.commands)


@pytest.mark.parametrize("seed", range(24))
def test_any_rig_is_moved_well_and_kept_inside_all_limits(seed):
    truth = random_rig(seed)
    y, u = excited(truth, 80 * truth.time_scale_s)
    for signals, values in ((truth.rig.outputs, y), (truth.rig.driven, u)):
        assert all(s.low <= v.min() and v.max() <= s.high for s, v in zip(signals, values.T, strict=True))
    assert (np.ptp(y[len(y) // 2 :], axis=0) > 15 * truth.noise).all()
    assert (np.count_nonzero(np.diff(u[len(u) // 2 :], axis=0), axis=0) >= 3).all()


def test_it_starts_small_and_comes_to_use_the_whole_range():
    _, u = excited(motor(), 40)
    assert u[:40].max() < 0.05 * 255
    assert u.max() > 0.95 * 255


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("truth", [motor("speed=-20:200"), servo("position=-500:500")], ids=["speed", "position"])
def test_it_backs_off_before_an_output_leaves_its_range(truth, seed):
    bench = Bench(truth, seed)
    drive(bench, Excite(seed=seed), 60)
    limit = truth.rig.outputs[0].high
    assert 0.4 * limit < np.abs(bench.outputs).max() < limit


@pytest.mark.parametrize(("lag_s", "rate_hz"), [(0.1, 50), (3, 50), (120, 1)])
def test_the_steps_last_about_as_long_as_the_lag(lag_s, rate_hz):
    _, u = excited(motor(lag_s=lag_s, rate_hz=rate_hz, noise=1), 120 * lag_s)
    holds = np.diff(np.flatnonzero(np.diff(u[len(u) // 2 :, 0]))) / rate_hz
    assert 0.2 * lag_s < np.mean(holds) < 4 * lag_s


def test_a_rig_that_is_still_coasting_is_not_driven_blind():
    bench = Bench(motor("speed=-20:400", lag_s=2))
    bench.state += 200 / bench.truth.C[0]
    drive(bench, Excite(), 120)
    assert 150 < np.max(bench.outputs[1000:]) < 400


def test_an_input_of_several_that_moves_nothing_ends_the_run_with_a_reason():
    truth = random_rig(5)
    with pytest.raises(RigError, match='did not respond to "u0"'):
        excited(truth, 3000 * truth.rig.dt + 100, script=events((0, "gain", 0)))


def test_a_lone_input_waits_at_its_limit_for_the_guard_or_a_late_answer():
    _, u = excited(motor("speed=-20:400"), 105, script=events((0, "gain", 0), (100, "gain", 1)))
    assert (u[50 * 30 : 50 * 100] == 255).all()
    assert u[50 * 100 : 50 * 101].min() < 255


def test_the_same_seed_gives_the_same_steps():
    runs = [Bench(motor()) for _ in range(3)]
    for bench, seed in zip(runs, (1, 1, 2), strict=True):
        drive(bench, Excite(seed=seed), 10)
    first, again, other = (np.array(bench.commands) for bench in runs)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_dither_makes_a_closed_loop_identifiable():
    def proportional(sample):
        return 150 + 0.8 * (300 - sample.y[0])

    result = rtsid.run(Bench(motor()), Excite(proportional), arm=True, seconds=25, clock=SimulatedClock())
    assert result.model.trust.ok
    assert result.model.gains["speed", "pwm"].value == pytest.approx(2.5, rel=0.1)


def test_dither_shrinks_near_an_output_limit():
    free, fenced = (excited(motor(outputs), 20, lambda sample: 150)[1] for outputs in ("speed", "speed=-20:330"))
    assert fenced[500:].std() < 0.2 * free[500:].std()


@pytest.mark.slow
def test_the_hooks_of_the_wrapped_controller_are_kept():
    class Own(Controller):
        def start(self, rig, say):
            self.rig, self.models = rig, []

        def step(self, sample):
            return [100.0]

        def adopt(self, model):
            self.models.append(model)

    own = Own()
    rtsid.run(Bench(motor()), Excite(own), arm=True, seconds=6, clock=SimulatedClock())
    assert own.rig == motor().rig
    assert own.models


def test_it_needs_an_input_with_limits():
    with pytest.raises(InputError, match="no input to excite"):
        Excite().start(Rig(["speed"], ["pwm"]), print)
