"""Many games of Flappy Bird, simulated together as arrays."""

import math
from collections.abc import Sequence

import numpy as np

from flappy_env.game import physics
from flappy_env.game.levels import LevelSampler
from flappy_env.rules import CLASSIC, Rules
from flappy_frames.errors import FlappyError
from flappy_frames.spec import WIDTH

type Seed = int | Sequence[int] | None

# A pipe is kept until it is this far beyond the left edge, because its cap may be wider.
_OFFSCREEN_MARGIN = 8


class Simulator:
    """`count` independent games. Each new game takes one of `rule_sets` at random.

    In each frame, a flap sets the bird's velocity; otherwise gravity adds to it. The bird and the
    pipes then move. The bird dies when its box overlaps a pipe or reaches the ground, and scores
    when a pipe's centre passes its own. A finished game does not change until it is reset.

    With a `max_overlap`, collisions are soft: the bird survives up to that many pixels inside a
    pipe or the ground, and `clearance` is its distance from the nearest obstacle in any direction.

    Arrays have the shape `[count]`, except `pipe_x` and `gap_top`, which are `[pipes, count]` with
    the leftmost pipe first.
    """

    def __init__(
        self,
        count: int = 1,
        rule_sets: Sequence[Rules] = (CLASSIC,),
        seed: Seed = 0,
        sampler: LevelSampler = LevelSampler(),
        frames_per_decision: int = 2,
    ) -> None:
        self.count = count
        self.rule_sets = rule_sets
        self.max_overlap = 0.0
        self._sampler, self._frames_per_decision = sampler, frames_per_decision
        self._rng = np.random.default_rng(seed)
        if len({rules.flight for rules in rule_sets}) > 1:
            raise FlappyError("rule sets that are simulated together must have the same flight")
        self._flight = np.array(rule_sets[0].flight)
        self._rule_records = physics.to_records(rule_sets)
        # There are enough pipes that a new one stays off screen until the decision ends.
        records = self._rule_records
        span = WIDTH + _OFFSCREEN_MARGIN + records["pipe_speed"] * frames_per_decision
        pipe_count = math.ceil(((span + records["pipe_width"]) / records["spacing"]).max())
        self.rules = np.zeros(count, self._rule_records.dtype)
        self.y, self.velocity, self._gap_jitter = np.zeros((3, count))
        self.clearance = np.full(count, np.inf)  # from the edges of a gap, in the last frame
        self.pipe_x, self.gap_top = np.zeros((2, max(pipe_count, 2), count))
        self.score, self.frame, self.frames_since_flap = np.zeros((3, count), int)
        self.alive = np.ones(count, bool)
        self.reset(np.arange(count))

    def reset(self, indices: np.ndarray) -> None:
        """Start new games at `indices`."""
        rules = self._rule_records[self._rng.integers(len(self._rule_records), size=len(indices))]
        initial = self._sampler.sample_initial_state(rules, self._frames_per_decision, self._rng)
        self.rules[indices], self._gap_jitter[indices] = rules, initial.gap_jitter
        self.y[indices], self.velocity[indices] = initial.y, initial.velocity
        self.pipe_x[0, indices], self.gap_top[0, indices] = initial.pipe_x, initial.gap_top
        for pipe_index in range(1, len(self.pipe_x)):
            self._spawn_pipe(pipe_index, indices)
        self.score[indices] = self.frame[indices] = 0
        self.frames_since_flap[indices] = (initial.velocity - rules["flap"]) / rules["gravity"]
        if self._flight.size:  # The sampled velocity selects a point from the flap to the fall.
            fraction = (initial.velocity - rules["flap"]) / (rules["max_fall"] - rules["flap"])
            self.frames_since_flap[indices] = fraction * 2 * self._flight.cumsum().argmin()
        self.alive[indices], self.clearance[indices] = True, np.inf

    def step(self, flap: np.ndarray) -> None:
        """Simulate one frame."""
        rules, alive = self.rules, self.alive
        self.frames_since_flap = np.where(flap & alive, 0, self.frames_since_flap + alive)
        y, velocity = physics.advance_bird(
            rules, self._flight, self.y, self.velocity, self.frames_since_flap
        )
        self.y, self.velocity = np.where(alive, y, self.y), np.where(alive, velocity, self.velocity)
        self.frame += alive

        scoring_x = rules["bird_x"] + (rules["bird_width"] - rules["pipe_width"]) / 2
        was_ahead = self.pipe_x > scoring_x
        self.pipe_x -= rules["pipe_speed"] * alive
        if self.max_overlap:
            self.clearance = physics.compute_obstacle_distance(rules, y, self.pipe_x, self.gap_top)
            self.alive = alive & (self.clearance >= -self.max_overlap) & (y > rules["fatal_y"])
        else:
            self.clearance = physics.compute_clearance(rules, y, self.gap_top).min(
                0, where=physics.overlaps_pipe_column(rules, self.pipe_x), initial=np.inf
            )
            self.alive = alive & (self.clearance >= 0) & ~physics.is_out_of_bounds(rules, y)
        self.score += (was_ahead & (self.pipe_x <= scoring_x)).any(axis=0) & self.alive

        offscreen = np.flatnonzero(self.pipe_x[0] + rules["pipe_width"] < -_OFFSCREEN_MARGIN)
        if offscreen.size:
            self.pipe_x[:-1, offscreen] = self.pipe_x[1:, offscreen]
            self.gap_top[:-1, offscreen] = self.gap_top[1:, offscreen]
            self._spawn_pipe(len(self.pipe_x) - 1, offscreen)

    def resample_hidden_pipes(self, indices: np.ndarray) -> None:
        """In the games at `indices`, sample anew each later pipe that is not yet on screen."""
        for pipe_index in range(1, len(self.pipe_x)):
            self._spawn_pipe(pipe_index, indices[self.pipe_x[pipe_index, indices] >= WIDTH])

    def get_state_views(self) -> dict[str, np.ndarray]:
        """Return every game's state as writable views, with one row for each game."""
        names = ("rules", "y", "velocity", "frames_since_flap", "alive", "score", "frame")
        return {name: getattr(self, name) for name in names} | {
            "clearance": self.clearance,
            "pipe_x": self.pipe_x.T,
            "gap_top": self.gap_top.T,
            "gap_jitter": self._gap_jitter,
        }

    def find_next_pipe(self) -> np.ndarray:
        """Return, for each game, the index of the first pipe that is not behind the bird."""
        return np.argmax(self.pipe_x + self.rules["pipe_width"] > self.rules["bird_x"], axis=0)

    def compute_gap_offset(self) -> np.ndarray:
        """Return the pixels by which the bird's centre is below the centre of the next gap."""
        top = self.gap_top[self.find_next_pipe(), np.arange(self.count)]
        return self.y - top + (self.rules["bird_height"] - self.rules["gap"]) / 2

    def _spawn_pipe(self, pipe_index: int, indices: np.ndarray) -> None:
        rules, previous = self.rules[indices], (pipe_index - 1, indices)
        jitter = np.floor(self._rng.random(len(indices)) * (rules["spacing_jitter"] + 1))
        self.pipe_x[pipe_index, indices] = self.pipe_x[previous] + rules["spacing"] + jitter
        self.gap_top[pipe_index, indices] = self._sampler.sample_gap_top(
            rules, self.gap_top[previous], self._gap_jitter[indices], self._rng
        )
