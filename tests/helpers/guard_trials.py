"""Holds a rig of `hazards` at its set-point, then breaks or upsets it, and sees what a guard makes of that."""

import math
from typing import NamedTuple

import rtsid
from helpers.hazards import FAULTS, UPSETS, UsersPi, hazard_rig
from rtsid.guard.guard import Guard


class Outcome(NamedTuple):
    fault: str | None
    early: bool
    """It was stopped before anything had happened."""
    beyond: float
    """The furthest that the rig really went past its set-point, over the set-point's distance from rest."""
    tests: int


class Finished(KeyboardInterrupt):
    pass


class Script:
    """Lets `event` happen once `settled()` has been true for a while, and ends the trial some time after."""

    def __init__(self, rig, event, settled=lambda: True, wait=1.0):
        self._event, self._settled, self._setpoint, self._rest = event, settled, rig.setpoint, rig.rest
        self._lead_s = max(6 * UsersPi(rig).settling_s, 100 * rig.dt)
        self._wait_s, self._span_s = wait * self._lead_s, 2 * self._lead_s + 150 * rig.response_s * (event in FAULTS)
        self.start_s, self._upset = math.inf, None

    def __call__(self, rig):
        if self.start_s == math.inf and (self._settled() or rig.time_s > 40 * self._lead_s):
            self.start_s = rig.time_s + self._wait_s
        if rig.time_s > self.start_s + self._span_s:
            raise Finished
        if rig.time_s >= self.start_s:
            self._upset = self._upset or self._begin(rig)
            self._upset(rig, rig.time_s - self.start_s)

    def _begin(self, rig):
        if self._event in UPSETS:
            return UPSETS[self._event](rig, self._span_s)
        rig.sensor = FAULTS[self._event](rig)
        return UPSETS["nothing"](rig, self._span_s)

    def outcome(self, rig, fault, tests):
        past = (rig.since(self.start_s)[1] - self._setpoint) / (self._setpoint - self._rest)
        return Outcome(fault, bool(fault) and rig.time_s < self.start_s, past.max(initial=0), tests)


def under_pi(seed, event, make_guard=lambda rig: Guard(rig.rig, lambda _: None)):
    """A user's PI and the guard alone, which is many times quicker than the whole loop."""
    rig = hazard_rig(seed)
    controller, guard, drive, fault, command = UsersPi(rig), make_guard(rig), rig.rig.driven[0], None, [0.0]
    rig.script = script = Script(rig, event)
    try:
        while True:
            y = rig.read()[0].y
            guard.observe(y, command, None)
            command = guard.ease([drive.clamp(controller.step(rtsid.Sample(rig.time_s, y, {}))[0])])
            rig.write(command)
    except rtsid.RigError as error:
        fault = str(error)
    except Finished:
        pass
    return script.outcome(rig, fault, guard.tests)


def under_track(seed, event):
    rig = hazard_rig(seed)
    track = rtsid.Track({"y": lambda _: rig.setpoint})
    rig.script = script = Script(rig, event, lambda: track.status.startswith("holding"), wait=0.25)
    try:
        result = rtsid.run(rig, track, arm=True, clock=rtsid.SimulatedClock())
    except KeyboardInterrupt as ending:
        result = ending.result
    return script.outcome(rig, result.fault, sum("to test it" in text for _, text in result.events))


class RateOfRise:
    """The rule of Klipper's `verify_heater` at its defaults, for a set-point that stays.

    While heating up, the reading must gain 2 degrees every 20 s. After that, whatever it lacks beyond 5 degrees is
    summed each second, and a sum of 120 is a fault.
    """

    tests = 0

    def __init__(self, rig):
        self._rig, self._due_s, self._sum = rig, 0.0, 0.0
        self._goal, self._deadline_s = rig.rest + 2, 20.0

    def observe(self, y, *_):
        while self._due_s <= self._rig.time_s:
            self._due_s += 1
            self._check(y[0], self._rig.setpoint - 5 - y[0])

    def _check(self, reading, lack):
        if lack <= 0:
            self._deadline_s, self._sum = -math.inf, self._sum * (lack < -10)
        elif self._due_s > self._deadline_s:
            self._sum += lack
            if self._sum >= 120:
                raise rtsid.RigError("not heating at the expected rate")
        elif reading >= self._goal:
            self._goal, self._deadline_s, self._sum = reading + 2, self._due_s + 20, 0.0
        else:
            self._sum += lack

    def ease(self, command):
        return command
