"""`evaluate_policy`: play a fixed number of decisions, and count pipes and deaths."""

import enum
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from flappy_env.arcade import Task, get_default_art
from flappy_env.curriculum.sampler import HARD_LEVELS, PLAIN_LEVELS
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.rules import Rules, create_rules
from flappy_env.vector_environment import VectorEnvironment
from flappy_frames.errors import FlappyError
from flappy_frames.policy import Policy
from flappy_frames.spec import ModelDescription

_MAX_CACHED_ACTIONS = 1_000_000


class SeedStream(enum.IntEnum):
    """The first element of a seed, so that no two uses of randomness share games."""

    TRAINING = 0
    EXPLORATION = 1
    SELECTION = 2
    REPORTING = 3


@dataclass(frozen=True)
class EvaluationConfig:
    task: Task
    environment_count: int = 64
    step_count: int = 3000  # decisions in each environment
    seed: Sequence[int] = (SeedStream.REPORTING, 0)
    shard_count: int = 2  # groups of environments, each with its own seed
    parallel: bool = True  # whether each shard has a thread; the result is the same

    def __post_init__(self) -> None:
        if self.environment_count < 1 or self.step_count < 1:
            raise FlappyError("an evaluation needs at least one game and one step")


class ActionCache:
    """Runs a policy once for each distinct stack. Games repeat themselves, short ones most."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._actions: dict[int, int] = {}  # by the stack's 64-bit hash

    def act(self, stacks: np.ndarray) -> np.ndarray:
        if len(self._actions) > _MAX_CACHED_ACTIONS:
            self._actions.clear()
        keys = [hash(stack.tobytes()) for stack in stacks]
        if new := {key: row for row, key in enumerate(keys) if key not in self._actions}:
            actions = self._policy.act(stacks[list(new.values())])
            self._actions.update(zip(new, actions.tolist(), strict=True))
        return np.array([self._actions[key] for key in keys])


def create_evaluation_task(
    description: ModelDescription,
    rules: Rules | None = None,
    art: str | None = None,
    delay: int | None = None,
    hard: bool = False,
) -> Task:
    """Return the game that a model was trained for, except for the arguments that are given."""
    spec = description.observation_spec
    if rules is None:
        rules = create_rules(description.rules or {"frame_rate": spec.frame_rate})
    rules.get_frames_per_decision(spec.decisions_per_second)
    if delay is None:
        delay = round(spec.delay_frames * rules.frame_rate / spec.frame_rate)
    if spec.pixels == "grey" and art not in (None, "ours"):
        raise FlappyError(f"the model takes grey frames, which need art = ours, not {art}")
    if spec.pixels == "following" and art not in (None, "reference"):
        raise FlappyError(f"the model's frames are redrawn, so art = {art} would have no effect")
    return Task(
        rule_sets=(rules,),
        observation_spec=replace(spec, delay_frames=delay, frame_rate=rules.frame_rate),
        art=art or get_default_art(spec),
        levels=HARD_LEVELS if hard else PLAIN_LEVELS,
    )


def evaluate_policy(policy: Policy, config: EvaluationConfig) -> EvaluationResult:
    """Play `policy` greedily. Every environment gets the same number of decisions."""
    cancelled = threading.Event()

    def evaluate_shard(index: int) -> EvaluationResult:
        def select_actions(observations: np.ndarray) -> np.ndarray:
            if cancelled.is_set():
                raise InterruptedError
            return cache.act(observations)

        cache = ActionCache(policy)
        count = len(range(index, config.environment_count, config.shard_count))
        environment = VectorEnvironment(config.task, count, [*config.seed, index])
        return run_episodes(select_actions, environment, config.step_count)

    shards = range(min(config.shard_count, config.environment_count))
    with ThreadPoolExecutor(len(shards) if config.parallel else 1) as pool:
        try:
            return sum(pool.map(evaluate_shard, shards), EvaluationResult())
        finally:
            cancelled.set()  # After Ctrl-C or an error, the other threads must stop.


def run_episodes(
    select_actions: Callable[[np.ndarray], np.ndarray],
    environment: VectorEnvironment,
    step_count: int,
) -> EvaluationResult:
    result = environment.reset()
    finished_scores: list[int] = []
    for _ in range(step_count):
        result = environment.step(select_actions(result.observations))
        finished_scores += result.scores[result.terminated].tolist()
    unfinished_pipes = int(result.scores[~result.terminated].sum())
    return EvaluationResult.from_scores(finished_scores, unfinished_pipes)
