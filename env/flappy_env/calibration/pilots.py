"""Scripted controllers that keep the bird alive while it is measured. No agent learns from them."""

from collections import deque
from typing import Any

import numpy as np

from flappy_env.calibration.discovery import scale_frame
from flappy_env.calibration.flight import Flight
from flappy_env.calibration.screen import Frame
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_frames.tracking import Geometry, ObjectTracker, Scene

_PLAN_RATE = 20  # steps a second
_PLAN_SECONDS = 1.3
_CELL = 3  # pixels of height in the planner's grid


class HoverPilot:
    """Needs no model of the flight: it flaps when the bird falls below a random height.

    A high threshold that is followed by a low one gives the long falls that the curve needs.
    """

    def __init__(
        self,
        tracker: ObjectTracker,
        band: tuple[float, float],
        rng: np.random.Generator,
    ) -> None:
        self._tracker, self._band, self._rng = tracker, band, rng
        self._history: deque[tuple[float, float]] = deque(maxlen=3)
        self._flap_time, self._threshold = -np.inf, band[0]

    def observe(self, frame: Frame) -> tuple[Scene, bool]:
        scene = self._tracker.update(scale_frame(frame))
        flap = scene.bird is not None and self._decide(frame.time, scene)
        if flap:
            self._flap_time = frame.time
        return scene, flap

    def _decide(self, time: float, scene: Any) -> bool:
        self._history.append((time, scene.bird.y))
        first_time, first_y = self._history[0]
        velocity = (scene.bird.y - first_y) / max(time - first_time, 1e-3)
        if (
            time - self._flap_time < 0.25
            or velocity <= 0
            or scene.bird.y + 0.08 * velocity < self._threshold
        ):
            return False
        low, high = self._band
        is_high = scene.bird.y < low + self._rng.uniform(0, 0.5) * (high - low)
        self._threshold = high if is_high else low
        return True


class FallingPilot(HoverPilot):
    """Never flaps, and so finds the ground."""

    def _decide(self, time: float, scene: Any) -> bool:
        return False


class PlanningPilot(HoverPilot):
    """Flies through the gaps that are in view, by dynamic programming on the fitted curve."""

    def __init__(
        self,
        tracker: ObjectTracker,
        band: tuple[float, float],
        rng: np.random.Generator,
        geometry: Geometry,
        flight: Flight,
        pipe_speed: float,
        frame_rate: float,
    ) -> None:
        super().__init__(tracker, band, rng)
        self._geometry, self._flight, self._frame_rate = geometry, flight, frame_rate
        self._pipe_speed, self._plan_time = pipe_speed, -np.inf
        self._stride = max(round(frame_rate / _PLAN_RATE), 1)
        padded = np.pad(flight.velocities, (0, round(3 * frame_rate)), "edge")
        self._heights = np.concatenate([[0], np.cumsum(padded)])

        # A state is a height and the steps since a flap. These tables give the next state's index.
        phase_count = min(len(flight.velocities) // self._stride + 2, round(1.5 * _PLAN_RATE))
        moves = np.diff(np.round(self._heights[:: self._stride][: phase_count + 1] / _CELL))
        self._ys = np.arange(0, HEIGHT, _CELL)
        cells, phases = np.ogrid[: len(self._ys), :phase_count]
        self._transitions = [
            np.clip(cells + moves[phase], 0, len(self._ys) - 1).astype(int) * phase_count
            + np.minimum(phase + 1, phase_count - 1)
            for phase in (phases, 0 * phases)
        ]

    def _decide(self, time: float, scene: Any) -> bool:
        ahead = [p for p in scene.pipes if p.left + p.width > self._geometry.bird_x - 4]
        if not ahead or self._flap_time < 0:
            return super()._decide(time, scene)
        delay, rate = self._flight.delay, self._frame_rate
        phase = round(min(time - self._flap_time, 2) * rate) - delay
        if phase < 0.1 * rate or (time - self._plan_time) * rate < self._stride - 0.5:
            return False
        self._plan_time = time
        y = self._geometry.locate_bird(scene.bird)
        y += self._heights[phase + delay] - self._heights[phase]
        values = self._compute_values(ahead)
        cell = int(np.clip(round(y / _CELL), 0, len(self._ys) - 1))
        state = (cell, min(round((phase + delay) / self._stride), values.shape[1] - 1))
        glide, flap = (values.flat[table[state]] for table in self._transitions)
        return bool(flap > glide)

    def _compute_values(self, pipes: list[Any]) -> np.ndarray:
        """Return the best achievable minimum clearance from each state, one step from now."""
        bird_x, width, height, *_ = self._geometry
        bounds = np.minimum(self._ys, HEIGHT - self._ys) - height / 2
        values = np.full(self._transitions[0].shape, WIDTH, np.float32)
        step_distance = self._stride * self._pipe_speed
        for step in range(round(_PLAN_SECONDS * _PLAN_RATE), 0, -1):
            clearance, shift = bounds, step * step_distance + self._flight.delay * self._pipe_speed
            for pipe in pipes:
                distance = max(
                    pipe.left - shift - bird_x - width, bird_x - pipe.left + shift - pipe.width
                )
                in_gap = (
                    np.minimum(self._ys - pipe.gap_top, pipe.gap_bottom - self._ys) - height / 2
                )
                # A pipe that is not yet reached constrains the bird less the further away it is.
                slack = max(distance - 4 - step_distance / 2, 0) / step_distance * 12
                is_behind = pipe.left + pipe.width - shift < bird_x
                clearance = np.minimum(clearance, in_gap + (slack * 100 if is_behind else slack))
            best = np.maximum(*(values.take(table) for table in self._transitions))
            values = np.minimum(clearance[:, None].astype(np.float32), best + 0.05)
        return values
