"""A level sampler that makes rare, difficult situations frequent."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from flappy_env.game.levels import InitialState, LevelSampler, quantize_gap_top
from flappy_frames.spec import HEIGHT, WIDTH

_HIGH_RANGE = 0.36  # the fraction of the gap heights, from the top, that count as high
_LOW_RANGE = 0.3  # the same from the bottom


@dataclass(frozen=True)
class CurriculumSampler(LevelSampler):
    """Every field but `gap_jitter` is a probability."""

    near_pipe_start: float = 0  # of a game that starts in flight, shortly before a gap
    random_start: float = 0  # of a game that starts at any height, on an empty screen
    extreme_gap: float = 0  # of a gap near the highest or the lowest position
    opposite_gap: float = 0  # of a gap near the end of the range furthest from the previous gap
    high_gap: float = 0  # of a high gap
    low_after_high_gap: float = 0  # of a low gap, mostly the lowest, after a high one
    gap_jitter: int = 0  # pixels by which a gap may be offset from the rules' heights
    aligned_game: float = 0  # of a game with no jitter, and pipes where the plain game has them

    @override
    def sample_initial_state(
        self, rules: np.ndarray, frames_per_decision: int, rng: np.random.Generator
    ) -> InitialState:
        aligned = rng.random(len(rules)) < self.aligned_game
        gap_jitter = self.gap_jitter * ~aligned
        kind, x_fraction, y_fraction, velocity_fraction = rng.random((4, len(rules)))
        top = self.sample_gap_top(rules, rng.uniform(0, HEIGHT - rules["gap"]), gap_jitter, rng)
        near_pipe = kind < self.near_pipe_start
        randomized = near_pipe | (kind >= 1 - self.random_start)

        # The further away the pipe is, the further from its gap the bird may start.
        distance = np.floor(4 + 150 * x_fraction)
        slack = rules["gap"] - rules["bird_height"]
        near_y = top + slack / 2 + (2 * y_fraction - 1) * (slack / 4 + distance / 2)
        y = np.where(near_pipe, near_y, y_fraction * HEIGHT)
        y = np.floor(np.clip(y, 20, HEIGHT - rules["bird_height"] - 20))
        x = np.where(near_pipe, rules["bird_x"] + rules["bird_width"], WIDTH) + distance
        stride = frames_per_decision * rules["pipe_speed"]
        x = np.where(aligned, x + (WIDTH - x) % stride, x)
        frames_to_max_fall = (rules["max_fall"] - rules["flap"]) / rules["gravity"]
        velocity = (
            rules["flap"] + np.floor(velocity_fraction * frames_to_max_fall) * rules["gravity"]
        )
        return InitialState(
            y=np.where(randomized, y, rules["bird_y"]),
            velocity=np.where(randomized, velocity, 0),
            pipe_x=np.where(randomized, x, WIDTH),
            gap_top=top,
            gap_jitter=gap_jitter,
        )

    @override
    def sample_gap_top(
        self,
        rules: np.ndarray,
        previous_top: np.ndarray,
        gap_jitter: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        kind, side, uniform, high_draw, low_draw, jitter_draw = rng.random((6, len(rules)))
        min_top, max_top = rules["gap_top_min"], rules["gap_top_max"]
        opposite = kind >= 1 - self.opposite_gap
        near_top = np.where(opposite, 2 * previous_top > min_top + max_top, side < 0.5)
        extreme = np.where(near_top, uniform**4, 0.999 - 0.999 * uniform**4)
        fraction = np.where(opposite | (kind < self.extreme_gap), extreme, uniform)
        fraction = np.where(high_draw < self.high_gap, _HIGH_RANGE * uniform, fraction)
        after_high = previous_top < min_top + _HIGH_RANGE * (max_top - min_top)
        low = after_high & (low_draw < self.low_after_high_gap)
        fraction = np.where(low, 0.999 - _LOW_RANGE * uniform**2, fraction)
        return quantize_gap_top(rules, fraction) + np.round((2 * jitter_draw - 1) * gap_jitter)


# Nearly all deaths of a good policy are at a low gap that follows a high one. The wrong action is
# often one pipe earlier, between two high gaps, before the low one is visible.
TRAINING_LEVELS = CurriculumSampler(
    near_pipe_start=0.5,
    random_start=0.4,
    extreme_gap=0.05,
    opposite_gap=0.2,
    high_gap=0.65,
    low_after_high_gap=0.5,
    gap_jitter=6,
    aligned_game=0.7,
)

# The gaps of clones already vary as much as can be survived, and opposite gaps cause most deaths.
CLONE_TRAINING_LEVELS = replace(
    TRAINING_LEVELS,
    extreme_gap=0.1,
    opposite_gap=0.55,
    high_gap=0,
    low_after_high_gap=0,
    gap_jitter=0,
)

# For a game whose hardest sequences of gaps are unknown. Rewinds then repeat the ones that matter.
NEUTRAL_TRAINING_LEVELS = CurriculumSampler(
    near_pipe_start=0.2, random_start=0.6, extreme_gap=0.2, opposite_gap=0.1
)

# Deaths in the plain game soon become too rare to count, so policies are compared on these too.
HARD_LEVELS = CurriculumSampler(
    extreme_gap=0.1, opposite_gap=0.3, high_gap=0.6, low_after_high_gap=0.55
)

# The distribution of `LevelSampler`. Evaluation uses this one, because the published figures name
# seeds of its random stream.
PLAIN_LEVELS = CurriculumSampler()
