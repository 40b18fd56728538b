"""A *scene* is the few numbers that determine a frame of the reference art.

An enumeration keeps stacks of scenes, `[games, stack, numbers]`, and renders only those it needs.
"""

import math

import numpy as np

from flappy_env.arcade import Task
from flappy_env.game.simulator import Seed, Simulator
from flappy_env.rendering.observation_renderer import ObservationRenderer
from flappy_env.rules import Rules
from flappy_frames.screenshots import mark_flaps
from flappy_frames.spec import WIDTH

BIRD_Y, FLAPPED = 0, 1
PIPE_X, GAP_TOP = slice(2, None, 2), slice(3, None, 2)

_RENDER_BATCH_SIZE = 32


class SceneObserver:
    """An `Observer` whose observations are stacks of scenes."""

    def __init__(self, simulator: Simulator, task: Task, seed: Seed) -> None:
        self._simulator, self._spec = simulator, task.observation_spec
        shape = (simulator.count, self._spec.stack, 2 + 2 * len(simulator.pipe_x))
        self._stacks = np.zeros(shape, np.float32)

    def observe(self, first: np.ndarray, flapped: np.ndarray) -> np.ndarray:
        simulator, stacks = self._simulator, np.roll(self._stacks, -1, axis=1)
        scenes = stacks[:, -1]
        scenes[:, BIRD_Y], scenes[:, FLAPPED] = simulator.y, flapped & self._spec.flap_marks
        scenes[:, PIPE_X] = simulator.pipe_x.T
        is_visible = _overlaps(simulator.pipe_x, simulator.rules["pipe_width"], 0, WIDTH)
        scenes[:, GAP_TOP] = np.where(is_visible, simulator.gap_top, 0).T
        stacks[first] = scenes[first, None]
        self._stacks = stacks
        return stacks.copy()

    def get_state_views(self) -> dict[str, np.ndarray]:
        return {"observations": self._stacks}


class SceneRenderer:
    """Gives the same frames as an environment of `task` does."""

    def __init__(self, task: Task) -> None:
        self._spec = spec = task.observation_spec
        repeat = task.rule_sets[0].get_frames_per_decision(spec.decisions_per_second)
        self._simulator = Simulator(_RENDER_BATCH_SIZE, task.rule_sets, frames_per_decision=repeat)
        self._renderer = ObservationRenderer(self._simulator, spec, task.art)

    def render_frames(self, scenes: np.ndarray) -> np.ndarray:
        batches = np.array_split(scenes, math.ceil(len(scenes) / _RENDER_BATCH_SIZE))
        return np.concatenate([self._render_batch(batch) for batch in batches])

    def render_stacks(self, scene_stacks: np.ndarray) -> np.ndarray:
        frames = self.render_frames(scene_stacks.reshape(-1, scene_stacks.shape[-1]))
        return np.moveaxis(frames.reshape(*scene_stacks.shape[:2], *frames.shape[1:]), 1, -1)

    def _render_batch(self, scenes: np.ndarray) -> np.ndarray:
        simulator, count = self._simulator, len(scenes)
        simulator.y[:count] = scenes[:, BIRD_Y]
        simulator.pipe_x[:, :count] = scenes[:, PIPE_X].T
        simulator.gap_top[:, :count] = scenes[:, GAP_TOP].T
        frames = self._renderer.render()[:count]
        if self._spec.flap_marks:
            mark_flaps(frames, scenes[:, FLAPPED])
        return frames


def find_visible_numbers(
    scene_stack: np.ndarray, rules: Rules, left: float, right: float
) -> np.ndarray:
    """Return a mask of the numbers, but for `PIPE_X`, that affect x from `left` to `right`."""
    mask = np.zeros(scene_stack.shape, bool)
    mask[:, BIRD_Y] = _overlaps(rules.bird_x - 1, rules.bird_width + 2, left, right)
    mask[:, FLAPPED] = True
    mask[:, GAP_TOP] = _overlaps(np.floor(scene_stack[:, PIPE_X]), rules.pipe_width, left, right)
    return mask


def _overlaps(
    x: np.ndarray | float, width: np.ndarray | float, left: float, right: float
) -> np.ndarray:
    return np.logical_and(x < right, x + width > left)
