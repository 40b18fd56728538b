"""The games as a reinforcement learning problem: action repeat, delay, rewards, frame stacks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from flappy_env.arcade import Task
from flappy_env.game.simulator import Seed, Simulator
from flappy_env.rendering.observer import Observer, PixelObserver
from flappy_frames.errors import FlappyError

type State = Mapping[str, np.ndarray]


def select_games(state: State, indices: np.ndarray) -> State:
    return {name: array[indices] for name, array in state.items()}


def concatenate_states(states: Sequence[State]) -> State:
    return {name: np.concatenate([state[name] for state in states]) for name in states[0]}


class InvalidActionError(FlappyError, ValueError):
    """An action is outside the action spec."""


class StepResult(NamedTuple):
    """Each array has one row for each game, and belongs to the caller."""

    observations: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray  # 0 after a death, else 1
    first: np.ndarray  # whether this is an episode's first observation
    terminated: np.ndarray  # whether the bird died
    truncated: np.ndarray  # whether the episode reached the task's `max_steps`
    scores: np.ndarray  # pipes passed in this episode
    clearances: np.ndarray  # the smallest distance to a gap's edge in this step, in pixels


class VectorEnvironment:
    """Steps `count` games by one decision at a time.

    A game that has ended is reset by the next step, which ignores its action. A flap is applied
    once, `delay_frames` after the frame on which it was chosen.
    """

    def __init__(
        self,
        task: Task = Task(),
        count: int = 1,
        seed: Seed = 0,
        observer_type: type[Observer] = PixelObserver,
    ) -> None:
        spec = task.observation_spec
        self.task = task
        self.action_repeat = task.rule_sets[0].get_frames_per_decision(spec.decisions_per_second)
        self.simulator = Simulator(count, task.rule_sets, seed, task.levels, self.action_repeat)
        self._observer = observer_type(self.simulator, task, seed)
        self._pending_flaps = np.zeros((self.action_repeat + spec.delay_frames + 1, count), bool)
        self._rng = np.random.default_rng(seed).spawn(3)[2]
        self._ended = np.ones(count, bool)

    @property
    def episode_steps(self) -> np.ndarray:
        """The number of decisions in each game's current episode."""
        return self.simulator.frame // self.action_repeat

    def reset(self) -> StepResult:
        count = self.simulator.count
        return self._finish_step(
            np.ones(count, bool), np.zeros(count), np.full(count, np.inf), False
        )

    def step(self, actions: Any) -> StepResult:
        simulator, rewards, repeat = self.simulator, self.task.rewards, self.action_repeat
        flapped = self._check_actions(actions) == 1
        self._schedule_flaps(np.flatnonzero(flapped))
        previous_scores = simulator.score.copy()
        clearances = np.full(simulator.count, np.inf)
        for flaps in self._pending_flaps[:repeat]:
            simulator.step(flaps)
            clearances = np.minimum(clearances, simulator.clearance)
        self._pending_flaps[:-repeat] = self._pending_flaps[repeat:]
        self._pending_flaps[-repeat:] = False

        earned = rewards.alive + rewards.pipe * (simulator.score - previous_scores)
        if rewards.centre:
            closeness = 1 - abs(simulator.compute_gap_offset()) / (simulator.rules["gap"] / 2)
            earned = earned + rewards.centre * np.maximum(closeness, 0)
        earned = np.where(simulator.alive, earned, rewards.death)
        return self._finish_step(self._ended, np.where(self._ended, 0, earned), clearances, flapped)

    def get_state(self, indices: np.ndarray) -> State:
        """Return a copy of the state of the games at `indices`, without the random generators."""
        return {name: view[indices] for name, view in self._get_state_views().items()}

    def set_state(self, indices: np.ndarray, state: State) -> None:
        for name, view in self._get_state_views().items():
            view[indices] = state[name]

    def _get_state_views(self) -> dict[str, np.ndarray]:
        return {
            **self.simulator.get_state_views(),
            **self._observer.get_state_views(),
            "pending_flaps": self._pending_flaps.T,
            "ended": self._ended,
        }

    def _schedule_flaps(self, indices: np.ndarray) -> None:
        is_late = self._rng.random(len(indices)) < self.task.delay_jitter
        self._pending_flaps[self.task.observation_spec.delay_frames + is_late, indices] = True
        if noise := self.task.position_noise:
            self.simulator.y[indices] += self._rng.uniform(-noise, noise, len(indices))

    def _check_actions(self, actions: Any) -> np.ndarray:
        array = np.ravel(actions)
        if array.size != self.simulator.count:
            raise InvalidActionError(
                f"expected {self.simulator.count} actions, one for each game; got {array.size}"
            )
        invalid = array[(array != 0) & (array != 1)]
        if invalid.size:
            raise InvalidActionError(f"an action must be 0 or 1, not {invalid.tolist()[0]!r}")
        return array

    def _finish_step(
        self,
        first: np.ndarray,
        rewards: np.ndarray,
        clearances: np.ndarray,
        flapped: np.ndarray | bool,
    ) -> StepResult:
        """Reset the games where `first` is true, and observe every game."""
        simulator, indices = self.simulator, np.flatnonzero(first)
        if indices.size:
            simulator.reset(indices)
            self._pending_flaps[:, indices] = False
        observations = self._observer.observe(first, flapped & ~first)
        terminated = ~simulator.alive
        truncated = simulator.alive & (self.episode_steps >= (self.task.max_steps or np.inf))
        self._ended = terminated | truncated
        return StepResult(
            observations=observations,
            rewards=rewards.astype(np.float32),
            discounts=simulator.alive.astype(np.float32),
            first=first,
            terminated=terminated,
            truncated=truncated,
            scores=simulator.score.copy(),
            clearances=clearances,
        )
