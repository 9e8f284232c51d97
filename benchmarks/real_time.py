"""Figures that need real time and a quiet machine: python benchmarks/real_time.py [NAME ...]"""

import json
import resource
import subprocess
import sys
import time

import numpy as np

import rtsid
from rtsid.emulator import Emulator


def command(*arguments):
    line = [sys.executable, "-P", "-m", "rtsid", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, capture_output=True).stdout)


def least_s(code):
    def once():
        started = time.perf_counter()
        subprocess.run([sys.executable, "-P", "-c", code], check=True)
        return time.perf_counter() - started

    return min(once() for _ in range(7))


def imports():
    numpy_s = least_s("import numpy")
    for code in ("import rtsid", "import rtsid; rtsid.RLS", "import rtsid; rtsid.Identifier"):
        print(f"{code}: {least_s(code) / numpy_s:.2f} times import numpy ({1e3 * numpy_s:.0f} ms)")


def first_sample():
    for protocol, flags in (("framed", []), ("text", ["--rate=50", "--inputs=pwm=0:255", "--outputs=speed"])):
        with Emulator("motor", protocol) as board:
            started = time.perf_counter()
            line = [sys.executable, "-P", "-m", "rtsid", "run", "--port", board.port, *flags, "--arm", "--seconds=0.2"]
            with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
                while not board.status().commands and process.poll() is None:
                    time.sleep(0.005)
                print(f"{protocol}: first sample answered {time.perf_counter() - started:.2f} s after the start")


def rates():
    with Emulator("motor", "framed", noise=2, rate_hz=1000) as board:
        result = command("run", "--port", board.port, "--arm", "--excite", "--seconds", 20)
        print("1 kHz:", {key: result[key] for key in ("ticks", "missed", "samples", "counts", "fault")})
    with Emulator("motor", "framed", noise=2) as board:
        line = [sys.executable, "-P", "-m", "rtsid", "run", "--port", board.port, "--arm", "--seconds=65"]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL):
            time.sleep(3)
            first = board.status()
            time.sleep(60)
            last = board.status()
        print(f"50 Hz: the rig gets {(last.commands - first.commands) / (last.time_s - first.time_s):.3f} commands/s")


def ten_million():
    plant, rng = rtsid.plants.Motor(), np.random.default_rng(0)
    identifier = rtsid.Identifier(["speed"], ["pwm"], plant.dt)
    for million in range(1, 11):
        seconds = 0.0
        for _ in range(20):
            u = rng.uniform(0, 255, 2500).repeat(20)[:, None]
            y = plant.simulate([0], u) + rng.normal(0, 2, u.shape)
            identifier.gap()
            started = time.process_time()
            identifier.observe_many(y, u)
            seconds += time.process_time() - started
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"million {million}: {seconds:.2f} us a sample, {peak_mb:.1f} MB in the process")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (imports, first_sample, rates, ten_million)}
    for name in sys.argv[1:] or checks:
        checks[name]()
