"""A stored Keras model with its head: as TF-Agents trains it, and as it is exported."""

from typing import Any, override

import tensorflow as tf
import tf_keras as keras
from tf_agents.networks.network import Network
from tf_keras import layers

from flappy_trainer.config.components import HeadConfig, NetworkConfig
from flappy_trainer.dqn.layers import (
    DuelingHead,
    PooledConv2D,
    TiledConv2D,
    ValueTransform,
    find_tileable_layer,
    has_tied_tiles,
    is_plain_convolution,
    is_scaling,
)
from flappy_trainer.dqn.serialization import (
    assign_variables,
    build_model,
    get_named_weights,
    get_template_model,
    restore_model,
)
from flappy_trainer.runtime import supports_bfloat16
from flappy_trainer.storage.checkpoint import StoredNetwork

TILE_SIZE = 2


class QNetwork(Network):
    """The Keras model and its dueling head, as a TF-Agents network.

    It outputs one logit for each action, and `value_transform` maps a logit to its Q-value. Actions
    are selected by logit, because two float32 Q-values can round to the same number. Without a
    value transform, the logits are the Q-values.
    """

    def __init__(
        self,
        network: StoredNetwork,
        config: NetworkConfig,
        observation_spec: tf.TensorSpec,
        tile_size: int = 1,
        name: str = "online",
    ) -> None:
        super().__init__(observation_spec, (), name)
        if config.rewrite_layers:
            template = get_template_model(network.architecture)
            use_bfloat16 = config.mixed_precision and supports_bfloat16()
            model = rewrite_for_training(template, observation_spec.shape, tile_size, use_bfloat16)
        else:
            model = build_model(network.architecture)
        assign_variables(get_named_weights(model), network.weights)
        self.model = model
        self.dueling_head, self.value_transform = create_head(config.head)
        self.built = True

    @override
    def call(
        self,
        observation: tf.Tensor,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Any]:
        outputs = self.model(tf.cast(observation, tf.float32), training=training)
        return self.dueling_head(outputs), network_state

    @override
    def create_variables(self, *_: Any, **__: Any) -> tf.TensorSpec:
        """Return the output spec. The variables exist already."""
        return tf.TensorSpec([2], tf.float32)

    def decide(self, observations: tf.Tensor) -> dict[str, tf.Tensor]:
        return select_greedy_actions(self.call(observations)[0], self.value_transform)


def create_head(config: HeadConfig) -> tuple[layers.Layer, layers.Layer]:
    """Return the dueling head and the value transform. One that is off is the identity."""
    scale, return_range = config.advantage_scale, config.return_range
    return (
        DuelingHead(scale, name="dueling_head") if scale else layers.Identity(name="no_dueling"),
        ValueTransform(*return_range, name="value_transform")
        if return_range
        else layers.Identity(name="no_value_transform"),
    )


def select_greedy_actions(logits: tf.Tensor, value_transform: layers.Layer) -> dict[str, tf.Tensor]:
    return {"action": tf.argmax(logits, axis=1), "q_values": value_transform(logits)}


def build_decision_model(network: StoredNetwork, config: HeadConfig) -> keras.Model:
    """Return the stored layers and the head, as one model with `action` and `q_values` outputs."""
    model = restore_model(network)
    dueling_head, value_transform = create_head(config)
    outputs = select_greedy_actions(dueling_head(model.output), value_transform)
    return keras.Model(model.input, outputs, name="policy")


def select_tile_size(
    network: StoredNetwork, config: NetworkConfig, update_count: int = 0, tolerance: float = 1e-4
) -> int:
    """Return the size of the first layer's tiles at `update_count`, which is 1 for no tiles."""
    if not config.rewrite_layers or update_count >= config.tiled_updates:
        return 1
    layer = find_tileable_layer(get_template_model(network.architecture), TILE_SIZE)
    tied = layer and has_tied_tiles(network.weights[f"{layer.name}/kernel"], TILE_SIZE, tolerance)
    return TILE_SIZE if tied else 1


def rewrite_for_training(
    model: keras.Sequential, input_shape: Any, tile_size: int, use_bfloat16: bool
) -> keras.Sequential:
    """Return a model with the same function and weight names as `model`, which trains faster.

    With tiles, `input_shape` may be downscaled by `tile_size`. Other layers are copied unchanged.
    """
    tiled_layer = find_tileable_layer(model, tile_size) if tile_size > 1 else None
    rewritten = [keras.Input(input_shape)]
    if tiled_layer and tuple(input_shape) == model.input_shape[1:]:
        rewritten.append(layers.AveragePooling2D(tile_size))
    remaining, input_scale = list(model.layers), 1.0
    if is_scaling(remaining[0]) and is_plain_convolution(remaining[1]):
        input_scale = remaining.pop(0).scale
    while remaining:
        layer = remaining.pop(0)
        options = layer.get_config()
        if use_bfloat16 and isinstance(layer, layers.Conv2D):
            options["dtype"] = "mixed_bfloat16"
        if not is_plain_convolution(layer):
            rewritten.append(type(layer).from_config(options))
            continue
        options |= {"pooling": None, "input_scale": input_scale}
        input_scale = 1.0
        if options["activation"] == "relu" and type(remaining[0]) is layers.MaxPool2D:
            pooling_options = remaining.pop(0).get_config() | {"dtype": options["dtype"]}
            options["pooling"] = layers.MaxPool2D.from_config(pooling_options)
        rewritten.append(
            TiledConv2D(tile_size, **options) if layer is tiled_layer else PooledConv2D(**options)
        )
    return keras.Sequential(rewritten, name=model.name)
