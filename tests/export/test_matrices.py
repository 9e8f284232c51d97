import json
from pathlib import Path

import numpy as np
import pytest
from helpers.headers import PARTS, Workshop
from scipy.io import loadmat
from scipy.signal import dlsim, lfilter

import rtsid

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    """It rests at 20 + 0.5 power, with a pole at 0.9."""
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(0, 100, 60), 10)
    y = 20 + lfilter([0, 0.05], [1, -0.9], u) + random.normal(0, 0.01, len(u))
    identifier = rtsid.Identifier(["Temp θ"], ["power, %"], 0.5)
    for k in range(len(u)):
        identifier.observe([y[k]], [u[k]])
    path = tmp_path_factory.mktemp("heater") / "heater.model"
    identifier.model().replace(units={"Temp θ": "°C"}).save(path)
    return path


def opened(path):
    return json.loads(path.read_text("utf-8")) if path.suffix == ".json" else loadmat(path)


@pytest.mark.parametrize("suffix", [".mat", ".json"])
def test_the_matrices_give_the_step_response_of_the_rig(heater, suffix, cli, tmp_path):
    assert cli("export", heater, "--to", tmp_path / f"m{suffix}").status == 0
    found = opened(tmp_path / f"m{suffix}")
    _, y, _ = dlsim((*(found[key] for key in "ABCD"), np.squeeze(found["dt"])), np.ones(40))
    assert y[:, 0] == pytest.approx(0.5 * (1 - 0.9 ** np.arange(40)), abs=0.005)
    assert np.squeeze(found["dt"]) == 0.5


def test_names_and_units_reach_matlab_as_cells_of_text(heater, cli, tmp_path):
    cli("export", heater, "--to", tmp_path / "m.mat")
    found = loadmat(tmp_path / "m.mat", simplify_cells=True)
    assert (found["outputs"], found["inputs"], found["output_units"]) == ("Temp θ", "power, %", "°C")
    assert json.loads(found["summary_json"])["trust"]["ok"] == found["trusted"] == 1


@pytest.mark.parametrize("setting", ["temp θ=60", "power, %=80"])
def test_the_signals_that_are_not_named_go_to_rest(heater, setting, cli, tmp_path):
    told = cli("export", heater, "--to", tmp_path / "m.json", "--at", setting, "--json").json
    assert told["operating_point"] == pytest.approx({"Temp θ": 60, "power, %": 80}, abs=0.3)
    assert opened(tmp_path / "m.json")["drift"][0] == pytest.approx(0, abs=1e-4)


def test_a_point_beyond_the_data_is_pointed_out(heater, cli, tmp_path):
    assert '"Temp θ" is at 200, outside' in cli("export", heater, "--to", tmp_path / "m.mat", "--at", "Temp θ=200").out


@pytest.mark.parametrize(("ny", "nu"), [(1, 0), (3, 2)])
@pytest.mark.parametrize("suffix", [".mat", ".json"])
def test_any_number_of_signals(ny, nu, suffix, cli, tmp_path):
    shop = Workshop(ny, nu, (0,))
    model = shop.model(shop.member(**PARTS["everything"]))
    model.save(tmp_path / "model")
    assert cli("export", tmp_path / "model", "--to", tmp_path / f"m{suffix}").status == 0
    found, linear = opened(tmp_path / f"m{suffix}"), model.linearize()
    assert [np.array_equal(found[key], getattr(linear, key)) for key in "ABCD"] == [True] * 4


def test_the_json_holds_all_that_the_documented_equation_needs(cli, tmp_path):
    shop = Workshop(1, 1)
    model = shop.model(shop.member(hidden=3, lags=1, taps=1, delay=0))
    model.save(tmp_path / "model")
    cli("export", tmp_path / "model", "--to", tmp_path / "m.json")
    member = opened(tmp_path / "m.json")["model"]["members"][0]
    scaling, weights = ({key: np.array(v) for key, v in member[part].items()} for part in ("scaling", "weights"))
    z, v = (510 - scaling["y_centre"]) / scaling["y_scale"], (-2 - scaling["u_centre"]) / scaling["u_scale"]
    x = np.array([1, *z, *v])
    drive = weights["hidden"] @ x
    z += scaling["y_step"] * (weights["linear"] @ x + weights["mixing"] @ (drive / np.hypot(1, drive)))
    assert scaling["y_centre"] + scaling["y_scale"] * z == pytest.approx(model.simulate([[-2], [0]], [[510]])[1])


def test_what_reads_the_first_version_still_finds_its_keys(heater, cli, tmp_path):
    cli("export", heater, "--to", tmp_path / "m.json")
    now, then = opened(tmp_path / "m.json"), opened(STORED / "export-1.json")
    assert now["rtsid_export"] == then["rtsid_export"]
    assert set(now) >= set(then)
    assert set(now["model"]["reference"]) >= set(then["model"]["reference"])


@pytest.mark.parametrize("suffix", [".h", ".mat", ".json"])
def test_an_untrusted_model_is_exported_with_its_reasons(suffix, cli, tmp_path):
    model = rtsid.Identifier(["y"], ["u"], 0.02).model()
    model.save(tmp_path / "model")
    outcome = cli("export", tmp_path / "model", "--to", tmp_path / f"m{suffix}")
    assert outcome.status == 0
    assert model.trust.reasons[0] in outcome.out
    assert (
        model.trust.reasons[0][:30].encode("utf-16-le" if suffix == ".mat" else "utf-8")
        in (tmp_path / f"m{suffix}").read_bytes()
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--to m.txt", "must end in .h, .fmu, .mat or .json"),
        ("--to m.csv", "holds no samples"),
        ("--to m.h --at x=1", "--at applies to"),
        ("--to m.h --prefix 1st", "--prefix must be a letter"),
        ("--to m.mat --at x=1", '"x"'),
        ("--to m.mat --at x=nan", "name=value"),
        ("--to nowhere/m.h", "no folder"),
    ],
)
def test_a_wrong_call_names_its_cause_and_writes_nothing(heater, flags, cause, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("export", heater, *flags.split())
    assert (outcome.status, outcome.out, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in outcome.err


def test_a_file_is_replaced_only_on_request_and_the_source_never(heater, cli, tmp_path):
    (target := tmp_path / "m.h").write_text("mine")
    assert cli("export", heater, "--to", target).status == 2
    assert target.read_text() == "mine"
    assert cli("export", heater, "--to", target, "--overwrite").status == 0
    assert "rtsid_predict" in target.read_text("utf-8")
    (source := tmp_path / "model.json").write_bytes(heater.read_bytes())
    assert cli("export", source, "--to", source, "--overwrite").status == 2
    assert source.read_bytes() == heater.read_bytes()
