"""Find the inputs that start a game and that flap, by trying them until a bird rises."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from flappy_dqn.games.external import WindowScreen
from flappy_env.calibration import discovery
from flappy_env.calibration.screen import Screen
from flappy_env.calibration.survey import CalibrationError
from flappy_frames.errors import FlappyError
from flappy_frames.spec import WIDTH
from flappy_frames.tracking import Geometry

_FLAP_INPUTS = (("space", False), ("click", False), ("click", True), ("space", True), ("Up", True))

log = logging.getLogger(__name__)


class Controls(NamedTuple):
    """The fields of a `GameProfile` that describe the input."""

    key: str = ""
    hold: bool = False
    start_key: str = ""

    def __str__(self) -> str:
        start = f"{self.start_key} to start, then " if self.start_key else ""
        return start + self.key + ", held for a frame" * self.hold


def find_controls(
    screen: Screen, key: str | None, start_key: str | None, frame_rate: float | None
) -> tuple[Geometry, Controls]:
    """Return the bird and the controls, and configure `screen`. An argument of None is measured."""
    if not isinstance(screen, WindowScreen):
        if bird := discovery.find_bird(*discovery.record_taps(screen)):
            return bird, Controls()
        raise FlappyError("calibration could not find the bird: nothing rose after step(True)")

    for controls in _list_candidates(screen, key, start_key):
        log.info("Trying %s.", controls)
        screen.key, screen.hold, screen.start_key = controls
        recording, taps = discovery.record_taps(screen)
        if bird := discovery.find_bird(recording, taps):
            width = recording.window_size[0]
            screen.watch_column((bird.bird_x + bird.bird_width / 2) * width / WIDTH)
            screen.frame_rate = frame_rate or discovery.measure_frame_rate(screen, width)
            log.info("Found the bird. The game has %.1f frames a second.", screen.frame_rate)
            return bird, controls
    raise CalibrationError(
        "the input that flaps", "nothing rose after a key or a click", "--key and --start-key"
    )


def _list_candidates(
    screen: WindowScreen, key: str | None, start_key: str | None
) -> Iterator[Controls]:
    def list_start_keys() -> Iterator[str]:
        yield from ("", "Return")
        width, height = screen.get_window_size()  # The first attempt has opened the window.
        yield f"{width // 2},{height // 2}"

    flap_inputs = ((key, False), (key, True)) if key else _FLAP_INPUTS
    for start in [start_key] if start_key else list_start_keys():
        for flap_key, hold in flap_inputs:
            yield Controls(flap_key, hold, start)
