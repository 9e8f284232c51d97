"""A recording gives up only what is really lost."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import rtsid
from rtsid.logs import recording as recording_module
from rtsid.logs.overview import Histogram
from rtsid.logs.recording import Block, Header, encode_header, encode_record, read_recording
from rtsid.plants import find

HEADER = encode_header(Header(rtsid.Rig(["speed"], ["pwm=0:255"], 50)))
ROWS = np.column_stack([np.arange(50) / 50, np.zeros(50), np.random.default_rng(0).normal(size=(50, 2))])
RECORDS = [
    encode_record(Block(number, 0.02, rows.tobytes(), b"", [], {} if number == 9 else None))
    for number, rows in enumerate(np.split(ROWS, 10))
]


def read(tmp_path, *pieces):
    (tmp_path / "run.rec").write_bytes(b"".join([HEADER, *pieces]))
    return read_recording(tmp_path / "run.rec")


@pytest.mark.parametrize("harm", [b"\xff", b"\x00", b"", b"\x92\x01\xc6\x00\x00\x01\x00", bytes(200_000)], ids=len)
def test_damage_anywhere_in_a_block_costs_that_block(tmp_path, harm):
    for at in range(1, len(RECORDS[3]) - 1):
        if harm[:1] == RECORDS[3][at : at + 1]:
            continue
        recording = read(tmp_path, *RECORDS[:3], RECORDS[3][:at] + harm + RECORDS[3][at + 1 :], *RECORDS[4:])
        np.testing.assert_array_equal(recording.y[:, 0], np.delete(ROWS[:, 2], slice(15, 20)))
        assert np.flatnonzero(recording.gap).tolist() == [15]
        assert recording.notes == ["the file is damaged in 1 place, after 15 samples. The rest is read."]


def test_a_recording_that_is_being_written_is_not_called_damaged(tmp_path):
    for size in range(len(RECORDS[6])):
        recording = read(tmp_path, *RECORDS[:6], RECORDS[6][:size])
        assert recording.notes == ["the run is still going or was cut off. Its 30 samples so far are whole."]


def test_a_block_that_comes_again_is_left_out(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, *RECORDS[:5], RECORDS[2], *RECORDS[5:]).y[:, 0], ROWS[:, 2])


def test_a_file_of_false_starts_is_given_up(tmp_path):
    recording = read(tmp_path, RECORDS[0], b"\x92\x01\xc6\x00\x40\x00\x00" * 1_000_000)
    assert (len(recording.y), "damaged" in recording.notes[0]) == (5, True)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run with a parameter history and a damaged block."""
    path, motor = tmp_path_factory.mktemp("long") / "run.rec", find("motor")
    rig = rtsid.SimulatedRig(motor, noise=2)
    rtsid.run(rig, rtsid.Excite(), arm=True, seconds=12, plant=motor, clock=rtsid.SimulatedClock(), record=path)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    return path


def in_pieces(monkeypatch, piece_bytes=2000, kept_bytes=6000):
    monkeypatch.setattr(recording_module, "_PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(recording_module, "_BRIEF_BYTES", kept_bytes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        ["replay", "--save", "result"],
        ["fit", "--save", "result", "--inputs-before", "--outputs", "push", "--signal", "push=rate(speed)"],
        ["export", "--to", "result.csv"],
        ["export", "--to", "result.csv", "--ticks"],
    ],
    ids=" ".join,
)
def test_a_recording_that_is_streamed_gives_what_it_does_whole(cli, recorded, tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    whole = cli(call[0], recorded, *call[1:]), Path(call[2]).read_bytes()
    in_pieces(monkeypatch)
    assert read_recording(recorded, brief=True).is_excerpt
    assert (cli(call[0], recorded, *call[1:], "--overwrite"), Path(call[2]).read_bytes()) == whole


def test_the_figures_of_a_streamed_recording_are_of_all_its_rows(cli, recorded, tmp_path, monkeypatch):
    whole = read_recording(recorded)
    in_pieces(monkeypatch)
    shown, speed = cli("inspect", recorded, "--json").json, whole.y[:, 0]
    assert (shown["rows"], shown["ticks"], shown["gaps"]) == (len(speed), len(whole.commands), 1)
    figures = [shown["columns"]["speed"][key] for key in ("mean", "min", "max")]
    assert figures == pytest.approx([speed.mean(), speed.min(), speed.max()])
    assert cli("report", recorded, "--to", tmp_path / "page.html").status == 0
    assert f"of its {len(speed)} rows" in (tmp_path / "page.html").read_text()


def test_percentiles_come_from_a_histogram():
    values, histogram = np.random.default_rng(0).lognormal(4, 1, 50_000), Histogram()
    for piece in np.split(values, 10):
        histogram.add(piece)
    assert list(histogram.spread().values()) == pytest.approx(np.percentile(values, [50, 99, 100]), rel=0.005)


def test_memory_does_not_grow_with_a_recording(cli, tmp_path, monkeypatch):
    in_pieces(monkeypatch, 100_000, 200_000)
    blocks = (Block(number, 0.02, np.tile(ROWS, (10, 1)).tobytes(), b"", []) for number in range(1000))
    (tmp_path / "run.rec").write_bytes(b"".join([HEADER, *map(encode_record, blocks)]))
    cli("inspect", tmp_path / "run.rec")  # its imports are not to count
    tracemalloc.start()
    rows = cli("inspect", tmp_path / "run.rec", "--json").json["rows"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 500_000
    assert peak < (tmp_path / "run.rec").stat().st_size / 8


def test_what_a_run_adds_between_two_passes_is_left_out(tmp_path, monkeypatch):
    in_pieces(monkeypatch, 100, 200)
    (tmp_path / "run.rec").write_bytes(b"".join([HEADER, *RECORDS[:6]]))
    brief = read_recording(tmp_path / "run.rec", brief=True)
    (tmp_path / "run.rec").write_bytes(b"".join([HEADER, *RECORDS]))
    np.testing.assert_array_equal(np.vstack([piece.y for piece in brief.pieces()])[:, 0], ROWS[:30, 2])
