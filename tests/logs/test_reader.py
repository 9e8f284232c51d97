"""A file as people save it gives the same table as its clean twin."""

import gzip
import math
from datetime import datetime
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rtsid._scan import scan
from rtsid.errors import InputError
from rtsid.logs import read_table
from rtsid.logs.columns.contents import statistics
from rtsid.logs.names import find
from rtsid.logs.text.cells import TIME_OF_DAY
from rtsid.logs.text.delimited import Column, Delimited, RowShape
from rtsid.logs.text.labelled import Labelled
from rtsid.logs.text.lines import LineReader
from rtsid.logs.timing.sampling import find_sampling

CAPTURES = Path(__file__).with_name("captures")
ROWS = 600  # more than the layout is told by, so the bulk reader sees each form too
TIME = np.arange(ROWS) / 50
PWM = np.arange(ROWS) * 37 % 256
SPEED = np.round(1500 * np.sin(TIME + 1), 2)


def lines(row, header=None, end="\n", edit=lambda text: text):
    """`row` may use t, ms, clock, k, p and s."""
    rows = [
        edit(row.format(t=t, ms=k * 20, clock=f"10:15:{t:06.3f}", k=k, p=p, s=s))
        for k, (t, p, s) in enumerate(zip(TIME, PWM, SPEED, strict=True))
    ]
    return end.join(([header] if header else []) + rows) + end


def commas(text):
    return text.replace(".", ",")


CSV, HEADER = "{t:.2f},{p},{s:.2f}", "time,pwm,speed"
CLEAN = lines(CSV, HEADER)
FORMS = {
    "clean": CLEAN,
    "crlf": lines(CSV, HEADER, "\r\n"),
    "cr": lines(CSV, HEADER, "\r"),
    "crcrlf": lines(CSV, HEADER, "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "trailing separator": lines(CSV + ",", HEADER),
    "quoted": lines('"{t:.2f}","{p}","{s:.2f}"', '"time","pwm","speed"'),
    "excel german": lines("{t:.2f};{p};{s:.2f}", "sep=;\r\nZeit (s);PWM;Speed (U/min)", "\r\n", commas) + ";;\r\n",
    "excel thousands": lines('{t:.2f},{p},"{s:,.2f}"', HEADER),
    "excel german thousands": lines("{t:.2f};{p};{s:,.2f}", "time;pwm;speed").translate({44: 46, 46: 44}),
    "excel french": lines("{t:.2f};{p};{s:,.2f}", "temps;pwm;speed").translate({44: "\u202f", 46: 44}),
    "excel totals": CLEAN + "Total,76000,12.5\n",
    "excel serial dates": "date,pwm,speed\n"
    + "".join(f"{46085.5 + t / 86400:.11f},{p},{s}\n" for t, p, s in zip(TIME, PWM, SPEED, strict=True)),
    "libreoffice": lines('"{t:.2f}"|{p}|"{s:.2f}"', HEADER, edit=lambda row: commas(row).replace("|", ",")),
    "matlab ascii": lines("   {t:.7e}   {p:.7e}  {s:.7e}", "% time pwm speed"),
    "numpy savetxt": lines("{t:.18e} {p:.18e} {s:.18e}", "# time pwm speed"),
    "aligned columns": lines("{t:8.2f} {p:6d} {s:12.2f}", "time (s)    pwm  speed (rpm)\n-------- ------ ------------"),
    "pandas index": lines("{k}," + CSV, "," + HEADER),
    "pandas dates": lines("2026-03-04 {clock}+01:00,{p},{s}", "timestamp,pwm,speed"),
    "iso dates": lines("2026-03-04T{clock}Z;{p};{s}", "when;pwm;speed"),
    "dates and tabs": lines("04/03/2026 {clock}\t{p}\t{s}", "date\tpwm\tspeed"),
    "date and time apart": lines("3/4/2026,{clock} AM,{p},{s}", "Date,Time,pwm,speed"),
    "markdown": lines("| {t:.2f} | {p} | {s} |", "| time | pwm | speed |\n| --- | --- | --- |"),
    "remarks after some rows": CLEAN.replace("5\n", "5,touched it\n"),
    "labview": lines("{t:.6f}\t{p:.6f}\t{s:.6f}", "LabVIEW Measurement\t\nChannels\t2\t\nSamples\t1\t1\nDelta_X\t1\t1\n"
                     "***End_of_Header***\t\t\nX_Value\tpwm\tspeed\tComment"),
    "tektronix": lines(CSV, "Model,MSO2024\nSample Interval,0.02,\nRecord Length,600,\nProbe,10,10\nTIME,pwm,speed"),
    "keysight": lines("{t:+.6E},{p:+.6E},{s:+.6E}", "x-axis,pwm,speed\nsecond,Volt,Volt"),
    "picoscope": lines("{ms},{p},{s}", "Time,pwm,speed\n(ms),(V),(V)\n"),
    "dashes for units": lines(CSV, HEADER + "\n-,-,"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "two header rows": lines(CSV, "Rig,Motor,\n" + HEADER),
    "units after values": lines("{ms}ms,{p}%,{s} rpm", HEADER),
    "text column": lines('{t:.2f},"ok, go",{p},{s},run{k}', "time,note,pwm,speed,label"),
    "line break in text": lines('{t:.2f},{p},{s},"one\ntwo"', "time,pwm,speed,note"),
    "comments": CLEAN.replace("\n5.00,", "\n# 1,2,3\n5.00,").replace(HEADER, "# rig 3, 12 V\n" + HEADER),
    "status lines": CLEAN.replace("0\n", "0\nBattery low, 7.1 V\n"),
    "banner after the header": lines(CSV, HEADER + "\nReady, steady, go!"),
    "esp32 boot": lines(CSV, "rst:0x1 (POWERON_RESET),boot:0x13\nload:0x3fff0030,len:1184\nentry 0x4008\n" + HEADER),
    "words after the header": lines(CSV, HEADER + "\nready,steady,go\nKp=1,Ki=2,Kd=3"),
    "a colon in a name": lines(CSV + ",1", HEADER + ",ch:1"),
    "garbage before the header": b"\x00\xff\xf8\x80" + CLEAN.encode(),
    "long start-up": "calibrating: 1\n" * 250 + CLEAN,
    "long banner": "waiting for the sensor\n" * 5000 + CLEAN,
    "putty": lines(CSV, "=~=~=~=~=~= PuTTY log 2026.03.04 10:15:00 =~=~=~=~=~=\r\n" + HEADER, "\r\n"),
    "screen": lines("\x1b[2K" + CSV, "\x1b[?1049h\x1b[H" + HEADER, "\r\n"),
    "minicom": lines("[2026-03-04 {clock}] {p},{s}", "[2026-03-04 10:14:59.000] pwm,speed"),
    "arduino ide": lines("{clock} -> {p}\t{s}", "10:14:59.000 -> pwm\tspeed"),
    "arduino ide 1": lines("{clock} -> pwm:{p} speed:{s} "),
    "platformio": lines("{clock} > {ms},{p},{s}", "--- Terminal | 115200 8-N-1\n10:14:59.000 > ms,pwm,speed"),
    "coolterm": lines("2026-03-04 {clock}\t{p},{s}", "2026-03-04 10:14:59.000\tpwm,speed"),
    "python logging": lines("2026-03-04 {clock} - rig - INFO - pwm={p} speed={s}",
                            edit=lambda row: row.replace(".", ",", 1)),
    "python bytes": lines("b'" + CSV + "\\r\\n'", "b'time,pwm,speed\\r\\n'"),
    "micropython tuples": lines("({ms}, {p}, {s})", "('ms', 'pwm', 'speed')"),
    "serial plotter": lines("t:{ms},pwm:{p},speed:{s}"),
    "bare time first": lines("{ms} pwm={p} speed={s}"),
    "esp-idf": lines("\x1b[0;32mI ({ms}) motor: pwm: {p}, speed: {s}\x1b[0m"),
    "teleplot": lines(">pwm:{ms}:{p}\n>speed:{ms}:{s}§rpm|g"),
    "a value a line": lines("Time: {ms} ms\nPWM: {p}\nSpeed: {s} rpm\n-----"),
    "json": lines('{{"t": {t}, "pwm": {p}, "speed": {s}, "ok": "yes"}}'),
    "json with dates": lines('{{"at": "2026-03-04T{clock}", "pwm": {p}, "speed": {s}}}'),
    "json array": "[\n" + lines('  {{"t": {t}, "pwm": {p}, "speed": {s}}},')[:-2] + "\n]",
    "nul after each line": lines(CSV + "\0", HEADER),
    "sd card after a power cut": CLEAN + "\0" * 200_000,
}  # fmt: skip


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_is_the_clean_table(table):
    np.testing.assert_array_equal(table["pwm"], PWM)
    np.testing.assert_array_equal(table["speed"], SPEED)
    sampling = find_sampling(table)
    assert sampling.dt == pytest.approx(0.02)
    assert not sampling.gaps.any()


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_file_gives_the_table_of_its_clean_twin(save, text):
    assert_is_the_clean_table(read_table(save(text)))


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_a_port_that_sends_the_same_gives_the_same(text):
    reader, stream = LineReader(["pwm", "speed"]), b"\n" + (text.encode() if isinstance(text, str) else text) + b"\n"
    records = [record for line in stream.splitlines(keepends=True) for record in reader.feed(line)]
    rows = [[values[find(name, names)] for name in ("pwm", "speed")] for names, values, _ in records]
    np.testing.assert_array_equal(rows, np.column_stack([PWM, SPEED]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_names_keep_their_spelling_in_any_encoding(save, encoding, pack):
    table = read_table(save(pack(lines(CSV + ",1", HEADER + ",Höhe (°C)").encode(encoding))))
    assert_is_the_clean_table(table)
    assert list(table.columns) == ["time", "pwm", "speed", "Höhe (°C)"]
    assert table.units["Höhe (°C)"] == "°C"


def test_another_encoding_can_be_named(save):
    assert list(read_table(save("время;ток\n0;1\n1;2\n".encode("cp1251")), encoding="cp1251").columns) == [
        "время",
        "ток",
    ]


@pytest.mark.parametrize(
    ("name", "means", "rows", "dt"),
    [
        ("terminal_capture.log", {"Duty": 20, "Supply": 12, "Fan speed": 600}, 3, None),
        ("ide_timestamps.txt", {"ms": 1020, "pwm": 60, "rpm": 12.5 / 3}, 3, 0.02),
        ("mixed_messages.txt", {"left": 1.7, "right": -2.15}, 4, None),
        ("spreadsheet_export.csv", {"Zeit (s)": 0.5, "Spannung (V)": 5.5 / 3, "Temperatur (°C)": 61.4 / 3}, 3, 0.5),
    ],
)
def test_captures(name, means, rows, dt):
    table = read_table(CAPTURES / name)
    assert {name: statistics(column)["mean"] for name, column in table.columns.items()} == pytest.approx(means)
    assert (table.rows, find_sampling(table).dt) == (rows, dt)
    assert any("Skipped" in note for note in table.notes)


@pytest.mark.parametrize("word", ["ovf", "nan", "-inf", "", "N/A", "#DIV/0!", "about 5", "12booting", "1_0"])
@pytest.mark.parametrize("row", [1, 500])
def test_what_is_no_number_is_missing_and_its_row_is_kept(save, word, row):
    table = read_table(save(CLEAN.replace(f"\n{TIME[row]:.2f},{PWM[row]},", f"\n{TIME[row]:.2f},{word},")))
    assert list(np.flatnonzero(table["pwm"] != PWM)) == [row]
    assert math.isnan(table["pwm"][row])
    np.testing.assert_array_equal(table["speed"], SPEED)


def test_half_lines_and_repeated_headers_are_gaps(save):
    table = read_table(save(CLEAN.replace("\n1.00,", "\n1.0\n1.00,").replace("\n10.00,", f"\n{HEADER}\n10.00,")))
    assert list(np.flatnonzero(table.gaps)) == [50, 500]
    assert table.skipped == {"damaged lines": 1, "repeated headers": 1}


def test_a_header_further_down_names_the_rows_before_it_too(save):
    table = read_table(save("1,2\n3,4\npwm,speed\n5,6\n"))
    assert (table["speed"].tolist(), table.gaps.tolist()) == ([2, 4, 6], [False, False, True])


def test_details_above_a_short_table_are_no_rows(save):
    table = read_table(save("Rate,50\nGain,2\nSamples,2\npwm,speed\n1,2\n3,4\n"))
    assert table["speed"].tolist() == [2, 4]


def test_a_header_that_changes_is_refused(save):
    with pytest.raises(InputError, match=r"after 600 rows, the header changes to .time,speed,pwm"):
        read_table(save(CLEAN + lines("{t},{s},{p}", "time,speed,pwm")))


def test_a_first_line_whose_start_is_missing_is_no_sample(save):
    rows = "".join(f"{12000 + 20 * k},{k % 7}\n" for k in range(50))
    assert read_table(save(rows))["col1"][0] == 12000
    assert read_table(save(rows[2:]))["col1"][0] == 12020


@pytest.mark.parametrize(
    "row", [CSV, "{s:.2f},{t:.2f},{ms}", "{t:.2f},{p},{s:.6e}", "pwm:{p},speed:{s:.2f}", "pwm:{p},speed:{s:.2f} rpm",
            '{{"pwm":{p},"speed":{s}}}', '"{t}","{p}","{s}"'],
)  # fmt: skip
def test_a_last_line_is_kept_only_if_it_is_whole(save, row):
    text = lines(row)[:-1]
    assert read_table(save(text)).rows == ROWS
    for cut in range(text.rindex("\n") + 2, len(text)):
        assert read_table(save(text[:cut])).rows == ROWS - 1, text[cut - 20 : cut]


def test_a_cut_off_gzip_keeps_its_whole_rows(save):
    table = read_table(save(gzip.compress(CLEAN.encode())[:-500]))
    assert 400 < table.rows < ROWS
    np.testing.assert_array_equal(table["speed"], SPEED[: table.rows])
    assert "cut off" in " ".join(table.notes)


def test_columns_are_named_by_the_user(save):
    assert_is_the_clean_table(read_table(save(lines(CSV)), columns=["time", "pwm", "speed"]))
    assert_is_the_clean_table(read_table(save(lines("DATA: " + CSV)), columns=["time", "pwm", "speed"]))
    with pytest.raises(InputError, match="--columns names 2 columns, but the rows have 3"):
        read_table(save(lines(CSV)), columns=["pwm", "speed"])


def test_a_rarer_kind_of_line_is_read_if_it_has_the_wanted_names(save):
    path = save(("ax:1,ay:2\n" * 3 + "pwm:3,speed:4\n") * 100)
    assert list(read_table(path).columns) == ["ax", "ay"]
    assert read_table(path, wanted=["speed"])["speed"].tolist() == [4] * 100


def test_a_comma_that_could_be_either_mark_is_not_guessed(save):
    path = save("pwm\tspeed\n1\t1,250\n2\t2,500\n")
    with pytest.raises(InputError, match="--decimal"):
        read_table(path)
    assert [read_table(path, decimal=mark)["speed"][0] for mark in ",."] == [1.25, 1250]


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), (";", ","), ("\t", ","), (",", ",")])
def test_thousands_marks_among_whole_numbers_are_no_decimals(save, separator, mark):
    rows = [f'"{60 * k:,}"'.replace(",", mark) + f"{separator}1\n" for k in range(300)]
    assert read_table(save(f"ms{separator}pwm\n" + "".join(rows)))["ms"].tolist() == list(range(0, 18000, 60))


@pytest.mark.parametrize("mark", ".,")
def test_decimals_that_begin_after_a_long_rest_are_decimals(save, mark):
    text = "pwm;speed\n" + "0;0\n" * 300 + "9;1.125\n9;2.5\n".replace(".", mark)
    assert read_table(save(text))["speed"][-2:].tolist() == [1.125, 2.5]


def test_nested_json_and_lists_become_columns(save):
    table = read_table(save('{"imu":{"x":1,"y":2},"amps":[3,4],"on":true}\n' * 2))
    assert {name: column[0] for name, column in table.columns.items()} == {
        "imu.x": 1, "imu.y": 2, "amps1": 3, "amps2": 4, "on": 1,
    }  # fmt: skip


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1), st.sampled_from(",;\t ")
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("log") / "log.txt"
    path.write_text(f"a{separator}b\n" + "".join(f"{a!r}{separator}{b!r}\n" for a, b in rows))
    assert list(zip(*read_table(path).columns.values(), strict=True)) == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER + "\n", "no rows of numbers"),
        ("Run 3\n" + HEADER + "\n", "no rows of numbers"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (np.random.default_rng(0).bytes(50_000), "not text"),
        (b"PK\x03\x04" + np.random.default_rng(1).bytes(5000), "a zip archive"),
        (gzip.compress(CLEAN.encode())[:20] + bytes(3000), "damaged"),
        ("1," * 40_000, "longer than 65,536"),
        (CLEAN + "1" * 200_000 + "\n", "longer than 65,536"),
        ("1," * 1001 + "\n", "more than 1,000 columns"),
        ('{"a":' * 17 + "1" + "}" * 17 + "\n", "nested more than 16"),
        ('{"a":' + "[" * 30_000 + "1}\n", "nested more than 16"),
        ("wait\n" * 150_000, "first 100,000 lines"),
    ],
    ids=lambda value: value if len(value) < 25 else "file",
)
def test_an_unusable_file_gets_one_message(save, content, cause):
    with pytest.raises(InputError, match=f"log.csv.*{cause}"):
        read_table(save(content))


NUMBERS = st.floats().map(repr) | st.from_regex(
    r"[-+]?[0-9]{1,20}([.,][0-9]{0,20})?([eE][-+]?[0-9]{1,4})?", fullmatch=True
)
CELLS = (
    NUMBERS
    | st.datetimes().map(datetime.isoformat)
    | st.times().map(str)
    | NUMBERS.map('"{}"'.format)
    | st.text('01.,;e-+" \tab#', max_size=5)
)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(",;\t "), st.text(".,-:", min_size=1, max_size=3), st.data())
def test_what_the_scanner_takes_is_what_the_line_reader_gives(separator, marks, data):
    columns = [Column(i, f"c{i}", "", TIME_OF_DAY * (mark == ":"), mark) for i, mark in enumerate(marks) if mark != "-"]
    layout = Delimited(RowShape(separator, len(marks)), columns, [], [])
    assume(columns and layout.marks)
    line = separator.join(data.draw(CELLS) for _ in marks)
    values = np.empty(10)
    count, _ = scan(f"{line}\n".encode(), 0, separator.encode(), layout.marks, values)
    if count:
        assert values[:count].tolist() == layout.read(line.strip(" "))


@pytest.mark.parametrize(
    "line", ["ms:{},pwm:{},speed:{}", "t1: {}\tE2: {}\tinf: {}", "a={} V={} b={}", '{{"ms": {}, "pwm": {}, "y": {}}}']
)
def test_runs_of_plain_labelled_lines_are_read_at_once_as_they_are_line_by_line(tmp_path, monkeypatch, line):
    random, odd = (
        np.random.default_rng(0),
        ["nan", "007", "1e3", "", "1.2.3", "5 V", "3,x:4", "1\nready", "12:30"],
    )
    cells = [
        random.choice(odd) if k > 900 and random.random() < 0.02 else round(random.normal(0, 99), k % 3 or None)
        for k in range(6000)
    ]
    (path := tmp_path / "log.txt").write_text("\r\n".join(line.format(*cells[k : k + 3]) for k in range(0, 6000, 3)))
    with mock.patch.object(Labelled, "read", autospec=True, side_effect=Labelled.read) as read_one:
        quick = read_table(path)
    monkeypatch.setattr(Labelled, "plain_runs", lambda self, body: None)
    slow = read_table(path)
    assert read_one.call_count < 600 and slow.rows > 1800
    np.testing.assert_equal((quick.columns, quick.gaps, quick.notes), (slow.columns, slow.gaps, slow.notes))
