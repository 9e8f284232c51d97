"""A recording gives up only what is really lost."""

import numpy as np
import pytest

import rtsid
from rtsid.logs.recording import Block, Header, encode_header, encode_record, read_recording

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
