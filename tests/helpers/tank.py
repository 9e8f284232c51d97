"""A simulated tank to run for days, and the error of a model of it."""

import numpy as np

import rtsid

LEVELS = 45, 130
RIG = {"outputs": ["level=-20:400"], "inputs": ["pump=0:100"]}


class Tank(rtsid.Adapter):
    """A curved pump with a dead band, two lags and a delay. Its sensor is noisy and counts in tenths."""

    def __init__(self, seed, rate_hz=1.0):
        super().__init__(rtsid.Rig(**RIG, rate_hz=rate_hz))
        self.rng, self.gain, self.lag = np.random.default_rng(seed), 1.0, 12.0
        self.flow = self.level = self.pump = self.delayed = 0.0
        self.samples, self.last, self.script = 0, 0.0, lambda tank: None

    def advance(self, pump):
        push, self.delayed = max(self.delayed - 8, 0), pump
        self.flow += (self.gain * 3 * push * (1 - push / 400) - self.flow) / 3
        self.level += (self.flow - self.level) / self.lag
        return self.level

    def read(self):
        self.samples += 1
        level, fault = self.advance(self.pump), self.script(self)
        self.last = self.last if fault == "stuck" else round(level + self.rng.normal(0, 0.5), 1)
        return [] if fault == "silent" else [rtsid.Reading([np.nan if fault == "garbled" else self.last])]

    def write(self, command):
        self.pump = command[0]

    def run(self, controller, samples, **options):
        clock = rtsid.SimulatedClock()
        return rtsid.run(self, controller, arm=True, seconds=samples * self.rig.dt, clock=clock, **options)


def error(model, rig):
    """Of a free run on fresh steps between the LEVELS, in % of the true output's deviation."""
    pushes = 200 * (1 - np.sqrt(1 - np.array(LEVELS) / (300 * rig.gain)))
    truth, u = Tank(0), 8 + np.random.default_rng(99).uniform(*pushes, 50).repeat(40)
    truth.gain, truth.lag = rig.gain, rig.lag
    y = np.array([0.0, *map(truth.advance, u[:-1])])
    return 100 * np.sqrt(np.mean((model.simulate(u[100:], y[100:200])[100:, 0] - y[200:]) ** 2)) / y[200:].std()


def steps(seed):
    levels = np.random.default_rng(seed).uniform(15, 80, 10_000).repeat(15)
    return lambda sample: [levels[round(sample.time_s)]]
