"""Every state that a policy can reach, by breadth-first search.

The only randomness in a game is the height of each gap. A *state* is a game just before a pipe
comes on screen. A *branch* gives that pipe one of its heights, and plays until the next state.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flappy_env.arcade import Task
from flappy_env.evaluation.row_index import RowIndex
from flappy_env.evaluation.scenes import SceneObserver
from flappy_env.game.levels import LevelSampler
from flappy_env.vector_environment import (
    State,
    StepResult,
    VectorEnvironment,
    concatenate_states,
    select_games,
)
from flappy_frames.errors import FlappyError
from flappy_frames.spec import WIDTH

DEATH = -1
MAX_BRANCHES, MAX_GAP_HEIGHTS = 500_000, 32
_RESOLUTION = 1 / 8  # pixels. Sums of multiples of this are exact, and so can repeat.
_OUTCOME = np.dtype([("destination", int), ("pipe_count", int), ("clearance", float)])


class NotEnumerableError(FlappyError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"these games cannot be enumerated, because {cause}: leave out --exact")


class _Step(NamedTuple):
    """One decision in the games of some branches."""

    result: StepResult
    players: np.ndarray  # the indices of the games that had not ended before it
    survivors: np.ndarray


class StateGraph:
    """`destinations`, `pipe_counts` and `clearances` are `[states, gap heights]`, from state 0.

    `select_actions` takes stacks of scenes, in all of which the pipes have the same x. `gap_tops`
    limits the search to games with only those heights.
    """

    def __init__(
        self,
        select_actions: Callable[[np.ndarray], np.ndarray],
        task: Task,
        max_branches: int = MAX_BRANCHES,
        gap_tops: Sequence[int] = (),
    ) -> None:
        self._select_actions, self._gap_tops = (
            select_actions,
            np.array(gap_tops or list_gap_tops(task)),
        )
        self._task = replace(task, levels=LevelSampler(), max_steps=None)
        self._layers: list[State] = []  # the states at each depth of the search
        self._index = RowIndex()
        environment = self._create_environment(1)
        self._add_layer(environment.get_state(np.arange(1)))

        outcomes = []
        for layer in self._layers:  # The list grows until no state is new.
            if len(self._index) * len(self._gap_tops) > max_branches:
                raise NotEnumerableError(f"the policy reaches over {max_branches:,} branches")
            outcomes.append(self._expand_layer(layer))
        records = np.concatenate(outcomes).reshape(len(self._index), -1)
        self.destinations, self.pipe_counts = records["destination"], records["pipe_count"]
        self.clearances = records["clearance"]

    def replay_branches(self, branches: np.ndarray) -> State:
        """Return the game before each decision of `branches`, which are flat indices."""
        states = []
        for layer in self._layers:
            count = len(layer["y"]) * len(self._gap_tops)
            if (selected := branches[(branches >= 0) & (branches < count)]).size:
                environment = self._start_branches(layer, selected)
                states.append(environment.get_state(np.arange(len(selected))))
                steps = self._play(environment)
                states += [environment.get_state(step.survivors) for step in steps][:-1]
            branches = branches - count
        return concatenate_states(states)

    def _expand_layer(self, layer: State) -> np.ndarray:
        """Return a record of the outcome of each branch from `layer`."""
        count = len(layer["y"]) * len(self._gap_tops)
        outcomes = np.full(count, np.array((DEATH, 0, np.inf), _OUTCOME))
        environment = self._start_branches(layer, np.arange(count))
        for step in self._play(environment):
            players, result = step.players, step.result
            outcomes["pipe_count"][players] = result.scores[players]
            np.minimum.at(outcomes["clearance"], players, result.clearances[players])
        if step.survivors.size:
            state = environment.get_state(step.survivors)
            outcomes["destination"][step.survivors] = self._add_layer(state)
        return outcomes

    def _start_branches(self, layer: State, branches: np.ndarray) -> VectorEnvironment:
        environment = self._create_environment(len(branches))
        state_indices, gap_indices = np.divmod(branches, len(self._gap_tops))
        environment.set_state(np.arange(len(branches)), select_games(layer, state_indices))
        pipe = self._find_entering_pipe(layer["pipe_x"][0])
        environment.simulator.gap_top[pipe] = self._gap_tops[gap_indices]
        return environment

    def _play(self, environment: VectorEnvironment) -> Iterator[_Step]:
        """Play until the next pipe is about to enter."""
        simulator = environment.simulator
        survivors = np.arange(simulator.count)
        scenes = environment.get_state(survivors)["observations"]
        while True:
            players, actions = survivors, np.zeros(simulator.count, int)
            actions[players] = self._select_actions(scenes[players])
            result = environment.step(actions)
            scenes, survivors = result.observations, players[~result.terminated[players]]
            yield _Step(result, players, survivors)
            if (
                not survivors.size
                or self._find_entering_pipe(simulator.pipe_x[:, survivors[0]]).any()
            ):
                return

    def _find_entering_pipe(self, pipe_x: np.ndarray) -> np.ndarray:
        return (pipe_x >= WIDTH) & (pipe_x < WIDTH + _get_step_distance(self._task))

    def _add_layer(self, state: State) -> np.ndarray:
        """Return the index of each game's state, and keep the new ones as the next layer."""
        state["gap_top"][state["pipe_x"] >= WIDTH] = 0  # A later branch chooses these.
        flight_length = len(self._task.rule_sets[0].flight)
        np.minimum(state["frames_since_flap"], flight_length, out=state["frames_since_flap"])
        state["score"][:] = state["frame"][:] = 0  # They affect no frame and no collision.
        rows = [array.reshape(len(array), -1) for name, array in state.items() if name != "rules"]
        indices, new = self._index.add(np.hstack(rows, dtype=np.float32))
        if new.size:
            self._layers.append(select_games(state, new))
        return indices

    def _create_environment(self, count: int) -> VectorEnvironment:
        environment = VectorEnvironment(self._task, count, observer_type=SceneObserver)
        environment.reset()
        return environment


def list_gap_tops(task: Task) -> range:
    """Return the possible gap tops, or raise an error if the games cannot be enumerated."""
    rules = task.rule_sets[0]
    gap_tops = range(rules.gap_top_min, rules.gap_top_max + 1, rules.gap_top_step)
    speeds = (rules.pipe_speed, *(rules.flight or (rules.gravity, rules.flap, rules.max_fall)))

    def find_causes() -> Iterator[str]:
        if task.art != "reference":
            yield f"art is {task.art}, and not reference"
        if rules.spacing_jitter:
            yield "spacing_jitter is not 0"
        if len(gap_tops) > MAX_GAP_HEIGHTS:
            yield f"a gap has {len(gap_tops)} possible heights, and the limit is {MAX_GAP_HEIGHTS}"
        if any(speed % _RESOLUTION for speed in speeds):
            yield "a speed in the rules is not a multiple of 1/8 pixel"
        if _get_step_distance(task) > rules.spacing:
            yield "two pipes can enter in one decision"

    if cause := next(find_causes(), None):
        raise NotEnumerableError(cause)
    return gap_tops


def _get_step_distance(task: Task) -> float:
    rules, decision_rate = task.rule_sets[0], task.observation_spec.decisions_per_second
    return rules.pipe_speed * rules.get_frames_per_decision(decision_rate)
