import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flappy_env.arcade import Task
from flappy_env.evaluation.exact import build_state_graph, compute_expected_pipes, evaluate_exactly
from flappy_env.evaluation.rollout import EvaluationConfig, evaluate_policy
from flappy_env.evaluation.scenes import SceneObserver, SceneRenderer
from flappy_env.evaluation.strips import create_whole_frame_model
from flappy_env.rules import Rules
from flappy_env.vector_environment import VectorEnvironment
from flappy_frames.errors import FlappyError
from flappy_frames.policy import Policy
from flappy_frames.spec import ObservationSpec

FOUR_GAPS = Rules(gap=130, gap_top_min=80, gap_top_max=170, gap_top_step=30)


class HoveringPolicy(Policy):
    """Flaps when the bird is in the rows below the middle, unless a pipe fills its column."""

    def predict(self, stacks):
        column = stacks[:, :, 22, -1] > 100
        return column[:, 45:49].any(axis=1) | column[:, 50:60].any(axis=1) & ~column[:, 0], None


@pytest.mark.parametrize(
    "task",
    [
        Task([FOUR_GAPS]),
        Task(
            [replace(FOUR_GAPS, spacing=175, pipe_speed=5, gap_top_step=45)],
            ObservationSpec(delay_frames=1),
        ),
    ],
    ids=["even spacing", "uneven spacing and a delay"],
)
def test_the_exact_skill_agrees_with_sampled_play(task):
    exact = evaluate_exactly(create_whole_frame_model(HoveringPolicy()), task)
    sampled = evaluate_policy(HoveringPolicy(), EvaluationConfig(task, 64, 600))
    assert 0 < exact.fatal_branch_count < exact.branch_count and sampled.deaths > 200
    assert exact.pipes_per_death == pytest.approx(sampled.pipes_per_death, rel=0.15)


@settings(max_examples=12)
@given(
    spacing=st.integers(100, 250),
    gravity=st.sampled_from([0.625, 1]),
    delay=st.integers(0, 3),
    stack=st.integers(1, 4),
    pixels=st.sampled_from(["silhouette", "binary", "following"]),
)
def test_rendered_scenes_equal_the_observations(spacing, gravity, delay, stack, pixels):
    spec = ObservationSpec(stack=stack, pixels=pixels, delay_frames=delay, flap_marks=delay > 1)
    task = Task([Rules(spacing=spacing, gravity=gravity, gap=230, gap_top_min=40)], spec)
    games, scenes = VectorEnvironment(task, 4), VectorEnvironment(task, 4, 0, SceneObserver)
    games.reset(), scenes.reset()
    renderer = SceneRenderer(task)
    for step in range(70):
        actions = (games.simulator.y > 200) & (step % 2 == 0)
        rendered = renderer.render_stacks(scenes.step(actions).observations)
        np.testing.assert_equal(rendered, games.step(actions).observations)


def test_a_policy_with_no_fatal_branch_never_dies():
    rules = Rules(gap=200, gap_top_min=80, gap_top_max=110, bird_y=200)
    result = evaluate_exactly(create_whole_frame_model(HoveringPolicy()), Task([rules]))
    assert str(result).startswith("never dies") and result.to_dict()["pipes_per_death"] is None


def test_the_chain_is_solved_for_the_first_state():
    pipe_counts = np.array([[1, 1], [1, 0]])
    assert compute_expected_pipes(np.array([[1, 1], [1, -1]]), pipe_counts) == pytest.approx(2)
    assert compute_expected_pipes(np.array([[1, -1], [1, 1]]), pipe_counts) == math.inf


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (Task(art="varied"), "art is varied"),
        (Task([Rules(spacing_jitter=1)]), "spacing_jitter"),
        (Task([Rules(gap_top_step=1)]), "71 possible heights"),
        (Task([Rules(gravity=0.3)]), "multiple of 1/8"),
        (Task([FOUR_GAPS]), "over 20 branches"),
    ],
)
def test_games_that_cannot_be_enumerated_are_refused(task, cause):
    with pytest.raises(FlappyError, match=cause):
        build_state_graph(create_whole_frame_model(HoveringPolicy()), task, max_branches=20)
