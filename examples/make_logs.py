"""Writes the manual's three logs, all of made-up rigs: motor.csv, heater.csv and arm.csv."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

Log = tuple[str, str, ArrayLike]  # the header, the format of a row, and the columns


def motor(random: np.random.Generator) -> Log:
    """30 s at 50 Hz, under random steps. Each count of `pwm` above a deadband of 20 is worth 4 rpm."""
    dt_s, rows, gain, deadband, time_constant_s, noise = 0.02, 1500, 4.0, 20.0, 0.2, 3.0
    pwm = np.repeat(random.integers(0, 256, rows), random.integers(5, 50, rows))[:rows]
    decay = np.exp(-dt_s / time_constant_s)
    speed = signal.lfilter([0, (1 - decay) * gain], [1, -decay], np.maximum(pwm - deadband, 0))
    return "time,pwm,speed", "%.2f,%d,%.1f", [np.arange(rows) * dt_s, pwm, speed + random.normal(0, noise, rows)]


def heater(random: np.random.Generator) -> Log:
    """Ten minutes at 1 Hz, with one step to half power. The element lags by 150 s, and the sensor by 15 s more."""
    ambient, gain, noise, time_s = 21.0, 0.6, 0.1, np.arange(600.0)
    power = 50 * (time_s >= 20)
    rise = signal.lsim(([gain], np.polymul([150, 1], [15, 1])), power, time_s, interp=False)[1]
    temperature = ambient + rise + random.normal(0, noise, len(time_s))
    return "time [s],power [%],temperature [°C]", "%d,%d,%.2f", [time_s, power, temperature]


def arm(random: np.random.Generator) -> Log:
    """20 s at 50 Hz of the arm in arm.py, led to random angles by a proportional controller."""
    dt_s, rows, substeps, k_g, k_v, k_a, noise = 0.02, 1000, 100, 2.0, 2.0, 0.2, 0.002
    angle, speed, log = -np.pi / 2, 0.0, []
    for row, target in enumerate(random.uniform(-1.2, 1.4, rows // 40).repeat(40)):
        reading = angle + random.normal(0, noise)
        volts = round(np.clip(8 * (target - reading), -12, 12), 2)
        log.append((row * dt_s, volts, reading))
        for _ in range(substeps):
            speed += dt_s / substeps * (volts - k_g * np.cos(angle) - k_v * speed) / k_a
            angle += dt_s / substeps * speed
    return "time,volts,angle", "%.2f,%.2f,%.4f", np.transpose(log)


for rig in (motor, heater, arm):
    header, row_format, columns = rig(np.random.default_rng(0))
    path = Path(__file__).with_name(f"{rig.__name__}.csv")
    np.savetxt(path, np.transpose(columns), fmt=row_format, header=header, comments="", encoding="utf-8")
