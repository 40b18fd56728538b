from dataclasses import replace

import numpy as np

from flappy_env.arcade import Task
from flappy_env.curriculum.start_states import StartStateWrapper, list_states_before_failures
from flappy_env.evaluation.state_graph import StateGraph
from flappy_env.rules import Rules
from flappy_env.vector_environment import VectorEnvironment

TASK = Task([Rules(gap=130, gap_top_min=80, gap_top_max=170, gap_top_step=30)])


def test_some_games_play_short_episodes_from_the_states_before_failures():
    graph = StateGraph(lambda scenes: scenes[:, -1, 0] > 205, TASK)
    states = list_states_before_failures(graph, np.random.default_rng(0))
    games = VectorEnvironment(replace(TASK, art="both", max_steps=300), 20)
    wrapper = StartStateWrapper(games)
    wrapper.reset()
    wrapper.add_states(states)
    expected = set(zip(states["y"], states["velocity"], states["pipe_x"][:, 0], strict=True))
    simulator, start_counts = games.simulator, np.zeros(20, int)
    for _ in range(150):
        result = wrapper.step(simulator.y > 205)
        for index in np.flatnonzero(result.first & (games.episode_steps > 0)):
            assert (
                simulator.y[index],
                simulator.velocity[index],
                simulator.pipe_x[0, index],
            ) in expected
            assert result.observations[index].any()
            start_counts[index] += 1
        assert ((simulator.gap_top >= 80) & (simulator.gap_top <= 170)).all()
    assert np.count_nonzero(start_counts) == 8 and start_counts.max() >= 7
