"""Skill against wall-clock time and against frames, ours beside the peers'.

Run it on an idle machine. Each result is a file under runs/learning/, so it can be run in parts.
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import flappy_dqn
from benchmarks.peers.launcher import run_peer
from flappy_env.evaluation.metrics import format_number
from flappy_trainer.analysis import plots
from flappy_trainer.resources import count_cores, create_thread_environment

MINUTES = (0.13, 0.2, 0.33, 0.5, 2, 10)
UNAIDED_MINUTES = (0.13, 0.22, 0.35, 0.55)
MARKS = (20, 100)
PEERS = {"TF-Agents tutorial": "tf-agents", "SB3 DQN": "dqn-a", "SB3 PPO": "ppo-b"}

# With no curriculum and no reward shaping, nothing uses the game's state. The other settings are
# tuned for that case, as the peer's are.
UNAIDED = {
    "drills": False,
    "guided_updates": 0,
    "art": "reference",
    "reward_pipe": 0.2,
    "gamma": 0.9,
    "loss": "huber",
    "n_step": 8,
    "learning_rate": 6e-3,
    "replay": 2000,
    "epsilon_start": 0.4,
    "epsilon_end": 0.01,
    "random_flap": 0.11,
    "doubt": 0,
}

type Point = dict[str, float]  # seconds, frames and skill


def measure_ours(settings: dict[str, object], minutes: float, seed: int) -> list[Point]:
    with tempfile.TemporaryDirectory() as directory:
        run = flappy_dqn.train(directory, minutes=minutes, seed=seed, verbose=False, **settings)
    skill = run.policy.evaluate(games=32, steps=400, seed=seed).pipes_per_death
    if skill > 2 * max(MARKS):  # There are too few deaths to count.
        skill = min(run.policy.evaluate_exactly().skill, plots.MAX_PLOTTED_SKILL)
    progress = run.progress
    counts = {"frames": progress.environment_steps, "updates": progress.update_count}
    return [{"seconds": progress.elapsed_seconds, "skill": skill, **counts}]


def run_once(path: Path, measure: Callable[[], list[Point]]) -> None:
    if not path.exists():
        points = measure()
        path.write_text(json.dumps(points))
        print(path.stem, points[-1], flush=True)


def find_crossing(points: list[Point], mark: float) -> float:
    """Return the seconds at which skill first passes `mark`, interpolated on log axes."""
    seconds, skills = np.log([(p["seconds"], p["skill"] + 0.01) for p in points]).T
    if not (passed := np.flatnonzero(skills >= np.log(mark))).size:
        return np.inf
    pair = slice(max(passed[0] - 1, 0), passed[0] + 1)
    return float(np.exp(np.interp(np.log(mark), skills[pair], seconds[pair])))


def write_report(directory: Path) -> None:
    curves: dict[str, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(directory.glob("*.json")):
        name, seed, _ = path.stem.split("_")
        curves[name][seed] += json.loads(path.read_text())
        curves[name][seed].sort(key=lambda point: point["seconds"])
    for name, seeds in curves.items():
        for mark in MARKS:
            times = sorted(find_crossing(points, mark) for points in seeds.values())
            print(f"{name}, seconds to {mark}:", ", ".join(map(format_number, times)))

    figure = plots.create_figure(10, 4.2)
    for axes, x in zip(figure.subplots(1, 2, sharey=True), ("seconds", "frames"), strict=True):
        axes.axhline(220, color="grey", linestyle=":", label="best published pixel agent")
        for name, seeds in curves.items():
            lines = [([p[x] for p in ps], [p["skill"] for p in ps]) for ps in seeds.values()]
            plots.plot_seed_band(axes, name, lines)
        plots.configure_skill_axes(axes, f"{x} of training").set_xscale("log")
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(directory / "learning.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, nargs="*", default=MINUTES)
    parser.add_argument("--unaided-minutes", type=float, nargs="*", default=UNAIDED_MINUTES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=701, help="tuning uses seeds under 600")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--peer-seconds", type=float, default=200)
    parser.add_argument("--output-directory", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    os.environ.update(create_thread_environment(count_cores()) | {"OPENBLAS_NUM_THREADS": "1"})
    directory = options.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    learners = {
        "flappy-dqn": ({}, options.minutes),
        "flappy-dqn unaided": (UNAIDED, options.unaided_minutes),
    }
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for name, (settings, budgets) in learners.items():
            for minutes in budgets:
                measure = partial(measure_ours, settings, minutes, seed)
                run_once(directory / f"{name}_{seed}_{minutes:g}.json", measure)
        for name in options.peers:
            measure = partial(run_peer, PEERS[name], seed, options.peer_seconds)
            run_once(directory / f"{name}_{seed}_{options.peer_seconds:g}.json", measure)
    write_report(directory)


if __name__ == "__main__":
    main()
