"""Measurements of what a policy has learned, which `figures` draws."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
import tf_keras as keras

from flappy_env.curriculum.sampler import HARD_LEVELS
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.evaluation.rollout import (
    ActionCache,
    SeedStream,
    create_evaluation_task,
    run_episodes,
)
from flappy_env.game.levels import LevelSampler
from flappy_env.game.simulator import Simulator
from flappy_env.rendering.observation_renderer import ObservationRenderer
from flappy_env.vector_environment import VectorEnvironment
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_trainer.config.components import resolve_head_config
from flappy_trainer.dqn.narrowing import remove_spare_filters
from flappy_trainer.dqn.q_network import create_head
from flappy_trainer.dqn.serialization import restore_model
from flappy_trainer.policies import TrainedPolicy

# Each is played only if the earlier ones gave too few deaths to show.
_LEVELS = {
    "plain games": LevelSampler(),
    "hard games": HARD_LEVELS,
    "hard games with gaps up to 40 pixels out of range": replace(HARD_LEVELS, gap_jitter=40),
}
_MIN_DEATHS = 10
_ENVIRONMENT_COUNT, _STEP_COUNT = 64, 450
_MAX_REPLAYS = 8


@dataclass(frozen=True)
class Episode:
    """One game, with a row for each decision."""

    observations: np.ndarray
    actions: np.ndarray
    q_values: np.ndarray
    bird_y: np.ndarray
    pipe_x: np.ndarray  # of the next pipe
    gap_top: np.ndarray


@dataclass(frozen=True)
class Death:
    cause: str
    pipe_overlap: float  # pixels by which the bird's front was past the front of the next pipe
    bird_y: float  # of the bird's centre
    gap_top: float
    frames: np.ndarray | None  # of the last second, for the first few deaths
    actions: np.ndarray | None  # the action that followed each of those frames


@dataclass(frozen=True)
class DecisionMap:
    pipe_xs: np.ndarray
    bird_ys: np.ndarray
    gap_top: float
    actions: np.ndarray  # [y, x]


class Probes:
    def __init__(self, policy: TrainedPolicy) -> None:
        self.rules, self.spec = policy.settings.rules, policy.description.observation_spec
        self._policy, self._task = policy, create_evaluation_task(policy.description)
        self._model = restore_model(remove_spare_filters(policy.network))
        self._dueling_head, _ = create_head(resolve_head_config(policy.settings))

    def record_episode(self, seconds: int = 10) -> Episode:
        environment = VectorEnvironment(self._task, 1, SeedStream.REPORTING)
        result, simulator = environment.reset(), environment.simulator
        rows: list[tuple[np.ndarray, ...]] = []
        while len(rows) < seconds * self.spec.decisions_per_second and not result.terminated[0]:
            actions, q_values = self._policy.predict(result.observations)
            pipe = (simulator.find_next_pipe()[0], 0)
            position = (simulator.y[0], simulator.pipe_x[pipe], simulator.gap_top[pipe])
            rows.append((result.observations[0], actions[0], q_values[0], *position))
            result = environment.step(actions)
        return Episode(*map(np.array, zip(*rows, strict=True)))

    def compute_activations(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        """Return the positive outputs of up to three convolutions."""
        convolutions = [x for x in self._model.layers if isinstance(x, keras.layers.Conv2D)][:3]
        if not convolutions:
            return {}
        model = keras.Model(self._model.inputs, {x.name: x.output for x in convolutions})
        outputs = model(observations.astype(np.float32))
        return {name: np.maximum(maps, 0) for name, maps in outputs.items()}

    def compute_saliency(self, observations: np.ndarray) -> np.ndarray:
        """Return gradient times input, for the difference between the two actions' logits."""
        frames = tf.constant(observations, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(frames)
            logits = self._dueling_head(self._model(frames))
            preference = logits[:, 1] - logits[:, 0]
        return np.abs(tape.gradient(preference, frames) * frames).sum(axis=-1)

    def compute_decision_map(self, velocity: float) -> DecisionMap:
        """The bird has been in free fall up to `velocity`, and every gap is at a medium height."""
        rules, spec = self.rules, self.spec
        xs = np.arange(rules.bird_x - rules.pipe_width, WIDTH, 8.0)
        ys = np.arange(0, HEIGHT - rules.bird_height, 6.0)
        gap_top = (rules.gap_top_min + rules.gap_top_max) // 2
        simulator = Simulator(xs.size * ys.size, (rules,))
        renderer = ObservationRenderer(simulator, spec, self._task.art)
        x, y = (grid.ravel() for grid in np.meshgrid(xs, ys))
        simulator.gap_top[:] = gap_top
        pipe_offsets = rules.spacing * np.arange(len(simulator.pipe_x))[:, None]
        frames = []
        for age in reversed(range(spec.stack)):
            frames_ago = age * rules.get_frames_per_decision(spec.decisions_per_second)
            simulator.y = y - sum(velocity - rules.gravity * frame for frame in range(frames_ago))
            simulator.pipe_x[:] = x + rules.pipe_speed * frames_ago + pipe_offsets
            frames.append(renderer.render())
        actions = self._policy.act(np.stack(frames, axis=-1))
        return DecisionMap(xs, ys, gap_top, actions.reshape(ys.size, xs.size))

    def collect_deaths(self) -> tuple[dict[str, EvaluationResult], list[Death]]:
        deaths: list[Death] = []
        results: dict[str, EvaluationResult] = {}
        for name, levels in _LEVELS.items():
            if len(deaths) < _MIN_DEATHS:
                results[name] = self._play(levels, deaths)
        return results, deaths

    def _play(self, levels: LevelSampler, deaths: list[Death]) -> EvaluationResult:
        task = replace(self._task, levels=levels)
        environment = VectorEnvironment(task, _ENVIRONMENT_COUNT, SeedStream.REPORTING)
        simulator, rules, cache = environment.simulator, self.rules, ActionCache(self._policy)
        history: deque[tuple[np.ndarray, np.ndarray]] = deque(
            maxlen=self.spec.decisions_per_second + 1
        )

        def select_actions(observations: np.ndarray) -> np.ndarray:
            actions = cache.act(observations) * simulator.alive
            history.append((observations[..., -1], actions))
            for index in np.flatnonzero(~simulator.alive).tolist():
                pipe = (simulator.find_next_pipe()[index], index)
                recent = list(history)[-1 - environment.episode_steps[index] :]
                frames, recent_actions = (
                    np.array([row[index] for row in column]) if len(deaths) < _MAX_REPLAYS else None
                    for column in zip(*recent, strict=True)
                )
                death = Death(
                    cause=_find_cause(simulator, index),
                    pipe_overlap=rules.bird_x + rules.bird_width - simulator.pipe_x[pipe],
                    bird_y=simulator.y[index] + rules.bird_height / 2,
                    gap_top=simulator.gap_top[pipe],
                    frames=frames,
                    actions=recent_actions,
                )
                deaths.append(death)
            return actions

        return run_episodes(select_actions, environment, _STEP_COUNT)


def _find_cause(simulator: Simulator, index: int) -> str:
    rules, y = simulator.rules[index], simulator.y[index]
    if y + rules["bird_height"] >= HEIGHT:
        return "ground"
    if y <= rules["fatal_y"]:
        return "ceiling"
    return "lower pipe" if simulator.compute_gap_offset()[index] > 0 else "upper pipe"
