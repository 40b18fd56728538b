"""A local search over the settings of the best peer. Each trial has one core and its own seed."""

import argparse
import json
import os
import queue
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.peers.launcher import run_peer

SPACE = {
    "games": (16, 32, 64),
    "batch": (32, 64, 128),
    "learning_rate": (5e-4, 1e-3, 2e-3),
    "n_step": (3, 5, 8),
    "epsilon": (0.01, 0.03, 0.05, 0.1),
    "target_period": (5, 15, 50),
    "gamma": (0.9, 0.94, 0.97),
}
_MUTATION_COUNT = 2

type Parameters = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=12)
    parser.add_argument(
        "--seconds", type=float, default=180, help="much shorter trials all score about 0"
    )
    options = parser.parse_args()
    rng, free_cores = random.Random(0), queue.Queue[int]()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)
    results: list[tuple[float, Parameters]] = []

    def run_trial(seed: int) -> None:
        """The first trial has the peer's own settings. Each other mutates the best so far."""
        _, best = max(results, key=lambda result: result[0], default=(0, {}))
        names = rng.sample(list(SPACE), _MUTATION_COUNT if seed else 0)
        parameters = best | {name: rng.choice(SPACE[name]) for name in names}
        flags = [f"--parameters={json.dumps(parameters)}", f"--first-seconds={options.seconds / 2}"]
        core = free_cores.get()
        prefix = ["taskset", "-c", str(core)]
        curve = run_peer("tf-agents", seed, options.seconds, *flags, prefix=prefix)
        free_cores.put(core)
        skills = np.array([point["skill"] for point in curve])
        results.append((score := np.expm1(np.log1p(skills).mean()), parameters))
        print(f"{score:.1f}", skills.round(1).tolist(), json.dumps(parameters), flush=True)

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        list(pool.map(run_trial, range(options.trials)))


if __name__ == "__main__":
    main()
