"""Decide whether a new policy may replace the version that is in service."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flappy_env.arcade import Task
from flappy_env.curriculum.sampler import HARD_LEVELS
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.evaluation.rollout import (
    EvaluationConfig,
    SeedStream,
    create_evaluation_task,
    evaluate_policy,
)
from flappy_frames.errors import FlappyError
from flappy_trainer.config.components import resolve_environment_config
from flappy_trainer.policies import SavedModelPolicy, TrainedPolicy

# The first rounds are small, because they suffice for a large difference.
_ENVIRONMENT_COUNTS, _STEPS_PER_ROUND = (4, 12, 48, *[64] * 11), 400
# The games stop early once the new death rate is significantly under this multiple of the old one.
_TOLERATED_FACTOR = 1.5
_FORCE_HINT = "Export to another directory, or pass --force (force=True) to replace it regardless"


def check_no_regression(candidate: TrainedPolicy, current_path: Path) -> None:
    """Raise unless `candidate` is as good as the version in `current_path`, on its games.

    Both play the same hard games, in rounds, until the difference is significant. If it is not
    after the last round, the candidate must have no more deaths.
    """
    try:
        current = SavedModelPolicy(current_path)
        if _is_same_policy(candidate, current):
            return
        tasks = [_create_task(policy, current) for policy in (candidate, current)]
    except (FlappyError, OSError) as error:
        raise FlappyError(
            f"this policy cannot be compared with {current_path}: {error}. {_FORCE_HINT}"
        ) from error

    new = old = EvaluationResult()
    for round_index, count in enumerate(_ENVIRONMENT_COUNTS):
        seed = (SeedStream.SELECTION, round_index)
        config = EvaluationConfig(tasks[0], count, _STEPS_PER_ROUND, seed)
        new += evaluate_policy(candidate, config)
        old += evaluate_policy(current, replace(config, task=tasks[1]))
        if new.is_worse_than(old):
            verdict = "is worse than"
            break
        if old.is_worse_than(new, factor=1 / _TOLERATED_FACTOR) and new.deaths <= old.deaths:
            return
        if not new.pipes and not old.pipes:
            return
    else:
        if new.deaths * old.pipes <= old.deaths * new.pipes:
            return
        verdict = "could not be shown to be as good as"
    raise FlappyError(
        f"this policy {verdict} {current_path}, on that version's games: {new.deaths:,} deaths in "
        f"{new.pipes:,} hard pipes, against {old.deaths:,} in {old.pipes:,}. {_FORCE_HINT}"
    )


def _create_task(policy: TrainedPolicy, current: TrainedPolicy) -> Task:
    """Return the rules, art and delay of `current`, with the observations of `policy`."""
    settings = current.settings
    task = create_evaluation_task(policy.description, settings.rules, settings.art, settings.delay)
    rule_sets = resolve_environment_config(settings).task.rule_sets
    return replace(task, rule_sets=rule_sets, levels=HARD_LEVELS)


def _is_same_policy(first: TrainedPolicy, second: TrainedPolicy) -> bool:
    if first.description != second.description:
        return False
    weights, other_weights = first.network.weights, second.network.weights
    return weights.keys() == other_weights.keys() and all(
        np.array_equal(weights[name], other_weights[name]) for name in weights
    )
