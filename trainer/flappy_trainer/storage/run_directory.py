"""A run directory: its settings and its checkpoints. Every file is written atomically."""

import json
import logging
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from flappy_frames.errors import FlappyError
from flappy_frames.files import write_file_atomically
from flappy_trainer.config.overrides import create_settings
from flappy_trainer.config.settings import BUDGET_KEYS, Settings, find_differences
from flappy_trainer.storage import format_1
from flappy_trainer.storage.checkpoint import (
    RUN_FORMAT,
    Checkpoint,
    decode_checkpoint,
    encode_checkpoint,
    read_archive,
)
from flappy_trainer.storage.settings_file import OPTIONAL_SETTINGS, read_stored_settings

_MAX_CHECKPOINTS = 3
# A directory that holds only these can become a run. `adapt` writes the last three.
_IGNORED_FILES = ("Thumbs.db", "desktop.ini", "rules.toml", "game.toml", "calibration.png")
_DECODE_ERRORS = (zipfile.BadZipFile, OSError, EOFError, ValueError, KeyError, RuntimeError)

log = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        # A caller may change the working directory while a run trains in another thread.
        self.absolute_path = path.absolute()
        self._marker = self.absolute_path / "run.json"
        self._settings = self.absolute_path / "settings.toml"
        self._checkpoints = self.absolute_path / "checkpoints"
        self._locked_status: os.stat_result | None = None

    def exists(self) -> bool:
        return self._marker.exists()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory if needed, and exclude other trainers from it."""
        names = os.listdir(self.absolute_path) if self.absolute_path.exists() else []
        visible = [n for n in names if not n.startswith(".") and n not in _IGNORED_FILES]
        if visible and not self.exists():
            raise FlappyError(f"{self.path} holds files but no run: choose another run directory")
        self.absolute_path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.absolute_path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise FlappyError(f"another trainer is using {self.path}") from error
        with lock:
            self._locked_status = self.absolute_path.stat()
            yield

    def check_not_moved(self) -> None:
        """Raise if the path no longer leads to the directory that was locked."""
        if self._locked_status and not (
            self._checkpoints.is_dir()
            and os.path.samestat(self._locked_status, self.absolute_path.stat())
        ):
            raise FlappyError(f"{self.path} was moved or deleted during training")

    def write_settings(self, settings: Settings) -> None:
        """Create or update everything but the checkpoints, in the current format."""
        # The marker must exist before any other file, and must not claim that the settings of an
        # older format are complete.
        marker = json.dumps({"format": RUN_FORMAT}).encode()
        if not self.exists():
            write_file_atomically(self._marker, marker)
        write_file_atomically(self._settings, settings.to_toml().encode())
        write_file_atomically(self._marker, marker)
        self._checkpoints.mkdir(exist_ok=True)

    def save(self, checkpoint: Checkpoint) -> None:
        self.check_not_moved()
        paths = self._list_checkpoints()
        number = int(paths[0].stem) + 1 if paths else 1
        write_file_atomically(self._checkpoints / f"{number:06}.npz", encode_checkpoint(checkpoint))
        for path in paths[_MAX_CHECKPOINTS - 1 :]:
            path.unlink()

    def save_recovery_copy(self, settings: Settings, checkpoint: Checkpoint) -> Path | None:
        """Save the run beside this directory, or else in the temporary one. Return the new path."""
        for parent in (self.absolute_path.parent, None):
            path = None
            try:
                path = Path(tempfile.mkdtemp(prefix=f"{self.path.name}-recovered-", dir=parent))
                copy = RunDirectory(path)
                copy.write_settings(settings)
                copy.save(checkpoint)
            except OSError, FlappyError:
                if path:
                    shutil.rmtree(path, ignore_errors=True)
            else:
                return path
        return None

    def load(self) -> tuple[Settings, Checkpoint] | None:
        """Return the settings and the newest intact checkpoint, or None if none was saved."""
        paths = self._list_checkpoints()
        if not self.exists() or not paths:
            return None
        settings, damaged = self._read_settings(), list[str]()
        for path in paths:
            try:
                record, arrays = read_archive(path.read_bytes())
                if "format" in record:
                    checkpoint = decode_checkpoint(record, arrays)
                else:
                    checkpoint = format_1.migrate_checkpoint(record, arrays, settings)
            except _DECODE_ERRORS:
                damaged.append(path.name)
                continue
            if damaged:
                log.warning("Damaged checkpoint %s: using %s.", ", ".join(damaged), path.name)
            self._check_settings(settings, checkpoint)
            return settings, checkpoint
        raise FlappyError(f"every checkpoint in {self.path / 'checkpoints'} is damaged")

    def load_trained(self) -> tuple[Settings, Checkpoint]:
        if not self.exists():
            raise FlappyError(f"there is no run in {self.path}: train one first")
        if loaded := self.load():
            return loaded
        raise FlappyError(f"the run in {self.path} has no checkpoint yet: train it first")

    def _read_settings(self) -> Settings:
        try:
            run_format = json.loads(self._marker.read_bytes())["format"]
            if run_format > RUN_FORMAT:
                raise FlappyError(f"{self.path} is from a later release: upgrade flappy-dqn")
        except (ValueError, KeyError, TypeError) as error:
            raise FlappyError(f"{self.path / self._marker.name} is damaged: {error}") from error
        if not self._settings.exists():
            raise FlappyError(f"{self.path / self._settings.name} is missing: restore it")
        older_layouts = [format_1.EARLIEST_MISSING_SETTINGS] if run_format == 1 else []
        return read_stored_settings(self._settings, *older_layouts)

    def _check_settings(self, settings: Settings, checkpoint: Checkpoint) -> None:
        trained = create_settings(OPTIONAL_SETTINGS | checkpoint.settings)
        for name, (old, new) in find_differences(trained, settings).items():
            if name not in BUDGET_KEYS:
                raise FlappyError(
                    f"{self.path / self._settings.name} has {name} = {new}, but the run was "
                    f"trained with {old}: restore that value"
                )

    def _list_checkpoints(self) -> list[Path]:
        """Return the checkpoint files, newest first."""
        numbered = (path for path in self._checkpoints.glob("*.npz") if path.stem.isdecimal())
        return sorted(numbered, key=lambda path: -int(path.stem))
