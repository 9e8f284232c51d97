"""Exported sketches on an emulated Uno, which is wired to a motor."""

import numpy as np
import pytest
from helpers import uno
from helpers.curved_rigs import curved_rig
from helpers.exported_controllers import curved_model, exported, stepped
from helpers.headers import STRICT, run
from helpers.random_rigs import Bench, motor

from rtsid import Rig

pytestmark = uno.needs_avr

# It paints the free RAM, so that what the steps overwrite shows how deep the stack went.
TIMED = """
#include "control.h"
extern uint8_t __heap_start;
int (*volatile step)(const float *, const float *, const float *, float *) = rtsid_control_step;
float y[RTSID_CONTROL_OUTPUTS] = RTSID_CONTROL_SETPOINTS, goals[] = RTSID_CONTROL_SETPOINTS, fan = 0.3, u[2], answer[3];
void setup() {
    Serial.begin(115200);
    volatile uint8_t *top = (uint8_t *)SP, *deepest = &__heap_start;
    for (volatile uint8_t *byte = deepest; byte < top; byte++) *byte = 0xA5;
    rtsid_control_start();
    for (int k = 0; k < 10; k++) {
        unsigned long started = micros();
        answer[0] = step(y, goals, &fan, u);
        answer[1] = max(answer[1], micros() - started);
        y[0] *= 0.999;
    }
    while (*deepest == 0xA5) deepest++;
    answer[2] = top - deepest;
    Serial.write((const uint8_t *)answer, sizeof answer);
}
void loop() {}
"""


@pytest.fixture(scope="module")
def source():
    """Of a rig like the emulator's: A0 reads 1023 at full duty, after a lag of 0.2 s."""
    truth = motor(lag_s=0.2, noise=1.0)
    truth.B, truth.deadband, truth.delay = truth.B * 1023 / 255 / 2.5, 0, 0
    return exported(stepped(Bench(truth), hold=20), Rig(["speed=0:900"], ["pwm=0:255"]), [500])


def flashed(source, folder, reading=None):
    sketch = source.sketch("control.h")
    if reading:
        sketch = sketch.replace("y[0] = NAN;", f"y[0] = {reading};")
        sketch = sketch.replace("(void)commands[0];", "analogWrite(9, commands[0] + 0.5f);")
    (folder / "control.h").write_text(source.header())
    (path := folder / f"{folder.name}.ino").write_text(sketch)
    return uno.Uno(path)


def speeds(board, until_s):
    return np.array([board.advance(now) or 1023 * board.motor.speed for now in np.arange(0.02, until_s, 0.02)])


@pytest.mark.slow
def test_the_sketch_drives_nothing_until_it_is_filled_in(source, tmp_path):
    board = flashed(source, tmp_path)
    assert not speeds(board, 0.2).any()
    assert board.take() == b"stopped: a reading is missing or out of range\r\n"


def test_once_filled_in_it_holds_the_motor_and_the_sample_time(source, tmp_path):
    board = flashed(source, tmp_path, "(Serial.write('.'), analogRead(A0))")
    seen = speeds(board, 1.02)
    assert seen.max() < 507
    assert np.abs(seen[25:] - 500).max() < 4
    assert board.take() in (b"." * 50, b"." * 51)


@pytest.mark.parametrize(
    ("reading", "said"),
    [
        ("millis() / 100 == 3 ? 1023 : analogRead(A0)", b"out of range"),
        ("(delay(millis() / 100 == 3 ? 50 : 0), analogRead(A0))", b"a sample was missed"),
    ],
)
def test_a_fault_switches_the_motor_off_for_good(source, tmp_path, reading, said):
    board = flashed(source, tmp_path, reading)
    assert speeds(board, 0.6).max() > 400
    assert board.motor.duty == 0
    assert 0.3 < board.motor.switched_off_s < 0.38
    assert said in board.take()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 1, 7, 12, 15])
def test_the_estimates_are_above_the_truth_and_near_it(source, seed, tmp_path):
    if seed:
        rig = curved_rig(seed)
        source = exported(curved_model(seed), rig.rig, [corners[0][1] for corners in rig.corners])
    (tmp_path / "control.h").write_text(source.header())
    (sketch := tmp_path / f"{tmp_path.name}.ino").write_text(TIMED)
    (board := uno.Uno(sketch)).advance(0.05 + 10 * source.avr_step_s)
    status, emulated_us, stack_bytes = np.frombuffer(board.take(), "<f4")
    (tmp_path / "main.c").write_text(
        '#include "control.h"\nfloat v[8];\n'
        "int main(void) { rtsid_control_start(); for (;;) rtsid_control_step(v, v + 2, v + 4, v + 6); }\n"
    )
    run(tmp_path, "avr-gcc", "-mmcu=atmega328p", "-Os", "-std=c99", *STRICT, "main.c", "-lm", "-o", "main.elf")
    text, data, bss = map(int, run(tmp_path, "avr-size", "main.elf").splitlines()[1].split()[:3])
    assert status == 1
    assert 0.6 < (text + data) / source.footprint.flash_bytes <= 1
    assert 0.5 < (stack_bytes + data + bss) / source.footprint.ram_bytes <= 1
    assert 0.4 < 1e-6 * emulated_us / source.avr_step_s <= 1
