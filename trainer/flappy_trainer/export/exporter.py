"""Export a policy as the next version of a model. A version appears complete or not at all."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.evaluation.rollout import SeedStream
from flappy_env.vector_environment import VectorEnvironment
from flappy_frames.errors import FlappyError
from flappy_frames.files import sync_to_disk
from flappy_frames.spec import ObservationSpec
from flappy_frames.versions import WARMUP_FILE, alias_for_tensorflow, find_versions
from flappy_trainer.config.components import resolve_config, resolve_head_config
from flappy_trainer.dqn.q_network import build_decision_model
from flappy_trainer.export.converters import write_portable_models
from flappy_trainer.export.model_card import create_model_card
from flappy_trainer.export.regression_check import check_no_regression
from flappy_trainer.export.signatures import build_module, build_warmup_inputs
from flappy_trainer.policies import KerasPolicy, SavedModelPolicy, TrainedPolicy
from flappy_trainer.storage.checkpoint import Progress
from flappy_trainer.storage.settings_file import ARCHITECTURE_FILE, SETTINGS_FILE

_EVALUATION_GAMES, _EVALUATION_STEPS = 16, 250
_RTOL, _ATOL = 1e-3, 1e-4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """It can be used as the path of the new version."""

    path: Path
    evaluation: EvaluationResult  # a short one, of the exported model

    def __fspath__(self) -> str:
        return str(self.path)


def export_policy(
    policy: TrainedPolicy, progress: Progress, base: Path, force: bool = False
) -> ExportResult:
    if (base / "saved_model.pb").exists():
        raise FlappyError(
            f"{base} is one version of a model: export to the directory that holds the versions, "
            f"{base.resolve().parent}"
        )
    with _create_staging_directory(base) as staging:
        versions = find_versions(base)
        if versions and not force:
            check_no_regression(policy, versions[max(versions)])
        write_saved_model(policy, staging)
        exported = SavedModelPolicy(staging)
        _check_q_values(policy, exported)
        write_portable_models(staging)
        plain, hard = (
            exported.evaluate(games=_EVALUATION_GAMES, steps=_EVALUATION_STEPS, hard=hard)
            for hard in (False, True)
        )
        card = create_model_card(policy.settings, policy.description, progress, plain, hard)
        (staging / "README.md").write_text(card, "utf-8")
        for path in (*staging.rglob("*"), staging):
            sync_to_disk(path)
        version = staging.rename(base / str(max(versions, default=0) + 1))
        sync_to_disk(base)
    return ExportResult(version, plain)


def write_saved_model(policy: TrainedPolicy, directory: Path) -> None:
    model = build_decision_model(policy.network, resolve_head_config(policy.settings))
    module, signatures = build_module(model, policy.description)
    (directory / SETTINGS_FILE).parent.mkdir(parents=True)
    (directory / SETTINGS_FILE).write_text(policy.settings.to_toml(), "utf-8")
    (directory / ARCHITECTURE_FILE).write_text(policy.network.architecture, "utf-8")
    with alias_for_tensorflow(directory) as alias:
        tf.saved_model.save(module, str(alias), signatures)
    _write_warmup_requests(directory / WARMUP_FILE, policy.description.observation_spec)


@contextmanager
def _create_staging_directory(base: Path) -> Iterator[Path]:
    """Lock `base`, and yield a path in it that servers ignore because it is not a number."""
    base.mkdir(parents=True, exist_ok=True)
    lock, staging = filelock.FileLock(base / ".lock"), base / ".staging"
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.warning("Waiting for another export to %s to finish.", base)
        lock.acquire()
    try:
        shutil.rmtree(staging, ignore_errors=True)
        yield staging
    except tf.errors.OpError as error:
        reason = error.message.splitlines()[0].rpartition("; ")[2]
        raise FlappyError(f"cannot write in {base}: {reason}") from error
    except OSError as error:
        raise FlappyError(f"cannot write in {base}: {error.strerror}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()


def _write_warmup_requests(path: Path, spec: ObservationSpec) -> None:
    with tf.io.TFRecordWriter(str(path)) as records:
        for name, inputs in build_warmup_inputs(spec).items():
            entry = PredictionLog()
            entry.predict_log.request.model_spec.signature_name = name
            for key, value in inputs.items():
                entry.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value))
            records.write(entry.SerializeToString())


def _check_q_values(policy: TrainedPolicy, exported: SavedModelPolicy) -> None:
    """Compare the export with the network in the form that is trained, in float32."""
    task = resolve_config(policy.settings).environment.task
    stacks = VectorEnvironment(task, 64, SeedStream.REPORTING).reset().observations
    expected = KerasPolicy(policy.settings, policy.network).q_values(stacks)
    actual = exported.q_values(stacks)
    if not np.allclose(actual, expected, _RTOL, _ATOL):
        raise FlappyError(
            f"export validation failed: q_values differ from those of the trained network by up to "
            f"{np.abs(actual - expected).max():.2g} (rtol={_RTOL}, atol={_ATOL})"
        )
