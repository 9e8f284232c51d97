"""The papers' figures, drawn from our runs."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np
import tasks
from discernment import STEPS_A_POLE, Trace
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator, NullFormatter
from PIL import Image
from regression import NOISES, Curve
from tasks import Array

from rtsid import IMTI

STYLES = {  # a colour and a marker each, so that they can be told apart in grey too
    "Neural network": ("#999999", "x"),
    "nRBF": ("#56b4e9", "^"),
    "nLWL": ("#cc79a7", "v"),
    "RFWR": ("#009e73", "s"),
    "RFWR, narrow start": ("#8fbc3f", "P"),
    "LOLIMOT": ("#e69f00", "D"),
    "IMTI, published": ("#0072b2", "o"),
    "IMTI, ours": ("#d5301f", "*"),
    "RLS": ("#555555", "+"),
    "CDN": ("#0072b2", "o"),
    "Gradient descent": ("#e69f00", "D"),
    "EKF": ("#009e73", "s"),
    "Discerner, ours": ("#d5301f", "*"),
}

Discerned = list[dict[str, dict[str, Trace]]]


def save(figure: Figure, path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=100)
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def learning_curves(runs: list[dict[str, Curve]], title: str) -> Figure:
    errors = {name: np.array([run[name].errors for run in runs]) for name in runs[0]}
    samples = next(iter(runs[0].values())).samples
    # While most learners are worse than a constant, their errors would squash the rest of the picture.
    first = np.argmax(np.median([values.mean(axis=0) for values in errors.values()], axis=0) < 1)
    shown = {name: values[:, first:] for name, values in errors.items()}
    return _errors(samples[first:], shown, title, "Samples learned")


def sensitivity(runs: list[dict[str, list[float]]], samples: int) -> Figure:
    errors = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    figure = _errors(NOISES, errors, f"2D function after {samples:,} samples", "Standard deviation of the noise")
    figure.axes[0].set_xticks(NOISES, map(str, NOISES))
    figure.axes[0].set_xticks([], minor=True)
    return figure


def _errors(x: list[int] | tuple[float, ...], errors: dict[str, Array], title: str, x_label: str) -> Figure:
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, values in errors.items():
        mean, deviation = values.mean(axis=0), values.std(axis=0, ddof=1)
        colour, marker = STYLES[name]
        bars = np.minimum(deviation, 0.8 * mean), deviation  # a logarithmic axis cannot reach 0
        axes.errorbar(x, mean, bars, color=colour, marker=marker, markersize=5, elinewidth=0.7, capsize=2, label=name)
    axes.set(xscale="log", yscale="log", xlabel=x_label, ylabel="Test error (nRMSE)")
    axes.set_title(f"{title}: mean ± deviation of {len(values)} runs")
    low, high = axes.get_ylim()
    _plain_log_scale(axes, (1, 2, 5) if high > 20 * low else (1, 2, 3, 4, 5, 7))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _plain_log_scale(axes: Axes, multiples: tuple[int, ...]) -> None:
    axes.yaxis.set_major_locator(LogLocator(subs=multiples))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e6e6e6")


def partition(samples: int) -> Figure:
    task, tree = tasks.function_2d(np.random.default_rng(0), samples, 1), IMTI.published(2)
    tree.learn_many(task.x, task.y)
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-0.995, 0.995, 200)]), axis=-1)
    pieces = np.empty(grid.shape[:2])
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for leaf in tree.leaves():
        low, high = leaf.bounds.T
        inside = ((low <= grid) & (grid <= high)).all(axis=-1)
        pieces[inside] = leaf.intercept + grid[inside] @ leaf.weights
        panels[1].add_patch(Rectangle(low, *(high - low), fill=False, edgecolor="white", linewidth=0.6))
    pictures = {
        "The 2D function": tasks.surface(grid),
        f"Published IMTI: {tree.n_models} linear leaves": pieces,
        "The leaves, smoothed": tree.predict_many(grid.reshape(-1, 2)).reshape(pieces.shape),
    }
    for axes, (title, values) in zip(panels, pictures.items(), strict=True):
        image = axes.imshow(values, origin="lower", extent=(-1, 1, -1, 1), vmin=0, vmax=1.25)
        axes.set(title=title, xlabel="$x_1$", xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    panels[0].set_ylabel("$x_2$")
    figure.colorbar(image, ax=panels, label="$y$")
    return figure


def discernment(trace: Trace) -> Figure:
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    mass, length, error = figure.subplots(3, sharex=True)
    shown = slice(8 * STEPS_A_POLE)
    for column, (axes, label) in enumerate([(mass, "Mass (kg)"), (length, "Length (m)")]):
        axes.plot(trace.truth[shown, column], color="black", linewidth=1, drawstyle="steps-post", label="True")
        axes.plot(trace.estimates[shown, column], color=STYLES["CDN"][0], label="Discerned")
        axes.set(ylabel=label, ylim=(0, 1.6))
    error.semilogy(trace.model_error[shown], color=STYLES["CDN"][0], linewidth=1)
    error.set(xlabel="Step (0.02 s each)", ylabel="Squared error\nof the next state")
    figure.suptitle(f"The CDN on random states, with a new pole every {STEPS_A_POLE} steps")
    figure.legend(*mass.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def settling(runs: Discerned) -> Figure:
    figure = Figure(figsize=(9, 6.2), layout="constrained")
    steps = np.arange(1, STEPS_A_POLE + 1)
    for axes, setting in zip(figure.subplots(2, 2, sharex=True, sharey=True).flat, runs[0], strict=True):
        for name in runs[0][setting]:
            misses = 100 * np.vstack([run[setting][name].misses() for run in runs])
            low, middle, high = np.maximum(np.percentile(misses, [25, 50, 75], axis=0), 0.01)
            colour, marker = STYLES[name]
            axes.plot(steps, middle, color=colour, marker=marker, markevery=7, markersize=5, label=name)
            axes.fill_between(steps, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.set(title=setting, yscale="log")
        _plain_log_scale(axes, (1,))
    figure.suptitle(f"After a change of pole: median and quartiles of {len(misses)} changes")
    figure.supylabel("Larger error of mass and length (%, floored at 0.01)", size="medium")
    figure.supxlabel("Steps since the change", size="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
