"""A sweep's table and learning curves."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from flappy_env.evaluation.metrics import EvaluationResult, format_number
from flappy_frames.files import write_file_atomically
from flappy_trainer.analysis import plots
from flappy_trainer.sweep.plan import Plan, Trial
from flappy_trainer.sweep.runner import TrialResult

_MIN_SKILL = 0.1  # Lower values count as this, because 0 has no logarithm.


def summarize_seeds(results: list[EvaluationResult]) -> tuple[float, list[float] | None]:
    """Return the geometric mean of pipes per death, and its 95% t interval over the seeds.

    Seeds that happen to agree do not narrow the interval below the error of counting their deaths.
    """
    logs = np.log([max(result.pipes_per_death, _MIN_SKILL) for result in results])
    if len(logs) < 2:
        return float(np.exp(logs[0])), None
    counting_variance = np.mean([1 / max(result.deaths, 1) for result in results])
    standard_error = np.sqrt(max(logs.var(ddof=1), counting_variance) / len(logs))
    margin = special.stdtrit(len(logs) - 1, 0.975) * standard_error
    return float(np.exp(logs.mean())), np.exp(logs.mean() + margin * np.array([-1, 1])).tolist()


def write_report(
    plan: Plan, results: dict[Trial, TrialResult], directory: Path
) -> tuple[str, dict[str, Any]]:
    """Write `results.md` and the plots. Return the table as text and as data."""
    by_variant: dict[str, list[TrialResult]] = defaultdict(list)
    for trial, result in results.items():
        by_variant[trial.variant].append(result)

    lines = ["| variant | pipes per death | 95% interval | each seed |", "|---|--:|--:|---|"]
    summaries = {}
    for name, trial_results in by_variant.items():
        skills = [result.skill for result in trial_results]
        mean, interval = summarize_seeds(skills)
        seeds = [skill.to_dict() for skill in skills]
        summaries[name] = {"pipes_per_death": mean, "interval_95": interval, "seeds": seeds}
        bounds = " to ".join(map(format_number, interval)) if interval else "one seed"
        qualifier = ""
        if any(skill.pipes_per_death < _MIN_SKILL for skill in skills):
            qualifier = " or less"
        elif any(not skill.deaths for skill in skills):
            qualifier = " or more"
        each = ", ".join(skill.format_briefly() for skill in skills)
        lines.append(f"| {name} | {format_number(mean)}{qualifier} | {bounds} | {each} |")
    table = "\n".join(lines)
    write_file_atomically(directory / "results.md", f"{table}\n".encode())

    for image_name, names in (plan.plots or {"curves": list(plan.variants)}).items():
        if selected := {name: by_variant[name] for name in names if name in by_variant}:
            timed = any(not trial.settings.steps for trial in results if trial.variant in names)
            write_file_atomically(directory / f"{image_name}.png", _plot_variants(selected, timed))
    return table, summaries


def _plot_variants(variants: dict[str, list[TrialResult]], timed: bool) -> bytes:
    figure = plots.create_figure()
    axes = figure.subplots()
    for name, results in variants.items():
        curves = [
            (
                [e.elapsed_seconds if timed else e.update_count for e in result.evaluations],
                [min(e.pipes_per_death, plots.MAX_PLOTTED_SKILL) for e in result.evaluations],
            )
            for result in results
        ]
        plots.plot_seed_band(axes, name, curves)
    plots.configure_skill_axes(axes, "seconds" if timed else "updates").legend(frameon=False)
    return plots.encode_png(figure)
