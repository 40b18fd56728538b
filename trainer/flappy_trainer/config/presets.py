"""Named sets of settings."""

from typing import Any

# Plain DQN: every addition of the default recipe is off.
_NO_ADDITIONS: dict[str, Any] = {
    "drills": False,
    "guided_updates": 0,
    "reward_pipe": 1,
    "tiled_updates": 0,
    "narrow_updates": 0,
    "advantage_scale": 0,
    "precision": "float32",
    "loss": "l2",
    "n_step": 1,
    "store_share": 1,
    "surprise": 0,
    "optimizer": "adam",
    "rate_schedule": "constant",
    "averaging": 0,
    "random_flap": 0.5,
    "doubt": 0,
}

_PUBLISHED = _NO_ADDITIONS | {
    "art": "ours",
    "games": 1,
    "target_period": 100,
    "batch": 32,
    "learning_rate": 1e-6,
}

LARGE_BATCH = {"games": 128, "batch": 128, "replay": 14_000}

# Varied games take longer to learn, and a larger batch costs less for each sample.
_VARIED: dict[str, Any] = {"art": "all", "weight_decay": 0.04, "narrow_updates": 0, **LARGE_BATCH}

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "textbook": _NO_ADDITIONS
    | {
        "minutes": 5,
        "gamma": 0.93,
        "games": 16,
        "batch": 32,
        "replay": 30_000,
        "warmup": 2000,
        "target_period": 25,
        "learning_rate": 7e-4,
        "epsilon_start": 0.05,
        "epsilon_end": 0.001,
    },
    "any-art": _VARIED | {"minutes": 15},
    "general": _VARIED
    | {"minutes": 60, "clone_share": 0.9, "averaging": 0.9997, "tiled_updates": 500_000},
    "paper": _PUBLISHED
    | {
        "rules": {"ceiling": "fatal"},
        "decisions_per_second": 10,
        "pixels": "grey",
        "gamma": 0.9,
        "adam_beta2": 0.95,
        "epsilon_start": 0.6,
        "epsilon_end": 0,
        "epsilon_updates": 600_000,
        "replay": 20_000,
        "warmup": 500,
        "update_period": 5,
        "conv_std": 0.1,
    },
    "tutorial": _PUBLISHED
    | {
        "decisions_per_second": 30,
        "pixels": "binary",
        "reward_alive": 0.1,
        "gamma": 0.99,
        "epsilon_start": 0.1,
        "epsilon_end": 0.0001,
        "epsilon_updates": 2_000_000,
        "replay": 50_000,
        "warmup": 100,
    },
}

# The defaults of a run that starts from trained weights, which shaping and a high rate would erase.
FINE_TUNING: dict[str, Any] = {
    "guided_updates": 0,
    "learning_rate": 1e-3,
    "epsilon_start": 0.1,
    "warmup": 8000,
}
