import math

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.sequential import Sequential
from tf_agents.policies.policy_saver import PolicySaver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.trajectories import restart
from tf_agents.utils import common

from flappy_dqn import create_agent
from flappy_env.py_environment import FlappyEnvironment
from flappy_trainer.dqn.networks import build_network
from flappy_trainer.dqn.replay import TransitionBatch

BLANK = tf.zeros((2, 84, 84, 4), tf.uint8)


def collect_trajectories(agent):
    """Play with a stock driver, and return every window of steps that `agent.train` takes."""
    environment = TFPyEnvironment(FlappyEnvironment(batch_size=2, seed=0))
    replay = TFUniformReplayBuffer(agent.collect_data_spec, 2, 100)
    DynamicStepDriver(environment, agent.collect_policy, [replay.add_batch], num_steps=70).run()
    return tf.nest.map_structure(
        lambda steps: tf.reshape(
            tf.signal.frame(steps, agent.train_sequence_length, 1, axis=1),
            (-1, agent.train_sequence_length, *steps.shape[2:]),
        ),
        replay.gather_all(),
    )


def set_outputs(network, outputs):
    """With blank frames, the last bias is the output of the model."""
    network.model.get_layer("fc2").bias.assign(outputs)


def compute_cross_entropy(death_probability, logit):
    predicted = 1 / (1 + math.exp(logit + 3))
    return -death_probability * math.log(predicted) - (1 - death_probability) * math.log(
        1 - predicted
    )


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        # The online outputs are 1 and 2. The best target output is -3, whose risk is 0.5.
        ("l2", ((-1.5 - 1) ** 2 + (-1 - 2) ** 2) / 2),
        ("l1", (2.5 + 3) / 2),
        ("huber", (2 + 2.5) / 2),
        ("cross-entropy", (compute_cross_entropy(0.25, 1) + compute_cross_entropy(1, 2)) / 2),
    ],
)
def test_each_loss_matches_a_manual_calculation(loss, expected):
    agent = create_agent(loss=loss, advantage_scale=0, gamma=0.5)
    set_outputs(agent.online_network, [1, 2])
    set_outputs(agent.target_network, [-4, -3])
    actions, rewards, discounts = map(tf.constant, ([0, 1], [0.0, -1], [1.0, 0]))
    transition = TransitionBatch(BLANK, actions, rewards, discounts, BLANK).to_tf_agents()
    assert float(agent.loss(transition).loss) == pytest.approx(expected, rel=1e-5)


def test_advantage_learning_lowers_only_the_target_of_the_worse_action():
    agent = create_agent(loss="l2", advantage_scale=0, advantage_learning=0.25)
    set_outputs(agent.online_network, [1, 3])
    actions, zeros = tf.constant([0, 1]), tf.zeros(2)
    transition = TransitionBatch(BLANK, actions, zeros, zeros, BLANK).to_tf_agents()
    assert agent.loss(transition).extra.td_error.numpy() == pytest.approx([-0.25 * 2 - 1, -3])


def test_advantage_learning_keeps_a_target_within_the_range_of_returns():
    agent = create_agent(advantage_scale=0, advantage_learning=0.9)
    set_outputs(agent.online_network, [-3, 5])
    actions, deaths, zeros = tf.constant([0, 0]), -tf.ones(2), tf.zeros(2)
    transition = TransitionBatch(BLANK, actions, deaths, zeros, BLANK).to_tf_agents()
    assert float(agent.loss(transition).loss) == pytest.approx(compute_cross_entropy(1, -3))


@pytest.mark.parametrize(
    ("loss", "stock_loss", "n_step"),
    [("l2", common.element_wise_squared_loss, 1), ("huber", common.element_wise_huber_loss, 3)],
)
def test_without_additions_the_loss_and_gradients_equal_the_stock_agent(loss, stock_loss, n_step):
    agent = create_agent(preset="textbook", loss=loss, n_step=n_step, gamma=0.9, epsilon_start=0)
    for weight in agent.target_network.model.weights:
        weight.assign(1.3 * weight + 0.01)
    networks = []
    for source in (agent.online_network, agent.target_network):
        model = build_network()
        model.set_weights(source.model.get_weights())
        networks.append(Sequential([model]))
    stock = DqnAgent(
        agent.time_step_spec,
        agent.action_spec,
        networks[0],
        keras.optimizers.legacy.Adam(),
        target_q_network=networks[1],
        n_step_update=n_step,
        td_errors_loss_fn=stock_loss,
        gamma=0.9,
    )
    batch = collect_trajectories(agent)._replace(policy_info=())
    assert batch.is_boundary().numpy().any() and batch.reward.numpy().any()
    weights = tf.linspace(0.5, 2.0, len(batch.reward))

    with tf.GradientTape(persistent=True) as tape:
        actual = agent.loss(batch, weights).loss
        expected = stock.loss(batch, weights, td_errors_loss_fn=stock_loss, gamma=0.9).loss
    assert float(actual) == pytest.approx(float(expected), rel=1e-5)
    for gradient, stock_gradient in zip(
        tape.gradient(actual, agent.online_network.trainable_weights),
        tape.gradient(expected, networks[0].trainable_weights),
        strict=True,
    ):
        assert np.abs(stock_gradient).max() > 0
        np.testing.assert_allclose(
            gradient, stock_gradient, atol=1e-4 * np.abs(stock_gradient).max()
        )


def test_the_default_agent_trains_from_a_stock_driver_and_its_policy_is_saved(tmp_path):
    agent = create_agent()
    agent.initialize()
    batch, train = collect_trajectories(agent), common.function(agent.train)
    losses = [float(train(batch).loss) for _ in range(20)]
    assert losses[-1] < losses[0] and int(agent.train_step_counter) == 20

    PolicySaver(agent.policy).save(str(tmp_path))
    time_step = restart(batch.observation[:, 0], len(batch.reward))
    saved = tf.saved_model.load(str(tmp_path))
    np.testing.assert_equal(
        saved.action(time_step).action.numpy(), agent.policy.action(time_step).action.numpy()
    )
    environment = TFPyEnvironment(FlappyEnvironment(batch_size=2))
    final_step, _ = DynamicStepDriver(environment, agent.policy, num_steps=4).run()
    assert final_step.is_mid().numpy().all()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"target_period": 2}, [0, 2, 2]), ({"target_network": False}, [1, 2, 3])],
)
def test_the_target_network_is_copied_periodically(settings, expected):
    agent, targets = create_agent(**settings), []
    for update_count in (1, 2, 3):
        agent.train_step_counter.assign(update_count)
        set_outputs(agent.online_network, [update_count, 0])
        agent.synchronize_networks()
        targets.append(float(agent.target_network.model.weights[-1][0]))
        assert float(agent.actor_network.model.weights[-1][0]) == update_count
    assert targets == expected


@pytest.mark.parametrize(("update_count", "expected"), [(1, 0.95), (19, 0.5), (1000, 0.1)])
def test_the_moving_average_is_shorter_at_first(update_count, expected):
    agent = create_agent(averaging=0.9)
    agent.train_step_counter.assign(update_count)
    set_outputs(agent.online_network, [1, 0])
    agent.synchronize_networks()
    assert float(agent.ema_network.model.weights[-1][0]) == pytest.approx(expected)
