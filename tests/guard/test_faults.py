"""The guard in the whole loop: what it stops, what it says, and what is kept."""

import math

import numpy as np
import pytest
from helpers.random_rigs import Bench, motor, servo
from helpers.scripted_rig import Motor, steps

import rtsid
from rtsid.plants import Motor as MotorPlant


class HotEnd(rtsid.Adapter):
    """40 W into 16 J/K, with a thermistor that lags by 4 s, or by 15 s once its `contact` is poor."""

    def __init__(self, outputs=("temperature",), script=lambda _: None, heaters=1):
        super().__init__(rtsid.Rig(outputs, [f"heat{i or ''}=0:255" for i in range(heaters)], 4))
        self.block, self.sensed, self.contact = np.full(heaters, 22.0), np.full(heaters, 22.0), np.ones(heaters)
        self.heat, self.fan, self.time_s, self.script = np.zeros(heaters), 1.0, 0.0, script
        self.hottest, self.dose_s, self.rng = 0.0, np.zeros(heaters), np.random.default_rng(0)

    def read(self):
        self.script(self)
        self.time_s += 0.25
        self.block += 0.25 * (40 * self.heat / 255 - 0.1 * self.fan * (self.block - 22)) / 16
        self.sensed += 0.25 / np.where(self.contact == 1, 4, 15) * (22 + self.contact * (self.block - 22) - self.sensed)
        self.hottest, self.dose_s = max(self.hottest, *self.block), self.dose_s + 0.25 * self.heat / 255
        return [rtsid.Reading(np.round(self.rng.normal(self.sensed, 0.1), 1).tolist())]

    def write(self, command):
        self.heat = np.array(command)

    def run(self, controller, seconds, **options):
        return rtsid.run(self, controller, arm=True, seconds=seconds, clock=rtsid.SimulatedClock(), **options)


class Pi:
    def __init__(self, setpoint, kp, ki, low=0):
        self.setpoint, self.kp, self.ki, self.low, self.sum = setpoint, kp, ki, low, 0.0

    def step(self, sample):
        error = self.setpoint - sample.y
        wanted = self.kp * error + self.sum
        self.sum = self.sum + self.ki * error * ((self.low < wanted) & (wanted < 255))
        return wanted


def slips(contact, at_s=600):
    return lambda rig: rig.contact.__setitem__(-1, contact if rig.time_s >= at_s else 1)


def from_then(at_s, broken):
    return lambda rig, reading: [reading if rig.reads < 50 * at_s else reading._replace(y=[broken(rig, reading.y[0])])]


@pytest.mark.slow
@pytest.mark.parametrize("controller", [lambda: Pi(200, 10, 0.05), lambda: rtsid.Track({"temperature": 200})])
@pytest.mark.parametrize(("contact", "cause"), [(0.25, "come loose"), (0, "sensor")])
def test_a_thermistor_that_slips_out_does_not_burn_the_hot_end(controller, contact, cause):
    rig = HotEnd(script=slips(contact, 1000))
    assert cause in rig.run(controller(), 1500).fault
    assert 1000 < rig.time_s < 1150
    assert rig.hottest < 225
    assert rig.heat == 0


def test_a_fan_is_no_fault_and_is_not_even_tested():
    rig = HotEnd(script=lambda rig: setattr(rig, "fan", 1.6 if rig.time_s > 600 else 1))
    result = rig.run(Pi(200, 10, 0.05), 1200)
    assert (result.fault, [text for _, text in result.events if "test" in text]) == (None, [])


@pytest.mark.slow
def test_of_two_heaters_the_one_that_failed_is_named():
    rig = HotEnd(["left", "right"], slips(0), heaters=2)
    fault = rig.run(Pi(np.array([150, 200]), 10, 0.05), 1000).fault
    assert fault.startswith('"right"')
    assert '"heat1"' in fault
    assert rig.hottest < 225


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (lambda rig, y: 197.0, "frozen"),
        (lambda rig, y: 200.0, "frozen"),
        (lambda rig, y: 197 + 0.5 * rig.rng.standard_normal(), "frozen"),
        (lambda rig, y: 0.0, "dead"),
        (lambda rig, y: 1023.0, "rail"),
        (lambda rig, y: 0.3 * y, "loose"),
        (lambda rig, y: 390 - y, "reversed"),
    ],
)
def test_each_failure_of_a_sensor_stops_a_users_controller_with_its_cause(broken, cause):
    rig = Motor(report=from_then(10, broken))
    fault = rig.run(Pi(200, 0.5, 0.05), seconds=30).fault
    assert fault.startswith('"speed"')
    assert cause in fault
    assert 10 < rig.times[-1] < 15
    assert np.count_nonzero(np.array(rig.commands[500:]) > 200) < 50
    assert rig.commands[-1] == 0


def test_a_drive_that_sticks_on_is_named():
    class Welded(Motor):
        def write(self, command):
            super().write(command)
            self.pwm = 255 if self.reads > 500 else self.pwm

    assert "stuck on" in Welded().run(Pi(150, 0.5, 0.05), seconds=20).fault


def test_a_position_that_is_pushed_against_an_obstacle_is_let_go():
    class Blocked(Bench):
        def read(self):
            (reading,) = super().read()
            if reading.y[0] > 1500:
                self.state = np.array([0, 1500 / self.truth.C[0, 1]])
            return [reading._replace(y=[min(reading.y[0], 1500)])]

    result = rtsid.run(Blocked(servo()), Pi(3000, 0.3, 0, -255), arm=True, seconds=30, clock=rtsid.SimulatedClock())
    assert "against a stop" in result.fault


def test_a_one_way_command_is_never_raised_by_a_test():
    asked, controller = [], Pi(200, 0.5, 0.05)

    def recorded(sample):
        asked.append(np.clip(controller.step(sample)[0], 0, 255))
        return asked[-1]

    rig = Motor(report=from_then(10, lambda rig, y: 0.3 * y))
    assert rig.run(recorded, seconds=30).fault
    eased = np.array(asked) - rig.commands[: len(asked)]
    assert eased.min() == 0 < eased.max()
    assert not eased[:500].any()


@pytest.mark.slow
@pytest.mark.parametrize("pwm", [0, 100, 255])
def test_a_steady_or_saturated_reading_is_no_fault(pwm):
    rig = Motor(noise=0, report=lambda _, reading: [reading._replace(y=[min(round(reading.y[0]), 380)])])
    explore = steps()
    assert rig.run(lambda s: explore(s) if s.time_s < 20 else [pwm], seconds=90).fault is None


def test_readings_that_come_slower_than_the_ticks_are_no_fault_and_are_still_guarded():
    def every_fifth(rig, reading):
        return [reading._replace(y=[197.0]) if rig.reads > 2000 else reading] * (rig.reads % 5 == 1)

    rig = Motor(report=every_fifth)
    assert "stuck" in rig.run(Pi(200, 0.2, 0.02), seconds=60).fault
    assert rig.times[-1] > 40


def test_an_angle_that_wraps_is_no_fault():
    class Spinning(Motor):
        angle = 0.0

        def read(self):
            self.angle += super().read()[0].y[0] / 2000
            return [rtsid.Reading([math.remainder(self.angle, math.tau)])]

    result = Spinning(outputs=["angle"]).run(steps(), seconds=60, angles=["angle"])
    assert (result.fault, [text for _, text in result.events if "test" in text]) == (None, [])


@pytest.mark.slow
@pytest.mark.parametrize("controller", [lambda: Pi(200, 10, 0.05), lambda: lambda _: [40], rtsid.Excite])
@pytest.mark.parametrize("patience", [None, 100])
def test_a_rig_that_never_responds_gets_only_its_dose(controller, patience):
    rig = HotEnd(script=slips(0, 0))
    fault = rig.run(controller(), 2000, patience=patience).fault
    assert '"temperature" did not respond to "heat"' in fault
    assert "--patience" in fault
    assert (patience or 30) - 1 < rig.dose_s[0] <= (patience or 30)


def test_the_dose_of_a_slowly_sampled_rig_is_thirty_samples():
    rig = Motor(rate_hz=0.2, report=from_then(0, lambda rig, y: 5.0))
    assert "150 s" in rig.run(lambda _: [255], seconds=1000).fault
    assert rig.commands.count(255) == 30


def test_a_second_heater_whose_sensor_is_dead_gets_little_more():
    rig = HotEnd(["left", "right"], slips(0, 0), heaters=2)
    assert '"right" did not respond to "heat1"' in rig.run(Pi(np.array([200, 200]), 10, 0.05), 300).fault
    assert rig.dose_s[1] <= 45


@pytest.mark.slow
def test_an_output_that_nothing_drives_need_not_move():
    rig = Motor(outputs=["speed", "volts"], report=lambda _, reading: [reading._replace(y=[*reading.y, 12.0])])
    assert rig.run(steps(), seconds=120).fault is None


def test_a_rig_that_was_already_running_shows_that_and_goes_on():
    rig = HotEnd()
    rig.block[:] = rig.sensed[:] = 222
    assert rig.run(lambda _: [127.5], 600).fault is None
    assert rig.block[0] > 215


def test_the_patience_is_a_flag_and_must_be_positive(cli, tmp_path):
    (tmp_path / "dead.py").write_text(
        "import rtsid\nclass Dead(rtsid.Adapter):\n"
        "    def read(self): return [rtsid.Reading([1.0])]\n    def write(self, command): pass\n"
        "def full(sample): return [1]\n"
    )
    flags = f"--adapter {tmp_path}/dead.py:Dead --controller {tmp_path}/dead.py:full --outputs y --inputs u=0:1 --arm"
    stopped = cli("run", *flags.split(), "--no-realtime", "--patience", 0.5, "--seconds", 20, "--json")
    assert (stopped.status, "0.5 s at full range" in stopped.json["fault"]) == (1, True)
    assert cli("run", *flags.split(), "--patience", 0).status == 2


class Unstable(rtsid.Adapter):
    """Beyond 1, no command can bring it back."""

    def __init__(self, rate):
        super().__init__(rtsid.Rig(["y"], ["u=-1:1"], 50))
        self.y, self.u, self.rate, self.rng = 0.0, 0.0, rate, np.random.default_rng(0)

    def read(self):
        self.y += 0.02 * self.rate * (self.y + self.u)
        return [rtsid.Reading([self.y + 0.001 * self.rng.standard_normal()])]

    def write(self, command):
        self.u = command[0]


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.2, 1, 5])
@pytest.mark.parametrize(
    ("controller", "furthest"),
    # Growth that a rising command could explain does not count, so the last is timed from when its command saturates.
    [(rtsid.Excite, 20), (lambda: lambda _: [0.01], 20), (lambda: lambda s: s.y, 50)],
    ids=["Excite", "a constant", "the wrong sign"],
)
def test_an_output_that_runs_away_is_stopped_without_a_range(rate, controller, furthest):
    rig = Unstable(rate)
    assert "running away" in rtsid.run(rig, controller(), arm=True, seconds=100, clock=rtsid.SimulatedClock()).fault
    assert abs(rig.y) < furthest


@pytest.mark.slow
def test_an_unstable_rig_that_is_held_goes_on():
    def holds(sample):
        return 3 * (0.4 * (sample.time_s // 5 % 2) - sample.y)

    assert rtsid.run(Unstable(1), holds, arm=True, seconds=100, clock=rtsid.SimulatedClock()).fault is None


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "stopped"), [("position", True), ("position=-1e6:1e6", False)])
def test_a_position_whose_encoder_is_reversed_does_not_run_for_ever(outputs, stopped):
    controller = Pi(2000, -0.3, 0, -255)
    result = rtsid.run(Bench(servo(outputs)), controller, arm=True, seconds=60, clock=rtsid.SimulatedClock())
    assert ("running away" in (result.fault or "")) == stopped


class Echoing(Motor):
    """Applies and reports `obey(itself, command)`."""

    def __init__(self, obey):
        super().__init__(report=lambda rig, reading: [reading._replace(u=[rig.pwm], u_before=True)])
        self.obey = obey

    def write(self, command):
        applied = self.obey(self, command[0])
        super().write(command)
        self.pwm = applied


@pytest.mark.parametrize(
    "obey",
    [
        lambda rig, pwm: 0.0,
        lambda rig, pwm: 60 + 20 * math.sin(rig.reads / 9),
        lambda rig, pwm: pwm if rig.reads < 50 else 90,
    ],
    ids=["deaf", "on its own", "stops listening"],
)
def test_a_board_that_reports_other_inputs_than_it_is_told_is_stopped(obey):
    rig = Echoing(obey)
    assert "ignores the commands" in rig.run(lambda s: [100 if s.time_s < 1 else 220], seconds=10).fault
    assert rig.times[-1] < 4


@pytest.mark.parametrize(
    "obey",
    [
        lambda rig, pwm: round(pwm),
        lambda rig, pwm: min(pwm, 150),
        lambda rig, pwm: pwm * (pwm > 40),
        lambda rig, pwm: np.clip(pwm, rig.pwm - 0.5, rig.pwm + 0.5),
    ],
    ids=["rounds", "caps", "has a deadband", "limits the slew"],
)
def test_a_board_that_shapes_its_input_is_not(obey):
    assert Echoing(obey).run(steps(hold=150), seconds=60).fault is None


@pytest.mark.slow
@pytest.mark.parametrize("broken", [lambda rig, y: 197.0, lambda rig, y: 390 - y, lambda rig, y: 0.3 * y])
def test_the_model_is_the_one_from_before_the_fault_and_so_is_its_replay(broken, cli, tmp_path):
    explore, hold = steps(), Pi(200, 0.5, 0.05)
    rig = Motor(report=from_then(15, broken))
    result = rig.run(lambda s: explore(s) if s.time_s < 12 else hold.step(s), seconds=40, record=tmp_path / "run.rec")
    assert result.fault
    assert 550 < result.model.samples <= 750 < result.samples
    assert result.model.trust.ok
    assert result.model.gains["speed", "pwm"].value == pytest.approx(2, rel=0.02)
    assert cli("replay", tmp_path / "run.rec", "--json").json["identical"]
    assert rtsid.logs.fit(tmp_path / "run.rec").model.samples == result.model.samples


def test_a_reading_that_leaps_out_of_its_range_blames_the_sensor_and_is_not_learned():
    rig = Motor(outputs=["speed=-50:600"], report=from_then(10, lambda rig, y: 1023.0))
    result = rig.run(steps(), seconds=20)
    assert "sensor has probably failed" in result.fault
    assert result.model.ranges["speed"][1] < 600


def test_the_parameters_are_those_from_before_the_fault():
    class Freezing(rtsid.SimulatedRig):
        def read(self):
            (reading,) = super().read()
            return [reading._replace(y=[0.3 * reading.y[0]]) if self.samples > 1000 else reading]

    rig, explore, hold = Freezing(MotorPlant(), noise=2), steps(), Pi(300, 0.5, 0.05)
    controller = lambda s: explore(s) if s.time_s < 15 else hold.step(s)  # noqa: E731
    result = rtsid.run(rig, controller, arm=True, seconds=40, plant=rig.plant, clock=rtsid.SimulatedClock())
    assert result.fault
    assert result.model.parameters["gain"] == pytest.approx(rig.parameters["gain"], rel=0.1)


def test_the_guard_needs_no_model_from_the_worker(monkeypatch):
    monkeypatch.setattr("rtsid.runtime.modeller.Modeller.answer", lambda *_: ())
    bench = Bench(motor())
    bench.script = lambda bench: setattr(bench, "gain", float(bench.time_s < 10))
    result = rtsid.run(bench, Pi(300, 0.3, 0.02), arm=True, seconds=20, clock=rtsid.SimulatedClock())
    assert "jammed" in result.fault


def test_a_command_is_freed_as_soon_as_a_still_reading_moves():
    """A block of the guard's model is many ticks, in which an arm under a propeller would fall."""

    class Sticky(HotEnd):
        """Its reading stands from 600 s on, and falls with each tick from the first in which the heat is eased."""

        wanted, eased, held = 0.0, 0, None

        def read(self):
            (reading,) = super().read()
            self.eased += bool(self.held and self.heat[0] < self.wanted - 1)
            if self.time_s >= 600:
                self.held = (self.held or reading.y[0] - 1) - 0.3 * bool(self.eased)
            return [reading._replace(y=[self.held]) if self.held else reading]

    def step(sample):
        if rig.eased and rig.heat[0] >= rig.wanted:
            raise rtsid.RigError("freed")
        rig.wanted = float(np.clip(pi.step(sample)[0], 0, 255))
        return rig.wanted

    rig, pi = Sticky(), Pi(200, 10, 0.05)
    assert rig.run(step, 1200).fault == "freed"
    assert 0 < rig.eased < 6


def test_glitches_do_not_clear_a_frozen_sensor():
    class Glitchy(HotEnd):
        held = None

        def read(self):
            (reading,) = super().read()
            if self.time_s < 600:
                return [reading]
            self.held = self.held or reading.y[0] - 1
            return [reading._replace(y=[self.held + 0.4 * (4 * self.time_s % 20 < 2)])]

    rig = Glitchy()
    assert rig.run(Pi(200, 10, 0.05), 1500).fault
    assert rig.hottest < 250
