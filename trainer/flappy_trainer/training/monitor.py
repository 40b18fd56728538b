"""What a run reports while it trains: a progress bar, TensorBoard scalars, and callbacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Self, override

import numpy as np
import tensorflow as tf
from rich import progress as rich_progress
from rich.console import Console

from flappy_frames.errors import FlappyError
from flappy_trainer.dqn.actor import Actor
from flappy_trainer.dqn.trainer import UpdateMetrics
from flappy_trainer.storage.checkpoint import Evaluation, Progress, TrainingInterval
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.budget import Budget

type Callback = Callable[[dict[str, Any]], object]

_REPORT_PERIOD_SECONDS = 1
_MIN_INTERVAL_FRACTION = 0.01  # of the elapsed time, which bounds the number of stored intervals
_HEADER = """\
Skill is pipes per death; N+ means no death in N pipes. Hard games have more large height changes.
   time    updates      skill  on hard games"""


class _PipeSafeConsole(Console):
    @override
    def on_broken_pipe(self) -> None:
        self.quiet = True


class Monitor:
    """On a terminal it draws a bar. Elsewhere it writes only a line for each evaluation."""

    def __init__(
        self,
        directory: RunDirectory,
        budget: Budget,
        progress: Progress,
        callbacks: Sequence[Callback],
        verbose: bool,
    ) -> None:
        self._directory, self._budget, self._progress = directory, budget, progress
        self._callbacks = callbacks
        self._console = _PipeSafeConsole(
            stderr=True, highlight=False, quiet=not verbose, soft_wrap=True, force_jupyter=False
        )
        self._bar = rich_progress.Progress(
            rich_progress.BarColumn(),
            rich_progress.TaskProgressColumn(),
            rich_progress.TextColumn("{task.fields[remaining]} left"),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not (verbose and self._console.is_terminal),
        )
        self._task = self._bar.add_task("", total=1, remaining="?")
        self._metrics: list[UpdateMetrics] = []
        self._reported_at = self._interval_start = progress.elapsed_seconds

    def __enter__(self) -> Self:
        with self._translate_write_errors():
            path = self._directory.absolute_path / "tensorboard"
            self._writer = tf.summary.create_file_writer(str(path))
        with suppress(OSError):  # Training continues after the terminal has closed.
            self._console.print(_HEADER)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            if not self._bar.disable:
                self._bar.stop()
        with suppress(tf.errors.OpError):
            self._writer.close()

    def record_iteration(self, metrics: UpdateMetrics | None, actor: Actor) -> None:
        progress = self._progress
        self._metrics += [metrics] if metrics else []
        seconds = progress.elapsed_seconds - self._reported_at
        if seconds < _REPORT_PERIOD_SECONDS or not self._metrics:
            return
        self._directory.check_not_moved()
        means = UpdateMetrics(*np.mean(self._metrics, axis=0).tolist())
        scalars = means._asdict() | {"updates_per_second": len(self._metrics) / seconds}
        self._write_scalars({f"train/{name}": value for name, value in scalars.items()})
        self._metrics, self._reported_at = [], progress.elapsed_seconds

        now = progress.elapsed_seconds
        if now - self._interval_start >= _MIN_INTERVAL_FRACTION * now:
            counts = actor.pop_game_counts()
            interval = TrainingInterval(now, progress.update_count, *counts, means.loss)
            progress.training_intervals.append(interval)
            self._interval_start = now

        self.refresh_bar()

    def refresh_bar(self) -> None:
        fraction = min(self._budget.get_fraction(self._progress), 1)
        remaining = timedelta(
            seconds=round(self._progress.elapsed_seconds * (1 - fraction) / fraction)
        )
        with suppress(OSError):
            self._bar.update(self._task, completed=fraction, remaining=remaining, refresh=True)

    def record_evaluation(self, evaluation: Evaluation) -> None:
        plain, hard = evaluation.plain, evaluation.hard
        if exact := evaluation.exact:
            scalars = {"eval/fatal_branches": float(exact.fatal_branch_count)}
            text = f"   {exact.format_briefly()}"
        else:
            scalars = {"eval/hard_pipes_per_death": hard.pipes_per_death}
            text = f"{plain.format_briefly():>10} {hard.format_briefly():>14}"
        self._write_scalars(scalars | {"eval/pipes_per_death": evaluation.pipes_per_death})
        with suppress(OSError):
            self._console.print(
                f"{timedelta(seconds=round(evaluation.elapsed_seconds))} "
                f"{evaluation.update_count:>10,} {text}"
            )
        for callback in self._callbacks:
            callback(self._progress.list_history()[-1])

    def _write_scalars(self, scalars: Mapping[str, float]) -> None:
        with self._translate_write_errors(), self._writer.as_default(self._progress.update_count):
            for name, value in scalars.items():
                tf.summary.scalar(name, value)

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            self._directory.check_not_moved()
            reason = error.message.splitlines()[0]
            reason = "No space left on device" if "No space" in error.message else reason
            raise FlappyError(f"cannot write in {self._directory.path}: {reason}") from error
