"""Fit the flight curve: the bird's displacement in each frame after a flap.

In every clone a flap resets the bird's motion, so its height is a function of the frames since the
last flap. That one curve covers gravity, any order of updates, rounding, and timed climbs.
"""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.stats import siegelslopes

from flappy_frames.spec import HEIGHT

_MAX_LATENCY_SECONDS = 0.2
_MIN_FALL_PER_SECOND = 60  # pixels. The start of a flap is visible only in a falling bird.
_MAX_VELOCITY_ERROR = 3  # pixels a frame, from the median
_MIN_ARCS = 2  # for each frame of the curve
_MAX_CURVE_SECONDS = 3


class Track(NamedTuple):
    """One life, by frame index."""

    frames: list[int]
    ys: list[float]
    taps: list[int]  # the frames after which the input was sent
    dangers: list[int]  # the frames in which the bird may have hit something


class Flight(NamedTuple):
    velocities: np.ndarray  # The last one repeats.
    delay: int  # frames by which a flap is applied late
    delay_jitter: float  # the probability of one more frame
    position_error: float  # pixels by which the measured heights typically miss the curve
    arcs: list[np.ndarray]  # the measured displacements, for each flap
    fall_ratio: float  # how far below the flap the curve was measured, in heights of the rise


def fit_flight(tracks: Sequence[Track], frame_rate: float) -> Flight | None:
    """Return None if the tracks have too few flaps to show a rise and a fall."""
    tracks = [track for track in tracks if track.taps]
    tap_delays = [_measure_delays(track, frame_rate) for track in tracks]
    delays = [delay for by_tap in tap_delays for delay in by_tap.values()]
    if not delays:
        return None
    usual_delay = statistics.median_low(delays)
    arcs = [
        arc
        for track, by_tap in zip(tracks, tap_delays, strict=True)
        for arc in _extract_arcs(track, by_tap, usual_delay)
    ]
    if len(arcs) <= _MIN_ARCS:
        return None
    table = np.full((len(arcs), max(map(len, arcs))), np.nan)
    for row, arc in zip(table, arcs, strict=True):
        row[: len(arc)] = np.diff(arc, prepend=0)
    counts = np.isfinite(table).sum(axis=0)
    table = table[:, counts >= _MIN_ARCS]
    # The mean is exact for positions that are rounded to pixels, and the median finds outliers.
    errors = abs(table - np.nanmedian(table, axis=0))
    table[errors > np.maximum(np.nanmin(errors, axis=0), _MAX_VELOCITY_ERROR)] = np.nan
    velocities, weights = np.nanmean(table, axis=0), np.isfinite(table).sum(axis=0)
    apex = int(np.argmin(np.cumsum(velocities)))
    velocities[:apex] = velocities[:apex].clip(max=0)  # Or repeated flaps would be a way down.
    # A fall never slows down.
    velocities[apex:] = isotonic_regression(velocities[apex:], weights=weights[apex:]).x
    heights = np.cumsum(velocities)
    if heights.min() > -5 or heights[-1] < heights.min() / 2:
        return None

    delay = int(np.percentile(delays, 15, method="lower"))
    jitter = float(np.mean(np.greater(delays, delay)))
    residuals = np.concatenate([arc[: len(heights)] - heights[: len(arc)] for arc in arcs])
    return Flight(
        _extend_curve(velocities, frame_rate),
        delay,
        jitter,
        float(np.percentile(abs(residuals), 70)),
        arcs,
        float(heights[-1] / -heights.min()),
    )


def _interpolate(track: Track) -> np.ndarray:
    """Return the height at every frame from 0, including frames that were not captured."""
    return np.interp(np.arange(track.frames[-1] + 1), track.frames, track.ys)


def _measure_delays(track: Track, frame_rate: float) -> dict[int, int]:
    """Return the delay of each tap that stopped a fall. Other taps have no visible start."""
    ys, max_delay, delays = _interpolate(track), round(_MAX_LATENCY_SECONDS * frame_rate), {}
    for tap in track.taps:
        steps = np.diff(ys[tap : tap + max_delay + 3])
        fall = (ys[tap] - ys[max(tap - 3, 0)]) / 3
        has_stopped = (steps[:-1] < 0.25 * fall) & (steps[:-1] + steps[1:] < 0.5 * fall)
        if fall * frame_rate >= _MIN_FALL_PER_SECOND and has_stopped.any():
            delay = int(has_stopped.argmax())
            if {tap + delay, tap + delay - 1} & set(track.frames):
                delays[tap] = delay
    return delays


def _extract_arcs(track: Track, delays: Mapping[int, int], usual_delay: int) -> list[np.ndarray]:
    """Return the displacements after each flap, up to the next one or to the first danger."""
    ys, arcs = _interpolate(track), []
    for tap, next_tap in zip(track.taps, [*track.taps[1:], len(ys)], strict=True):
        start = tap + delays.get(tap, usual_delay)
        end = next_tap + usual_delay - 1
        if next_tap not in delays:  # Nothing shows that the bird survived.
            end = min((frame for frame in track.dangers if frame > tap), default=len(ys))
            end = min(end, next_tap)
        arc = ys[start + 1 : end + 1] - ys[min(start, len(ys) - 1)]
        if len(arc) > 3 and arc.min() < -3 and abs(np.diff(arc)).max() < HEIGHT / 10:
            arcs.append(arc)
    return arcs


def _extend_curve(velocities: np.ndarray, frame_rate: float) -> np.ndarray:
    """Smooth the end of the curve, and continue it if the bird still accelerates there."""
    count = min(max(round(0.17 * frame_rate), 4), len(velocities) // 2)
    # Few flaps reach the end of the curve, so the fit must resist outliers.
    slope, end_velocity = siegelslopes(velocities[-count:], np.arange(1 - count, 1))
    gravity = np.ptp(velocities) / len(velocities)
    if slope < 0.5 * gravity:  # It has reached its terminal velocity.
        return np.append(velocities[: -count // 2], np.median(velocities[-count:]))
    frames = np.arange(-1, _MAX_CURVE_SECONDS * frame_rate - len(velocities))
    extension = end_velocity + slope * frames
    return np.append(velocities[:-2], extension[np.cumsum(extension) < HEIGHT])
