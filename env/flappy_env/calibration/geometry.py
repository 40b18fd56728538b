"""Fit the bird's box and the pipes' overhang to the tracked pictures."""

from collections.abc import Sequence

import numpy as np

from flappy_frames.screenshots import Box
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_frames.tracking import Bird, Geometry, Pipe

_MIN_SAMPLES = 40
_TILTED_HEIGHTS = (1.08, 1.3)  # relative to level flight: from about 10 to 50 degrees
# Of the bird's width. A rotation about the centre shifts an asymmetric picture by less.
_MIN_CORNER_SHIFT = 0.045


def fit_geometry(birds: Sequence[Bird], pipes: Sequence[Pipe], playfield: Box) -> Geometry | None:
    """A tilted bird looks taller than its box, so the flatter poses give the size."""
    if len(birds) < _MIN_SAMPLES:
        return None
    xs, _, widths, heights = np.transpose(birds)
    height, tilt_slope = np.percentile(heights, 20), 0.0
    is_level = abs(heights - height) <= 1
    # From a corner, even a slight tilt moves the picture to the right.
    lefts = xs - widths / 2
    is_unshifted = (heights <= height) & (lefts <= np.percentile(lefts[heights <= height], 5))
    if _is_drawn_from_corner(xs, widths, heights, is_unshifted):
        is_level, height = is_unshifted, np.median(heights[is_unshifted])
        tilt_slope = HEIGHT / playfield[3] * playfield[2] / WIDTH
    width = np.median(widths[is_level])
    overhangs = [float(np.median(pipe.overhangs)) for pipe in pipes] or [0.0]
    return Geometry(
        float(np.median(xs[is_level]) - width / 2),
        float(width),
        float(height),
        max(float(np.median(overhangs)), 0),
        tilt_slope,
    )


def _is_drawn_from_corner(
    xs: np.ndarray, widths: np.ndarray, heights: np.ndarray, is_level: np.ndarray
) -> bool:
    """Return whether a tilt moves the picture's centre to the right."""
    x, width, height = (np.median(values[is_level]) for values in (xs, widths, heights))
    low, high = _TILTED_HEIGHTS
    shifts = xs[(heights > low * height) & (heights < high * height)] - x
    return len(shifts) >= _MIN_SAMPLES and bool(np.median(shifts) > _MIN_CORNER_SHIFT * width)
