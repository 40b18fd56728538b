"""Find the bird and the pipes in consecutive screenshots, whatever the art or scenery."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np

from flappy_frames.screenshots import compute_foreground_mask
from flappy_frames.spec import HEIGHT, WIDTH

_MIN_PIPE_COVERAGE = 0.45  # of a column's rows
_EDGE_ROWS = 12  # A pipe touches the top or the bottom of the playfield.
_MAX_PIPE_COLUMNS = 0.75  # of the width. More is a change of scenery.
_CAP_MARGIN = 7  # pixels by which a cap may be wider than its shaft, on each side
_MAX_PIPE_STEP = 48  # pixels between two updates
_MAX_STATIC_UPDATES = 30  # A pipe that does not move for longer is part of the background.
_GAP_MEASUREMENTS = 9
_BAND_HEIGHT = 8  # rows that share one set of background colours
_MIN_BIRD_COVERAGE = 0.15  # of its box
_COLOUR_COUNT = 1 << 12


class Geometry(NamedTuple):
    """What calibration measured, in pixels of the 288x404 playfield."""

    bird_x: float  # of the left edge of its box
    bird_width: float
    bird_height: float
    pipe_overhang: float = 0  # by which the box of a pipe is wider than its shaft, on each side
    tilt_slope: float = 0  # vertical pixels for each horizontal one, or 0. See `locate_bird`.

    def locate_bird(self, bird: Bird) -> float:
        """Return the y of the centre of the bird's box, which is not always that of its picture.

        Some games draw a rotated sprite from the box's top left corner. The rotation then adds
        about as much padding above the picture as to its left, where it can be measured.
        """
        if not self.tilt_slope:
            return bird.y
        padding = self.tilt_slope * (bird.x - bird.width / 2 - self.bird_x)
        return bird.y + (self.bird_height - bird.height) / 2 - padding


class Bird(NamedTuple):
    """The bounds of the bird's picture."""

    x: float  # of the centre
    y: float
    width: int
    height: int


@dataclass
class Pipe:
    """One pipe, which is the same object in every scene that shows it."""

    left: float  # of the shaft. It is negative while the pipe leaves the playfield.
    width: int
    gap_top: float = 0
    gap_bottom: float = 0
    overhangs: list[float] = field(default_factory=list)
    gaps: list[tuple[int, int]] = field(default_factory=list)
    static_updates: int = 0

    @property
    def is_stopped(self) -> bool:
        """Pipes stop after a crash. One update without motion may be only a repeated frame."""
        return self.static_updates > 1


class Scene(NamedTuple):
    bird: Bird | None
    pipes: list[Pipe]  # from left to right


class ObjectTracker:
    """Tracks the objects in consecutive 288x404 playfields of one game.

    The background estimate is each pixel's colour when no object last covered it. Scenery that
    scrolls differs from that estimate, but its colours also appear elsewhere in the same rows, so
    such colours are never counted as an object.
    """

    def __init__(self, geometry: Geometry, find_pipes: bool = True) -> None:
        self._geometry, self._find_pipes = geometry, find_pipes
        centre = geometry.bird_x + geometry.bird_width / 2
        reach = 0.8 * max(geometry.bird_width, geometry.bird_height)
        self._strip = slice(max(int(centre - reach), 0), int(centre + reach) + 1)
        self._bands = (np.arange(HEIGHT, dtype=np.int32) // _BAND_HEIGHT * _COLOUR_COUNT)[:, None]
        self.background: np.ndarray | None = None
        self._last_y: float | None = None
        self.scene = Scene(None, [])

    def update(self, playfield: np.ndarray) -> Scene:
        # A pipe that is in the first frame must not become background, or part of the scenery.
        top_rows = playfield[2:_EDGE_ROWS:3]
        sky = np.median(top_rows[:, ::4], axis=1, keepdims=True).astype(np.uint8)
        is_covered = compute_foreground_mask(top_rows, sky.repeat(WIDTH, axis=1)).all(axis=0)
        is_covered &= self._find_pipes and is_covered.mean() < 0.5
        if self.background is None:
            self.background = _estimate_background(playfield, is_covered)
        mask = compute_foreground_mask(playfield, self.background)
        is_pipe = _find_pipe_columns(mask) & self._find_pipes
        if is_pipe.mean() > _MAX_PIPE_COLUMNS:
            self.background = _estimate_background(playfield, is_covered)
            self.scene = Scene(None, [])
            return self.scene

        is_free = ~_dilate(is_pipe | is_covered)
        is_free[self._strip] = False
        is_scenery = np.zeros(self._bands[-1, 0] + _COLOUR_COUNT, bool)
        is_scenery[self._quantize(playfield.take(np.flatnonzero(is_free)[::4], axis=1))] = True

        def find_objects(columns: Any, rows: slice = slice(None)) -> np.ndarray:
            colours = self._quantize(playfield[rows, columns], rows)
            return (mask[rows, columns] > 0) & ~is_scenery[colours]

        if is_pipe.any():  # Columns that show only scenery are errors in the background.
            is_pipe[is_pipe] = find_objects(is_pipe, slice(None, None, 12)).mean(axis=0) > 0.25
        runs = _merge_runs(find_runs(is_pipe))
        pipes = [self._match_pipe(start, stop) for start, stop in runs]
        for pipe, (start, stop) in zip(pipes, runs):
            is_clear = start > self._strip.stop and stop + _CAP_MARGIN <= WIDTH
            if len(pipe.gaps) < 3 or (is_clear and len(pipe.gaps) < _GAP_MEASUREMENTS):
                first = max(start - _CAP_MARGIN, 0)
                objects = find_objects(slice(first, stop + _CAP_MARGIN))
                _measure_gap(pipe, objects, start - first, stop - first)
        bird = self._find_bird(find_objects(self._strip), pipes)
        self._refresh_background(playfield, bird, pipes)
        self.scene = Scene(bird, [pipe for pipe in pipes if pipe.gap_bottom > pipe.gap_top])
        return self.scene

    def _quantize(self, pixels: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Return an index for each pixel's band of rows and its colour, at 4 bits a channel."""
        red, green, blue = cv2.split(pixels >> 4)
        return self._bands[rows] + (red.astype(np.int32) << 8) + (green << 4 | blue)

    def _match_pipe(self, start: int, stop: int) -> Pipe:
        for pipe in self.scene.pipes:
            left = start if start > 0 else stop - pipe.width
            if -3 <= pipe.left - left <= _MAX_PIPE_STEP:
                pipe.static_updates = (pipe.static_updates + 1) * (left == pipe.left)
                pipe.left = left
                if start > 0:
                    pipe.width = stop - start
                return pipe
        return Pipe(start, stop - start)

    def _find_bird(self, objects: np.ndarray, pipes: list[Pipe]) -> Bird | None:
        geometry, offset = self._geometry, self._strip.start
        for pipe in pipes:
            first = max(int(pipe.left) - _CAP_MARGIN - offset, 0)
            stop = max(int(pipe.left) + pipe.width + _CAP_MARGIN - offset, 0)
            objects[: int(pipe.gap_top) + 1, first:stop] = False
            objects[max(int(pipe.gap_bottom) - 1, 0) :, first:stop] = False
        counts = objects.sum(axis=1)
        window = int(1.3 * max(geometry.bird_width, geometry.bird_height))
        sums = np.convolve(counts, np.ones(window, int))[window - 1 :]
        distances = (
            0 if self._last_y is None else abs(np.arange(HEIGHT) + window / 2 - self._last_y)
        )
        top = int(np.argmax(sums * (1 - 0.5 * np.minimum(distances / HEIGHT, 1))))
        if sums[top] < _MIN_BIRD_COVERAGE * geometry.bird_width * geometry.bird_height:
            return None

        # The bird is the set of rows around the centroid that has no break of over three rows.
        rows = np.flatnonzero(counts >= 2)
        centroid = top + np.average(
            np.arange(len(counts[top : top + window])), weights=counts[top : top + window]
        )
        groups = np.split(rows, np.flatnonzero(np.diff(rows) > 4) + 1)
        rows = min(groups, key=lambda group: abs(group - centroid).min(initial=HEIGHT))
        rows = rows[abs(rows - centroid) <= window / 2 + 2]
        if not rows.size:
            return None
        columns = np.flatnonzero(objects[rows[0] : rows[-1] + 1].sum(axis=0) >= 2)
        if not columns.size:
            return None
        self._last_y = float(rows[0] + rows[-1] + 1) / 2
        x = offset + float(columns[0] + columns[-1] + 1) / 2
        width, height = int(columns[-1] - columns[0]) + 1, int(rows[-1] - rows[0]) + 1
        return Bird(x, self._last_y, width, height)

    def _refresh_background(
        self, playfield: np.ndarray, bird: Bird | None, pipes: list[Pipe]
    ) -> None:
        is_uncovered = np.ones((HEIGHT, WIDTH), np.uint8)
        for pipe in pipes:
            if pipe.static_updates < _MAX_STATIC_UPDATES and pipe.gap_bottom > pipe.gap_top:
                right = int(pipe.left) + pipe.width + _CAP_MARGIN
                is_uncovered[:, max(int(pipe.left) - _CAP_MARGIN, 0) : max(right, 0)] = 0
        if bird:
            reach = max(bird.height, self._geometry.bird_height) / 2 + 4
            is_uncovered[max(int(bird.y - reach), 0) : int(bird.y + reach) + 1, self._strip] = 0
        cv2.copyTo(playfield, is_uncovered, self.background)


def find_runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and the stop index of each run of true values."""
    edges = np.flatnonzero(np.diff(flags.astype(np.int8), prepend=0, append=0)).tolist()
    return list(zip(edges[::2], edges[1::2]))


def _dilate(columns: np.ndarray) -> np.ndarray:
    return np.convolve(columns, np.ones(2 * _CAP_MARGIN + 1), "same") > 0


def _estimate_background(playfield: np.ndarray, is_covered: np.ndarray) -> np.ndarray:
    """Return a copy of `playfield`, with each row's median colour in the covered columns."""
    background = playfield.copy()
    medians = np.median(playfield[:, ~is_covered][:, ::4], axis=1, keepdims=True)
    background[:, _dilate(is_covered)] = medians
    return background


def _find_pipe_columns(mask: np.ndarray) -> np.ndarray:
    def compute_coverage(rows: np.ndarray) -> np.ndarray:
        return cv2.reduce(rows, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[0] / 255

    at_edge = np.maximum(compute_coverage(mask[:_EDGE_ROWS]), compute_coverage(mask[-_EDGE_ROWS:]))
    return (compute_coverage(mask) > _MIN_PIPE_COVERAGE) & (at_edge > 0.5)


def _merge_runs(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join runs that are close, because a stripe of a pipe may match the background."""
    merged: list[tuple[int, int]] = []
    for start, stop in runs:
        if merged and start - merged[-1][1] <= _CAP_MARGIN:
            start = merged.pop()[0]
        merged.append((start, stop))
    # A pipe that enters is narrow at first, and must not become background.
    return [(start, stop) for start, stop in merged if stop - start >= 3 or stop == WIDTH]


def _measure_gap(pipe: Pipe, objects: np.ndarray, start: int, stop: int) -> None:
    """Add one measurement of the gap: the span of rows with the most background in the shaft."""
    totals = np.concatenate([[0], np.cumsum(0.4 - objects[:, start:stop].mean(axis=1))])
    bottom = int(np.argmax(totals - np.minimum.accumulate(totals)))
    top = int(np.argmin(totals[: bottom + 1]))
    pipe.gaps.append((top, bottom))
    pipe.gap_top, pipe.gap_bottom = (statistics.median(edges) for edges in zip(*pipe.gaps))
    if top >= 6 and objects.shape[1] == stop + _CAP_MARGIN and start == _CAP_MARGIN:
        cap_width = (objects[top - 6 : top - 1].mean(axis=0) > 0.5).nonzero()[0]
        if cap_width.size:
            pipe.overhangs.append((np.ptp(cap_width) + 1 - (stop - start)) / 2)
