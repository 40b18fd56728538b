"""Stable-Baselines3's DQN and PPO. Run in an environment of their own: see docs/benchmarks.md."""

import os

import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.peers.common import GAMMA, TASK, Curve, parse_arguments
from flappy_env.gym import FlappyGym

_DQN = {
    "buffer_size": 30_000,
    "learning_starts": 1000,
    "train_freq": 1,
    "target_update_interval": 500,
    "exploration_initial_eps": 0.1,
    "exploration_final_eps": 0.02,
    "exploration_fraction": 2e-5,
}
_PPO = {"n_steps": 32, "batch_size": 64, "ent_coef": 0.01}

# The algorithm, the number of games, and its settings.
CONFIGS = {
    "dqn-a": (DQN, 4, _DQN | {"learning_rate": 1e-4, "n_steps": 3}),
    "dqn-b": (DQN, 8, _DQN | {"learning_rate": 5e-4, "n_steps": 5}),
    "dqn-c": (DQN, 16, _DQN | {"learning_rate": 3e-4, "n_steps": 8, "batch_size": 64}),
    "ppo-a": (
        PPO,
        8,
        _PPO
        | {
            "learning_rate": 2.5e-4,
            "n_steps": 128,
            "batch_size": 256,
            "n_epochs": 4,
            "clip_range": 0.1,
        },
    ),
    "ppo-b": (PPO, 16, _PPO | {"learning_rate": 5e-4, "n_epochs": 2}),
    "ppo-c": (PPO, 16, _PPO | {"learning_rate": 3e-4, "n_epochs": 4}),
}


def main() -> None:
    options = parse_arguments(CONFIGS)
    algorithm, games, settings = CONFIGS[options.config]
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    environment = make_vec_env(lambda: FlappyGym(TASK), games, options.seed)
    model = algorithm(
        "CnnPolicy", environment, gamma=GAMMA, seed=options.seed, **settings | options.parameters
    )
    curve = Curve(options)

    def should_continue(*_: object) -> bool:
        return curve.should_continue(
            lambda observations: model.predict(observations, deterministic=True)[0],
            model.num_timesteps,
        )

    model.learn(10**9, ConvertCallback(should_continue))


if __name__ == "__main__":
    main()
