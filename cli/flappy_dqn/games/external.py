"""Somebody else's game as a `Screen`: in its own window on its own clock, or called from Python."""

import contextlib
import gc
import math
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from flappy_dqn.games.launcher import GameProcess, WindowClosedError, open_display
from flappy_env.calibration.profile import GameProfile
from flappy_env.calibration.screen import Frame, Screen
from flappy_env.rules import Rules
from flappy_frames.errors import FlappyError
from flappy_frames.garbage_collection import restore_gc, shorten_gc_pauses
from flappy_frames.screenshots import Box, to_pixel_array
from flappy_frames.spec import WIDTH

if TYPE_CHECKING:
    from flappy_dqn.games.x11 import Desktop, Window

DEFAULT_PAGE_SIZE = (720, 720)

_WINDOW_TIMEOUT_SECONDS = 30
_PAGE_LOAD_SECONDS, _PAGE_RELOAD_SECONDS = 3, 0.7
_MENU_SECONDS = 0.5  # SDL ignores a click that arrives together with the focus.
_TAP_SECONDS = 0.1  # long enough for a menu that polls its input
_PROBE_WIDTH = 12
_POLL_SECONDS = 0.0015
_MAX_POLLING_SECONDS = 0.008  # before a frame is due
_MAX_IMMEDIATE_RATE = 41  # frames a second
_DECISION_SECONDS = 0.012
# A frame that follows a press sooner than this may not have seen it, so the hold continues.
_MIN_HOLD_FRAMES = 0.7
_DEFAULT_FRAME_RATE = 30  # until it has been measured


class WindowScreen:
    """`key` is the input that flaps. With `hold`, it stays down for one frame.

    `start_key`, unless it is empty, is pressed once after each restart to leave the game's menu.
    """

    def __init__(self, process: GameProcess, desktop: Desktop) -> None:
        self.frame_rate: float | None = None
        self.region: Box | None = None
        self.key, self.hold, self.start_key = "space", False, ""
        self.window_size: tuple[int, int] | None = None  # that the window must have
        self._probe_left: int | None = None
        self._process, self._desktop = process, desktop
        self.is_private, self.is_page = process.is_private, bool(process.url)
        self._window: Window | None = None
        self._frame_index, self._frame_time, self._probe = 0, 0.0, b""
        self._press_index = self._release_time = math.inf

    def restart(self) -> None:
        """Reload the page or start the program again: the one restart that all games have."""
        self._press_index = math.inf
        if self.is_page and self._window:
            self._tap_key("F5")
            time.sleep(_PAGE_RELOAD_SECONDS)
        else:
            self._start_process()
        if self.is_page:
            self._process.lower_priority()
        if self.start_key:
            time.sleep(_MENU_SECONDS)
            self._tap_key(self.start_key)
        self._frame_time = time.perf_counter()

    def _tap_key(self, key: str) -> None:
        assert self._window
        try:
            self._window.press(key)
        except WindowClosedError:
            raise FlappyError("the game's window was closed") from None
        time.sleep(_TAP_SECONDS)
        self._window.release()

    def _start_process(self) -> None:
        self.release()
        self._process.start()
        deadline = time.monotonic() + _WINDOW_TIMEOUT_SECONDS
        while not self._has_drawn():
            self._process.check_not_failed()
            if time.monotonic() > deadline:
                raise FlappyError(
                    f"the game showed no window within {_WINDOW_TIMEOUT_SECONDS} seconds"
                )
            time.sleep(0.02)
        if self.is_page:
            time.sleep(_PAGE_LOAD_SECONDS)

    def read_frame(self, stride: int = 1) -> Frame | None:
        assert self._window
        try:
            size = self._window.locate()[2:]
            if size != (self.window_size or size):
                raise FlappyError(
                    f"the game's window is {size}, and it was calibrated at {self.window_size}: "
                    "restore that size, or run adapt for this game"
                )
            last_index = self._frame_index + stride
            while self._frame_index < last_index:
                self._wait_for_frame()
                self._send_due_input()
        except WindowClosedError:
            return None
        return Frame(self._frame_index, self._frame_time, self._window.capture(self.region))

    def flap(self) -> None:
        """Where a decision takes much of a frame, the input waits for the start of a later frame.

        Its latency is then constant, and the same in calibration as in play.
        """
        is_fast = (self.frame_rate or 0) > _MAX_IMMEDIATE_RATE
        wait = math.ceil(_DECISION_SECONDS * (self.frame_rate or 0)) if is_fast else 0
        self._press_index = self._frame_index + wait
        with contextlib.suppress(WindowClosedError):  # `read_frame` reports that.
            self._send_due_input()

    def _wait_for_frame(self) -> None:
        """Count frames by changes of the picture, so that a game that runs slowly stays in step."""
        period = 1 / self.frame_rate if self.frame_rate else 0
        poll_start = self._frame_time + max(period / 2, period - _MAX_POLLING_SECONDS)
        time.sleep(max(poll_start - time.perf_counter(), 0))
        deadline = self._frame_time + (2.2 * period or 0.1)
        while self._read_probe() == self._probe and time.perf_counter() < deadline:
            time.sleep(_POLL_SECONDS)
        now = time.perf_counter()
        # A long interval had frames that looked the same, or that passed while this was busy.
        count = (now - self._frame_time) / period if period else 1
        self._frame_index += 1 if count < 1.75 else round(count)
        # The probe is read again, because the frame may have changed between its two parts.
        self._frame_time, self._probe = now, self._read_probe()

    def _send_due_input(self) -> None:
        assert self._window
        if self._frame_index >= self._press_index:
            self._window.press(self.key)
            self._press_index = math.inf
            hold_seconds = self.hold * _MIN_HOLD_FRAMES / (self.frame_rate or _DEFAULT_FRAME_RATE)
            self._release_time = self._frame_time + hold_seconds
        if self._frame_time >= self._release_time:
            self.release()

    def get_window_size(self) -> tuple[int, int]:
        assert self._window
        return self._window.box[2:]

    def set_window_width(self, width: int) -> None:
        assert self._window
        self._window.set_width(width)

    def watch_column(self, x: float) -> None:
        """Detect new frames in the bird's column and one row of the pipes, which is faster."""
        self._probe_left = max(round(x) - _PROBE_WIDTH // 2, 0)

    def release(self) -> None:
        if self._window:
            self._window.release()

    def _read_probe(self) -> bytes:
        assert self._window
        if self._probe_left is None:
            return self._window.capture()[::4, ::4, 1].tobytes()
        width, height = self._window.box[2:]
        left, top, width, _ = self.region or (0, 0, width, height)
        boxes = (self._probe_left, 0, _PROBE_WIDTH, height), (left, top + 2, width, 1)
        return b"".join(self._window.capture(box).tobytes() for box in boxes)

    def _has_drawn(self) -> bool:
        self._window = self._desktop.find_window(self._process.owns)
        return bool(
            self._window and np.ptp(self._window.capture()[::4, ::4, :3], axis=(0, 1)).any()
        )


@contextlib.contextmanager
def open_game(game: str, headless: bool, page_size: tuple[int, int]) -> Iterator[WindowScreen]:
    """Every process that this starts ends with the `with` statement."""
    with open_display(headless) as name, contextlib.ExitStack() as stack:
        from mss import ScreenShotError
        from Xlib.error import ConnectionClosedError

        from flappy_dqn.games.x11 import Desktop

        process = stack.enter_context(contextlib.closing(GameProcess(game, name, page_size)))
        desktop = Desktop(name)
        screen = WindowScreen(process, desktop)
        stack.callback(restore_gc, gc.get_threshold())
        shorten_gc_pauses()
        try:
            yield screen
        finally:
            # Ctrl-C ends a virtual display too.
            with contextlib.suppress(ConnectionClosedError, FlappyError, ScreenShotError):
                if isinstance(sys.exception(), KeyboardInterrupt):
                    desktop.connect()  # An interrupted call may still hold a connection's lock.
                screen.release()
                desktop.close()


class CallableScreen:
    """A game object with `frame_rate`, `reset()` and `step(flap)`, which waits for its caller.

    `step` plays one frame, and returns a screenshot in any form that `Bot` takes.
    """

    def __init__(self, game: Any) -> None:
        missing = [name for name in ("frame_rate", "reset", "step") if not hasattr(game, name)]
        if missing:
            raise FlappyError(f"the game object has no {', '.join(missing)}")
        self.frame_rate: float | None = game.frame_rate
        self.region: Box | None = None
        self._game, self._frame_count, self._flap = game, 0, False

    def restart(self) -> None:
        self._game.reset()
        self._flap = False

    def read_frame(self, stride: int = 1) -> Frame:
        for _ in range(stride):
            screenshot, self._flap = self._game.step(self._flap), False
        self._frame_count += stride
        pixels = to_pixel_array(screenshot)
        if self.region:
            left, top, width, height = self.region
            pixels = pixels[top : top + height, left : left + width]
        rgb = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3].copy()
        return Frame(self._frame_count, self._frame_count / self._game.frame_rate, rgb)

    def flap(self) -> None:
        self._flap = True


def configure_screen(screen: Screen, profile: GameProfile, rules: Rules) -> None:
    screen.frame_rate, screen.region = profile.frame_rate, profile.playfield
    if isinstance(screen, WindowScreen):
        screen.key, screen.hold, screen.start_key = profile.key, profile.hold, profile.start_key
        screen.window_size = profile.window_size
        left, _, width, _ = profile.playfield
        screen.watch_column(left + (rules.bird_x + rules.bird_width / 2) * width / WIDTH)
