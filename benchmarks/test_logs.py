"""Reading logs, beside PyArrow, pandas and each format's own library on the same file."""

import itertools

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from helpers.log_files import FILES, motor

from rtsid.logs import read_table
from rtsid.logs.text.lines import LineReader

LINES = {
    "csv": "{},{},{:.3f}\n",
    "labels": "ms:{},pwm:{},speed:{:.3f}\n",
    "json": '{{"ms":{},"pwm":{},"speed":{:.3f}}}\n',
}


def motor_lines(rows, form="csv"):
    random, speed = np.random.default_rng(0), 0.0
    pwm = np.repeat(random.integers(0, 256, rows // 20), 20).tolist()
    for k, (u, noise) in enumerate(zip(pwm, random.normal(0, 3, rows).tolist(), strict=True)):
        yield LINES[form].format(20 * k, u, speed + noise)
        speed = 0.9 * speed + 0.4 * u


def motor_log(folder, rows, form="csv"):
    path = folder / "motor.log"
    path.write_text("ms,pwm,speed\n" * (form == "csv") + "".join(motor_lines(rows, form)))
    return path


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    return motor_log(tmp_path_factory.mktemp("logs"), 1_000_000)


@pytest.mark.benchmark(group="a CSV of a million rows")
def test_read_table(benchmark, million):
    assert benchmark(read_table, million).rows == 1_000_000


@pytest.mark.benchmark(group="a CSV of a million rows")
def test_pyarrow_read_csv(benchmark, million):
    assert len(benchmark(pyarrow.csv.read_csv, million, pyarrow.csv.ReadOptions(use_threads=False))) == 1_000_000


@pytest.mark.benchmark(group="a CSV of a million rows")
def test_pandas_read_csv(benchmark, million):
    assert len(benchmark(pd.read_csv, million)) == 1_000_000


@pytest.mark.benchmark(group="a log of 20,000 lines")
@pytest.mark.parametrize("form", LINES)
def test_read_each_form(benchmark, tmp_path, form):
    assert benchmark(read_table, motor_log(tmp_path, 20_000, form)).rows == 20_000


@pytest.mark.benchmark(group="one live line")
@pytest.mark.parametrize("form", LINES)
def test_feed_a_line(benchmark, form):
    reader, lines = LineReader(), itertools.cycle([line.encode() for line in motor_lines(100, form)])
    reader.feed(b"".join(itertools.islice(lines, 10)))
    assert len(benchmark(lambda: reader.feed(next(lines)))) == 1


@pytest.fixture(scope="module", params=FILES)
def binary(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / request.param
    arrays = path.suffix in (".mat", ".npy", ".npz", ".parquet", ".feather")
    rows = 1_000_000 if arrays else 100_000 if path.suffix == ".xlsx" else 20_000
    FILES[path.name].write(path, motor(rows))
    return path, rows


@pytest.mark.parametrize("reader", ["rtsid", "its library"])
def test_read_each_format(benchmark, binary, reader):
    path, rows = binary
    benchmark.group = path.name
    if reader == "rtsid":
        assert benchmark(read_table, path, dbc=path.with_name("bus.dbc")).rows == rows
    else:
        assert benchmark(FILES[path.name].load, path) is not None
