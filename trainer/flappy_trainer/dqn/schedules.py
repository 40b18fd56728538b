"""The values that change during training. `budget_fraction` is the part of the budget used."""

import math
from typing import NamedTuple

from flappy_trainer.config.components import ScheduleConfig

_WARMUP_UPDATES = 8
_SQRT_DECAY_START = 10_000  # From here, noise at the peak rate would undo what rare deaths teach.
_SHAPING_RATE_BOOST = 5  # Dense rewards give gradients that are clear enough for a higher rate.
_EXTRA_MARGIN = 2  # times the final margin. A wide margin first shows roughly where to fly.
_MAX_BUDGET_DECAY = 0.85  # of the shaping weight, in a budget shorter than `shaping_updates`


class ScheduledValues(NamedTuple):
    learning_rate: float
    epsilon: float
    shaping_weight: float
    safety_margin: float = 0


def compute_scheduled_values(
    config: ScheduleConfig, update_count: int, budget_fraction: float
) -> ScheduledValues:
    budget_fraction = min(budget_fraction, 1)
    shaping_weight = _compute_shaping_weight(config.shaping_updates, update_count, budget_fraction)
    learning_rate = config.learning_rate
    if config.decay_learning_rate:
        learning_rate *= _compute_rate_factor(update_count, budget_fraction, shaping_weight)
    elapsed = update_count / config.epsilon_updates if config.epsilon_updates else budget_fraction
    epsilon = config.epsilon_start + min(elapsed, 1) * (config.epsilon_end - config.epsilon_start)
    safety_margin = config.safety_margin * (1 + _EXTRA_MARGIN * (1 - budget_fraction))
    return ScheduledValues(learning_rate, epsilon, shaping_weight, safety_margin)


def _compute_shaping_weight(decay_updates: int, update_count: int, budget_fraction: float) -> float:
    if update_count >= decay_updates:
        return 0.0
    return 1 - max(update_count / decay_updates, _MAX_BUDGET_DECAY * budget_fraction)


def _compute_rate_factor(update_count: int, budget_fraction: float, shaping_weight: float) -> float:
    warmup = min((update_count + 1) / _WARMUP_UPDATES, 1)
    cosine_decay = 0.51 + 0.49 * math.cos(math.pi * budget_fraction)
    sqrt_decay = 1 / math.sqrt(max(update_count / _SQRT_DECAY_START, 1))
    return warmup * cosine_decay * sqrt_decay * (1 + _SHAPING_RATE_BOOST * shaping_weight)
