"""Chooses actions for stacks of scenes, and evaluates each distinct strip of pixels only once.

A convolution sees a vertical strip of the frames, and a strip shows only some of the objects. A
million states of a game therefore have far fewer distinct strips.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

import numpy as np

from flappy_env.arcade import Task
from flappy_env.evaluation.row_index import RowCache
from flappy_env.evaluation.scenes import PIPE_X, SceneRenderer, find_visible_numbers
from flappy_frames.policy import Policy
from flappy_frames.spec import WIDTH

_ENCODE_BATCH_SIZE, _DECIDE_BATCH_SIZE = 128, 1024
_MAX_CACHED_FRAME_BYTES = 500_000_000
_MIN_PREFERENCE = 1e-4  # Under this, rounding could change the action, so the policy decides.


class StripModel(NamedTuple):
    """`policy` flaps if `decide`, of the sum of each strip's `encode`, is positive."""

    policy: Policy
    strips: Sequence[slice]  # of the columns of a frame
    encode: Callable[[int, np.ndarray], np.ndarray]  # a strip's index and pixels, to features
    decide: Callable[[np.ndarray], np.ndarray]
    thread_count: int = 2


def create_whole_frame_model(policy: Policy, thread_count: int = 1) -> StripModel:
    """Return the trivial split, which any policy has. A remote policy is not thread-safe."""
    return StripModel(
        policy,
        [slice(None)],
        lambda _, stacks: policy.act(stacks) - 0.5,
        lambda sums: sums,
        thread_count,
    )


class ScenePolicy:
    """Gives the actions of `model.policy`."""

    def __init__(self, model: StripModel, task: Task) -> None:
        self._model, self._task = model, task
        self._pool = ThreadPoolExecutor(model.thread_count)
        self._renderer = SceneRenderer(task)
        # There is a cache for each strip and each position of the pipes.
        self._feature_caches = defaultdict[tuple[int, bytes], RowCache](RowCache)
        self._frame_caches = defaultdict[tuple[int, bytes], RowCache](RowCache)
        self._cached_frame_bytes = 0

    def act(self, scene_stacks: np.ndarray) -> np.ndarray:
        """The pipes must have the same x in all of `scene_stacks`."""
        strips = [self._encode_strip(i, scene_stacks) for i in range(len(self._model.strips))]

        def decide(positions: np.ndarray) -> np.ndarray:
            sums, *others = (features[indices[positions]] for features, indices in strips)
            for features in others:
                sums += features
            return self._model.decide(sums)

        preferences = self._map(decide, np.arange(len(scene_stacks)), _DECIDE_BATCH_SIZE)
        actions = (preferences > 0).astype(int)
        for ties in batched(
            np.flatnonzero(abs(preferences) < _MIN_PREFERENCE), _ENCODE_BATCH_SIZE, strict=False
        ):
            stacks = self._renderer.render_stacks(scene_stacks[ties,])
            actions[ties,] = self._model.policy.act(stacks)
        return actions

    def _encode_strip(self, strip: int, scene_stacks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a table of features, and each stack's index in it."""
        size = self._task.observation_spec.size
        left, right = (i * WIDTH / size for i in self._model.strips[strip].indices(size)[:2])
        masks = find_visible_numbers(scene_stacks[0], self._task.rule_sets[0], left, right)

        def compute_features(new: np.ndarray) -> np.ndarray:
            history = zip(scene_stacks[new].swapaxes(0, 1), masks, strict=True)
            frames = [self._render_strip(strip, scenes, mask) for scenes, mask in history]

            def encode(positions: np.ndarray) -> np.ndarray:
                pixels = np.stack([table[indices[positions]] for table, indices in frames], -1)
                return self._model.encode(strip, pixels)

            return self._map(encode, np.arange(len(new)), _ENCODE_BATCH_SIZE)

        cache = self._feature_caches[strip, scene_stacks[0, :, PIPE_X].tobytes()]
        return cache.look_up(scene_stacks[:, masks], compute_features)

    def _render_strip(
        self, strip: int, scenes: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a table of a strip's pixels, and each scene's index in it."""

        def render(new: np.ndarray) -> np.ndarray:
            pixels = self._renderer.render_frames(scenes[new])[..., self._model.strips[strip]]
            self._cached_frame_bytes += pixels.nbytes
            return np.ascontiguousarray(pixels)

        if self._cached_frame_bytes > _MAX_CACHED_FRAME_BYTES:
            self._frame_caches.clear()
            self._cached_frame_bytes = 0
        return self._frame_caches[strip, scenes[0, PIPE_X].tobytes()].look_up(
            scenes[:, mask], render
        )

    def _map(
        self, function: Callable[[np.ndarray], np.ndarray], positions: np.ndarray, batch_size: int
    ) -> np.ndarray:
        batches = np.array_split(positions, math.ceil(len(positions) / batch_size))
        return np.concatenate(list(self._pool.map(function, batches)))
