import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from flappy_env.arcade import Task
from flappy_env.curriculum.wrappers import RewardShapingWrapper, RewindWrapper, SoftCollisionWrapper
from flappy_env.rules import Rules
from flappy_env.vector_environment import VectorEnvironment
from flappy_frames.spec import ObservationSpec

CEILINGS = ("clamped", "open", "fatal")


@pytest.mark.parametrize("delay", [0, 3])
def test_a_rewound_game_repeats_its_observations(delay):
    games = VectorEnvironment(
        Task(observation_spec=ObservationSpec(delay_frames=delay), art="both")
    )
    environment = RewindWrapper(games, probability=1)
    result, observations, rewind_count = environment.reset(), {}, 0
    for _ in range(200):
        frame, observation = int(games.simulator.frame[0]), result.observations.tobytes()
        assert observations.setdefault(frame, observation) == observation
        rewind_count += bool(result.first[0] and frame)
        result = environment.step([frame % 8 == 6])  # It climbs into the first pipe.
    assert rewind_count > 3


def test_a_reset_does_not_rewind():
    games = VectorEnvironment()
    environment = RewindWrapper(games, probability=1)
    environment.reset()
    while not environment.step([1]).terminated[0]:
        pass
    environment.reset()
    assert (games.simulator.frame[0], games.simulator.y[0]) == (0, 244)


def test_the_shaping_penalty_grows_with_the_distance_from_the_gap():
    games, weights = VectorEnvironment(count=3), iter([1, 0])
    environment = RewardShapingWrapper(games, 0, lambda: next(weights))
    environment.reset()
    games.simulator.y = games.simulator.gap_top[0] + [35, 75, 135]
    result = environment.step([0, 0, 0])
    assert 0 == result.rewards[0] > result.rewards[1] > result.rewards[2] > -1
    assert result.discounts == pytest.approx(1 + result.rewards) and not result.terminated.any()
    assert not environment.step([0, 0, 0]).rewards.any()


@pytest.mark.parametrize("penalty", [0, 0.05])
def test_the_clearance_penalty_grows_towards_the_edge(penalty):
    games = VectorEnvironment(count=5)
    environment = RewardShapingWrapper(games, penalty, lambda: 0)
    environment.reset()
    games.simulator.pipe_x[:, :4] -= 220  # Every bird but the last is then inside a pipe's column.
    games.simulator.y = games.simulator.gap_top[0] + [-2, -1, 2, 38, -1]  # They fall 1, then 2.
    result = environment.step(np.zeros(5))
    assert result.rewards == pytest.approx([-1, -penalty, -penalty / np.e**2, 0, 0], abs=1e-6)
    assert result.discounts == pytest.approx(1 + result.rewards)
    assert result.terminated.tolist() == [True, False, False, False, False]


def create_soft_games(rules, count=1, margin=2):
    environment = SoftCollisionWrapper(VectorEnvironment(Task([rules]), count), lambda: margin)
    environment.reset()
    return environment, environment.unwrapped.simulator


def test_soft_collisions_apply_in_front_of_a_pipe_and_at_the_boundaries():
    environment, simulator = create_soft_games(Rules(flight=(0,), ceiling="fatal"), 5)
    simulator.pipe_x[0, :2] = 57 + 34 + 8 + np.array([4, -2])  # They then move by 8.
    simulator.y[:] = [60, 60, 404 - 24 - 2, 6, 200]
    result = environment.step(np.zeros(5))
    assert result.rewards == pytest.approx(-expit([-2, 1, -1, -3, -90]), abs=1e-6)
    assert result.discounts == pytest.approx(1 + result.rewards) and not result.terminated.any()


@pytest.mark.parametrize("clearance", [4, 0, -4])
def test_soft_collisions_are_charged_once_for_a_whole_pass(clearance):
    rules = Rules(flight=(0,), gap_top_max=100, bird_y=100 + clearance, spacing=400)
    environment, _ = create_soft_games(rules)
    survival = np.prod([environment.step(0).discounts[0] for _ in range(45)])
    assert survival == pytest.approx(expit(clearance / 2), rel=1e-5)


@settings(max_examples=20)
@given(st.sampled_from([0.1, 2, 150]), st.sampled_from([0, 0.1, 1]), st.sampled_from(CEILINGS))
def test_with_soft_collisions_every_flight_is_rendered_and_has_valid_discounts(
    margin, flap_probability, ceiling
):
    environment, simulator = create_soft_games(Rules(ceiling=ceiling), 4, margin)
    for flaps in np.random.default_rng(0).random((60, 4)) < flap_probability:
        result = environment.step(flaps)
        assert ((result.discounts >= 0) & (result.discounts <= 1)).all()
        has_crashed = (simulator.clearance < -3 * margin) & ~result.first
        has_left = (simulator.y <= 0) & (ceiling == "fatal")
        assert (result.terminated == has_crashed | has_left).all()


def test_only_flaps_in_consecutive_frames_get_the_double_flap_penalty():
    games = VectorEnvironment(Task(observation_spec=ObservationSpec(decisions_per_second=30)))
    environment = RewardShapingWrapper(games, 0, lambda: 0, double_flap_penalty=0.1)
    environment.reset()
    rewards = [environment.step(action).rewards[0] for action in (0, 1, 0, 1, 1, 1, 0)]
    assert rewards == pytest.approx([0, 0, 0, 0, -0.1, -0.1, 0])


def test_the_flap_penalty_decays_with_the_shaping_but_not_to_zero():
    games, weights = VectorEnvironment(count=2), iter([0.5, 0])
    environment = RewardShapingWrapper(games, 0, lambda: next(weights), flap_penalty=0.4)
    environment.reset()
    games.simulator.y = games.simulator.gap_top[0] + 45
    assert environment.step([0, 1]).rewards == pytest.approx([0, -0.2])
    assert environment.step([0, 1]).rewards == pytest.approx([0, -0.004])
