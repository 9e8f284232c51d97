import math
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtsid.logs.text.lines import LineReader

ROWS = [[12.5, 80.0], [-3.25, 0.0], [100.0, 255.0], [7.0, 9.0]]
FORMS = {
    "labels": "speed:{},pwm:{}",
    "plotter": "speed:{}\tpwm:{}",
    "spaces": "speed: {} pwm: {}",
    "equals": "speed = {}; pwm = {}",
    "units": "speed: {} rpm, pwm: {}%",
    "units without commas": "speed: {} rpm pwm: {} %",
    "text field": "state:RUN speed:{} pwm:{}",
    "json": '{{"speed": {}, "state": "ok", "pwm": {}}}',
    "python": "{{'speed': {}, 'pwm': {}}}",
    "words": "speed {} pwm {}",
    "teleplot": ">speed:{}\n>pwm:{}",
    "teleplot with times": ">speed:1627551892437:{}§rpm\n>pwm:1627551892437:{}|g",
    "esp-idf": "\x1b[0;32mI (1234) motor: speed={} pwm={}\x1b[0m",
}


def feed(reader, *chunks):
    return [record for chunk in chunks for record in reader.feed(chunk)]


def values(records):
    return [record.values for record in records]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_samples(form):
    records = feed(LineReader(["SPEED"]), b"\n", *(f"{form.format(*row)}\r\n".encode() for row in ROWS))
    assert values(records) == ROWS
    assert {record.names for record in records} == {("speed", "pwm")}
    assert not any(record.gap for record in records)


@given(st.lists(st.integers(1, 30), min_size=1))
def test_the_split_into_chunks_does_not_matter(sizes):
    stream = b"\xff\x00\xf8boot\r\nspeed,pwm\r\n" + b"".join(b"%g,%g\r\n" % tuple(row) for row in ROWS)
    reader, records = LineReader(["speed"]), []
    for size in sizes:
        records += reader.feed(stream[:size])
        stream = stream[size:]
    assert values(records + reader.feed(stream)) == ROWS


def test_the_first_line_is_no_sample_since_its_start_may_be_missing():
    assert values(feed(LineReader(columns=["speed", "pwm"]), b"2.5,80\n", b"13.5,80\n14.5,8")) == [[13.5, 80]]


def test_a_header_behind_garbage_names_the_columns():
    assert feed(LineReader(), b"\xf8\x00x\xffspeed,pwm\n1,2\n")[0].names == ("speed", "pwm")


def test_a_countdown_is_not_taken_for_named_columns():
    lines = [b"\n", b"Starting in 3\n", b"Starting in 2\n", b"Starting in 1\n", b"20,5,6\n"]
    assert values(feed(LineReader(["speed"], ["ms", "pwm", "speed"]), *lines)) == [[20, 5, 6]]


def test_bare_values_get_numbered_names():
    assert feed(LineReader(), b"\n1,2\n3,4\n")[0].names == ("col1", "col2")


def test_a_header_that_comes_late_names_the_columns():
    reader = LineReader(["speed"])
    assert feed(reader, b"\n1,2\n3,4\n") == []
    assert reader.names == ("col1", "col2")
    assert feed(reader, b"speed,pwm\n5,6\n")[-1][:2] == (("speed", "pwm"), [5, 6])


def test_a_header_after_a_reset_is_a_gap_and_may_reorder_the_columns():
    records = feed(LineReader(["speed"]), b"speed,pwm\n1,2\n", b"3,\xf0speed,pwm\n5,6\n", b"pwm,speed\n7,8\n")
    assert [(dict(zip(names, row, strict=True))["speed"], gap) for names, row, gap in records] == [
        (1, False),
        (5, True),
        (8, True),
    ]


def test_status_lines_make_no_gap_and_half_lines_do():
    reader = LineReader(["speed"])
    records = feed(reader, b"\nspeed:1,pwm:2\n" * 2, b"battery: 7.4\nOK\nspeed:3,pwm:4\nspeed:5\nspeed:6,pwm:7\n")
    assert [(record.values[0], record.gap) for record in records] == [(1, False), (1, False), (3, False), (6, True)]
    assert reader.skipped == {"other lines": 2, "damaged lines": 1}


@pytest.mark.parametrize("sample", [b"speed:12.5,pwm:180", b'{"speed":12.5,"pwm":180}', b"speed: 12.5 pwm: 180"])
@pytest.mark.parametrize("then", [b"booting", b"\xff\xfe", None])
def test_a_line_cut_anywhere_by_a_reset_gives_no_wrong_value(sample, then):
    for cut in range(1, len(sample)):
        records = feed(LineReader(["speed"]), b"\n", (sample + b"\n") * 3, sample[:cut] + (then or sample) + b"\n")
        assert {tuple(row) for row in values(records)} == {(12.5, 180)}, sample[:cut]


@pytest.mark.parametrize("line", [b"speed:%s,pwm:2\n", b"%s,2\n", b'{"speed":%s,"pwm":2}\n'])
@pytest.mark.parametrize("word", [b"ovf", b"nan", b"inf"])
def test_what_an_arduino_prints_for_no_number_is_missing(line, word):
    speed, pwm = feed(LineReader(), b"\n" + line % b"1" * 2, line % word)[-1].values
    assert not math.isfinite(speed)
    assert pwm == 2


def test_an_endless_line_takes_bounded_memory_and_is_no_sample():
    reader = LineReader(columns=["speed"])
    feed(reader, b"\n1\n")
    tracemalloc.start()
    for _ in range(500):
        reader.feed(b"1" * 10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert [record[1:] for record in reader.feed(b"\n2\n")] == [([2], True)]


def test_samples_take_over_from_a_countdown_at_boot():
    records = feed(LineReader(), b"\n" + b"calibrating: 5\n" * 4, *[b"speed:1,pwm:2\n"] * 40)
    assert records[-1].names == ("speed", "pwm")


def test_after_a_restart_the_first_line_is_dropped_again():
    reader = LineReader(["speed"])
    feed(reader, b"speed,pwm\n1,2\n3,")
    reader.restart()
    assert [record[1:] for record in reader.feed(b"4,5\n6,7\n")] == [([6, 7], True)]


@given(st.lists(st.binary(max_size=200) | st.text('0123456789,.:;="{}[]ab \t\n', max_size=80).map(str.encode)))
def test_any_bytes_give_whole_records_and_never_raise(chunks):
    assert all(len(record.names) == len(record.values) for record in feed(LineReader(), *chunks))
