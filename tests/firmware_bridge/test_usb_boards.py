"""The library and the examples on boards other than an Uno, whose ports can refuse to read and to write."""

import itertools

import pytest
from helpers.boards import MOTOR, Link
from helpers.uno import HERE
from helpers.usb_board import UsbBoard

from rtsid.adapters.frames import Arm, FrameReader, Sample, encode
from rtsid.errors import InputError

STALLING = HERE / "Stalling.ino"
driving_sketches = pytest.mark.parametrize("sketch", ["Motor", "Encoder", "TextLines"])


def request_for_200(sketch, board):
    board.run(0.1)
    if sketch == "TextLines":
        return b"200\n"
    samples = [message for message in FrameReader().feed(board.take()) if isinstance(message, Sample)]
    return encode(Arm(samples[-1].sequence, [200.0]))


def driven(sketch, **port):
    board = UsbBoard(sketch, **port)
    request = request_for_200(sketch, board)
    board.receive(request)
    board.run(0.03)
    assert board.state.duty == 200
    return board, request


@pytest.mark.slow
@driving_sketches
def test_the_output_goes_off_when_the_port_closes_on_unread_bytes(sketch):
    board, request = driven(sketch)
    board.receive(request)
    board.state.dtr = False
    board.run(0.2)
    assert board.state.duty == 0


@driving_sketches
def test_bytes_left_by_one_host_move_nothing_when_the_next_opens_the_port(sketch):
    board = UsbBoard(sketch)
    board.receive(request_for_200(sketch, board))
    board.state.dtr = False
    board.run(1)
    board.state.dtr = True
    board.run(0.05)
    assert board.state.duty == 0
    board.receive(request_for_200(sketch, board))
    board.run(0.03)
    assert board.state.duty == 200


@driving_sketches
@pytest.mark.parametrize("buffer_size", [64, 256])
def test_the_output_goes_off_when_the_host_stops_reading_and_samples_resume_when_it_reads(sketch, buffer_size):
    board, _ = driven(sketch, buffer_size=buffer_size)
    board.state.host_reads = False
    board.run(0.2)
    assert board.state.duty == 0
    board.run(3)
    board.state.host_reads = True
    board.take()
    board.run(1)
    sent = board.take()
    assert (sent.count(b"speed:") or sum(isinstance(m, Sample) for m in FrameReader().feed(sent))) >= 50


@pytest.mark.parametrize("sketch", ["OnBoardPid", STALLING], ids=["OnBoardPid", "longest greeting"])
@pytest.mark.parametrize("buffer_size", range(60, 70))
def test_a_host_that_does_not_read_holds_a_sketch_up_for_less_than_a_step_of_its_pid(sketch, buffer_size):
    board = UsbBoard(sketch, buffer_size=buffer_size)
    board.run(0.11)
    board.state.host_reads = False
    board.run(2)
    assert board.state.longest_loop_us < 5000


@pytest.mark.parametrize("sketch", ["Motor", "TextLines"])
@pytest.mark.parametrize("port", [{"reports_room": False}, {"buffer_size": 16}, {"buffer_size": 64}], ids=str)
def test_no_sample_is_lost_on_a_small_port_or_on_one_that_does_not_report_its_room(sketch, port):
    result = Link(UsbBoard(sketch, **port), **MOTOR).run(lambda sample: 99, seconds=1)
    assert (result.fault, result.ticks) == (None, 50)
    assert not {"lost samples", "damaged frames", "damaged lines"} & set(result.counts)


def test_the_library_runs_on_a_core_whose_streams_cannot_be_asked_for_their_room():
    assert Link(UsbBoard("Motor", ("ARDUINO_ARCH_SAM",))).run(lambda sample: 99, seconds=0.2).fault is None


@pytest.mark.parametrize(("rate", "named"), [("0", "0.01"), ("1e9", "10000")])
def test_an_impossible_rate_hangs_nothing_and_the_host_names_it(rate, named):
    with pytest.raises(InputError, match=f"the rate must be .* not {named}"):
        Link(UsbBoard(STALLING, (f"RATE_HZ={rate}",))).adapter.open()


@pytest.mark.parametrize(
    ("sketch", "inputs"), [(STALLING, []), ("Motor", ["pwm=60:255"]), ("TextLines", ["pwm=60:255:0"])], ids=range(3)
)
def test_a_safe_value_outside_the_limits_reaches_the_pin_and_any_other_value_is_clamped(sketch, inputs):
    board, duties = UsbBoard(sketch), []
    link = Link(board, inputs=inputs, outputs=["speed"] if inputs else [])
    result = link.run(lambda sample: duties.append(board.state.duty) or [99, 0, 5][len(duties) // 9 % 3], seconds=0.5)
    board.advance(link.clock.now())
    assert result.fault is None
    assert [duty for duty, _ in itertools.groupby([*duties, board.state.duty])] == [0, 99, 0, 60, 0]


@pytest.mark.slow
@pytest.mark.parametrize("sketch", ["Motor", "Encoder", "OnBoardPid", "TextLines"])
@pytest.mark.parametrize(
    ("macros", "adc_bits", "taken"),
    [
        (("ESP32", "CONFIG_IDF_TARGET_ESP32"), 12, {0, 1, 2, 3, *range(6, 13), 15, 16, 17}),
        (("ESP32", "CONFIG_IDF_TARGET_ESP32C3"), 12, {0, 2, 8, 9, *range(11, 22)}),
        (("ESP8266",), 10, {0, 1, 2, 3, *range(6, 12), 15}),
    ],
    ids=["ESP32", "ESP32-C3", "ESP8266"],
)
def test_the_examples_stay_in_range_and_off_the_pins_of_flash_serial_port_and_boot_mode(
    sketch, macros, adc_bits, taken
):
    board = UsbBoard(sketch, macros, adc_bits=adc_bits)
    assert Link(board, outputs=["speed=-1:1023"]).run(seconds=0.2).fault is None
    used = {pin for pin in range(32) if board.state.pins_used >> pin & 1}
    assert used and not used & taken
