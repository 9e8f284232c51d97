"""Each format gives the samples that were written, or one message that names it."""

import contextlib
import gzip
import json
import pickle
import random
import re
import sqlite3
import struct
import sys
import zipfile
import zlib
from datetime import timedelta

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import scipy.io
import wpiutil
from helpers.log_files import DT, FILES, motor, rows_of
from pyarrow import parquet

from rtsid.errors import InputError
from rtsid.logs import read_samples, read_table
from rtsid.logs.formats import limits

LOG = motor(600)


def written(folder, name):
    FILES[name].write(folder / name, LOG)
    return folder / name


def assert_is_the_log(samples):
    assert (samples.dt, samples.gaps.any()) == (pytest.approx(DT), False)
    assert (samples.y[:, 0].tolist(), samples.u[:, 0].tolist()) == (LOG["speed"].tolist(), LOG["pwm"].tolist())


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_what_its_library_wrote(cli, tmp_path, name):
    path, (_, _, output, driver) = written(tmp_path, name), FILES[name]
    assert_is_the_log(read_samples(path, output, driver, dbc=tmp_path / "bus.dbc"))
    shown = cli("inspect", path, "--dbc", tmp_path / "bus.dbc", "--json").json
    speed = next(column for name, column in shown["columns"].items() if name.startswith(output))
    assert (shown["rows"], shown["dt"], speed["max"]) == (600, pytest.approx(DT), LOG["speed"].max())
    refusal = cli("fit", path, "--outputs", "rpm", "--dbc", tmp_path / "bus.dbc")
    assert (refusal.status, output in refusal.err) == (2, True)


@pytest.mark.parametrize(("name", "inside"), [("mcap_bag", "*.mcap"), ("sqlite_bag", "*.db3")])
def test_a_bags_file_opens_without_its_folder(tmp_path, name, inside):
    assert_is_the_log(read_samples(next(written(tmp_path, name).glob(inside)), *FILES[name][2:]))


def test_a_bag_that_does_not_describe_its_messages(tmp_path):
    path = written(tmp_path, "sqlite_bag")
    with contextlib.closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM message_definitions")
    assert_is_the_log(read_samples(path, *FILES["sqlite_bag"][2:]))


def test_a_can_capture_that_stops_within_a_line(tmp_path):
    path = written(tmp_path, "can.log")
    path.write_text(path.read_text() + "(1770000013.0")
    samples = read_samples(path, *FILES["can.log"][2:], dbc=tmp_path / "bus.dbc")
    assert_is_the_log(samples)
    assert "cut off" in samples.notes[0]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_can_log_in_text_may_have_any_line_ends(line_end, tmp_path):
    path = written(tmp_path, "can.asc")
    path.write_text(path.read_text(), newline=line_end)
    assert_is_the_log(read_samples(path, *FILES["can.asc"][2:], dbc=tmp_path / "bus.dbc"))


def test_parquet_with_a_row_for_each_reading(tmp_path):
    columns = {"time": np.tile(LOG["time"], 2), "value": np.append(LOG["pwm"], LOG["speed"])}
    table = pa.table(columns | {"signal": ["pwm"] * 600 + ["speed"] * 600, "remark": [None, "ok"] * 600})
    parquet.write_table(table, tmp_path / "log", row_group_size=500)
    assert_is_the_log(read_samples(tmp_path / "log", "speed", "pwm"))


def test_a_log_of_topics_is_fitted_checked_and_reported(cli, tmp_path):
    path, dbc = written(tmp_path, "can.blf"), ("--dbc", tmp_path / "bus.dbc")
    names = ("--outputs", "status.speed", "--inputs", "Command.Pwm")
    model = cli("fit", path, *dbc, *names, "--save", tmp_path / "m", "--json").json["model"]
    assert (model["gains"][0]["value"], model["units"]) == (pytest.approx(4, rel=0.03), {"Status.Speed": "rpm"})
    assert cli("check", tmp_path / "m", path, *dbc).status == cli("report", path, *dbc).status == 0
    assert "--dbc" in cli("inspect", path).err


@pytest.mark.parametrize("name", [name for name in FILES if "." in name])
def test_a_file_that_is_cut_gives_a_result_or_one_message(cli, tmp_path, name):
    content, chance = written(tmp_path, name).read_bytes(), random.Random(0)
    for size in (40, 200, *chance.sample(range(len(content)), 5)):
        (tmp_path / name).write_bytes(content[:size])
        outcome = cli("inspect", tmp_path / name, "--dbc", tmp_path / "bus.dbc")
        assert (outcome.status, outcome.err.count("\n")) in ((0, 0), (2, 1)), outcome.err


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_the_limit_of_values_is_refused(tmp_path, monkeypatch, name):
    path = written(tmp_path, name)
    monkeypatch.setattr(limits, "MOST_VALUES", 1000)
    with pytest.raises(InputError, match="more than 1,000 values"):
        read_table(path, dbc=tmp_path / "bus.dbc")


def huge_mat(path):
    packed = zlib.compress(struct.pack("<II", 14, 3_000_000_000) + bytes(10_000))
    scipy.io.savemat(path, {"t": 1}, appendmat=False)
    path.write_bytes(path.read_bytes() + struct.pack("<II", 15, len(packed)) + packed)


def huge_npz(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("y.npy", b"\x93NUMPY")
        archive.filelist[0].file_size = 2_000_000_000


def huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("y", (10**11,), float, chunks=(1000,))


def huge_sheet(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(path)


def huge_parquet(path):
    table = pa.table({"y": pa.nulls(10_000_000, pa.int8())})
    with parquet.ParquetWriter(path, table.schema) as writer:
        for _ in range(11):
            writer.write_table(table)


def huge_feather(path):
    table = pa.table({"y": np.zeros(10_000_000, "i1")})
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        for _ in range(11):
            writer.write_table(table)


def huge_ulog(path):
    with path.open("wb") as file:
        file.write(b"ULog\x01\x12\x35")
        file.truncate(limits.MOST_BYTES + 1)


def deep_mat(path):
    nest = {"y": np.arange(5.0)}
    for _ in range(20):
        nest = {"a": nest}
    scipy.io.savemat(path, nest, appendmat=False)


@pytest.mark.parametrize(
    "write", [huge_mat, huge_npz, huge_hdf5, huge_sheet, huge_parquet, huge_feather, huge_ulog, deep_mat]
)
def test_a_file_that_declares_too_much_is_refused_unread(tmp_path, write):
    write(tmp_path / "log")
    with pytest.raises(InputError, match="which is the limit"):
        read_table(tmp_path / "log")


@pytest.mark.parametrize("name", ["log.bag", "mcap_bag"])
def test_a_bag_with_a_chunk_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits.check_bytes, "__defaults__", (1000,))
    with pytest.raises(InputError, match="which is the limit"):
        read_table(written(tmp_path, name))


def understated_mat(path):
    scipy.io.savemat(path, {"y": np.zeros(100_000)}, appendmat=False)
    whole = path.read_bytes()
    packed = zlib.compress(struct.pack("<II", 14, 1000) + whole[136:])
    path.write_bytes(whole[:128] + struct.pack("<II", 15, len(packed)) + packed)


def rewritten_sheet(path, change=lambda text: text, declared=None):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content))
        if declared:
            archive.getinfo("xl/worksheets/sheet1.xml").file_size = declared


def understated_sheet(path):
    book = openpyxl.Workbook()
    for row in range(100):
        book.active.append([row, row**2])
    book.save(path)
    rewritten_sheet(path, declared=500)


def understated_span(path):
    huge_sheet(path)
    rewritten_sheet(path, lambda text: re.sub(rb'<dimension ref="[^"]+"', b'<dimension ref="A1:B2"', text))


@pytest.mark.parametrize(
    ("write", "cause"),
    [(understated_mat, "than it declares"), (understated_sheet, "cannot be read"), (understated_span, "the limit")],
)
def test_a_file_that_declares_too_little_is_refused(tmp_path, write, cause):
    write(tmp_path / "log")
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "log")


def test_a_missing_library_gets_one_line(cli, tmp_path, monkeypatch):
    path = written(tmp_path, "log.ulg")
    monkeypatch.setitem(sys.modules, "pyulog", None)
    monkeypatch.delitem(sys.modules, "rtsid.logs.formats.ulog", raising=False)
    outcome = cli("inspect", path)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert 'pip install "rtsid[ulog]"' in outcome.err


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"MDF     4.10    " + bytes(500), "ASAM MDF"),
        (b"TDSm\x0e" + bytes(500), "TDMS"),
        (b"\xa3\x95\x80\x80Y" + bytes(500), "ArduPilot"),
        (b"FMT, 128, 89, FMT, BBnNZ, Type,Length\n" + b"ATT, 1, 2, 3\n" * 50, "ArduPilot"),
        (b"H Product:Blackbox flight data recorder\nH Data version:2\nH looptime:125\n", "Blackbox"),
        (pickle.dumps({"speed": [1, 2]}), "pickle"),
        (gzip.compress(b"WPILOG\0\1"), "WPILib data log in gzip"),
        (b'<?xml version="1.0"?>\n<v>1</v>\n<v>2</v>\n', "XML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "file",
)
def test_a_format_that_is_not_read_is_named(tmp_path, content, name):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / "log")


def test_an_array_of_objects_is_never_loaded(tmp_path):
    np.savez(tmp_path / "log.npz", y=np.array([{}, {}]))
    with pytest.raises(InputError, match="can run code"):
        read_table(tmp_path / "log.npz")


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_matrix_takes_its_names_from_columns(tmp_path, turn):
    np.save(tmp_path / "log.npy", turn(list(LOG.values())))
    assert_is_the_log(read_samples(tmp_path / "log.npy", "speed", "pwm", columns=list(LOG)))
    assert_is_the_log(read_samples(tmp_path / "log.npy", "col3", "col2"))


def test_a_workspace_has_more_than_the_log(tmp_path):
    log = {"tout": LOG["time"], "y": LOG["speed"], "u": LOG["pwm"]}
    scipy.io.savemat(tmp_path / "log.mat", log | {"den": [1, 2, 3], "title": "run 3"})
    assert_is_the_log(read_samples(tmp_path / "log.mat", "y", "u"))
    assert set(read_table(tmp_path / "log.mat").columns) == {"time", "y", "u"}


def test_sheets_with_the_same_header_are_told_apart(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Again")):
        for row in [list(LOG), *rows_of(LOG)]:
            sheet.append(row)
    book.save(tmp_path / "log.xlsx")
    assert_is_the_log(read_samples(tmp_path / "log.xlsx", "Again.speed", "Again.pwm"))
    with pytest.raises(InputError, match=r"Again\.speed"):
        read_samples(tmp_path / "log.xlsx", "speed", "pwm")


def test_a_sheet_with_durations_and_odd_names(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["elapsed", 'pwm "a,b]"', "speed\n(rpm)", "remark"])
    for row, (_, pwm, speed) in enumerate(rows_of(LOG)):
        book.active.append([timedelta(seconds=row * DT), pwm, speed, None if row % 9 else "a\\b"])
    book.save(tmp_path / "log.xlsx")
    assert_is_the_log(read_samples(tmp_path / "log.xlsx", "speed", 'pwm "a,b]"'))


def test_the_pauses_between_sysids_tests_are_not_bridged(tmp_path):
    writer = wpiutil.DataLogWriter(str(tmp_path / "log.wpilog"))
    entries = [writer.start(name, "double", unit, 1) for name, unit in (("voltage", "Volt"), ("velocity", "m/s"))]
    for row, (time_s, *values) in enumerate(rows_of(LOG)):
        for entry, value in zip(entries, (values[0], values[1] + row * 1e-6), strict=True):
            writer.appendDouble(entry, value, round(1e6 * (time_s + 9 * (row // 200))))
    writer.flush()
    writer.stop()
    samples = read_samples(tmp_path / "log.wpilog", "velocity", "voltage")
    assert [run.stop - run.start for run in samples.runs()] == [200] * 3
    assert samples.units == {"voltage": "Volt", "velocity": "m/s"}


@pytest.mark.parametrize("indent", [None, 2])
def test_the_tests_of_sysid_are_runs(tmp_path, indent):
    rows = np.column_stack([LOG["time"], LOG["pwm"], LOG["time"], LOG["speed"] / 2])
    names = ("slow-forward", "slow-backward", "fast-forward", "fast-backward")
    tests = {name: run.tolist() for name, run in zip(names, np.split(rows, 4), strict=True)}
    text = json.dumps(tests | {"sysid": True, "units": "Meters", "unitsPerRotation": 2}, indent=indent, sort_keys=True)
    (tmp_path / "log.json").write_text(text)
    samples = read_samples(tmp_path / "log.json", "velocity", "volts")
    assert (samples.y[:, 0].tolist(), samples.units["velocity"]) == (LOG["speed"].tolist(), "meters/s")
    assert np.flatnonzero(samples.gaps).tolist() == [150, 300, 450]
    (tmp_path / "log.json").write_text(text[:-500])
    with pytest.raises(InputError):
        read_table(tmp_path / "log.json")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {name: values.tolist() for name, values in LOG.items()},
        [dict(zip(LOG, row, strict=True)) for row in rows_of(LOG)],
        {"rig": "motor", "samples": [dict(zip(LOG, row, strict=True)) for row in rows_of(LOG)]},
    ],
    ids=["arrays", "records", "records under a key"],
)
def test_json_documents(tmp_path, document, indent):
    (tmp_path / "log.json").write_text(json.dumps(document, indent=indent))
    assert_is_the_log(read_samples(tmp_path / "log.json", "speed", "pwm"))
