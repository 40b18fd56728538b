"""Start somebody else's game: a command line, or a page in Chromium."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from flappy_frames.errors import FlappyError

_DISPLAY_SIZE = (1920, 1440)
_VIRTUAL_DISPLAY_ENVIRONMENT = {
    "SDL_AUDIODRIVER": "dummy",
    # SDL would show each frame through emulated OpenGL, which can take a whole core.
    "SDL_FRAMEBUFFER_ACCELERATION": "0",
}
_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_BROWSER_NICENESS = 5
_BROWSER_FLAGS = (
    "--window-position=0,0",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-gpu",
    "--force-device-scale-factor=1",
    "--ozone-platform=x11",
    "--password-store=basic",
    "--test-type",  # It hides the warning bars that would move the page.
)


class WindowClosedError(Exception):
    """The game's window no longer exists."""


def get_page_url(game: str) -> str | None:
    """Return the URL of a game that is a page, and None for a command line."""
    if game.startswith(("http://", "https://", "file://")):
        return game
    path = Path(game).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        return None
    if path.is_file():
        return path.resolve().as_uri()
    if len(game.split()) == 1:
        raise FlappyError(f"there is no file {game}")
    return None


@contextlib.contextmanager
def open_display(headless: bool) -> Iterator[str]:
    """Yield the name of the user's display, or of a private virtual one."""
    if sys.platform != "linux":
        raise FlappyError("playing another program's window needs Linux with X11")
    if not headless and os.environ.get("DISPLAY"):
        yield os.environ["DISPLAY"]
        return
    if not shutil.which("Xvfb"):
        raise FlappyError("a virtual display needs the program Xvfb: install the package xvfb")
    from pyvirtualdisplay import Display

    options = ["-noreset"]  # By default it restarts whenever its last client disconnects.
    with Display(size=_DISPLAY_SIZE, manage_global_env=False, extra_args=options) as display:
        yield display.new_display_var


class GameProcess:
    """The game's process and all its descendants, which are one process group."""

    def __init__(self, game: str, display_name: str, window_size: tuple[int, int]) -> None:
        self.url = get_page_url(game)
        self.is_private = display_name != os.environ.get("DISPLAY")
        self._directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log_path = Path(self._directory.name, "output")
        self._words = self._get_browser_command(window_size) if self.url else _split_command(game)
        self._environment = {k: v for k, v in os.environ.items() if k != "WAYLAND_DISPLAY"}
        self._environment |= {"DISPLAY": display_name, "SDL_VIDEODRIVER": "x11"}
        if self.is_private:
            self._environment |= _VIRTUAL_DISPLAY_ENVIRONMENT
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.stop()
        with self._log_path.open("wb") as log:
            self._process = subprocess.Popen(
                self._words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                process_group=0,
            )

    def lower_priority(self) -> None:
        """A browser's many threads delay decisions, most of all if it has raised their priority."""
        assert self._process
        with contextlib.suppress(ProcessLookupError, PermissionError):
            niceness = os.getpriority(os.PRIO_PROCESS, 0) + _BROWSER_NICENESS
            os.setpriority(os.PRIO_PGRP, self._process.pid, niceness)

    def owns(self, pid: int | None) -> bool:
        """Return whether a window with this process id belongs to the game."""
        with contextlib.suppress(ProcessLookupError):
            return self.is_private or bool(
                pid and self._process and os.getpgid(pid) == self._process.pid
            )
        return False

    def check_not_failed(self) -> None:
        if self._process and (status := self._process.poll()):
            lines = self._log_path.read_text(errors="replace").strip().splitlines() or ["no output"]
            raise FlappyError(f"the game exited with status {status}: {lines[-1][:300]}")

    def stop(self) -> None:
        """Let the game exit cleanly if it does so at once, and then kill what remains."""
        if self._process:
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, signal.SIGTERM)
                self._process.wait(0.5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def close(self) -> None:
        self.stop()
        self._directory.cleanup()

    def _get_browser_command(self, window_size: tuple[int, int]) -> list[str]:
        browser = next(filter(None, map(shutil.which, _BROWSERS)), None)
        if not browser:
            raise FlappyError("a page needs Chromium or Chrome: install the package chromium")
        return [
            browser,
            f"--app={self.url}",
            f"--user-data-dir={self._directory.name}/profile",
            f"--window-size={window_size[0]},{window_size[1]}",
            *_BROWSER_FLAGS,
            *["--mute-audio"] * self.is_private,
            *["--no-sandbox"] * (os.geteuid() == 0),  # Chromium cannot start as root with it.
        ]


def _split_command(game: str) -> list[str]:
    try:
        words = [os.path.expanduser(word) for word in shlex.split(game)]
    except ValueError as error:
        raise FlappyError(f"cannot split the command {game!r}: {error}") from error
    if not words or not shutil.which(words[0]):
        raise FlappyError(
            f"--game must be ours, gymnasium, a URL, an .html file or a command; {game!r} is none"
        )
    return words
