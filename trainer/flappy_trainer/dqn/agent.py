"""The agent: a `DqnAgent` with a pluggable loss, whose work two threads can share."""

import math
from collections.abc import Callable
from typing import Any, override

import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DqnAgent, DqnLossInfo
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.policies.tf_policy import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep, Transition, from_transition
from tf_agents.utils import common

from flappy_trainer.config.components import AgentConfig
from flappy_trainer.dqn.exploration import ExplorationPolicy
from flappy_trainer.dqn.optimizers import Optimizer
from flappy_trainer.dqn.q_network import QNetwork
from flappy_trainer.dqn.serialization import get_named_weights

_EMA_WARMUP = 19  # The average covers at most about 1/20 of the updates so far.

_LOSSES = {
    "l2": tf.math.squared_difference,
    "l1": lambda td_targets, q_values: tf.abs(td_targets - q_values),
    "huber": common.element_wise_huber_loss,
}


class FlappyAgent(DqnAgent):
    """A `DqnAgent` with four copies of the Q-network.

    - `online_network` is the one that is trained.
    - `target_network` provides the bootstrap values.
    - `actor_network` is the online network as of the last update, for `collect_policy`.
    - `ema_network` is an exponential moving average of the online network, for `policy`.

    `train` takes a `Trajectory` of `n_step + 1` steps or a `Transition`, as the stock agent does.
    With `td_targets` and `synchronize=False` it uses only the online network, so another thread
    can act and compute targets meanwhile.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        create_network: Callable[[str], QNetwork],
        create_optimizer: Callable[[QNetwork], Optimizer],
        create_collect_policy: Callable[[QNetwork], ExplorationPolicy],
        config: AgentConfig,
    ) -> None:
        self.online_network, self.target_network = (
            create_network("online"),
            create_network("target"),
        )
        self.actor_network, self.ema_network = create_network("actor"), create_network("ema")
        self.optimizer = create_optimizer(self.online_network)
        self._exploration_policy = create_collect_policy(self.actor_network)
        self._value_transform, self._config = self.online_network.value_transform, config
        super().__init__(
            time_step_spec,
            action_spec,
            q_network=self.online_network,
            target_q_network=self.target_network,
            optimizer=self.optimizer,
            gamma=config.gamma,
            n_step_update=config.n_step,
            td_errors_loss_fn=_LOSSES.get(config.loss)
            or self._value_transform.compute_cross_entropy,
            train_step_counter=tf.Variable(0, trainable=False, dtype=tf.int64),
            # Training does not need the collect policy's `info`.
            training_data_spec=from_transition(
                time_step_spec, PolicyStep(action_spec), time_step_spec
            ),
        )

    def compute_td_targets(self, transition: Transition) -> tf.Tensor:
        """The Bellman target: reward + gamma * discount * max over a of Q_target(next state, a)."""
        next_step = transition.next_time_step
        next_logits, _ = self.target_network(next_step.observation)
        next_values = self._value_transform(tf.reduce_max(next_logits, axis=1))
        return tf.stop_gradient(next_step.reward + self._gamma * next_step.discount * next_values)

    @override
    def _loss(
        self,
        experience: Any,
        weights: tf.Tensor | None = None,
        training: bool = False,
        td_targets: tf.Tensor | None = None,
    ) -> LossInfo:
        transition = self._as_transition(experience)
        if td_targets is None:
            td_targets = self.compute_td_targets(transition)
        logits, _ = self.online_network(transition.time_step.observation, training=training)
        action_logits = tf.reduce_sum(logits * tf.one_hot(transition.action_step.action, 2), axis=1)
        if weight := self._config.advantage_learning:
            td_targets = self._widen_action_gaps(td_targets, logits, action_logits, weight)

        # The step from one episode's end to the next one's start is not a transition of the game.
        valid = tf.cast(~transition.time_step.is_last(), tf.float32)
        td_losses = valid * self._td_errors_loss_fn(td_targets, action_logits)
        td_errors = valid * (td_targets - self._value_transform(action_logits))
        loss = tf.reduce_mean(td_losses if weights is None else td_losses * weights)
        regularization = self.online_network.model.losses
        return LossInfo(sum(regularization, loss), DqnLossInfo(td_losses, td_errors))

    def _widen_action_gaps(
        self, td_targets: tf.Tensor, logits: tf.Tensor, action_logits: tf.Tensor, weight: float
    ) -> tf.Tensor:
        """Advantage learning (Bellemare et al., 2016), which keeps the greedy policy.

        When decisions are frequent, one action changes little, and its effect on the Q-value would
        otherwise be smaller than the network's error.
        """
        to_value = self._value_transform
        action_gaps = to_value(tf.reduce_max(logits, axis=1)) - to_value(action_logits)
        lowest_return = getattr(to_value, "low", -math.inf)
        return tf.stop_gradient(tf.maximum(td_targets - weight * action_gaps, lowest_return))

    @override
    def _train(
        self,
        experience: Any,
        weights: tf.Tensor | None = None,
        td_targets: tf.Tensor | None = None,
        synchronize: bool = True,
    ) -> LossInfo:
        variables = self.online_network.model.trainable_weights
        with tf.GradientTape() as tape:
            loss_info = self._loss(experience, weights, training=True, td_targets=td_targets)
        gradients = tape.gradient(loss_info.loss, variables, unconnected_gradients="zero")
        self.optimizer.apply_gradients(zip(gradients, variables, strict=True))
        self.train_step_counter.assign_add(1)
        if synchronize:
            self.synchronize_networks()
        return loss_info

    def synchronize_networks(self) -> None:
        """Pass the online weights to the actor, to the average, and periodically to the target."""
        is_target_due = self.train_step_counter % self._config.target_update_period == 0
        update_count = tf.cast(self.train_step_counter, tf.float32)
        decay = tf.minimum(self._config.ema_decay, update_count / (update_count + _EMA_WARMUP))
        networks = (self.online_network, self.target_network, self.actor_network, self.ema_network)
        for online, target, actor, ema in zip(*(n.model.weights for n in networks), strict=True):
            actor.assign(online)
            target.assign(tf.where(is_target_due, online, target))
            if online.dtype.is_floating:
                ema.assign(online + decay * (ema - online))

    def get_named_variables(self) -> dict[str, tf.Variable]:
        """Return everything that a checkpoint must hold."""
        groups = {
            "online": get_named_weights(self.online_network.model),
            "target": get_named_weights(self.target_network.model),
            "ema": get_named_weights(self.ema_network.model),
            "optimizer": self.optimizer.get_named_variables(),
        }
        return {"update_count": self.train_step_counter} | {
            f"{group}/{name}": variable
            for group, variables in groups.items()
            for name, variable in variables.items()
        }

    @override
    def _initialize(self) -> None:
        for network in (self.target_network, self.actor_network, self.ema_network):
            common.soft_variables_update(self.online_network.model.weights, network.model.weights)

    @override
    def _setup_policy(
        self, time_step_spec: TimeStep, action_spec: Any, *_: Any
    ) -> tuple[TFPolicy, TFPolicy]:
        greedy_policy = GreedyPolicy(QPolicy(time_step_spec, action_spec, self.ema_network))
        return greedy_policy, self._exploration_policy
