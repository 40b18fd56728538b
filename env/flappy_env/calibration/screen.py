"""The interface to a running game, and the loop that plays one life of it."""

import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from flappy_frames.screenshots import Box
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_frames.tracking import Pipe, Scene

_START_TAP_SECONDS = 0.5
_MIN_FLIGHT_SPAN = 20  # pixels. A bird that waits on a title screen bobs by less.
_MAX_STEP_PER_SECOND, _MIN_TELEPORT = 900, 45  # pixels
_DEATH_SECONDS = 0.6  # without a bird, or without motion
_IDLE_SECONDS = 1.8  # without a flight's span
_MAX_SECONDS_WITHOUT_PIPES = 15
_MAX_START_SECONDS = 6
_COLUMN_SAMPLES, _MAX_COLUMN_SHIFT = 12, 4


class Frame(NamedTuple):
    number: int  # counts the game's frames
    time: float  # in seconds
    pixels: np.ndarray  # RGB, or BGRA if it has four channels


class Screen(Protocol):
    """A game as a person has it: pixels out, and one input in."""

    frame_rate: float | None  # None until it has been measured
    region: Box | None  # the part of the window that frames show; None is all of it

    def restart(self) -> None: ...

    def read_frame(self, stride: int = 1) -> Frame | None:
        """Wait for the frame that is `stride` frames later. Return None if the game has ended."""

    def flap(self) -> None: ...


class Controller(Protocol):
    def observe(self, frame: Frame) -> tuple[Scene, bool]:
        """Return what the frame shows, and whether to flap."""


@dataclass
class Life:
    """Decides from the tracked objects whether the bird is in flight, and counts its pipes."""

    start_time: float
    previous_x: float | None = None  # of the bird, if the game has started this life by itself
    is_flying: bool = False
    pipe_count: int = 0
    is_over: bool = False
    needs_restart: bool = False  # False if the game has started another life by itself
    _heights: deque[tuple[float, float]] = field(default_factory=deque)
    _xs: list[float] = field(default_factory=list)
    _ahead: list[Pipe] = field(default_factory=list)
    _pipe_x: list[float] = field(default_factory=list)
    _pipe_motion_time: float = 0

    def __post_init__(self) -> None:
        self.is_flying, self._pipe_motion_time = self.previous_x is not None, self.start_time

    @property
    def bird_x(self) -> float | None:
        return statistics.median(self._xs) if self._xs else None

    def update(self, time: float, scene: Scene) -> None:
        heights = self._heights
        if scene.bird and len(self._xs) < _COLUMN_SAMPLES:
            self._xs.append(scene.bird.x)
            if len(self._xs) == _COLUMN_SAMPLES and self._has_changed_column():
                self.is_over, self.needs_restart, self.is_flying = True, True, False
                return
        if scene.bird:
            if self.is_flying and heights and self._has_teleported(time, scene.bird.y):
                self.is_over = True
            heights.append((time, scene.bird.y))
            while heights[0][0] < time - _IDLE_SECONDS:
                heights.popleft()
            # A game that restarts by itself also clears the pipe that the bird hit.
            if self._ahead and not any(self._ahead[0] is pipe for pipe in scene.pipes):
                lost = self._ahead[0]
                was_near = scene.bird.x < lost.left + lost.width / 2 < 0.6 * WIDTH
                self.is_over |= self.is_flying and (was_near or lost.is_stopped)
            self.pipe_count += sum(p.left + p.width < scene.bird.x for p in self._ahead)
            self._ahead = [p for p in scene.pipes if p.left + p.width >= scene.bird.x]

        if not self.is_flying:
            self.is_flying = self._get_span(time - 1) >= _MIN_FLIGHT_SPAN
            self._pipe_motion_time = time
            self.is_over = self.needs_restart = time - self.start_time > _MAX_START_SECONDS
            return
        pipe_x = [pipe.left for pipe in scene.pipes]
        if pipe_x != self._pipe_x:
            self._pipe_x, self._pipe_motion_time = pipe_x, time
        pipe_timeout = _DEATH_SECONDS if scene.pipes else _MAX_SECONDS_WITHOUT_PIPES
        age = time - self.start_time
        is_idle = age > _IDLE_SECONDS and self._get_span(time - _IDLE_SECONDS) < _MIN_FLIGHT_SPAN
        is_still = age > _DEATH_SECONDS and self._get_span(time - _DEATH_SECONDS) < 2
        pipe_pause = time - self._pipe_motion_time
        # In some games a bird can hover in mid-air, while the pipes move on.
        is_airborne = scene.bird is not None and scene.bird.y < HEIGHT - scene.bird.height
        is_hovering = is_airborne and pipe_pause < _DEATH_SECONDS
        if ((is_idle or is_still) and not is_hovering) or pipe_pause > pipe_timeout:
            self.is_over = self.needs_restart = True

    def _has_changed_column(self) -> bool:
        """A game's own restart may put the bird in another column than the calibrated one."""
        x = statistics.median(self._xs)
        return abs(x - (self.previous_x or x)) > _MAX_COLUMN_SHIFT

    def _has_teleported(self, time: float, y: float) -> bool:
        last_time, last_y = self._heights[-1]
        return abs(y - last_y) > _MIN_TELEPORT + _MAX_STEP_PER_SECOND * (time - last_time)

    def _get_span(self, start_time: float) -> float:
        ys = [y for time, y in self._heights if time >= start_time]
        return max(ys, default=0) - min(ys, default=0)


def play_life(
    screen: Screen, controller: Controller, stride: int = 1, previous_x: float | None = None
) -> Iterator[tuple[Frame, Scene, bool, Life]]:
    """Yield each frame, its scene, whether a flap was sent, and the life, until that is over.

    Until the bird is in flight, the input is tapped twice a second to leave any title screen.
    """
    life, tap_time, tap_number = None, -np.inf, -np.inf
    while frame := screen.read_frame(stride):
        life = life or Life(frame.time, previous_x)
        scene, flap = controller.observe(frame)
        life.update(frame.time, scene)
        if not life.is_flying:
            flap = frame.time - tap_time >= _START_TAP_SECONDS
        elif scene.pipes and all(pipe.is_stopped for pipe in scene.pipes):
            flap = False  # The bird has crashed, and a click could press a restart button.
        # Some games lose the second of two flaps in consecutive frames, or stall on it.
        flap = flap and frame.number > tap_number + 1
        if flap and not life.is_over:
            screen.flap()
            tap_time, tap_number = frame.time, frame.number
        yield frame, scene, flap, life
        if life.is_over:
            return
    if life:
        life.is_over = life.needs_restart = True
