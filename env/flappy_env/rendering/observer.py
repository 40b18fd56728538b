"""What an environment observes of its games: by default, stacks of frames."""

from typing import Protocol

import numpy as np

from flappy_env.arcade import Task
from flappy_env.game.simulator import Seed, Simulator
from flappy_env.rendering.observation_renderer import ObservationRenderer
from flappy_frames.screenshots import FrameStacker, mark_flaps


class Observer(Protocol):
    def __init__(self, simulator: Simulator, task: Task, seed: Seed) -> None: ...

    def observe(self, first: np.ndarray, flapped: np.ndarray) -> np.ndarray:
        """Return a new observation of each game. `first` is true where an episode has begun."""

    def get_state_views(self) -> dict[str, np.ndarray]:
        """Return writable views with a row for each game, of which one is `observations`."""


class PixelObserver:
    def __init__(self, simulator: Simulator, task: Task, seed: Seed) -> None:
        self._spec = spec = task.observation_spec
        self._renderer = ObservationRenderer(simulator, spec, task.art, seed, task.position_noise)
        self._stacker = FrameStacker(spec, simulator.count)

    def observe(self, first: np.ndarray, flapped: np.ndarray) -> np.ndarray:
        if first.any():
            self._renderer.sample_styles(np.flatnonzero(first))
        frames = self._renderer.render()
        if self._spec.flap_marks:
            mark_flaps(frames, flapped)
        return self._stacker.push(frames, first).copy()

    def get_state_views(self) -> dict[str, np.ndarray]:
        return self._renderer.get_state_views() | {"observations": self._stacker.latest}
