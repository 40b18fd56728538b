"""The peers' game, and their skill curve. Their clock stops while they are measured."""

import argparse
import json
import time
from collections.abc import Callable

from flappy_env.arcade import Rewards, Task
from flappy_env.evaluation.rollout import run_episodes
from flappy_env.vector_environment import VectorEnvironment

TASK = Task(rewards=Rewards(alive=0, pipe=1, death=-1))
GAMMA = 0.97
_SPACING = 1.12  # the ratio between the times of two measurements


def parse_arguments(configs: dict[str, object]) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("config", choices=configs)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-seconds", type=float, default=20, help="of the first measurement")
    parser.add_argument("--parameters", type=json.loads, default={}, help="overrides, as JSON")
    return parser.parse_args()


def _measure_skill(select_actions: Callable, seed: int) -> float:
    """A weak policy dies often, so a short measurement is enough for it."""
    for step_count in (100, 400):
        environment = VectorEnvironment(count=32, seed=[99, seed])
        skill = run_episodes(select_actions, environment, step_count).pipes_per_death
        if skill < 4:
            break
    return skill


class Curve:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._points = options, []
        self._start_time: float | None = None

    def should_continue(self, select_actions: Callable, frames: int) -> bool:
        """Call this often. The clock starts at the first call, and the last prints the curve."""
        self._start_time = self._start_time or time.monotonic()
        seconds, options = time.monotonic() - self._start_time, self._options
        if seconds >= min(options.first_seconds * _SPACING ** len(self._points), options.seconds):
            skill = _measure_skill(select_actions, options.seed)
            self._points.append({"seconds": seconds, "frames": frames, "skill": skill})
            self._start_time = time.monotonic() - seconds
        if seconds >= options.seconds:
            print(json.dumps(self._points))
        return seconds < options.seconds
