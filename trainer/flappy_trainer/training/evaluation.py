"""Evaluations during a run, and the selection of the policy that the run keeps."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from tf_agents.specs import ArraySpec, tensor_spec

from flappy_env.arcade import Task, get_default_art
from flappy_env.curriculum.sampler import HARD_LEVELS
from flappy_env.evaluation.metrics import EvaluationResult, ExactResult
from flappy_env.evaluation.rollout import EvaluationConfig, SeedStream, evaluate_policy
from flappy_env.rules import Rules
from flappy_frames.spec import ModelDescription
from flappy_trainer.config.components import TrainerConfig
from flappy_trainer.dqn.q_network import QNetwork, select_tile_size
from flappy_trainer.dqn.trainer import DqnTrainer, downscale_task
from flappy_trainer.policies import GraphPolicy
from flappy_trainer.storage.checkpoint import Checkpoint, Evaluation, Progress, StoredNetwork
from flappy_trainer.training.budget import Budget

_MAX_TIME_FRACTION = 0.05  # A run with a time budget skips evaluations that would exceed this.
_MIN_ENVIRONMENTS, _MAX_ENVIRONMENTS = 16, 64
_MAX_STEPS, _MAX_STEPS_AFTER_STOP = 5000, 400
_SIGNIFICANCE = 0.1


def should_replace_best(best: Evaluation, new: Evaluation) -> bool:
    """Return whether the policy of `new` should replace the policy of `best`.

    More training usually helps, so a new policy wins unless it is significantly worse. That does
    not apply if its evaluation is shorter, or if `best` had finished its schedule: it must then be
    significantly better. An exact result is compared with the other result's 95% interval.
    """
    if new.exact:
        return new.exact.skill >= best.skill_interval[0]
    if best.exact:
        return new.skill_interval[0] > best.exact.skill
    best_result, new_result = best.plain + best.hard, new.plain + new.hard
    if best.is_final or new.decision_count < best.decision_count:
        return best_result.is_worse_than(new_result)
    return not new_result.is_worse_than(best_result, _SIGNIFICANCE)


class Evaluator:
    """Evaluates the averaged network on plain and on hard games, with one thread for each.

    Evaluations get longer during the run, as it takes more pipes to tell two policies apart.
    """

    def __init__(self, config: TrainerConfig, rules: Rules, budget: Budget) -> None:
        self._config, self._budget = config, budget
        training_task = config.environment.task
        spec = training_task.observation_spec
        self._tasks = (
            Task((rules,), spec, get_default_art(spec)),
            replace(training_task, levels=HARD_LEVELS, max_steps=None),
        )
        self._total_seconds = 0.0
        self._seconds_per_decision = 1.5e-4  # an estimate, until an evaluation has been timed
        self._policies = WeakKeyDictionary[DqnTrainer, GraphPolicy]()

    def is_affordable(self, progress: Progress) -> bool:
        seconds = max(self._total_seconds, self._estimate_seconds(progress))
        return (
            bool(self._budget.update_count)
            or seconds <= _MAX_TIME_FRACTION * progress.elapsed_seconds
        )

    def estimate_final_seconds(self, progress: Progress) -> float:
        best = progress.best_evaluation
        return self._estimate_seconds(progress) * (2 if best and best.is_final else 1)

    def evaluate(
        self,
        trainer: DqnTrainer,
        checkpoint: Checkpoint,
        is_final: bool = False,
        stopped: bool = False,
        exact: ExactResult | None = None,
    ) -> Evaluation:
        """Add an evaluation to `checkpoint`, and replace its policy if the new one is preferred."""
        start_time, progress = time.monotonic(), checkpoint.progress
        count, steps = self._get_size(progress, is_minimal=exact is not None)
        steps = min(steps, _MAX_STEPS_AFTER_STOP) if stopped else steps
        if trainer not in self._policies:
            self._policies[trainer] = self._wrap(trainer.agent.ema_network, trainer.tile_size)
        plain, hard = self._play(self._policies[trainer], progress, count, steps)
        seconds = time.monotonic() - start_time
        self._total_seconds += seconds
        self._seconds_per_decision = seconds / (count * steps)

        counts = (progress.elapsed_seconds, progress.update_count, progress.environment_steps)
        new, best = (
            Evaluation(*counts, plain, hard, count * steps, is_final, exact),
            progress.best_evaluation,
        )
        replaces_best = best is None or should_replace_best(best, new)
        if best and best.is_final and is_final and not (replaces_best or exact or best.exact):
            # Both finished a schedule. They play the same games, and the newer wins a tie.
            rival = self._play(self._load(checkpoint.policy), progress, count, steps)
            old, current = rival[0] + rival[1], plain + hard
            replaces_best = (current.deaths, -current.pipes) <= (old.deaths, -old.pipes)
        if replaces_best:
            progress.best_evaluation_index = len(progress.evaluations)
            checkpoint.policy = replace(checkpoint.policy, weights=trainer.get_policy_weights())
        progress.evaluations.append(new)
        return new

    def _play(
        self, policy: GraphPolicy, progress: Progress, count: int, steps: int
    ) -> list[EvaluationResult]:
        seed = (SeedStream.SELECTION, self._config.seed, progress.update_count)
        spec = policy.description.observation_spec
        configs = [
            EvaluationConfig(
                replace(task, observation_spec=spec), count, steps, seed, shard_count=1
            )
            for task in self._tasks
        ]
        with ThreadPoolExecutor(len(configs)) as pool:
            return list(pool.map(evaluate_policy, [policy] * len(configs), configs))

    def _load(self, network: StoredNetwork) -> GraphPolicy:
        tile_size = select_tile_size(network, self._config.network)
        shape = downscale_task(self._tasks[0], tile_size).observation_spec.shape
        spec = tensor_spec.from_spec(ArraySpec(shape, np.uint8))
        return self._wrap(QNetwork(network, self._config.network, spec, tile_size), tile_size)

    def _wrap(self, network: QNetwork, tile_size: int) -> GraphPolicy:
        spec = downscale_task(self._tasks[0], tile_size).observation_spec
        return GraphPolicy(network.decide, ModelDescription(spec))

    def _estimate_seconds(self, progress: Progress) -> float:
        return self._seconds_per_decision * math.prod(self._get_size(progress))

    def _get_size(self, progress: Progress, is_minimal: bool = False) -> tuple[int, int]:
        """Return the next evaluation's number of environments, and of decisions in each."""
        fraction = 0 if is_minimal else min(self._budget.get_fraction(progress), 1)
        decisions = 0.375 * progress.environment_steps * fraction / self._budget.evaluation_count
        min_steps = 7 * self._tasks[0].observation_spec.decisions_per_second  # a few pipes
        count = int(np.clip(decisions / min_steps, _MIN_ENVIRONMENTS, _MAX_ENVIRONMENTS))
        return count, int(np.clip(decisions / count, min_steps, _MAX_STEPS))
