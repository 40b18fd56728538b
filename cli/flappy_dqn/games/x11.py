"""One window of an X11 display: capture its pixels, and send it key presses and clicks."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import mss
import numpy as np
from Xlib import XK, X, display, error
from Xlib.ext import xtest

from flappy_dqn.games.launcher import WindowClosedError
from flappy_frames.errors import FlappyError
from flappy_frames.screenshots import Box

_MIN_WINDOW_SIDE = 100
_POSITION = re.compile(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*")


class Desktop:
    def __init__(self, name: str) -> None:
        self._name = name
        self.connect()

    def connect(self) -> None:
        """Open new connections, and leave any earlier ones to the garbage collector."""
        name = self._name
        try:
            self.connection = display.Display(name)
        except (error.DisplayError, OSError) as cause:
            raise FlappyError(f"cannot open the display {name}: pass --headless") from cause
        self.connection.set_error_handler(lambda *_: None)  # A window may close at any time.
        self.root = self.connection.screen().root
        self.capture = mss.MSS(display=name)

    def close(self) -> None:
        self.capture.close()
        self.connection.close()

    def find_window(self, is_owner: Callable[[int | None], bool]) -> Window | None:
        """Return the largest visible window whose process id satisfies `is_owner`."""
        pid_atom, candidates = self.connection.intern_atom("_NET_WM_PID"), []
        try:
            for window in self._list_windows(self.root, depth=3):
                geometry = window.get_geometry()
                pid = window.get_full_property(pid_atom, X.AnyPropertyType)
                is_large = min(geometry.width, geometry.height) >= _MIN_WINDOW_SIDE
                if is_large and is_owner(pid.value[0] if pid else None):
                    candidates.append((geometry.width * geometry.height, window))
            return (
                Window(self, max(candidates, key=lambda pair: pair[0])[1]) if candidates else None
            )
        except error.XError, WindowClosedError:
            return None

    def _list_windows(self, parent: Any, depth: int) -> Iterator[Any]:
        for window in parent.query_tree().children if depth else ():
            if window.get_attributes().map_state == X.IsViewable:
                yield window
                yield from self._list_windows(window, depth - 1)


class Window:
    """Input is sent only while this window has the focus, and clicks only where it is on top."""

    def __init__(self, desktop: Desktop, window: Any) -> None:
        self._desktop, self._window = desktop, window
        self._pressed: tuple[int, int] | None = None
        self.box = self.locate()
        window.set_input_focus(X.RevertToParent, X.CurrentTime)
        self._connection.sync()

    @property
    def _connection(self) -> Any:
        return self._desktop.connection

    def locate(self) -> Box:
        """Return the window's position and size on the display."""
        try:
            if self._window.get_attributes().map_state != X.IsViewable:
                raise WindowClosedError
            size = self._window.get_geometry()
            origin = self._desktop.root.translate_coords(self._window, 0, 0)
        except error.XError as cause:
            raise WindowClosedError from cause
        self.box = (origin.x, origin.y, size.width, size.height)
        return self.box

    def set_width(self, width: int) -> None:
        self._window.configure(width=width)
        self._connection.sync()

    def capture(self, region: Box | None = None) -> np.ndarray:
        """Return the BGRA pixels of `region` of the window, by default all of it."""
        left, top, width, height = region or (0, 0, *self.box[2:])
        area = {
            "left": self.box[0] + left,
            "top": self.box[1] + top,
            "width": width,
            "height": height,
        }
        try:
            return np.asarray(self._desktop.capture.grab(area))
        except mss.ScreenShotError as cause:
            raise FlappyError("the game's window is partly off the screen: move it back") from cause

    def press(self, key: str) -> None:
        """Press a key by its X11 name, or the left button for `click` or for a position `X,Y`.

        `release` ends the press.
        """
        self.release()
        self.locate()
        if not self._contains(self._connection.get_input_focus().focus):
            raise FlappyError("the game's window lost the focus, so no more input is sent")
        if position := self._get_click_position(key):
            x, y = self.box[0] + position[0], self.box[1] + position[1]
            xtest.fake_input(self._connection, X.MotionNotify, x=x, y=y)
            if not self._contains(self._find_window_under_pointer()):
                raise FlappyError("another window covers the game, so no more input is sent")
            event, self._pressed = X.ButtonPress, (X.ButtonRelease, 1)
        else:
            keysyms = (XK.string_to_keysym(name) for name in (key, key.capitalize()))
            code = next((self._connection.keysym_to_keycode(k) for k in keysyms if k), 0)
            if not code:
                raise FlappyError(
                    f"{key!r} is not a key: use a name such as space, Up or w, click, or X,Y"
                )
            event, self._pressed = X.KeyPress, (X.KeyRelease, code)
        xtest.fake_input(self._connection, event, self._pressed[1])
        self._connection.flush()

    def release(self) -> None:
        if self._pressed:
            xtest.fake_input(self._connection, *self._pressed)
            self._connection.flush()
            self._pressed = None

    def _get_click_position(self, key: str) -> tuple[int, int] | None:
        width, height = self.box[2:]
        if key == "click":
            return width // 2, height * 2 // 5
        if not (match := _POSITION.fullmatch(key)):
            return None
        x, y = map(int, match.groups())
        if x >= width or y >= height:
            raise FlappyError(f"the position {key} is outside the game's {width}x{height} window")
        return x, y

    def _contains(self, window: Any) -> bool:
        try:
            while window and not isinstance(window, int):
                if window.id == self._window.id:
                    return True
                window = window.query_tree().parent
        except error.XError as cause:
            raise WindowClosedError from cause
        return False

    def _find_window_under_pointer(self) -> Any:
        window = self._desktop.root
        while child := window.query_pointer().child:
            window = child
        return window
