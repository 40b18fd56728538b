"""The loop of TF-Agents' DQN tutorial, with the layer table: a stock agent, driver and dataset.

The tutorial's Reverb server needs an older TensorFlow, so this has `TFUniformReplayBuffer`.
"""

import flappy_trainer.dqn  # noqa: F401  (sets the same TensorFlow switches that we train with)

# isort: split
import tensorflow as tf
import tf_keras as keras
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.networks.sequential import Sequential
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common

from benchmarks.peers.common import TASK, Curve, parse_arguments
from flappy_env.py_environment import FlappyEnvironment
from flappy_trainer.dqn.networks import build_network

CONFIGS = {
    "tf-agents": {
        "games": 32,
        "batch": 64,
        "learning_rate": 1e-3,
        "n_step": 3,
        "epsilon": 0.03,
        "target_period": 15,
        "gamma": 0.94,
    }
}


def main() -> None:
    options = parse_arguments(CONFIGS)
    parameters = CONFIGS[options.config] | options.parameters
    games, n_step = parameters["games"], parameters["n_step"]
    keras.utils.set_random_seed(options.seed)
    environment = TFPyEnvironment(FlappyEnvironment(TASK, games, options.seed))
    network = Sequential(keras.models.clone_model(build_network()).layers)
    agent = DqnAgent(
        environment.time_step_spec(),
        environment.action_spec(),
        network,
        keras.optimizers.legacy.Adam(parameters["learning_rate"]),
        epsilon_greedy=parameters["epsilon"],
        n_step_update=n_step,
        target_update_period=parameters["target_period"],
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=parameters["gamma"],
    )
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, games, 30_000 // games)
    collect = common.function(
        DynamicStepDriver(environment, agent.collect_policy, [replay.add_batch]).run
    )
    for _ in range(512 // games):
        collect()
    batches = iter(replay.as_dataset(parameters["batch"], n_step + 1).prefetch(3))
    train = common.function(agent.train)
    greedy = tf.function(lambda stacks: tf.argmax(network(stacks)[0], 1))

    curve, frames = Curve(options), 512
    train(next(batches)[0])
    while curve.should_continue(lambda stacks: greedy(stacks).numpy(), frames):
        collect()
        train(next(batches)[0])
        frames += games


if __name__ == "__main__":
    main()
