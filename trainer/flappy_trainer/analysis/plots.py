"""Plots of pipes per death, for runs, sweeps and benchmarks."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from flappy_env.evaluation.metrics import EvaluationResult, ExactResult
from flappy_trainer.storage.checkpoint import Progress

MAX_PLOTTED_SKILL = 1e7  # A policy that never dies is drawn here.
_X_AXES = {"seconds": "elapsed_seconds", "updates": "update_count"}


def create_figure(width: float = 7, height: float = 4) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")


def encode_png(figure: Figure) -> bytes:
    data = BytesIO()
    figure.savefig(data, format="png")
    return data.getvalue()


def configure_skill_axes(axes: Axes, x_label: str) -> Axes:
    """The y axis is linear from 0 to 1, and logarithmic above. Call this after plotting."""
    axes.set(xlabel=x_label, ylabel="pipes per death")
    axes.set_yscale("symlog", linthresh=1, linscale=0.5)
    axes.set_ylim(-0.08, max(1.6 * np.nan_to_num(axes.dataLim.ymax, posinf=0), 2))
    if axes.get_ylim()[1] < 100:  # Powers of ten alone would be too few ticks.
        axes.yaxis.set_major_locator(FixedLocator([0, 1, 2, 5, 10, 20, 50]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def plot_seed_band(
    axes: Axes, label: str, curves: Sequence[tuple[Sequence[float], Sequence[float]]]
) -> None:
    """Plot the median of several seeds' (x, skill) curves, in a band from the worst to the best."""
    x = np.asarray(max((xs for xs, _ in curves), key=len))
    skills = np.expm1([np.interp(x, xs, np.log1p(ys)) for xs, ys in curves])
    unmeasured = [(x > 1.25 * xs[-1]) | (x < xs[0] / 1.25) for xs, _ in curves]
    skills[np.array(unmeasured)] = np.nan
    (line,) = axes.plot(x, np.nanmedian(skills, axis=0), marker=".", label=label)
    low, high = np.nanmin(skills, axis=0), np.nanmax(skills, axis=0)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, lw=0)


def plot_learning_curves(runs: Mapping[str, Progress], x_axis: str = "seconds") -> Figure:
    """Plot each run's training games, which always have deaths to count, and its evaluations."""
    figure, x_field = create_figure(12, 4.2), _X_AXES[x_axis]
    training_axes, plain_axes, hard_axes = figure.subplots(1, 3, sharex=True)
    handles = []
    for index, (name, progress) in enumerate(runs.items()):
        colour, intervals = f"C{index % 10}", progress.training_intervals
        training_axes.plot(
            [getattr(interval, x_field) for interval in intervals],
            [interval.pipes / max(interval.deaths, 1) for interval in intervals],
            color=colour,
        )
        sampled = [evaluation for evaluation in progress.evaluations if not evaluation.exact]
        x = [getattr(evaluation, x_field) for evaluation in sampled]
        _plot_evaluations(plain_axes, x, [e.plain for e in sampled], colour)
        _plot_evaluations(hard_axes, x, [e.hard for e in sampled], colour)
        exact = [(getattr(e, x_field), e.exact) for e in progress.evaluations if e.exact]
        _plot_exact_results(plain_axes, exact, colour)
        handles += [Line2D([], [], color=colour, label=name.replace("$", r"\$"))] if name else []

    titles = (
        "Training games, with exploration",
        "Evaluation: plain games",
        "Evaluation: hard games",
    )
    for axes, title in zip(figure.axes, titles, strict=True):
        configure_skill_axes(axes, f"{x_axis} of training").set_title(title)
    training_axes.set_xlim(left=0)
    labels = {"o": "estimate and 95% interval", "^": "no death in this many pipes", "s": "exact"}
    for marker, label in labels.items():
        handles.append(Line2D([], [], color="grey", ls="", marker=marker, label=label))
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _plot_exact_results(
    axes: Axes, points: Sequence[tuple[float, ExactResult]], colour: str
) -> None:
    skills = [min(result.skill, MAX_PLOTTED_SKILL) for _, result in points]
    axes.plot([at for at, _ in points], skills, marker="s", color=colour)
    for (at, result), skill in zip(points, skills, strict=True):
        if not result.fatal_branch_count:
            axes.annotate("never dies  ", (at, skill), ha="right", va="center", color=colour)


def _plot_evaluations(
    axes: Axes, x: Sequence[float], results: Sequence[EvaluationResult], colour: str
) -> None:
    """An evaluation with no death is only a lower bound, so it is an arrow and not on the line."""
    estimates = [(at, r.pipes_per_death) for at, r in zip(x, results, strict=True) if r.deaths]
    axes.plot(*zip(*estimates, strict=True), marker="o", color=colour)
    for at, result in zip(x, results, strict=True):
        if result.deaths:
            axes.plot([at, at], result.confidence_interval, color=colour, alpha=0.35)
        else:
            axes.plot([at, at], [result.pipes, 2.5 * result.pipes], ":", color=colour)
            axes.plot(at, result.pipes, "^", color=colour)
