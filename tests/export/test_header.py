from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
from helpers import short_rigs
from helpers.headers import (
    LATENT_PARTS,
    PARTS,
    SANITIZED,
    STRICT,
    Workshop,
    compiled,
    header_error,
    run,
    simulated,
    windows,
)

import rtsid
from rtsid.export import ctext
from rtsid.export.header import TOLERANCE, CHeader
from rtsid.logs.samples import read_samples
from rtsid.model.latent import LatentShape
from rtsid.model.narx import NarxShape

RIGS = "deadband bent_sensor rectified_both_ways stiff_spring flexible_arm long_delay servo overflow two_inputs coupled"


def alone(model, member):
    evidence = replace(
        model.evidence, jackknife_weights=np.tile(member.weights, (len(model.evidence.jackknife_weights), 1))
    )
    return replace(model, member=member, evidence=evidence)


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGS.split())
def test_a_fitted_model_predicts_as_it_simulates(name, tmp_path):
    recording = short_rigs.record(getattr(short_rigs, name), 400)
    u, y = recording.test[0]
    assert header_error(short_rigs.identify(recording.train).model(), y, u, tmp_path) < TOLERANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rig", "output", "inputs", "angles"),
    [("disk", "theta", ["u"], ["theta"]), ("pendulum", "theta", [], ["theta"]), ("tclab", "T1", ["Q1"], [])],
)
def test_so_does_a_model_of_a_real_rig(data, rig, output, inputs, angles, tmp_path):
    samples = read_samples(data / rig / "train.csv", output, inputs)
    runs = [(samples.u[rows][:3000], samples.y[rows][:3000]) for rows in samples.runs()]
    model = short_rigs.identify(runs, angles=["y0"] * len(angles)).model()
    assert header_error(model, samples.y, samples.u, tmp_path) < TOLERANCE


@pytest.mark.parametrize("offset", [0, 1e5])
def test_the_members_that_learn_on_the_tick_survive_an_offset_although_they_are_not_scaled(offset, tmp_path):
    u, y = short_rigs.record(short_rigs.hydraulic, 1500).train[0]
    u, y = np.round(6 * u) + offset, 10 * y + offset
    identifier = short_rigs.identify([(u, y)])
    members = [running.member for running in identifier._running()]
    assert members[1].forest.n_models > 8
    for member in members:
        assert header_error(alone(identifier.model(refine=False), member), y, u, tmp_path) < TOLERANCE


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(("ny", "nu", "angles"), [(1, 1, ()), (3, 2, (0, 2)), (2, 0, ())])
def test_each_part_of_a_member(part, ny, nu, angles, tmp_path):
    shop = Workshop(ny, nu, angles)
    model = shop.model(shop.member(**PARTS[part]))
    flags = ["-O2", *SANITIZED] if part == "everything" else []
    assert header_error(model, *shop.signals, tmp_path, flags) < TOLERANCE / 10


@pytest.mark.slow
@pytest.mark.parametrize("part", LATENT_PARTS)
@pytest.mark.parametrize(("ny", "nu"), [(1, 1), (3, 2), (2, 0)])
def test_each_part_of_a_model_with_latent_states(part, ny, nu, tmp_path):
    shop = Workshop(ny, nu)
    model = shop.model(shop.latent(**LATENT_PARTS[part]))
    flags = ["-O2", *SANITIZED] if part == "everything" else []
    assert header_error(model, *shop.signals, tmp_path, flags) < TOLERANCE / 10


def test_feedthrough_can_be_told_the_next_input(tmp_path):
    shop = Workshop(1, 1)
    model = shop.model(shop.latent(feedthrough=True))
    y, u = (signal[: model.lags + 1].astype(np.float32) for signal in shop.signals)
    (tmp_path / "model.h").write_text(CHeader(model).text())
    (tmp_path / "main.c").write_text(f"""
        #include "model.h"
        #include <stdio.h>
        int main(void) {{
            float y[] = {ctext.row(y.ravel())}, u[] = {ctext.row(u.ravel())}, next;
            rtsid_predict_under(y, u, u + RTSID_LAGS, &next);
            printf("%f", (double)next);
        }}
    """)
    run(tmp_path, "cc", "-std=c99", *STRICT, "main.c", "-o", "main")
    assert float(run(tmp_path, "./main")) == pytest.approx(
        model.simulate(u, y[:-1])[-1, 0], abs=TOLERANCE * shop.scale[0]
    )


@pytest.mark.parametrize(("shape", "cases"), [(NarxShape, PARTS), (LatentShape, LATENT_PARTS)])
def test_no_part_of_a_shape_goes_untested(shape, cases):
    tested = {key for parts in cases.values() for key in parts}
    planners_own = {"products", "drift", "rests"}
    assert {field.name for field in fields(shape)} - tested - planners_own == {"delays"}


def test_a_blend_drops_members_beyond_their_fences_and_falls_back_on_a_reference_with_a_longer_memory(tmp_path):
    shop = Workshop()
    members = shop.member(hidden=4), shop.member(lags=3, trees=True), shop.member(lags=1, input_knots=1)
    model = shop.model(*members, fence=0.9, reference=shop.member(lags=9, delay=6))
    rows = windows(model, *shop.signals)
    unfenced = simulated(
        replace(model, blend=replace(model.blend, fences=model.blend.fences * 0 + [[-1e300], [1e300]])), rows
    )
    other_reference = simulated(replace(model, reference=members[2]), rows)
    fenced, fallen_back = (
        (simulated(model, rows) != other).any(axis=1).mean() for other in (unfenced, other_reference)
    )
    assert 0 < fallen_back <= fenced < 1
    assert header_error(model, *shop.signals, tmp_path, SANITIZED) < TOLERANCE / 10


def test_a_reading_exactly_on_a_cut_falls_to_the_same_side(tmp_path):
    shop = Workshop(1, 1)
    member = shop.member(lags=1, taps=1, delay=0)
    stored = shop.member(lags=1, taps=1, delay=0, trees=True).forest.to_dict()
    nodes = np.frombuffer(stored["nodes"], "i4,i4,f8").copy()
    nodes["f2"] = np.round(nodes["f2"] * 8) / 8 - 1e-12 * (np.arange(len(nodes)) % 2)
    forest = type(shop.member(trees=True).forest)(stored | {"nodes": nodes.tobytes()})
    y, u = (centre + scale * np.round((values - centre) / scale * 8) / 8 for values, centre, scale in
            zip(shop.signals, shop.centre, shop.scale, strict=True))  # fmt: skip
    assert header_error(shop.model(replace(member, forest=forest)), y, u, tmp_path) < TOLERANCE / 10


@pytest.mark.parametrize("inputs", [[], ["u"]])
def test_a_model_of_no_samples_repeats_the_last_value_and_says_that_it_is_untrusted(inputs, tmp_path):
    model = rtsid.Identifier(["y"], inputs, 0.02).model()
    rows = np.array([[2.5, 7], [-1e9, 0]], np.float32)[:, : 1 + len(inputs)]
    assert compiled(model, rows, tmp_path).tolist() == [[2.5], [-1e9]]
    text = " ".join(CHeader(model).text().replace("\n *", "").split())
    assert "#define RTSID_TRUSTED 0" in text
    assert model.trust.reasons[0] in text


def test_wild_readings_index_nothing_out_of_bounds(tmp_path):
    shop = Workshop(2, 1, (0,))
    model = shop.model(shop.member(**PARTS["everything"]), shop.member(trees=True), fence=2)
    rows = windows(model, *shop.signals)
    rows[shop.random.random(rows.shape) < 0.1] *= 1e30
    rows[::3, 0], rows[1::7, -1] = np.nan, np.inf
    assert compiled(model, rows, tmp_path, SANITIZED).shape == (len(rows), 2)


def test_a_linear_model_brings_no_other_code():
    shop = Workshop(1, 1)
    text = CHeader(shop.model(shop.member())).text()
    assert [word for word in ("math.h", "bend", "clamp", "blend", "tree", "unit", "turns") if word in text] == []


@pytest.mark.parametrize("language", [["cc", "-std=c99"], ["c++", "-std=c++11", "-x", "c++"]])
def test_names_stay_text(language, tmp_path):
    names = ('a "b" */ c /* d', "what??/", "ends in \\", "two\nlines\r#error", "θ °C 温度\u202e1", "%s {{ x }} rtsid_y")
    shop = Workshop(3, 3)
    model = shop.model(replace(shop.member(), label=names[0]))
    model = replace(model, outputs=names[:3], inputs=names[3:], units=dict(zip(names, names, strict=True)), notes=names)
    (tmp_path / "model.h").write_text(CHeader(model).text(), "utf-8")
    (tmp_path / "main.c").write_text("""
        #include "model.h"
        #include <stdio.h>
        int main(void) {
            const char *y[] = RTSID_OUTPUT_NAMES, *u[] = RTSID_INPUT_NAMES;
            for (int i = 0; i < 6; i++) printf("%s|", i < 3 ? y[i] : u[i - 3]);
        }
    """)
    run(tmp_path, *language, *STRICT, "main.c", "-o", "main")
    assert run(tmp_path, "./main").decode().split("|")[:-1] == list(names)


def test_two_models_share_a_program_and_a_second_file_may_call_them(tmp_path):
    shop = Workshop(1, 1)
    for prefix in ("left", "right"):
        model = shop.model(shop.member(**PARTS["everything"]), shop.member(), fence=2)
        (tmp_path / f"{prefix}.h").write_text(CHeader(model, prefix).text())
    (tmp_path / "models.c").write_text('#include "left.h"\n#include "right.h"\n#include "left.h"\n')
    (tmp_path / "main.cpp").write_text("""
        #define LEFT_DECLARATION_ONLY
        #define RIGHT_DECLARATION_ONLY
        #include "left.h"
        #include "right.h"
        int main() {
            float rows[LEFT_LAGS] = {500}, left, right;
            left_predict(rows, rows, &left);
            right_predict(rows, rows, &right);
            return left == right;
        }
    """)
    run(tmp_path, "cc", "-std=c99", *STRICT, "-c", "models.c")
    run(tmp_path, "c++", *STRICT, "main.cpp", "models.o", "-o", "main")
    run(tmp_path, "./main")


def test_an_unknown_part_is_refused():
    @dataclass(frozen=True)
    class NarxShape(rtsid.model.narx.NarxShape):
        backlash: int = 1

    shop = Workshop(1, 1)
    with pytest.raises(rtsid.InputError, match=r"cannot be exported: NarxShape\.backlash"):
        CHeader(shop.model(replace(shop.member(), shape=NarxShape(2, 2, (1,)))))


@pytest.mark.parametrize("size", [1e-25, 1e45])
def test_a_signal_beyond_single_precision_is_refused(size):
    u, y = short_rigs.record(short_rigs.linear, 250).train[0]
    with pytest.raises(rtsid.InputError, match=r'"y0" has a size of .* other units'):
        CHeader(short_rigs.identify([(u, size * y)]).model(refine=False))


def test_an_offset_that_costs_digits_is_pointed_out():
    u, y = short_rigs.record(short_rigs.linear, 250).train[0]
    near, far = (CHeader(short_rigs.identify([(u, y + offset)]).model(refine=False)) for offset in (100, 1e5))
    assert near.notes == []
    assert '"y0" only in steps of 0.0078' in far.notes[0]
