"""The skill of a perfect player, by dynamic programming. No agent learns from it.

That player knows its exact state, but has a policy's limits: it sees a gap only once its pipe is
on screen, and it has the task's decision rate, delay and delay jitter.
"""

import math

import numpy as np

from flappy_env.arcade import Task
from flappy_env.game import physics
from flappy_env.rules import Rules
from flappy_frames.spec import HEIGHT, WIDTH

_GAP_HEIGHT_COUNTS = {1: 8, 2: 4, 3: 3}  # by the number of gaps that the player knows
_WARMUP_PIPES, _MEASURED_PIPES = 6, 8
_MAX_FLIGHT_FRAMES = 400
_MIN_DEATH_RATE = 1e-5  # for each pipe. A lower rate is within the rounding error.


def estimate_skill_bound(task: Task) -> float:
    """Return the most pipes per death on the first rule set of `task`, which may be infinite.

    Pipes have their mean spacing, a flap starts from a whole pixel, a few gap heights stand for
    all of them, and the player knows at most three gaps.
    """
    rules, spec = task.rule_sets[0], task.observation_spec
    record = physics.to_records([rules])[0]
    action_repeat = rules.get_frames_per_decision(spec.decisions_per_second)
    spacing = rules.spacing + rules.spacing_jitter / 2
    # Where a pipe is when the first decision that knows its gap takes effect.
    entry_x = min(
        WIDTH - spec.delay_frames * rules.pipe_speed,
        rules.bird_x - rules.pipe_width + max(_GAP_HEIGHT_COUNTS) * spacing,
    )
    pipe_count = max(math.ceil((entry_x + rules.pipe_width - rules.bird_x) / spacing), 1)

    heights = _compute_heights(rules, record)
    flap_indices = np.round(heights).clip(0, HEIGHT - 1).astype(int)
    in_bounds = ~physics.is_out_of_bounds(record, heights)
    gap_tops = _select_gap_tops(rules, _GAP_HEIGHT_COUNTS[pipe_count])
    fits_gap = physics.compute_clearance(record, heights, gap_tops[:, None, None]) >= 0

    # These are probabilities of survival to the last frame, and are computed backwards from it.
    # Their axes are each known gap, newest first, and then those of `heights`.
    survival = np.ones((len(gap_tops),) * pipe_count + heights.shape, np.float32)
    late_flap, best_by_pipe = survival, []
    frame_count = math.ceil((_WARMUP_PIPES + _MEASURED_PIPES) * spacing / rules.pipe_speed)
    for frame in reversed(range(frame_count)):
        distance, is_safe = frame * rules.pipe_speed % spacing, in_bounds
        for age in range(pipe_count):
            if physics.overlaps_pipe_column(record, entry_x - distance - age * spacing):
                is_safe = is_safe & np.expand_dims(fits_gap, tuple(range(1, pipe_count - age)))

        after_flap, survival = survival[..., 0, :], _advance_phase(survival)
        if frame % action_repeat == 0:
            flap = after_flap.take(flap_indices, axis=-1)
            flap += task.delay_jitter * (_advance_phase(late_flap) - flap)
            np.maximum(survival, flap, out=survival)
        if (frame - 1) % action_repeat == 0:
            late_flap = after_flap.take(flap_indices, axis=-1) * is_safe
        survival *= is_safe

        if distance < rules.pipe_speed:  # Before this frame, the newest gap is unknown.
            survival, late_flap = (
                array.mean(axis=0)[..., None, :, :].repeat(len(gap_tops), axis=-3)
                for array in (survival, late_flap)
            )
            best_by_pipe.append(survival.max(axis=(-2, -1)).mean(dtype=float))

    first, last = best_by_pipe[-1 - _MEASURED_PIPES], best_by_pipe[-1]
    death_rate = 1 - (last / first) ** (1 / _MEASURED_PIPES) if last else 1
    return float((1 - death_rate) / death_rate) if death_rate > _MIN_DEATH_RATE else math.inf


def describe_skill_bound(task: Task) -> str:
    bound = estimate_skill_bound(task)
    outcome = "never die" if math.isinf(bound) else f"make about {bound:,.0f} pipes per death"
    return f"a perfect player would {outcome}"


def _compute_heights(rules: Rules, record: np.ndarray) -> np.ndarray:
    """Return the bird's y as `[frames since a flap, y before that flap]`, until it has crashed."""
    y, velocity = np.arange(HEIGHT, dtype=float), np.zeros(HEIGHT)
    curve, heights = np.array(rules.flight), list[np.ndarray]()
    while len(heights) < _MAX_FLIGHT_FRAMES and (y < HEIGHT).any():
        y, velocity = physics.advance_bird(record, curve, y, velocity, np.array(len(heights)))
        heights.append(y)
    return np.array(heights)


def _select_gap_tops(rules: Rules, max_count: int) -> np.ndarray:
    """Return every gap top, or else the medians of equally large groups of them."""
    tops = np.arange(rules.gap_top_min, rules.gap_top_max + 1, rules.gap_top_step)
    groups = np.array_split(tops, min(len(tops), max_count))
    return np.array([np.median(group) for group in groups])


def _advance_phase(values: np.ndarray) -> np.ndarray:
    """Return the value of each state's successor without a flap."""
    return np.concatenate([values[..., 1:, :], values[..., -1:, :]], axis=-2)
