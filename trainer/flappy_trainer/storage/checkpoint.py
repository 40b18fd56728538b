"""A checkpoint, and its file: an npz archive of named tensors and one JSON record.

The field names of the structs below are the stored format. To change one, raise `RUN_FORMAT` and
add a migration.
"""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import msgspec
import numpy as np

from flappy_env.evaluation.metrics import EvaluationResult, ExactResult

RUN_FORMAT = 2

type Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class StoredNetwork:
    architecture: str  # the Keras model's config as JSON, without the head
    weights: Tensors  # by names such as `conv1/kernel`


class Evaluation(msgspec.Struct, frozen=True):
    elapsed_seconds: float
    update_count: int
    environment_steps: int  # summed over the environments
    plain: EvaluationResult
    hard: EvaluationResult
    decision_count: int  # played for each of the two results
    is_final: bool  # whether the budget was used up, and the learning rate had fully decayed
    exact: ExactResult | None = None  # on the plain games

    @property
    def pipes_per_death(self) -> float:
        return self.exact.skill if self.exact else self.plain.pipes_per_death

    @property
    def skill_interval(self) -> tuple[float, float]:
        return (self.exact.skill,) * 2 if self.exact else self.plain.confidence_interval


class TrainingInterval(msgspec.Struct, frozen=True):
    """The training games since the previous interval, in which the policy also explores."""

    elapsed_seconds: float
    update_count: int
    pipes: int
    deaths: int
    loss: float


class Progress(msgspec.Struct):
    elapsed_seconds: float = 0
    update_count: int = 0
    environment_steps: int = 0
    evaluations: list[Evaluation] = []
    best_evaluation_index: int | None = None  # the evaluation of the checkpoint's `policy`
    training_intervals: list[TrainingInterval] = []
    initialized_from: str | None = None

    @property
    def best_evaluation(self) -> Evaluation | None:
        index = self.best_evaluation_index
        return None if index is None else self.evaluations[index]

    @property
    def is_proven(self) -> bool:
        """Whether the best policy never dies."""
        best = self.best_evaluation
        return bool(best and best.exact and not best.exact.fatal_branch_count)

    def list_history(self) -> list[dict[str, Any]]:
        """Return a flat row for each evaluation."""
        return [
            {
                "seconds": round(evaluation.elapsed_seconds, 3),
                "updates": evaluation.update_count,
                "environment_steps": evaluation.environment_steps,
                "pipes_per_death": evaluation.pipes_per_death,
                "pipes": evaluation.plain.pipes,
                "deaths": evaluation.plain.deaths,
                "hard_pipes_per_death": evaluation.hard.pipes_per_death,
                "hard_pipes": evaluation.hard.pipes,
                "hard_deaths": evaluation.hard.deaths,
                "fatal_branches": evaluation.exact and evaluation.exact.fatal_branch_count,
                "is_best": index == self.best_evaluation_index,
            }
            for index, evaluation in enumerate(self.evaluations)
        ]


class Record(msgspec.Struct):
    format: int
    settings: dict[str, Any]
    architecture: str
    progress: Progress
    game: dict[str, Any] | None = None


@dataclass
class Checkpoint:
    """All that a run needs to resume, and its best policy so far."""

    settings: dict[str, Any]  # what it was trained with
    progress: Progress
    policy: StoredNetwork
    state: Tensors  # the agent's named variables
    game: dict[str, Any] | None = None  # the profile that `adapt` measured


def encode_checkpoint(checkpoint: Checkpoint) -> bytes:
    policy = checkpoint.policy
    record = Record(
        RUN_FORMAT, checkpoint.settings, policy.architecture, checkpoint.progress, checkpoint.game
    )
    arrays: dict[str, Any] = {"record": msgspec.json.encode(record)}
    arrays |= {f"state/{name}": array for name, array in checkpoint.state.items()}
    arrays |= {f"policy/{name}": array for name, array in policy.weights.items()}
    data = BytesIO()
    np.savez(data, **arrays)
    return data.getvalue()


def read_archive(data: bytes) -> tuple[dict[str, Any], Tensors]:
    """Return the record and the tensors of a checkpoint of any format, after a CRC check."""
    if zipfile.ZipFile(BytesIO(data)).testzip():
        raise zipfile.BadZipFile
    arrays = dict(np.load(BytesIO(data), allow_pickle=False))
    return msgspec.json.decode(arrays.pop("record").item()), arrays


def decode_checkpoint(values: Mapping[str, Any], arrays: Tensors) -> Checkpoint:
    def select_group(prefix: str) -> Tensors:
        return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}

    record = msgspec.convert(values, Record)
    policy = StoredNetwork(record.architecture, select_group("policy/"))
    return Checkpoint(record.settings, record.progress, policy, select_group("state/"), record.game)
