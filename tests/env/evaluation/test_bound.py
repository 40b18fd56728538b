import math
from dataclasses import replace

import pytest

from flappy_env.arcade import Task
from flappy_env.evaluation.bound import describe_skill_bound, estimate_skill_bound
from flappy_env.game.solvability import is_solvable
from flappy_env.rules import Rules
from flappy_frames.spec import ObservationSpec

EXTREME_GAPS = Rules(gap_top_min=25, gap_top_max=200, gap_top_step=175)


@pytest.mark.parametrize(
    "changes", [{}, {"pipe_speed": 5}, {"pipe_speed": 5, "flap": -7}, {"spacing": 200}, {"gap": 40}]
)
def test_the_bound_is_infinite_only_for_solvable_rules(changes):
    rules = replace(EXTREME_GAPS, **changes)
    assert math.isinf(estimate_skill_bound(Task((rules,)))) == is_solvable(rules)


@pytest.mark.parametrize(("height_count", "expected"), [(2, 1), (3, 0.5)])
def test_a_bird_that_cannot_change_height_passes_only_gaps_at_that_height(height_count, expected):
    rules = Rules(
        flight=(0,),
        pipe_speed=20,
        spacing=400,
        gap_top_min=0,
        gap_top_max=140 * (height_count - 1),
        gap_top_step=140,
    )
    assert estimate_skill_bound(Task((rules,))) == pytest.approx(expected, rel=1e-4)


def test_the_bound_is_described_in_words():
    rules = Rules(flight=(0,), pipe_speed=20, spacing=400, gap_top_min=0, gap_top_max=0)
    assert describe_skill_bound(Task((rules,))) == "a perfect player would never die"
    two_heights = replace(rules, gap_top_max=140, gap_top_step=140)
    assert "would make about 1 pipes per death" in describe_skill_bound(Task((two_heights,)))


def test_jitter_and_delay_lower_the_bound():
    task = Task((replace(EXTREME_GAPS, pipe_speed=5),))
    delayed = replace(task, observation_spec=ObservationSpec(delay_frames=16))
    bound = estimate_skill_bound(task)
    assert 0 < estimate_skill_bound(replace(task, delay_jitter=0.5)) < bound
    assert 0 < estimate_skill_bound(delayed) < bound
