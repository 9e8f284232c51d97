"""Prints the accuracy figures of docs/models.md, and with --off what they are without one rule of the search."""

import argparse
import itertools
import time
from unittest import mock

import numpy as np
from helpers import changed_rigs, closed_loops, recorded_rigs, short_rigs, unbroken_rigs
from helpers.linear_rigs import LinearRig
from helpers.short_rigs import best_arx_error, free_run_error, identify

RULES = {  # the names in rtsid.identify that switch each off, and their values
    "complexity": {f"selection.PER_{part}": 0 for part in ("NONLINEARITY", "UNIT", "LAG", "DELAY")},
    "integrators": {"selection.PER_INTEGRATOR": 0},
    "creep": {f"selection.FOR_{kind}HIDDEN_MODE": 0 for kind in ("", "LATENT_", "ENDLESS_")},
    "unbroken": {"stability.UNBROKEN_SHARE": 0, "stability.FOR_DIVERGING": 0},
    "jolts": {"stability.FOR_STRAYING": 0},
    "cold": {"stability.COLD_SHARE": 0},
    "long": {"long_runs._ADDS_UP": np.inf},
    "huber": {"prediction_error._HUBER_KNEE": 1e6},
    "geodesic": {"prediction_error._GEODESIC_FROM": np.inf},
    "rectifier": {"narx_search.rectified": lambda *_: None},
    "feedback": {"feedback._MOST_LEFT_BY_A_LAW": 0},
    "latent": {"search.USUAL_SECONDS": 0, "search._LEAST_SECONDS": 0},
}


def geometric_mean(values):
    return np.exp(np.mean(np.log(values)))


def timed(function, *arguments, **keywords):
    began = time.process_time()
    return function(*arguments, **keywords), time.process_time() - began


def fitted(runs, seconds):
    """The model, and a few words on it and on the CPU time that it took."""
    model, took = timed(identify(runs).model, seconds=seconds)
    return model, f"{took:.1f} s, {model.member.name} of order {model.member.order}"


def real(options):
    ratios = []
    for name in recorded_rigs.REAL:
        recording = recorded_rigs.real(name)
        model, words = fitted(recording.train, options.seconds)
        ratios.append(free_run_error(model.simulate, recording.test, recording.horizon) / best_arx_error(recording))
        yield f"{name}: {ratios[-1]:.2f} of ARX; {words}"
    yield f"geometric mean {geometric_mean(ratios):.3f}"


def public(options):
    ratios = []
    for name, (peer, unit) in recorded_rigs.PUBLIC.items():
        benchmark = recorded_rigs.Public.load(name)
        model, words = fitted(benchmark.train, options.seconds)
        ratios.append(benchmark.error(model) / peer)
        yield f"{name}: {ratios[-1] * peer:.3g} {unit}, {ratios[-1]:.2f} of the best peer; {words}"
    yield f"geometric mean {geometric_mean(ratios):.3f}"


def unbroken(options):
    errors = []
    for rig in unbroken_rigs.RIGS:
        benchmark = unbroken_rigs.record(rig, options.seed)
        model, words = fitted(benchmark.train, options.seconds)
        errors.append(benchmark.error(model))
        yield f"{rig.__name__}: {errors[-1]:.3g}%; {words}"
    yield f"geometric mean {geometric_mean(errors):.3g}%"


def peer(options):
    """Beside the better of jax-sysid's two models, going by the test."""
    import jax_peer

    benchmarks = {rig.__name__: unbroken_rigs.record(rig, options.seed) for rig in unbroken_rigs.RIGS}
    simulated, ratios = len(benchmarks), []
    benchmarks |= {name: recorded_rigs.Public.load(name) for name in recorded_rigs.PUBLIC}
    for name, benchmark in benchmarks.items():
        (ours, our_s), (theirs, their_s) = timed(identify(benchmark.train).model), timed(jax_peer.fit, benchmark.train)
        ratios.append((benchmark.error(ours) / np.nanmin(list(map(benchmark.error, theirs))), our_s / their_s))
        yield f"{name}: {ratios[-1][0]:.2f} of jax-sysid's error, in {our_s:.1f} s against {their_s:.1f}"
    for kind, rows in (("simulated", ratios[:simulated]), ("public", ratios[simulated:])):
        error, seconds = map(geometric_mean, np.transpose(rows))
        yield f"{kind}: geometric mean {error:.2f} of its error, in {seconds:.2f} of its CPU time"


def real_peer(options):
    """The recordings of `real`, beside the better of jax-sysid's two models, going by the test."""
    import jax_peer

    ratios = []
    for name in recorded_rigs.REAL:
        train, test, horizon = recorded_rigs.real(name)
        ours = fitted(train, options.seconds)[0]
        errors = [free_run_error(model.simulate, test, horizon) for model in (ours, *jax_peer.fit(train))]
        ratios.append(errors[0] / min(errors[1:]))
        yield f"{name}: {ratios[-1]:.2f} of jax-sysid's error"
    yield f"geometric mean {geometric_mean(ratios):.2f}"


def linear(options):
    verdicts, surplus = [], []
    for width, order in ((1, 4), (2, 6), (3, 8), (3, 12), (6, 12)):
        rig = LinearRig(width, order, options.seed)
        model, words = fitted([rig.record(5000)], options.seconds)
        verdicts.append(rig.judge(model))
        surplus.append(len(model.linearize().A) / order)
        yield f"{width} by {width}, order {order}: {verdicts[-1].error:.1%} off; {words}"
    errors, missed, covered = np.transpose(verdicts)
    yield f"worst {errors.max():.1%}; {missed.mean():.0%} of the gain intervals miss; states up to {max(surplus):.2f}"
    yield f"the 95% band holds {covered.mean():.1%}"


def short(options):
    ratios, covered = [], []
    for rig in short_rigs.RIGS:
        for rows in (250, 400, 700, 1500):
            recording = short_rigs.record(rig, rows, options.seed)
            model, _ = fitted(recording.train, options.seconds)
            ratios.append(free_run_error(model.simulate, recording.test, recording.horizon) / best_arx_error(recording))
            covered.append(short_rigs.band_coverage(model, recording))
        yield f"{rig.__name__}: " + " ".join(f"{ratio:.2f}" for ratio in ratios[-4:])
    yield f"geometric mean {geometric_mean(ratios):.3f} of ARX; worst {max(ratios):.2f}"
    median, lowest_tenth = np.quantile(covered, [0.5, 0.1])
    yield f"the 95% band holds {median:.1%} in the median, and under {lowest_tenth:.0%} in a tenth"


def closed(options):
    rows = []
    for case, length in itertools.product(closed_loops.CASES, (500, 2000)):
        model, ours, arx = closed_loops.judge(closed_loops.record(*case, length, options.seed), options.seconds)
        gain = model.gains["y0", "u0"]  # it is 1 on every rig, beyond any deadband
        rows.append((ours, arx, model.trust.ok, abs(gain.value - 1), 1 in gain, case[0] != "deadband"))
    ours, arx, trusted, gain_errors, held, straight = np.transpose(rows)
    trusted = trusted > 0
    yield f"{len(rows)} recordings: geometric mean {geometric_mean(ours / arx):.3f} of ARX"
    yield f"{trusted.sum()} trusted, of which {(ours[trusted] > 0.25).sum()} miss by over a quarter of the deviation"
    misses = gain_errors[trusted]
    yield f"their gains: {np.median(misses):.1%} off in the median, {(misses > 0.2).sum()} by over 20%"
    yield f"{held[trusted].mean():.0%} of their intervals hold"
    yield f"{held[trusted & (straight > 0)].mean():.0%} without a deadband"


def changes(options):
    rows = {kind: [] for kind in changed_rigs.CHANGES}
    for rig in short_rigs.RIGS:
        recording = short_rigs.record(rig, 2000, options.seed)
        unchanged = free_run_error(fitted(recording.train, options.seconds)[0].simulate, *recording[1:])
        for kind, (change, gain) in changed_rigs.CHANGES.items():
            model, _ = fitted([change(*recording.train[0])], options.seconds)
            error = free_run_error(model.simulate, [(u / gain, y) for u, y in recording.test], recording.horizon)
            held = all(gain in each for each in model.context.values())
            rows[kind].append((error / unchanged, bool(model.context), held))
        yield f"{rig.__name__}: " + " ".join(f"{each[-1][0]:.2f}{'*' * each[-1][1]}" for each in rows.values())
    for kind, (ratios, found, held) in ((kind, np.transpose(each)) for kind, each in rows.items()):
        yield (
            f"{kind}: a context on {found.sum():.0f} of {len(found)} rigs, whose interval holds on {found @ held:.0f}; "
            f"{np.median(ratios):.2f} of the unchanged rig's error in the median, and over 2 on {(ratios > 2).sum()}"
        )


SETS = {each.__name__: each for each in (real, public, unbroken, linear, short, closed, changes, peer, real_peer)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"{', '.join(SETS)}; by default all but the peers")
    parser.add_argument("--off", choices=RULES, help="the rule to do without")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, help="the work for each model")
    options = parser.parse_args()
    if unknown := [name for name in options.sets if name not in SETS]:
        parser.error(f'there is no set "{unknown[0]}"')
    for target, value in RULES.get(options.off, {}).items():
        mock.patch(f"rtsid.identify.{target}", value).start()
    for name in options.sets or [name for name in SETS if "peer" not in name]:
        for line in SETS[name](options):
            print(f"{name:10}{line}", flush=True)
