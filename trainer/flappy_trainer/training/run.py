"""Start or resume a run in a directory. TensorFlow is imported only when it is needed."""

import csv
import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flappy_frames.errors import FlappyError
from flappy_frames.files import write_file_atomically
from flappy_frames.quiet import import_quietly
from flappy_trainer.config.components import TrainerConfig, resolve_config
from flappy_trainer.config.overrides import (
    Overrides,
    create_fine_tuning_settings,
    create_settings,
    resume_settings,
)
from flappy_trainer.config.settings import Settings
from flappy_trainer.resources import (
    check_memory,
    count_cores,
    get_available_memory,
    get_batch_defaults,
)
from flappy_trainer.storage.checkpoint import Checkpoint, Progress, StoredNetwork
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.budget import Budget

if TYPE_CHECKING:
    from flappy_trainer.export.exporter import ExportResult
    from flappy_trainer.policies import TrainedPolicy
    from flappy_trainer.training.monitor import Callback

_SLOW_LEARNING_RATE = 1e-5

log = logging.getLogger(__name__)


def import_tensorflow() -> None:
    import_quietly("flappy_trainer.dqn")


@dataclass(frozen=True)
class InitialWeights:
    """A trained policy to fine-tune. It is loaded only for a new run."""

    name: str
    load: Callable[[], TrainedPolicy]


@dataclass(frozen=True)
class RunRequest:
    overrides: Sequence[Overrides] = ()
    model: Any = None  # a user's Keras model
    initial_weights: InitialWeights | None = None
    callbacks: Sequence[Callback] = ()
    stop_event: threading.Event = field(default_factory=threading.Event)
    verbose: bool = False
    game: dict[str, Any] | None = None  # a profile for the export to state


class Run:
    """A run as of its last checkpoint."""

    def __init__(self, path: Path, settings: Settings, checkpoint: Checkpoint) -> None:
        self.path, self.settings, self.progress = path, settings, checkpoint.progress
        self.budget = Budget(settings.minutes, settings.steps, settings.evaluations)
        self.was_already_finished = self.finished
        self._checkpoint = checkpoint

    @property
    def finished(self) -> bool:
        return self.budget.get_fraction(self.progress) >= 1 or self.progress.is_proven

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each evaluation, as in `history.csv`."""
        return self.progress.list_history()

    @cached_property
    def policy(self) -> TrainedPolicy:
        """The best policy of the run."""
        import_tensorflow()
        from flappy_trainer.policies import KerasPolicy

        update_count = (self.progress.best_evaluation or self.progress).update_count
        name = f"{self.path} (update {update_count:,})"
        return KerasPolicy(self.settings, self._checkpoint.policy, name, self._checkpoint.game)

    def export(
        self, model_dir: str | os.PathLike[str] = "saved_models/flappy", force: bool = False
    ) -> ExportResult:
        """Write the best policy as the next version in `model_dir`."""
        import_tensorflow()
        from flappy_trainer.export.exporter import export_policy

        return export_policy(self.policy, self.progress, Path(model_dir).expanduser(), force)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.progress.update_count:,} updates>"


def open_run(path: Path) -> Run:
    return Run(path, *RunDirectory(path).load_trained())


def train_run(path: Path, request: RunRequest) -> Run:
    """Train until the budget is used or `request.stop_event` is set."""
    directory = RunDirectory(path)
    # An invalid request for a new run must not leave a directory behind.
    new_run = None if directory.exists() else _prepare_new_run(request)
    with directory.lock():
        if stored := directory.load():
            settings, checkpoint = _prepare_resumed_run(*stored, request)
        else:
            settings, checkpoint = new_run or _prepare_new_run(request)
        run = Run(path, settings, checkpoint)
        if not run.finished:
            _continue_run(run, checkpoint, directory, request)
    return run


def create_initial_network(settings: Settings, model: Any = None) -> StoredNetwork:
    """Return a copy of `model`, or the built-in network of `settings` with random weights."""
    if model is None and settings.network == "custom":
        raise FlappyError("network = custom needs a Keras model: pass one to flappy_dqn.train")
    import_tensorflow()
    from flappy_trainer.dqn import narrowing, networks, q_network, serialization

    shape = settings.description.observation_spec.shape
    if model is not None:
        return serialization.store_custom_model(model, shape)
    model = networks.build_network(settings.network, shape)
    config = resolve_config(settings).network
    tile_size = q_network.TILE_SIZE if config.tiled_updates else 1
    dueling = settings.advantage_scale > 0
    networks.initialize_weights(model, settings.seed, tile_size, settings.conv_std, dueling)
    if config.narrow_updates:
        narrowing.disconnect_spare_filters(model)
    return serialization.store_model(model)


def _prepare_new_run(request: RunRequest) -> tuple[Settings, Checkpoint]:
    if source := request.initial_weights:
        if request.model is not None:
            raise FlappyError("give network or init_from, not both: the weights fix the network")
        policy = source.load()
        settings = create_fine_tuning_settings(policy.settings, *request.overrides)
    else:
        settings = create_settings(*request.overrides)
        if not settings.steps:  # A budget of updates means the same on every machine.
            settings = create_settings(
                *request.overrides, defaults=get_batch_defaults(count_cores())
            )
    check_memory(resolve_config(settings), get_available_memory())
    network = policy.network if source else create_initial_network(settings, request.model)
    progress = Progress(initialized_from=source.name if source else None)
    return settings, Checkpoint(asdict(settings), progress, network, {}, request.game)


def _prepare_resumed_run(
    stored: Settings, checkpoint: Checkpoint, request: RunRequest
) -> tuple[Settings, Checkpoint]:
    source, origin = request.initial_weights, checkpoint.progress.initialized_from
    if source and source.name != origin:
        raise FlappyError(
            f"the run started from {origin or 'random weights'}, not {source.name}: "
            "use another run directory"
        )
    settings = resume_settings(stored, *request.overrides, fine_tuned=bool(origin))
    if request.model is not None and not _has_architecture(checkpoint, settings, request.model):
        raise FlappyError("the run has another network: use another run directory for this one")
    checkpoint.settings, checkpoint.game = asdict(settings), request.game or checkpoint.game
    return settings, checkpoint


def _has_architecture(checkpoint: Checkpoint, settings: Settings, model: Any) -> bool:
    architecture = create_initial_network(settings, model).architecture
    from flappy_trainer.dqn.serialization import describe_layers

    return describe_layers(architecture) == describe_layers(checkpoint.policy.architecture)


def _continue_run(
    run: Run, checkpoint: Checkpoint, directory: RunDirectory, request: RunRequest
) -> None:
    settings, config = run.settings, resolve_config(run.settings)
    if checkpoint.state:
        check_memory(config, get_available_memory())
    _log_start(run, checkpoint, config)
    directory.write_settings(settings)
    import_tensorflow()
    from flappy_trainer.training.evaluation import Evaluator
    from flappy_trainer.training.loop import TrainingLoop
    from flappy_trainer.training.monitor import Monitor
    from flappy_trainer.training.proof import Prover

    save_errors: list[Exception] = []

    def save(checkpoint: Checkpoint) -> None:
        if not save_errors:
            try:
                directory.save(checkpoint)
                _write_history(directory, checkpoint.progress)
            except (FlappyError, OSError) as error:
                save_errors.append(error)
                raise

    evaluator = Evaluator(config, settings.rules, run.budget)
    prover = Prover(settings, checkpoint.policy, run.budget)
    loop = TrainingLoop(config, run.budget, checkpoint, evaluator, prover, save)
    try:
        with Monitor(
            directory, run.budget, run.progress, request.callbacks, request.verbose
        ) as monitor:
            loop.run(monitor, request.stop_event)
    except (FlappyError, OSError) as error:
        if not save_errors:
            raise
        recovered = directory.save_recovery_copy(settings, checkpoint)
        outcome = f"The run is saved in {recovered}" if recovered else "Earlier saves are unchanged"
        raise FlappyError(f"{save_errors[0]}. {outcome}") from error
    if run.progress.update_count:
        from flappy_trainer.analysis import plots

        figure = plots.plot_learning_curves({"": run.progress})
        write_file_atomically(directory.absolute_path / "curve.png", plots.encode_png(figure))


def _log_start(run: Run, checkpoint: Checkpoint, config: TrainerConfig) -> None:
    used = run.budget.get_fraction(run.progress)
    action = f"Resuming at {used:.0%} of" if checkpoint.state else "Training for"
    log.info("%s %s in %s. Ctrl-C saves.", action, run.budget, run.path)
    if config.schedule.learning_rate <= _SLOW_LEARNING_RATE:
        log.warning(
            "A learning rate of %g is meant for runs of many hours: expect a skill of 0 at first.",
            config.schedule.learning_rate,
        )
    built_in = run.settings.network != "custom"
    if checkpoint.state and built_in and not _has_architecture(checkpoint, run.settings, None):
        log.warning(
            "The run keeps its own network, which differs from the layer table in the code."
        )


def _write_history(directory: RunDirectory, progress: Progress) -> None:
    if rows := progress.list_history():
        text = StringIO()
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(rows)
        write_file_atomically(directory.absolute_path / "history.csv", text.getvalue().encode())
