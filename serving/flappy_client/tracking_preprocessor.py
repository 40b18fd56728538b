"""Screenshots to frames, for a model whose frames follow the bird, as those from `adapt` do."""

from __future__ import annotations

from typing import Any

import numpy as np

from flappy_frames.errors import FlappyError
from flappy_frames.following_view import draw_following_view
from flappy_frames.screenshots import (
    Box,
    compute_default_box,
    extract_playfield,
    has_bgr_order,
    parse_box,
    to_pixel_array,
)
from flappy_frames.spec import HEIGHT, ModelDescription, ObservationSpec
from flappy_frames.tracking import Geometry, ObjectTracker


class TrackingPreprocessor:
    """Tracks the bird and the pipes for one life. `tracker.scene` is what it last found.

    The frames are drawn from those positions, so they look the same whatever the game's art.
    """

    def __init__(self, description: ModelDescription, box: Box | None, bgr: bool) -> None:
        assert description.rules
        self._game, self._rules, self._bgr = description.game, description.rules, bgr
        self._box = None if box is None else parse_box(box)
        values = {**self._rules, **(self._game or {})}
        self._geometry = Geometry(**{key: values.get(key, 0) for key in Geometry._fields})
        self._bird_y = HEIGHT / 2  # kept while the bird is hidden
        self.tracker = ObjectTracker(self._geometry)

    @property
    def background(self) -> np.ndarray:
        assert self.tracker.background is not None
        return self.tracker.background

    def process(self, screenshot: Any, spec: ObservationSpec) -> np.ndarray:
        pixels = to_pixel_array(screenshot)
        box = self._box or self._get_box(pixels.shape[1], pixels.shape[0])
        self.playfield: np.ndarray = extract_playfield(
            pixels, box, has_bgr_order(screenshot, self._bgr)
        )
        bird, pipes = self.tracker.update(self.playfield)
        self._bird_y = self._geometry.locate_bird(bird) if bird else self._bird_y
        x, width, height, overhang, _ = self._geometry
        lefts = np.array([[pipe.left - overhang for pipe in pipes]])
        tops = np.array([[(p.gap_top + p.gap_bottom - self._rules["gap"]) / 2 for p in pipes]])
        return draw_following_view(
            spec.size,
            np.array([[x], [self._bird_y - height / 2], [width], [height]]),
            np.array([lefts, lefts + self._rules["pipe_width"]]),
            np.array([tops, tops + self._rules["gap"]]),
        )[0]

    def _get_box(self, width: int, height: int) -> Box:
        if not self._game:
            return compute_default_box(width, height)
        box, window_size = self._game["playfield"], self._game["window_size"]
        if [width, height] == box[2:]:  # The caller has cropped it already.
            return (0, 0, width, height)
        if [width, height] != window_size:
            raise FlappyError(
                f"the screenshot is {width}x{height}, and the model was calibrated for "
                f"{window_size[0]}x{window_size[1]}: restore that size, or run adapt for this game"
            )
        return box
