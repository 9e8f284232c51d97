"""Headers in a real Arduino sketch, on an emulated Uno."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import uno
from helpers.headers import LATENT_PARTS, PARTS, STRICT, Workshop, run, windows, worst_error

from rtsid.export.header import TOLERANCE, CHeader
from rtsid.logs import fit
from rtsid.logs.samples import read_samples

pytestmark = uno.needs_avr

AVR = ["avr-gcc", "-mmcu=atmega328p", "-Os", "-std=c99", *STRICT]
MOTOR_LOG = Path(__file__).parents[2] / "examples/motor.csv"

# It paints the free RAM, so that what a prediction overwrites shows how deep the stack went.
SKETCH = """
#include <Rtsid.h>
#include "model.h"
extern uint8_t __heap_start;
struct { float rows[RTSID_LAGS * (RTSID_OUTPUTS + RTSID_INPUTS)]; } asked;
struct { float y[RTSID_OUTPUTS], microseconds, stack_bytes; } answer;
void (*volatile predict)(const float *, const float *, float *) = rtsid_predict;
void setup() { Serial.begin(115200); }
void loop() {
    for (size_t i = 0; i < sizeof asked;)
        if (Serial.available()) ((uint8_t *)&asked)[i++] = Serial.read();
    volatile uint8_t *top = (uint8_t *)SP, *deepest = &__heap_start;
    for (volatile uint8_t *byte = deepest; byte < top; byte++) *byte = 0xA5;
    unsigned long started = micros();
    predict(asked.rows, asked.rows + RTSID_LAGS * RTSID_OUTPUTS, answer.y);
    answer.microseconds = micros() - started;
    while (*deepest == 0xA5) deepest++;
    answer.stack_bytes = top - deepest;
    Serial.write((const uint8_t *)&answer, sizeof answer);
}
"""


def on_an_uno(model, rows, folder):
    """For each row: the prediction, its microseconds and its bytes of stack."""
    (folder / "model.h").write_text(CHeader(model).text())
    (sketch := folder / f"{folder.name}.ino").write_text(SKETCH)
    board, now, answers = uno.Uno(sketch), 0.01, b""
    board.advance(now)
    for asked, row in enumerate(rows, 1):
        board.receive(row.tobytes())
        while len(answers) < 4 * asked * (len(model.outputs) + 2):
            board.advance(now := now + 0.001)
            answers += board.take()
            assert now < 5
    return np.frombuffer(answers, "<f4").reshape(len(rows), -1)


def flash_bytes(model, folder):
    """Of a program that holds nothing else, and so pays for all its floating point."""
    (folder / "model.h").write_text(CHeader(model).text())
    (folder / "main.c").write_text('#include "model.h"\nint main(void) { return 0; }\n')
    run(folder, *AVR, "main.c", "-lm", "-o", "main.elf")
    text, data, bss = map(int, run(folder, "avr-size", "main.elf").splitlines()[1].split()[:3])
    assert data == bss == 0
    return text


def check_on_an_uno(model, y, u, folder):
    rows, size = windows(model, y, u, 6), CHeader(model).footprint
    answers = on_an_uno(model, rows, folder)
    assert size.fits_uno
    assert worst_error(model, y, rows, answers[:, :-2]) < TOLERANCE
    assert 0 <= size.ram_bytes - (used := answers[:, -1].max() + rows[0].nbytes) < max(used, 100)
    assert 0.5 < flash_bytes(model, folder) / size.flash_bytes <= 1
    return answers[:, -2].max()


def test_a_motor_fits_and_is_predicted_within_a_sample_time(tmp_path):
    samples, model = read_samples(MOTOR_LOG, "speed", "pwm"), fit(MOTOR_LOG, "speed", "pwm").model
    emulated_us = check_on_an_uno(model, samples.y, samples.u, tmp_path)
    assert emulated_us < 1e6 * model.dt


def test_every_part_runs_there(tmp_path):
    shop = Workshop(2, 1, (0,))
    model = shop.model(shop.member(**PARTS["everything"]), shop.member(hidden=2), fence=2)
    check_on_an_uno(model, *shop.signals, tmp_path)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(("ny", "nu", "angles"), [(1, 0, (0,)), (2, 2, ())])
def test_the_estimate_of_flash_is_above_the_truth_and_near_it(part, ny, nu, angles, tmp_path):
    shop = Workshop(ny, nu, angles)
    model = shop.model(shop.member(**PARTS[part]))
    assert 0.5 < flash_bytes(model, tmp_path) / CHeader(model).footprint.flash_bytes <= 1


@pytest.mark.parametrize("part", ["linear", "everything"])
def test_latent_states_are_filtered_there(part, tmp_path):
    shop = Workshop(1, 1)
    check_on_an_uno(shop.model(shop.latent(**LATENT_PARTS[part])), *shop.signals, tmp_path)


def test_a_model_that_no_avr_can_address_stops_the_compiler_with_advice(tmp_path):
    shop = Workshop()
    header = CHeader(shop.model(shop.member(lags=24, hidden=200)))
    (tmp_path / "model.c").write_text(header.text())
    done = subprocess.run([*AVR, "-c", "model.c"], cwd=tmp_path, capture_output=True, text=True)
    assert not header.footprint.fits_uno
    assert "too large for an AVR. Export it with --linear" in done.stderr
