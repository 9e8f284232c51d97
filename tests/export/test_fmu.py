import shutil
import subprocess
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from helpers.headers import LATENT_PARTS, PARTS, Workshop

import rtsid
from rtsid.export.fmu import Fmu
from rtsid.model.member import wrap
from rtsid.model.rest import resting_states

LOG = Path(__file__).parents[2] / "examples/motor.csv"


@pytest.fixture(scope="module")
def motor(tmp_path_factory):
    model = rtsid.logs.fit(LOG, ["speed"], ["pwm"]).model.replace(units={"speed": "°/s <&>"})
    model.save(path := tmp_path_factory.mktemp("fmu") / "motor.model")
    return path


def simulated(path, model, u, step_s=None):
    """Each input holds for a sample, which FMPy is told by two rows for each."""
    table = np.zeros(2 * len(u), [(name, float) for name in ("time", *model.inputs)])
    table["time"] = model.dt * (np.arange(1, 2 * len(u) + 1) // 2 - 1e-9)
    for name, column in zip(model.inputs, u.T, strict=True):
        table[name] = column.repeat(2)
    options = {"stop_time": (len(u) - 1) * model.dt, "output_interval": step_s or model.dt}
    result = fmpy.simulate_fmu(path, input=table if model.inputs else None, **options)
    on_grid = np.abs(result["time"][:, None] - model.dt * np.arange(len(u))).argmin(axis=0)
    return np.column_stack([result[name][on_grid] for name in model.outputs])


@pytest.mark.parametrize("step_s", [0.02, 0.004])
def test_fmpy_validates_and_simulates_an_exported_motor(motor, step_s, cli, tmp_path):
    path, model = tmp_path / "1 motor.fmu", rtsid.load(motor)
    assert cli("export", motor, "--to", path).status == 0
    assert validate_fmu(path) == []
    assert fmpy.read_model_description(path).modelVariables[1].unit == "°/s <&>"
    pwm = np.repeat([[200.0], [10], [90]], 50, axis=0)
    speed = simulated(path, model, pwm, step_s)
    assert speed == pytest.approx(model.simulate(pwm, speed[:1]), abs=1e-4)
    assert speed == pytest.approx(rtsid.plants.Motor().simulate([0], pwm), abs=0.005 * 720)


def every_kind():
    for name in ("everything", "long", "quadratic trees"):
        yield pytest.param({}, lambda shop, name=name: shop.model(shop.member(**PARTS[name])), id=name)
    for name in ("delays", "input_knots", "sensor_knots", "limits", "hinges"):
        yield pytest.param({}, lambda shop, name=name: shop.model(shop.latent(**LATENT_PARTS[name])), id=name)
    yield pytest.param({"angles": (1,)}, lambda shop: shop.model(shop.member()), id="angle")
    yield pytest.param({"nu": 0}, lambda shop: shop.model(shop.member()), id="no input")
    yield pytest.param({}, lambda shop: shop.model(shop.member(hidden=2), shop.member(lags=3)), id="blend")


@pytest.mark.slow
@pytest.mark.parametrize(("options", "make"), list(every_kind()))
def test_every_kind_of_model_runs_as_its_kernel_does(options, make, tmp_path):
    shop = Workshop(**options)
    model, u = make(shop), shop.u[:25]
    (tmp_path / "m.fmu").write_bytes(Fmu(model, "m").to_bytes())
    assert validate_fmu(tmp_path / "m.fmu") == []
    states = resting_states(model, 0 * u[0])
    paths = [member.state_space.simulate(x, u) for member, x in zip(model.members, states, strict=True)]
    errors = simulated(tmp_path / "m.fmu", model, u) - (model.shares[:, None] * paths).sum(axis=0)
    assert np.abs(wrap(errors, shop.angles) / np.std(paths[0], axis=0)).max() < 1e-6


def test_a_member_of_a_blend_that_passes_its_fence_is_left_out(tmp_path):
    shop = Workshop(nu=0)
    model = shop.model(shop.member(hidden=2), shop.member(lags=3), fence=1.6)
    (tmp_path / "m.fmu").write_bytes(Fmu(model, "m").to_bytes())
    y = simulated(tmp_path / "m.fmu", model, shop.u[:40])
    assert y == pytest.approx(model.simulate(shop.u[:40], y[:1]), rel=1e-5)
    assert y != pytest.approx(shop.model(*model.members).simulate(shop.u[:40], y[:1]), rel=1e-2)


def test_an_input_that_is_no_number_is_an_error(motor, cli, tmp_path):
    cli("export", motor, "--to", tmp_path / "m.fmu")
    with pytest.raises(FMICallException):
        fmpy.simulate_fmu(tmp_path / "m.fmu", start_values={"pwm": np.nan})


def test_without_a_compiler_it_holds_its_source_and_says_so(motor, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "only its C source" in cli("export", motor, "--to", tmp_path / "m.fmu").out
    assert zipfile.ZipFile(tmp_path / "m.fmu").namelist() == [
        "modelDescription.xml",
        "sources/model.h",
        "sources/fmi2.c",
    ]
    assert validate_fmu(tmp_path / "m.fmu") == []


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs octave")
def test_octave_reads_the_text_and_numbers_of_a_mat_file(motor, cli, tmp_path):
    cli("export", motor, "--to", tmp_path / "m.mat")
    script = r'load m.mat; printf("%s\n", output_units{1}, summary_json(end)); printf("%.3f", C / (1 - A) * B)'
    shown = subprocess.run(["octave-cli", "--eval", script], cwd=tmp_path, capture_output=True).stdout.decode()
    unit, end, gain = shown.splitlines()
    assert (unit, end, float(gain)) == ("°/s <&>", "}", pytest.approx(4, rel=0.01))
