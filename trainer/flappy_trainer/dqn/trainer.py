"""The DQN algorithm: act, store, sample, update."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tf_agents.specs import tensor_spec

from flappy_env.arcade import Task
from flappy_env.curriculum.start_states import StartStateWrapper
from flappy_env.curriculum.wrappers import (
    Environment,
    RewardShapingWrapper,
    RewindWrapper,
    SoftCollisionWrapper,
)
from flappy_env.evaluation.rollout import SeedStream
from flappy_env.py_environment import FlappyEnvironment
from flappy_env.vector_environment import State, VectorEnvironment
from flappy_trainer.config.components import EnvironmentConfig, TrainerConfig
from flappy_trainer.dqn.actor import Actor
from flappy_trainer.dqn.agent import FlappyAgent
from flappy_trainer.dqn.exploration import ExplorationPolicy
from flappy_trainer.dqn.learner import Learner
from flappy_trainer.dqn.narrowing import crop_arrays, embed_arrays, remove_spare_filters
from flappy_trainer.dqn.optimizers import Optimizer
from flappy_trainer.dqn.q_network import QNetwork, select_tile_size
from flappy_trainer.dqn.replay import NStepAccumulator, ReplayBuffer
from flappy_trainer.dqn.schedules import ScheduledValues, compute_scheduled_values
from flappy_trainer.dqn.serialization import assign_variables, get_named_weights, read_variables
from flappy_trainer.storage.checkpoint import StoredNetwork, Tensors


class UpdateMetrics(NamedTuple):
    loss: float
    mean_td_target: float
    learning_rate: float
    epsilon: float


class DqnTrainer:
    """Trains `network`. `state`, from `get_state`, resumes training; the replay buffer refills."""

    def __init__(
        self,
        config: TrainerConfig,
        network: StoredNetwork,
        state: Tensors | None = None,
    ) -> None:
        update_count = int(state["update_count"]) if state else 0
        self._config = config
        self._schedule = compute_scheduled_values(config.schedule, update_count, 0)
        self._full_weights = network.weights
        if update_count < config.network.narrow_updates:
            network = remove_spare_filters(network)
        self._is_narrow = network.weights is not self._full_weights
        self.tile_size = select_tile_size(network, config.network, update_count)
        environment = create_environment(
            replace(
                config.environment, task=downscale_task(config.environment.task, self.tile_size)
            ),
            [SeedStream.TRAINING, config.seed, update_count],
            lambda: self._schedule,
        )
        self.agent = create_agent(environment, config, network, self.tile_size)
        if state:
            variables = self.agent.get_named_variables()
            assign_variables(variables, crop_arrays(state, variables) if self._is_narrow else state)

        rng = np.random.default_rng([SeedStream.EXPLORATION, config.seed, update_count])
        actor_seed, replay_seed, learner_seed = rng.integers(2**31, size=3).tolist()
        n_step = config.agent.n_step
        accumulator = NStepAccumulator(n_step, config.agent.gamma, config.replay, rng)
        self.actor = Actor(environment, self.agent.collect_policy, accumulator, n_step, actor_seed)
        self.learner = Learner(self.agent, config.replay.batch_size, learner_seed)

        create_replay = partial(
            ReplayBuffer,
            environment.observation_spec(),
            config=config.replay,
            compute_td_targets=self.agent.compute_td_targets,
            seed=replay_seed,
        )
        self.replay = self._shaping_replay = create_replay(config.replay.capacity)
        if self._schedule.shaping_weight:  # Shaped rewards must not stay in the main buffer.
            self._shaping_replay = create_replay(config.replay.shaping_capacity)
        self._sample: Any = None

    def run_iteration(self, budget_fraction: float) -> UpdateMetrics | None:
        """Run one update on the previous sample, while collecting steps and the next sample.

        Returns None during the warm-up, when there is no sample yet.
        """
        config, learner, sample = self._config, self.learner, self._sample
        schedule = compute_scheduled_values(config.schedule, learner.update_count, budget_fraction)
        self._schedule = schedule
        replay = self._shaping_replay if schedule.shaping_weight else self.replay

        with (
            learner.update_concurrently(schedule.learning_rate, *sample)
            if sample
            else nullcontext()
        ):
            for _ in range(config.replay.steps_per_update):
                if transitions := self.actor.collect(schedule):
                    replay.add(transitions)
            if (
                not replay.is_empty
                and self.actor.transition_count >= config.replay.warmup_transitions
            ):
                self._sample = replay.sample()

        if sample is None:
            return None
        return UpdateMetrics(
            learner.loss, learner.mean_td_target, schedule.learning_rate, schedule.epsilon
        )

    @property
    def needs_rebuild(self) -> bool:
        """Whether a new trainer, with full-size frames or all filters, must continue from here."""
        config, update_count = self._config.network, self.learner.update_count
        return (self.tile_size > 1 and update_count >= config.tiled_updates) or (
            self._is_narrow and update_count >= config.narrow_updates
        )

    def add_start_states(self, state: State) -> None:
        """Start some training games from these states. It needs the curriculum."""
        games = self.actor.environment.wrapped_games
        assert isinstance(games, StartStateWrapper)
        games.add_states(state)

    def get_state(self) -> Tensors:
        """Spare filters have their initial weights in each network, and 0 in the optimiser."""
        state = read_variables(self.agent.get_named_variables())
        if not self._is_narrow:
            return state
        full_state = dict(state)
        for name, weight in self._full_weights.items():
            for key in (key for key in state if key.endswith(f"/{name}")):
                full_state[key] = np.zeros_like(weight) if key.startswith("optimizer/") else weight
        return embed_arrays(state, full_state)

    def get_policy_weights(self) -> Tensors:
        weights = read_variables(get_named_weights(self.agent.ema_network.model))
        return embed_arrays(weights, self._full_weights)


def downscale_task(task: Task, tile_size: int) -> Task:
    """Return the same games with one pixel for each tile, which is all that a tiled layer uses."""
    spec = task.observation_spec
    return replace(task, observation_spec=replace(spec, size=spec.size // tile_size))


def create_environment(
    config: EnvironmentConfig, seed: list[int], get_schedule: Callable[[], ScheduledValues]
) -> FlappyEnvironment:
    def wrap(games: VectorEnvironment) -> Environment:
        shaped: Environment = RewardShapingWrapper(
            games,
            config.clearance_penalty,
            lambda: get_schedule().shaping_weight,
            config.flap_penalty,
            config.double_flap_penalty,
        )
        if config.soft_collisions:
            shaped = SoftCollisionWrapper(shaped, lambda: get_schedule().safety_margin)
        if config.rewind_probability:
            return StartStateWrapper(RewindWrapper(shaped, config.rewind_probability, seed), seed)
        return shaped

    return FlappyEnvironment(config.task, config.environment_count, seed, wrap)


def create_agent(
    environment: Any, config: TrainerConfig, network: StoredNetwork, tile_size: int
) -> FlappyAgent:
    """Return an agent with the specs of `environment` and the initial weights of `network`."""
    time_step_spec = tensor_spec.from_spec(environment.time_step_spec())
    action_spec = tensor_spec.from_spec(environment.action_spec())

    def create_optimizer(online: QNetwork) -> Optimizer:
        trainable_ids = set(map(id, online.model.trainable_weights))
        variables = get_named_weights(online.model)
        trainable = {name: v for name, v in variables.items() if id(v) in trainable_ids}
        return Optimizer(trainable, config.optimizer, config.schedule.learning_rate)

    return FlappyAgent(
        time_step_spec,
        action_spec,
        partial(QNetwork, network, config.network, time_step_spec.observation, tile_size),
        create_optimizer,
        partial(
            ExplorationPolicy,
            time_step_spec,
            action_spec,
            config=config.exploration,
            epsilon=config.schedule.epsilon_start,
        ),
        config.agent,
    )
