"""A first-order motor that remembers every command, for tests of the loop."""

import math

import numpy as np

import rtsid

GAIN, TIME_CONSTANT_S = 2.0, 0.2


class Motor(rtsid.Adapter):
    """`report(motor, reading)` may return other readings in place of the true one."""

    def __init__(self, clock=None, report=None, outputs=("speed",), inputs=("pwm=0:255",), rate_hz=50, noise=0.5):
        super().__init__(rtsid.Rig(outputs, inputs, rate_hz))
        self.clock = clock or rtsid.SimulatedClock()
        self.report = report or (lambda _, reading: [reading])
        self.noise, self.rng = noise, np.random.default_rng(0)
        self.speed = self.pwm = 0.0
        self.reads, self.commands, self.times, self.closed = 0, [], [], False

    def read(self):
        self.reads += 1
        self.speed += (GAIN * self.pwm - self.speed) * -math.expm1(-self.rig.dt / TIME_CONSTANT_S)
        return self.report(self, rtsid.Reading([self.speed + self.noise * self.rng.standard_normal()]))

    def write(self, command):
        self.pwm = command[0]
        self.commands.append(self.pwm)
        self.times.append(self.clock.now())

    def close(self):
        self.closed = True

    def run(self, controller=None, seconds=2, arm=True, **options):
        return rtsid.run(self, controller, seconds=seconds, arm=arm, clock=self.clock, **options)


def steps(seed=1, hold=15):
    """A controller that jumps between random levels."""
    rng, ticks, level = np.random.default_rng(seed), 0, 0.0

    def step(_):
        nonlocal ticks, level
        level = rng.uniform(20, 235) if ticks % hold == 0 else level
        ticks += 1
        return [level]

    return step


def step_response(model, rest=50.0, pwm=100.0, samples=100):
    u = np.repeat([rest, pwm], [30, samples])[:, None]
    return model.simulate(u, np.full((30, 1), GAIN * 50))[30:, 0]


def true_step_response(pwm=100.0, samples=100, dt=0.02):
    return GAIN * (pwm + (50 - pwm) * np.exp(-dt * np.arange(samples) / TIME_CONSTANT_S))
