"""Calibration: play a game by script, and turn what was seen into rules and a game profile."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flappy_env.calibration import discovery
from flappy_env.calibration.flight import Flight, Track, fit_flight
from flappy_env.calibration.geometry import fit_geometry
from flappy_env.calibration.pilots import FallingPilot, HoverPilot, PlanningPilot
from flappy_env.calibration.screen import Controller, Frame, Screen, play_life
from flappy_frames.errors import FlappyError
from flappy_frames.screenshots import Box
from flappy_frames.spec import HEIGHT, WIDTH
from flappy_frames.tracking import Bird, Geometry, ObjectTracker, Pipe, Scene

_DECISION_RATE, _FINE_DECISION_RATE, _MAX_TRACKING_RATE = 37, 66, 80  # at most, for each second
_SPACING_MARGIN = 0.02  # Pipes on a timer come closer together when the game runs slowly.
_PLAYFIELD_ATTEMPTS, _PLAYFIELD_SECONDS = 4, 10
_MARGIN_PER_ERROR, _MAX_TRAILING_MARGIN = 6, 4  # pixels
_RESTART_SECONDS = 0.5
_MAX_GAP_LEVELS, _GAP_TOLERANCE = 6, 2
_ENOUGH_PIPES, _ENOUGH_ARCS, _MIN_PIPES = 24, 30, 3

log = logging.getLogger(__name__)


class CalibrationError(FlappyError):
    def __init__(self, step: str, cause: str, flag: str) -> None:
        super().__init__(f"calibration could not find {step}: {cause}. Override it with {flag}")


class Calibration(NamedTuple):
    rules: dict[str, Any]  # the content of a rules file, in the game's own pixels and frames
    playfield: Box
    window_size: tuple[int, int]
    geometry: Geometry  # in pixels of the 288x404 playfield, as are `flight` and `scene`
    flight: Flight
    screenshot: np.ndarray  # RGB
    scene: Scene


@dataclass
class _Measurements:
    tracks: list[Track] = field(default_factory=list)
    birds: list[list[Bird]] = field(default_factory=list)  # in each frame of each track
    pipes: list[Pipe] = field(default_factory=list)
    speeds: list[float] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    spacings: list[float] = field(default_factory=list)
    example: tuple[Frame, Scene] | None = None


def has_oversized_flap(flight: ArrayLike, gap: float, bird_height: float) -> bool:
    """Return whether a flap rises further than the bird can move inside a gap."""
    return bool(-np.cumsum(flight).min(initial=0) > gap - bird_height)


def get_action_repeat(frame_rate: float, is_flap_oversized: bool) -> int:
    return math.ceil(frame_rate / (_FINE_DECISION_RATE if is_flap_oversized else _DECISION_RATE))


def calibrate(
    screen: Screen,
    bird: Geometry,
    seconds: float,
    playfield: Box | None = None,
) -> Calibration:
    """Measure the game for up to `seconds` of play. `bird` is from `discovery.find_bird`."""
    assert screen.frame_rate
    rng = np.random.default_rng(0)
    playfield = playfield or locate_playfield(screen, bird)
    screen.restart()
    if not (first_frame := screen.read_frame()):
        raise FlappyError("the game's window was closed")
    discovery.scale_frame(first_frame, playfield)  # This checks that it is inside the window.
    window = first_frame.pixels
    screen.region, window_size = playfield, (window.shape[1], window.shape[0])
    log.info("The playfield is %dx%d at (%d, %d).", *playfield[2:], *playfield[:2])
    scale_x, scale_y = window_size[0] / playfield[2], window_size[1] / playfield[3]
    bird_x = bird.bird_x * scale_x - playfield[0] * WIDTH / playfield[2]
    geometry = Geometry(bird_x, bird.bird_width * scale_x, bird.bird_height * scale_y)

    data, flight, played = _Measurements(), None, 0.0
    while played < seconds:
        if played:
            screen.restart()
        tracker, band = ObjectTracker(geometry), (0.45 * HEIGHT, 0.8 * HEIGHT)
        pilot = HoverPilot(tracker, band, rng)
        # The hover pilot's long falls show whether the bird has a terminal velocity.
        if flight and data.speeds and (flight.fall_ratio > 1.5 or played > seconds / 3):
            speed = float(np.median(data.speeds))
            pilot = PlanningPilot(tracker, band, rng, geometry, flight, speed, screen.frame_rate)
        played += _record_life(screen, pilot, data, seconds - played) + _RESTART_SECONDS
        birds = list(itertools.chain(*data.birds))
        geometry = fit_geometry(birds, data.pipes, playfield) or geometry
        tracks = [
            track._replace(ys=list(map(geometry.locate_bird, birds)))
            for track, birds in zip(data.tracks, data.birds, strict=True)
        ]
        flight = fit_flight(tracks, screen.frame_rate) or flight
        arc_count = len(flight.arcs) if flight else 0
        log.info(
            "Measured %d flaps and %d pipes in %.0f seconds.", arc_count, len(data.pipes), played
        )
        if arc_count >= _ENOUGH_ARCS and len(data.pipes) >= _ENOUGH_PIPES and data.spacings:
            break

    if flight is None:
        raise CalibrationError("the flight curve", "too few flaps lifted the bird", "--key")
    if len(data.pipes) < _MIN_PIPES or not data.spacings or not data.example:
        raise CalibrationError(
            "the pipes", f"{len(data.pipes)} were seen, and too few in a row", "--playfield"
        )
    frame, scene = data.example
    left, top, width, height = playfield
    window[top : top + height, left : left + width] = frame.pixels
    pixels = window[..., 2::-1] if window.shape[2] == 4 else window
    rules = _create_rule_values(data, geometry, flight, playfield, screen.frame_rate)
    return Calibration(rules, playfield, window_size, geometry, flight, pixels, scene)


def locate_playfield(screen: Screen, bird: Geometry) -> Box:
    """Hover until pipes have crossed the window, and then fall to the ground."""
    rng = np.random.default_rng(0)
    for attempt in range(_PLAYFIELD_ATTEMPTS):
        screen.restart()
        level = HEIGHT * (0.46, 0.35, 0.6, 0.28)[attempt]
        pilot = HoverPilot(ObjectTracker(bird, find_pipes=False), (level, level), rng)
        times, images, size = list[float](), [], (0, 0)
        for frame, _, _, life in play_life(screen, pilot):
            size = frame.pixels.shape[1], frame.pixels.shape[0]
            if life.is_flying and (not times or frame.time - times[-1] >= 0.07):
                times.append(frame.time)
                images.append(discovery.scale_frame(frame).copy())
            if frame.time - life.start_time > _PLAYFIELD_SECONDS:
                break
        if images and (
            box := discovery.find_playfield(discovery.Recording(times, images, size), bird)
        ):
            return _exclude_ground(screen, bird, box, size[1], rng)
    raise CalibrationError("the playfield", "no pipe was seen to move", "--playfield")


def _exclude_ground(
    screen: Screen, bird: Geometry, box: Box, window_height: int, rng: np.random.Generator
) -> Box:
    """Some games draw their pipes over the ground, so only a fall shows where the ground is."""
    screen.restart()
    lowest = None
    for frame, scene, _, life in play_life(screen, FallingPilot(ObjectTracker(bird), (0, 0), rng)):
        if life.is_flying and scene.bird and (not lowest or scene.bird.y > lowest[0].y):
            lowest = scene.bird, _is_in_danger(scene.bird, scene.pipes)
        if frame.time - life.start_time > _PLAYFIELD_SECONDS:
            break
    if not lowest or lowest[1] or lowest[0].y < HEIGHT / 2:
        return box
    left, top, width, height = box
    ground = round((lowest[0].y + bird.bird_height / 2) * window_height / HEIGHT) - top
    return (left, top, width, ground if ground < 0.92 * height else height)


def _record_life(
    screen: Screen, pilot: Controller, data: _Measurements, max_seconds: float
) -> float:
    """Add one life to `data`, and return its duration."""
    track, first_number, last_time, life = Track([], [], [], []), None, 0.0, None
    birds: list[Bird] = []
    sightings: dict[int, tuple[Pipe, list[tuple[int, float]]]] = {}
    stride = math.ceil((screen.frame_rate or 1) / _MAX_TRACKING_RATE)
    for frame, scene, flap, life in play_life(screen, pilot, stride):
        first_number = frame.number if first_number is None else first_number
        index = frame.number - first_number
        last_time = frame.time
        if life.is_flying and scene.bird and not life.is_over:
            track.frames.append(index)
            track.taps.extend([index] * flap)
            birds.append(scene.bird)
            track.dangers.extend([index] * _is_in_danger(scene.bird, scene.pipes))
            for pipe in scene.pipes:
                if pipe.left > scene.bird.x and not pipe.static_updates:
                    sightings.setdefault(id(pipe), (pipe, []))[1].append((index, pipe.left))
                    if pipe.left + pipe.width < WIDTH - 2:
                        data.widths.append(pipe.width)
                    if len(track.taps) > 1 and 0.4 * WIDTH < pipe.left < 0.5 * WIDTH:
                        pipes = [
                            Pipe(p.left, p.width, p.gap_top, p.gap_bottom) for p in scene.pipes
                        ]
                        data.example = frame, Scene(scene.bird, pipes)
        finished = (
            len(data.pipes) + len(sightings) > _ENOUGH_PIPES and len(track.taps) > _ENOUGH_ARCS
        )
        if frame.time - life.start_time > max_seconds or finished:
            break
    data.tracks.append(track)
    data.birds.append(birds)
    _add_pipes(data, sightings.values())
    return last_time - life.start_time if life else 0


def _is_in_danger(bird: Bird, pipes: list[Pipe]) -> bool:
    reach = max(bird.width, bird.height) / 2 + 6
    return not reach < bird.y < HEIGHT - reach or any(
        pipe.is_stopped or pipe.left - reach < bird.x < pipe.left + pipe.width + reach
        for pipe in pipes
    )


def _add_pipes(
    data: _Measurements, sightings: Iterable[tuple[Pipe, list[tuple[int, float]]]]
) -> None:
    crossings = []  # for each pipe: its speed, and the frame at which it was at the centre
    for pipe, positions in sightings:
        frames, xs = np.transpose(positions)
        if len(frames) >= 5 and xs[0] - xs[-1] > WIDTH / 5 and pipe.overhangs:
            speed = (xs[0] - xs[-1]) / (frames[-1] - frames[0])
            crossings.append((speed, np.median(frames + (xs - WIDTH / 2) / speed)))
            data.pipes.append(pipe)
            data.speeds.append(speed)
    data.spacings += [speed * (b - a) for (speed, a), (_, b) in itertools.pairwise(crossings)]


def fit_gap_tops(tops: Sequence[float]) -> tuple[float, float, float]:
    """Return the smallest top, the largest top, and the step between the possible ones.

    Some games can be survived only because their gaps have a few fixed heights.
    """
    low, high = min(tops), max(tops)
    for step_count in range(1, min(len(tops) // 3, _MAX_GAP_LEVELS)):
        step = (high - low) / step_count
        distances = abs(np.subtract.outer(tops, np.linspace(low, high, step_count + 1)))
        if step > 10 * _GAP_TOLERANCE and distances.min(axis=1).max() <= _GAP_TOLERANCE:
            return low, high + _GAP_TOLERANCE, math.floor(step + 0.25)
    margin = (high - low) / max(len(tops) - 1, 1) + 2  # A sample's extremes lie inside the range.
    return low - margin, high + margin, 1


def _create_rule_values(
    data: _Measurements, geometry: Geometry, flight: Flight, playfield: Box, frame_rate: float
) -> dict[str, Any]:
    gap = float(np.median([pipe.gap_bottom - pipe.gap_top for pipe in data.pipes]))
    tops = [
        (pipe.gap_top + pipe.gap_bottom - gap) / 2
        for pipe in data.pipes
        if abs(pipe.gap_bottom - pipe.gap_top - gap) < 0.15 * gap
    ]
    min_top, max_top, top_step = fit_gap_tops(tops)
    # The range of a uniform distribution with these quartiles, which outliers do not affect.
    lower, spacing, upper = np.percentile(data.spacings, [25, 50, 75])
    low = max(lower - (upper - lower) / 2, min(data.spacings))
    high = min(upper + (upper - lower) / 2, max(data.spacings))
    # A bird that misses its curve is tilted or drawn late, so its hit box trails its picture.
    trailing_margin = min(_MARGIN_PER_ERROR * flight.position_error, _MAX_TRAILING_MARGIN)
    x_lengths = {
        "bird_x": geometry.bird_x,
        "bird_width": geometry.bird_width,
        "pipe_width": np.median(data.widths) + 2 * geometry.pipe_overhang + trailing_margin,
        "pipe_speed": np.median(data.speeds),
        "spacing": low - _SPACING_MARGIN * spacing,
        "spacing_jitter": high - low + 2 * _SPACING_MARGIN * spacing,
    }
    y_lengths = {
        "bird_y": min(np.mean(tops) + gap / 2, 340),
        "bird_height": geometry.bird_height,
        "gap": gap,
        "gap_top_min": max(min_top, 0),
        "gap_top_max": min(max_top, HEIGHT - gap - 1),
        "gap_top_step": top_step,
    }
    scale_x, scale_y = playfield[2] / WIDTH, playfield[3] / HEIGHT
    whole_lengths = round(gap), round(geometry.bird_height)  # as in `Rules`, which training uses
    is_flap_oversized = has_oversized_flap(flight.velocities, *whole_lengths)
    repeat = get_action_repeat(frame_rate, is_flap_oversized)
    return {
        "width": playfield[2],
        "height": playfield[3],
        "frame_rate": repeat * round(frame_rate / repeat),
        "ceiling": "fatal",  # Calibration does not test it, and this is the safe assumption.
        **{name: round(float(value) * scale_x, 2) for name, value in x_lengths.items()},
        **{name: round(float(value) * scale_y, 2) for name, value in y_lengths.items()},
        "flight": np.round(flight.velocities * scale_y, 2).tolist(),
    }
