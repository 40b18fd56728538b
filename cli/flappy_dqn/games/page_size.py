"""Narrows a page's window to its playfield. A browser's load grows with the area that it draws."""

import logging

import numpy as np

from flappy_dqn.games.external import WindowScreen
from flappy_env.calibration import discovery
from flappy_env.calibration.survey import locate_playfield
from flappy_frames.screenshots import Box
from flappy_frames.spec import WIDTH
from flappy_frames.tracking import Geometry

_MIN_WIDTH = 360  # pixels
_MAX_WIDTH_FRACTION = 0.6  # A smaller saving does not justify measuring again.
_BIRD_TOLERANCE = 6  # pixels

log = logging.getLogger(__name__)


def fit_window_to_playfield(screen: WindowScreen, bird: Geometry) -> tuple[Geometry, Box]:
    """Return the bird and the playfield. The window keeps its size if the layout depends on it."""
    playfield, width = locate_playfield(screen, bird), screen.get_window_size()[0]
    new_width = max(playfield[0] + playfield[2], _MIN_WIDTH)
    if new_width > _MAX_WIDTH_FRACTION * width:
        return bird, playfield
    screen.set_window_width(new_width)
    new_bird = discovery.find_bird(*discovery.record_taps(screen))
    if new_bird and np.allclose(
        _get_columns(bird, width), _get_columns(new_bird, new_width), atol=_BIRD_TOLERANCE
    ):
        log.info("The page needs only %d pixels of the window's width.", new_width)
        return new_bird, locate_playfield(screen, new_bird)
    screen.set_window_width(width)
    return bird, playfield


def _get_columns(bird: Geometry, window_width: int) -> np.ndarray:
    """Return the bird's left and right edge, in the window's pixels."""
    return np.array([bird.bird_x, bird.bird_x + bird.bird_width]) * window_width / WIDTH
