"""A damaged file ends in a result or in one message. RTSID_MUTATIONS multiplies the number tried."""

import contextlib
import gzip
import os
import random
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import rtsid
from rtsid.adapters.simulated import SimulatedRig
from rtsid.control.excite import Excite
from rtsid.errors import InputError
from rtsid.logs import read_samples
from rtsid.logs.columns.contents import summarise
from rtsid.logs.samples import read_log
from rtsid.logs.text.lines import LineReader
from rtsid.plants import find
from rtsid.runtime.clock import SimulatedClock
from rtsid.runtime.rigfile import load_settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TIMES = int(os.environ.get("RTSID_MUTATIONS", "1"))
MOTOR = b"".join((Path(__file__).parents[2] / "examples" / "motor.csv").read_bytes().splitlines(keepends=True)[:260])
LOGS = {path.name: path.read_bytes() for path in sorted(Path(__file__).with_name("captures").glob("[!.]*"))} | {
    "csv": MOTOR,
    "gzip": gzip.compress(MOTOR, mtime=0),
    "utf-16": MOTOR[:300].decode().encode("utf-16"),
    "teleplot": b"".join(b">pwm:%d:3\n>speed:%d:4.5\n" % (k, k) for k in range(0, 200, 20)),
    "dates": b"when,note,pwm\n" + b"".join(b'2026-03-04 10:15:%02d,"a, b",%d\n' % (k, k) for k in range(9)),
}
RIG_FILE = b'port = "/dev/ttyACM0"\nrate = 50\ninputs = ["pwm=0:255"]\noutputs = ["speed"]\nseconds = 1.5\n'
SPLINTERS = [
    *(bytes([byte]) for byte in b'\0\n\r\t ,;:="{}[]()#-.e\xff'),
    b"nan",
    b"1e308",
    b"-1e308",
    b"9" * 400,
    b"1e-320",
]


def mutants(content, count):
    for seed in range(count * TIMES):
        chance, mutant = random.Random(seed), bytearray(content)
        for _ in range(chance.choice([1, 1, 2, 5, 20])):
            at = chance.randrange(len(mutant) + 1)
            stop = at + chance.choice([0, 1, 1, 4, 40])
            elsewhere = content[chance.randrange(len(content)) :][: chance.choice([3, 30])]
            mutant[at:stop] = chance.choice([b"", chance.randbytes(stop - at), chance.choice(SPLINTERS), elsewhere])
        yield bytes(mutant[: chance.randrange(len(mutant) + 1)] if chance.random() < 0.2 else mutant)


def files(folder, content, count):
    for mutant in mutants(content, count):
        (folder / "mutant").write_bytes(mutant)
        yield folder / "mutant"


def assert_result_or_message(outcome):
    assert (outcome.status, outcome.err.count("\n")) in ((0, 0), (2, 1)), outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("content", LOGS.values(), ids=LOGS)
def test_logs_are_read(tmp_path, content):
    for path in files(tmp_path, content, 40):
        reader = LineReader()
        assert all(len(names) == len(values) for names, values, _ in reader.feed(path.read_bytes()))
        with contextlib.suppress(InputError):
            summary = summarise(read_log(path))
            assert len(read_samples(path, next(iter(summary["columns"])), dt=1).y) > 0


@pytest.mark.slow
def test_logs_are_fitted_and_reported(cli, tmp_path):
    for path in files(tmp_path, MOTOR, 8):
        assert_result_or_message(cli("report", path, "--inputs", "pwm", "--outputs", "speed", "--overwrite"))


@pytest.mark.slow
def test_models_and_recordings(cli, tmp_path):
    rig, recording = SimulatedRig(find("motor"), noise=2), tmp_path / "run.rec"
    run = rtsid.run(rig, Excite(), arm=True, seconds=2, clock=SimulatedClock(), record=recording)
    for content in (run.model.to_bytes(), recording.read_bytes()):
        for path in files(tmp_path, content, 25):
            assert_result_or_message(cli("inspect", path))
        for path in files(tmp_path, content, 6):
            assert_result_or_message(cli("report", path, "--overwrite"))


def test_rig_files(tmp_path):
    outcomes = set()
    for path in files(tmp_path, RIG_FILE, 200):
        try:
            outcomes.add(type(load_settings(path, {})).__name__)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"Settings", "refused"}


@pytest.mark.parametrize(("filler", "cause"), [(b"1", "longer than"), (b"\n", "first 100,000 lines")])
def test_a_file_that_unpacks_to_gigabytes_is_refused_under_a_memory_cap(tmp_path, filler, cause):
    (tmp_path / "log.gz").write_bytes(gzip.compress(filler * 10_000_000) * 400)
    done = subprocess.run(
        [sys.executable, "-m", "rtsid", "inspect", tmp_path / "log.gz"],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
