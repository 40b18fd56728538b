"""The policies that run in this process: from a checkpoint's weights, or from a SavedModel."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np
import tensorflow as tf
import tf_keras as keras

from flappy_env.evaluation.exact import evaluate_exactly
from flappy_env.evaluation.metrics import EvaluationResult, ExactResult
from flappy_env.evaluation.rollout import (
    EvaluationConfig,
    SeedStream,
    create_evaluation_task,
    evaluate_policy,
)
from flappy_env.evaluation.strips import StripModel, create_whole_frame_model
from flappy_env.rules import RulesSource, create_rules, resolve_rules
from flappy_frames.errors import FlappyError
from flappy_frames.policy import Policy
from flappy_frames.spec import ModelDescription
from flappy_frames.versions import alias_for_tensorflow
from flappy_trainer.config.components import resolve_config, resolve_head_config
from flappy_trainer.config.settings import Settings
from flappy_trainer.dqn.narrowing import remove_spare_filters
from flappy_trainer.dqn.q_network import QNetwork, build_decision_model, select_tile_size
from flappy_trainer.dqn.serialization import build_model, get_named_weights, read_variables
from flappy_trainer.dqn.strip_model import split_network
from flappy_trainer.runtime import compile_function, pad_single_row
from flappy_trainer.storage import format_1
from flappy_trainer.storage.checkpoint import StoredNetwork
from flappy_trainer.storage.settings_file import (
    ARCHITECTURE_FILE,
    SETTINGS_FILE,
    read_export_settings,
)

_MAX_BATCH_SIZE = 256  # Larger inputs are split, to bound the memory for activations.


class GraphPolicy(Policy):
    """Runs `decide`, which maps float32 stacks to `action` and `q_values`. It is thread-safe."""

    def __init__(
        self, decide: Callable[[tf.Tensor], Mapping[str, tf.Tensor]], description: ModelDescription
    ) -> None:
        self.description, self._decide = description, decide
        self._graphs: dict[Any, Any] = {}

    @override
    def predict(self, stacks: Any) -> tuple[np.ndarray, np.ndarray]:
        """A single stack, with no batch dimension, gives a single action and pair of Q-values."""
        stacks = np.asarray(stacks)
        if stacks.shape == self.description.observation_spec.shape:
            actions, q_values = self.predict(stacks[None])
            return actions[0], q_values[0]
        stacks = self._check_stacks(stacks)
        actions, q_values = np.empty(len(stacks), np.int64), np.empty((len(stacks), 2), np.float32)
        for start in range(0, len(stacks), _MAX_BATCH_SIZE):
            rows = slice(start, start + _MAX_BATCH_SIZE)
            outputs = self._run_graph(pad_single_row(stacks[rows]))
            actions[rows] = outputs["action"].numpy()[: len(stacks) - start]
            q_values[rows] = outputs["q_values"].numpy()[: len(stacks) - start]
        return actions, q_values

    def _run_graph(self, stacks: np.ndarray) -> Mapping[str, tf.Tensor]:
        if stacks.dtype not in self._graphs:
            self._graphs[stacks.dtype] = compile_function(
                lambda frames: self._decide(tf.cast(frames, tf.float32)),
                tf.TensorSpec((None, *stacks.shape[1:]), stacks.dtype),
            )
        return self._graphs[stacks.dtype](stacks)

    def _check_stacks(self, stacks: np.ndarray) -> np.ndarray:
        shape = self.description.observation_spec.shape
        if stacks.shape[1:] != shape or stacks.dtype.kind not in "uif":
            raise FlappyError(
                f"stacks must be numbers of shape {['batch', *shape]}; "
                f"got {stacks.dtype} of shape {list(stacks.shape)}"
            )
        maxima = stacks.reshape(len(stacks), np.prod(shape)).max(axis=1)
        if ((maxima > 0) & (maxima <= 1)).any():
            raise FlappyError("stacks look scaled to 0..1: multiply them by 255")
        if stacks.dtype == np.uint8:
            return stacks
        if not (stacks.min(initial=0) >= 0 and maxima.max(initial=0) <= 255):
            raise FlappyError("stacks must be from 0 to 255, with no NaN")
        return stacks.astype(np.float32, copy=False)


class TrainedPolicy(GraphPolicy):
    """A policy with the settings that it was trained with. `name` says where it is from."""

    name: str
    version: int | None = None  # of an export
    settings: Settings
    network: StoredNetwork

    @functools.cached_property
    def model(self) -> keras.Model:
        """A copy of the policy as a Keras model, from stacks of 0 to 255 to Q-values."""
        model = build_decision_model(self.network, resolve_head_config(self.settings))
        return keras.Model(model.input, model.output["q_values"], name="q_values")

    def evaluate(
        self,
        *,
        games: int = 64,
        steps: int = 3000,
        seed: int = 0,
        rules: RulesSource | None = None,
        art: str | None = None,
        delay: int | None = None,
        hard: bool = False,
    ) -> EvaluationResult:
        """Measure pipes per death, as `flappy-dqn eval` does with flags of the same names."""
        rules = None if rules is None else resolve_rules(rules)
        task = create_evaluation_task(self.description, rules, art, delay, hard)
        config = EvaluationConfig(task, games, steps, (SeedStream.REPORTING, seed))
        return evaluate_policy(self, config)

    def evaluate_exactly(
        self, *, rules: RulesSource | None = None, delay: int | None = None
    ) -> ExactResult:
        """Enumerate every reachable state, as `flappy-dqn eval --exact` does."""
        rules = None if rules is None else resolve_rules(rules)
        task = create_evaluation_task(self.description, rules, delay=delay)
        return evaluate_exactly(self.split(), task)

    def split(self) -> StripModel:
        """Return the policy in the form that is fastest to enumerate."""
        config = resolve_config(self.settings).network
        tile_size = select_tile_size(self.network, config, tolerance=0)
        # In frames that follow the bird, every strip depends on the bird's height.
        is_local = self.settings.pixels != "following"
        policy = self._get_exported_form()
        model = split_network(policy, self.network, config.head, tile_size) if is_local else None
        return model or create_whole_frame_model(policy, thread_count=2)

    def _get_exported_form(self) -> Policy:
        """Return the policy that rounds as an export does, which can decide a near tie."""
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class KerasPolicy(TrainedPolicy):
    """A checkpoint's weights, run in their faster form from training, in float32."""

    def __init__(
        self,
        settings: Settings,
        network: StoredNetwork,
        name: str = "policy",
        game: dict[str, Any] | None = None,
    ) -> None:
        self.name, self.settings, self.network = name, settings, network
        config = replace(resolve_config(settings).network, mixed_precision=False)
        spec = tf.TensorSpec(settings.description.observation_spec.shape, tf.uint8)
        tile_size = select_tile_size(network, config, tolerance=0)
        q_network = QNetwork(remove_spare_filters(network), config, spec, tile_size)
        super().__init__(q_network.decide, replace(settings.description, game=game))

    @override
    def _get_exported_form(self) -> Policy:
        model = build_decision_model(self.network, resolve_head_config(self.settings))
        return GraphPolicy(model, self.description)


class SavedModelPolicy(TrainedPolicy):
    """One exported version. Actions come from its `serving_default` signature."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.name = name or str(path)
        self.version = int(path.name) if path.name.isdecimal() else None
        try:
            with alias_for_tensorflow(path) as alias:
                self._loaded = tf.saved_model.load(str(alias))
            signatures = self._loaded.signatures
            text = signatures["describe"](query=tf.constant([""]))["contract"].numpy()[0]
        except Exception as error:  # A damaged SavedModel raises many different types.
            reason = str(error).strip().partition("\n")[0]
            raise FlappyError(f"{path} is not an intact flappy-dqn export: {reason}") from error
        architecture_file = path / ARCHITECTURE_FILE
        stated = ModelDescription.from_json(text)
        # An export from before `describe` stated the rules records no architecture either.
        self._architecture = _read_architecture(architecture_file) if stated.rules else None
        self.settings = read_export_settings(path, states_rules=bool(stated.rules))
        description = replace(self.settings.description, game=stated.game)
        has_other_games = stated.rules and (
            create_rules(stated.rules) != self.settings.rules
            or (stated.art, stated.clone_share) != (description.art, description.clone_share)
        )
        if has_other_games or stated.observation_spec != description.observation_spec:
            raise FlappyError(f"{path / SETTINGS_FILE} disagrees with the model's `describe`")
        super().__init__(lambda frames: signatures["serving_default"](frames=frames), description)

    @functools.cached_property
    def network(self) -> StoredNetwork:  # type: ignore[override]
        arrays = [weight.numpy() for weight in self._loaded.weights]
        if self._architecture is None:
            return format_1.migrate_network(arrays, self.settings)
        # The SavedModel lists the weights in the order of the model that was exported.
        model = build_model(self._architecture)
        keras.Model(model.input, model.output).set_weights(arrays)
        return StoredNetwork(self._architecture, read_variables(get_named_weights(model)))


def _read_architecture(path: Path) -> str:
    try:
        text = path.read_text("utf-8")
        json.loads(text)
    except (OSError, ValueError) as error:
        raise FlappyError(f"{path} is missing or damaged") from error
    return text
