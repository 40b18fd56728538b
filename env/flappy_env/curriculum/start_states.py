"""Starts some training games shortly before the failures that an enumeration has found."""

from dataclasses import replace
from typing import Any, override

import numpy as np

from flappy_env.curriculum.wrappers import Environment, Wrapper
from flappy_env.evaluation.row_index import RowIndex
from flappy_env.evaluation.scenes import SceneRenderer
from flappy_env.evaluation.state_graph import DEATH, StateGraph
from flappy_env.game.simulator import Seed
from flappy_env.rendering.sprites import find_reference_style
from flappy_env.vector_environment import State, StepResult, concatenate_states, select_games

_FAILURE_COUNT = 48  # branches: the fatal ones, and then those that pass closest to a pipe
_PIPES_BEFORE = 2  # The wrong action is up to this many pipes before the fatal branch.
_GAME_SHARE = 0.4
_EPISODE_STEPS = 14
_MAX_STATES = 8000
_RECENCY_WEIGHT = 2  # of each set of states, relative to the one before


def list_states_before_failures(graph: StateGraph, rng: np.random.Generator) -> State:
    """Return the distinct games on the way to the policy's deaths and near misses."""
    destinations = graph.destinations
    clearances = np.where(destinations == DEATH, -np.inf, graph.clearances).ravel()
    branches = [np.lexsort((rng.random(len(clearances)), clearances))[:_FAILURE_COUNT]]
    for _ in range(_PIPES_BEFORE):
        earlier = np.flatnonzero(np.isin(destinations, branches[-1] // destinations.shape[1]))
        branches.append(rng.permutation(earlier)[:_FAILURE_COUNT])
    state = graph.replay_branches(np.concatenate(branches))
    return select_games(
        state, RowIndex().add(state["observations"].reshape(len(state["y"]), -1))[1]
    )


class StartStateWrapper(Wrapper):
    """After `add_states`, some of the games play only short episodes from those states."""

    def __init__(self, environment: Environment, seed: Seed = 0) -> None:
        super().__init__(environment)
        self._rng = np.random.default_rng(seed).spawn(4)[3]
        self._states: State = {}
        self._weights = np.empty(0)

    def add_states(self, state: State) -> None:
        """`state` is from games of the reference art, and its observations are scenes."""
        task, count = self.unwrapped.task, len(state["y"])
        assert task.max_steps
        first_frame = (task.max_steps - _EPISODE_STEPS) * self.unwrapped.action_repeat
        renderer = SceneRenderer(replace(task, art="reference"))
        state = {
            **state,
            "observations": renderer.render_stacks(state["observations"]),
            "frame": np.full(count, first_frame),  # The episode is then truncated soon.
            "style_index": np.full(count, find_reference_style(task.art)),
            "overlay_seed": np.zeros(count, int),
        }
        weights = np.append(np.full(count, 1 / count), self._weights / _RECENCY_WEIGHT)
        self._weights = weights[:_MAX_STATES]
        states = concatenate_states([state, self._states]) if self._states else state
        self._states = select_games(states, np.arange(len(self._weights)))

    @override
    def step(self, actions: Any) -> StepResult:
        result = self.environment.step(actions)
        indices = np.flatnonzero(result.first[: round(_GAME_SHARE * len(result.first))])
        if self._states and indices.size:
            probabilities = self._weights / self._weights.sum()
            rows = self._rng.choice(len(probabilities), len(indices), p=probabilities)
            self.restore_games(result, indices, select_games(self._states, rows))
            self.unwrapped.simulator.resample_hidden_pipes(indices)
        return result
