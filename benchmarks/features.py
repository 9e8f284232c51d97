"""Prints the tables of features in docs/performance.md: CPU time on a small and a large log, each beside a floor.

    python benchmarks/features.py [WORD]    # only the rows whose name has WORD

The logs are of a motor with a deadband. The floor is the least that other code needs for a plainer form of the job.
The other benchmarks time the tick, the links and the readers of each format.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

import msgspec
import numpy as np
import pandas as pd
from scipy import optimize, signal

import rtsid
import rtsid.logs

SIZES = 1500, 200_000  # rows: 30 s and 67 minutes at 50 Hz
DT_S, TRUTH = 0.02, (4.0, 0.2, 20.0)  # the motor's gain, time constant and deadband
ROUNDS, ENOUGH_S = 5, 1.0
SIGNALS = "--outputs speed --inputs pwm"
IMPORT, READ = "import numpy", "import pandas; pandas.read_csv('motor.csv')"
COMMANDS = {
    "--help": IMPORT,
    "inspect motor.csv": READ,
    "inspect motor.rec": READ,
    "inspect motor.model": IMPORT,
    f"fit motor.csv {SIGNALS}": READ,
    f"fit step.csv {SIGNALS}": READ,
    "fit motor.csv --plant motor": READ,
    f"report motor.csv {SIGNALS}": READ,
    "report motor.model": IMPORT,
    "check motor.model motor.csv": READ,
    "replay motor.rec": READ,
    "tune motor.model": IMPORT,
    "tune step.model": IMPORT,
    "export motor.model --to out.h": IMPORT,
    "export motor.model --to out.mat": IMPORT,
    "export motor.model --to out.fmu": IMPORT,
    "export motor.model --to out.h --track speed=300 --inputs pwm=0:255": IMPORT,
    "export motor.rec --to out.csv": f"{READ}.to_csv('out.csv')",
    "emulate --seconds 0": IMPORT,
    "run --simulate motor --seconds 0.1": IMPORT,
    "status": IMPORT,
    "set speed=450": IMPORT,
}


def cpu_seconds():
    return time.process_time() + sum(getrusage(RUSAGE_CHILDREN)[:2])


def least_time(job):
    times = []
    while len(times) < ROUNDS and sum(times) < ENOUGH_S:
        for old in Path().glob("out.*"):
            old.unlink()
        began = cpu_seconds()
        job()
        times.append(cpu_seconds() - began)
    return min(times)


def motor_speed(parameters, pwm):
    gain, time_constant_s, deadband = parameters
    decay = np.exp(-DT_S / time_constant_s)
    return signal.lfilter([0, gain * (1 - decay)], [1, -decay], np.maximum(pwm - deadband, 0))


def fit_known_equation(log):
    """The output-error method, told the equation and started near the truth."""
    pwm, speed = log["pwm"].to_numpy(), log["speed"].to_numpy()
    return optimize.least_squares(lambda parameters: motor_speed(parameters, pwm) - speed, np.multiply(TRUTH, 1.2))


def save_log(name, pwm):
    speed = motor_speed(TRUTH, pwm) + np.random.default_rng(1).normal(0, 3, len(pwm))
    log = pd.DataFrame({"time": np.arange(len(pwm)) * DT_S, "pwm": pwm, "speed": speed}).round(2)
    log.to_csv(f"{name}.csv", index=False)
    rtsid.logs.fit(log, "speed", "pwm").model.save(f"{name}.model")
    return log


def step_a_twin(model, pwm):
    twin = rtsid.SimulatedRig(model)
    for value in pwm.tolist():
        twin.read()
        twin.write([value])


def step_in_python(pwm):
    (gain, time_constant_s, deadband), speed, noise = TRUTH, 0.0, np.random.default_rng(0).normal
    readings = []
    for value in pwm.tolist():
        readings.append(speed + noise(0, 3))
        speed += DT_S / time_constant_s * (gain * max(value - deadband, 0) - speed)


def python_jobs(log, step):
    """Each job's name, our call, the floor's name and its call."""
    fit, model, pwm = rtsid.logs.fit, rtsid.load("motor.model"), log["pwm"].to_numpy(float)
    told, lfilter = "SciPy's `least_squares`, told the equation", ("SciPy's `lfilter`", lambda: motor_speed(TRUTH, pwm))
    return [
        ("`logs.fit`", lambda: fit(log, "speed", "pwm"), told, lambda: fit_known_equation(log)),
        ("`logs.fit`, one step", lambda: fit(step, "speed", "pwm"), told, lambda: fit_known_equation(step)),
        ("`logs.fit`, a plant", lambda: fit(log, plant=rtsid.plants.Motor()), told, lambda: fit_known_equation(log)),
        ("`check`", lambda: rtsid.check(model, log), told, lambda: fit_known_equation(log)),
        ("`load`", lambda: rtsid.load("motor.model"), "decoding its msgpack", partial(decode, "motor.model")),
        ("`simulate`", lambda: model.simulate(pwm, [0]), *lfilter),
        ("`predict`", lambda: model.predict(pwm, [0]), *lfilter),
        ("A twin, sample by sample", lambda: step_a_twin(model, pwm), "a loop in Python", lambda: step_in_python(pwm)),
    ]


def decode(path):
    return msgspec.msgpack.decode(Path(path).read_bytes())


def python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def live_run():
    """For `status` and `set`. A child's time counts only once it has ended, so this one's stays out of theirs."""
    line = "-m rtsid run --simulate motor --arm --track speed=300 --no-realtime"
    with subprocess.Popen([sys.executable, *line.split()], stdout=subprocess.DEVNULL) as run:
        try:
            while subprocess.run([sys.executable, "-m", "rtsid", "set", "speed=300"], capture_output=True).returncode:
                assert run.poll() is None
            yield
        finally:
            run.terminate()


def measure(rows, word):
    """By each job's name and its floor's: the two times."""
    random = np.random.default_rng(0)
    log = save_log("motor", np.repeat(random.integers(0, 256, rows), random.integers(5, 50, rows))[:rows])
    step = save_log("step", 150 * (np.arange(rows) > 20))
    commands = iter(log["pwm"].tolist())
    rig, clock = rtsid.SimulatedRig(rtsid.plants.Motor(), noise=3), rtsid.SimulatedClock()
    rtsid.run(rig, lambda _: next(commands, 0), arm=True, seconds=rows * DT_S, clock=clock, record="motor.rec")

    times = {
        (name, floor): (least_time(job), least_time(floor_job))
        for name, job, floor, floor_job in python_jobs(log, step)
        if word in name
    }
    floors = {code: least_time(partial(python, "-c", code)) for code in set(COMMANDS.values())}
    for line, code in COMMANDS.items():
        if word in line:
            with live_run() if line.startswith(("status", "set")) else contextlib.nullcontext():
                took = least_time(partial(python, "-m", "rtsid", *shlex.split(line)))
            floor = (
                "importing NumPy" if code == IMPORT else f"pandas {'reading' if code == READ else 'copying'} the log"
            )
            times[f"`rtsid {line.removesuffix(' ' + SIGNALS)}`", floor] = took, floors[code]
    return times


def main(word=""):
    results = []
    for rows in SIZES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["TMPDIR"] = folder  # so that `set` can reach no run but ours
            results.append(measure(rows, word))
    print(
        f"| ms of CPU time | {SIZES[0]:,} rows | {SIZES[1]:,} rows | floor | its times |", "| --- " * 5 + "|", sep="\n"
    )
    for name, floor in results[0]:
        small, small_floor, large, large_floor = (
            f"{float(f'{1000 * seconds:.2g}'):,g}" for times in results for seconds in times[name, floor]
        )
        print(f"| {name} | {small} | {large} | {floor} | {small_floor}; {large_floor} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
