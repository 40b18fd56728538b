"""The game as a TF-Agents `PyEnvironment`."""

import flappy_env.legacy_keras  # noqa: F401

# isort: split
from collections.abc import Callable
from typing import Any, override

import numpy as np
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import StepType, TimeStep

from flappy_env.arcade import Task
from flappy_env.curriculum.wrappers import Environment
from flappy_env.game.simulator import Seed
from flappy_env.vector_environment import StepResult, VectorEnvironment


class FlappyEnvironment(PyEnvironment):
    """One game or, given `batch_size`, that many. It needs no display and no sound card.

    Observation: uint8 `[size, size, stack]`, as the task's `observation_spec` states.
    Action: 0 does nothing and 1 flaps. Any other value raises `InvalidActionError`.
    Reward: the task's `Rewards`, by default -1 for a death and 0 otherwise. With
        `Task(rewards=SCORE_REWARDS)`, an episode's return is its score.
    Ending: a death is a LAST step with discount 0, and reaching the task's `max_steps` is a LAST
        step with discount 1. The step after a LAST starts a new episode, in each game separately.
    Info: `score`, the number of pipes passed in the episode.

    Without a `seed`, every environment plays different games. `wrap` adds wrappers to the games.
    """

    def __init__(
        self,
        task: Task = Task(),
        batch_size: int | None = None,
        seed: Seed = None,
        wrap: Callable[[VectorEnvironment], Environment] = lambda environment: environment,
    ) -> None:
        super().__init__()
        self.task, self._batch_size, self._wrap = task, batch_size, wrap
        self.seed(seed)

    @property
    @override
    def batched(self) -> bool:
        return self._batch_size is not None

    @property
    @override
    def batch_size(self) -> int | None:
        return self._batch_size

    @override
    def observation_spec(self) -> BoundedArraySpec:
        # TF-Agents adds 1 to a scalar maximum, which overflows a uint8.
        return BoundedArraySpec(self.task.observation_spec.shape, np.uint8, [0], [255], "frames")

    @override
    def action_spec(self) -> BoundedArraySpec:
        return BoundedArraySpec((), np.int32, 0, 1, "action")

    @override
    def seed(self, seed: Seed) -> None:
        """Replace the games with those of `seed`. The next `reset` or `step` starts them."""
        self._games = VectorEnvironment(self.task, self._batch_size or 1, seed)
        self.wrapped_games = self._wrap(self._games)
        self._renderer: Any = None
        self._current_time_step = None

    @override
    def get_info(self) -> dict[str, np.ndarray]:
        return {"score": self._unbatch(self._games.simulator.score.copy())}

    @override
    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Return the screen as uint8 RGB `[512, 288, 3]`, with a batch dimension if batched."""
        from flappy_env.rendering.pygame_renderer import PygameRenderer

        if mode != "rgb_array":
            raise ValueError(f"mode must be 'rgb_array', not {mode!r}")
        self._renderer = self._renderer or PygameRenderer(self._games.simulator)
        screens = [self._renderer.render_array(index) for index in range(self._batch_size or 1)]
        return self._unbatch(np.stack(screens))

    @override
    def _reset(self) -> TimeStep:
        return self._to_time_step(self.wrapped_games.reset())

    @override
    def _step(self, action: np.ndarray) -> TimeStep:
        return self._to_time_step(self.wrapped_games.step(action))

    def _to_time_step(self, result: StepResult) -> TimeStep:
        step_type = np.where(result.first, StepType.FIRST, StepType.MID)
        step_type[result.terminated | result.truncated] = StepType.LAST
        arrays = (step_type, result.rewards, result.discounts, result.observations)
        return TimeStep(*map(self._unbatch, arrays))

    def _unbatch(self, array: np.ndarray) -> np.ndarray:
        return array if self.batched else array[0, ...]
