import math
from dataclasses import replace

import numpy as np
import pytest

from flappy_env.arcade import Task
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.evaluation.rollout import (
    ActionCache,
    EvaluationConfig,
    create_evaluation_task,
    evaluate_policy,
)
from flappy_env.rules import Rules
from flappy_frames.policy import Policy
from flappy_frames.spec import ModelDescription, ObservationSpec


class HoveringPolicy(Policy):
    """Flaps whenever the bird is below `row` of the frame."""

    def __init__(self, row):
        self.row = row

    def predict(self, stacks):
        return stacks[:, self.row :, 20, -1].any(axis=1), np.zeros((len(stacks), 2))


def test_pipes_of_unfinished_games_are_counted():
    result = EvaluationResult.from_scores([3, 7], unfinished_pipes=90)
    assert (result.pipes_per_death, result.to_dict()["mean_score"], result.best_score) == (50, 5, 7)


@pytest.mark.parametrize(
    ("deaths", "low", "high"), [(0, 271.1, math.inf), (4, 97.64, 917.5), (100, 8.222, 12.29)]
)
def test_the_interval_is_the_exact_poisson_interval(deaths, low, high):
    interval = EvaluationResult(1000, deaths).confidence_interval
    assert interval == pytest.approx((low, high), rel=1e-3)


def test_is_worse_than_is_a_binomial_test():
    # Under equal rates, 7 of 7 deaths on one side have probability 1/128, and 6 of 6 have 1/64.
    assert EvaluationResult(1000, 7).is_worse_than(EvaluationResult(1000, 0))
    assert not EvaluationResult(1000, 6).is_worse_than(EvaluationResult(1000, 0))
    assert not EvaluationResult(1000, 0).is_worse_than(EvaluationResult(1000, 0))
    assert EvaluationResult(0, 50).is_worse_than(EvaluationResult(10, 50))


def test_a_policy_that_never_flaps_dies_in_every_eleventh_decision():
    # It reaches the ground in its tenth decision, and the next one resets the game.
    config = EvaluationConfig(Task(), environment_count=3, step_count=33)
    assert evaluate_policy(HoveringPolicy(84), config) == EvaluationResult(0, 9, 0, 0)


def test_threads_do_not_change_the_result():
    config, policy = EvaluationConfig(Task(), 9, 200), HoveringPolicy(42)
    result = evaluate_policy(policy, config)
    assert result.pipes > 0 and result == evaluate_policy(policy, replace(config, parallel=False))


def test_the_task_has_the_rules_and_the_delay_of_the_model():
    description = ModelDescription(ObservationSpec(delay_frames=1), {"gravity": 0.5})
    task = create_evaluation_task(description)
    assert (task.rule_sets, task.observation_spec.delay_frames) == ((Rules(gravity=0.5),), 1)
    faster = create_evaluation_task(description, Rules(frame_rate=60))
    assert faster.observation_spec.delay_frames == 2


def test_the_action_cache_runs_the_policy_once_for_each_distinct_stack():
    batch_sizes = []

    class ParityPolicy(Policy):
        def predict(self, stacks):
            batch_sizes.append(len(stacks))
            return stacks[:, -1] % 2, None

    cache = ActionCache(ParityPolicy())
    for values in ([1, 2, 1, 3], [3, 4, 2], [4, 1]):
        stacks = np.array([[0, value] for value in values], np.uint8)
        assert cache.act(stacks).tolist() == [value % 2 for value in values]
    assert batch_sizes == [3, 1]
