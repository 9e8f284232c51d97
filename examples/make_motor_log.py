"""Writes motor.csv: 30 seconds of a made-up DC motor at 50 Hz, driven by random steps.

Above a deadband of 20, each count of `pwm` is worth 4 rpm of `speed`. The time constant is 0.2 s, and the
sensor's noise has a deviation of 3 rpm.
"""

from pathlib import Path

import numpy as np

DT_S, ROWS = 0.02, 1500
GAIN, DEADBAND, TIME_CONSTANT_S, NOISE = 4.0, 20.0, 0.2, 3.0

random = np.random.default_rng(0)
pwm = np.repeat(random.integers(0, 256, ROWS), random.integers(5, 50, ROWS))[:ROWS]
decay = np.exp(-DT_S / TIME_CONSTANT_S)
speed = np.zeros(ROWS)
for k in range(ROWS - 1):
    speed[k + 1] = decay * speed[k] + (1 - decay) * GAIN * max(pwm[k] - DEADBAND, 0)

rows = np.column_stack([np.arange(ROWS) * DT_S, pwm, speed + random.normal(0, NOISE, ROWS)])
np.savetxt(Path(__file__).with_name("motor.csv"), rows, fmt="%.2f,%d,%.1f", header="time,pwm,speed", comments="")
