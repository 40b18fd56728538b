"""Motion and collisions, on arrays of any shape, for the simulator and the solvability search."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from flappy_env.rules import Rules
from flappy_frames.spec import HEIGHT

_NUMERIC_RULES = [item.name for item in fields(Rules) if item.type in (int, float)]


def to_records(rule_sets: Sequence[Rules]) -> np.ndarray:
    """Return a structured array, in which `ceiling` becomes the limits `min_y` and `fatal_y`."""
    rows = [
        (
            *(getattr(rules, name) for name in _NUMERIC_RULES),
            -np.inf if rules.ceiling == "open" else 0,
            0 if rules.ceiling == "fatal" else -np.inf,
        )
        for rules in rule_sets
    ]
    return np.array(rows, [(name, float) for name in (*_NUMERIC_RULES, "min_y", "fatal_y")])


def move_bird(
    rules: np.ndarray, y: np.ndarray, velocity: np.ndarray, flap: np.ndarray | bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bird's y and velocity one frame later."""
    falling_velocity = np.minimum(velocity + rules["gravity"], rules["max_fall"])
    velocity = np.where(flap, rules["flap"], falling_velocity)
    return np.maximum(y + velocity, rules["min_y"]), velocity


def advance_bird(
    rules: np.ndarray,
    curve: np.ndarray,
    y: np.ndarray,
    velocity: np.ndarray,
    frames_since_flap: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Follow the rules' `flight` curve, or `move_bird` if `curve` is empty.

    `frames_since_flap` is 0 in a flap's own frame.
    """
    if not curve.size:
        return move_bird(rules, y, velocity, frames_since_flap == 0)
    velocity = curve.take(frames_since_flap, mode="clip")
    return np.maximum(y + velocity, rules["min_y"]), velocity


def is_out_of_bounds(rules: np.ndarray, y: np.ndarray) -> np.ndarray:
    return (y + rules["bird_height"] >= HEIGHT) | (y <= rules["fatal_y"])


def overlaps_pipe_column(rules: np.ndarray, pipe_x: np.ndarray | float) -> np.ndarray:
    distance = pipe_x - rules["bird_x"]
    return (distance < rules["bird_width"]) & (distance > -rules["pipe_width"])


def compute_clearance(rules: np.ndarray, y: np.ndarray, gap_top: np.ndarray) -> np.ndarray:
    """Return the pixels from the bird's box to the nearer edge of a gap; negative outside it."""
    return np.minimum(y - gap_top, gap_top - y - rules["bird_height"] + rules["gap"])


def compute_obstacle_distance(
    rules: np.ndarray, y: np.ndarray, pipe_x: np.ndarray, gap_top: np.ndarray
) -> np.ndarray:
    """Return the pixels from the bird's box to the nearest pipe, ground or fatal ceiling.

    The distance is negative inside one. The first axis of `pipe_x` and `gap_top` is the pipes.
    """
    offset = pipe_x - rules["bird_x"]
    horizontal = np.maximum(offset - rules["bird_width"], -offset - rules["pipe_width"])
    vertical = compute_clearance(rules, y, gap_top)
    outside = np.hypot(np.maximum(horizontal, 0), np.maximum(vertical, 0))
    inside = np.minimum(np.maximum(horizontal, vertical), 0)
    boundary = np.minimum(HEIGHT - rules["bird_height"] - y, y - rules["fatal_y"])
    return np.minimum((outside + inside).min(axis=0), boundary)
