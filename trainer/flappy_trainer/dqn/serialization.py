"""Keras models to and from `StoredNetwork`: an architecture as JSON, and weights by name."""

import functools
import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras as keras

from flappy_frames.errors import FlappyError
from flappy_trainer.storage.checkpoint import StoredNetwork

_MAX_FIRST_ACTIVATION = 20  # on a white frame; with inputs of 0 to 1, it is about 1

log = logging.getLogger(__name__)

# The layer classes of the models that were passed in this process, for Keras' deserialiser.
_custom_objects: dict[str, type] = {}


def get_named_weights(model: keras.Model) -> dict[str, tf.Variable]:
    """Return the variables of `model` under names such as `conv1/kernel`."""
    named: dict[str, tf.Variable] = {}
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            variables = get_named_weights(layer)
        else:
            names = [re.sub(r".*/|:\d+$", "", weight.name) for weight in layer.weights]
            if len(set(names)) < len(names):
                names = [f"{name}_{index}" for index, name in enumerate(names)]
            variables = dict(zip(names, layer.weights, strict=True))
        named |= {f"{layer.name}/{name}": variable for name, variable in variables.items()}
    return named


def read_variables(variables: Mapping[str, tf.Variable]) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def assign_variables(
    variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]
) -> None:
    for name, variable in variables.items():
        if name not in values or variable.shape != values[name].shape:
            raise FlappyError(f"the stored weights have no {name} of shape {list(variable.shape)}")
        variable.assign(values[name])


def serialize_architecture(model: keras.Model) -> str:
    return json.dumps(keras.saving.serialize_keras_object(model), indent=1)


def store_model(model: keras.Model) -> StoredNetwork:
    return StoredNetwork(serialize_architecture(model), read_variables(get_named_weights(model)))


def build_model(architecture: str) -> keras.Model:
    config = json.loads(architecture)
    try:
        return keras.saving.deserialize_keras_object(config, _custom_objects)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        missing = _find_missing_class(config)
        reason = (
            f"it uses {missing}, which is not defined in this process: register it with "
            "tf_keras.saving.register_keras_serializable, and use the Python API"
            if missing
            else str(error).strip().splitlines()[-1]
        )
        raise FlappyError(f"cannot rebuild the network: {reason}") from error


@functools.lru_cache(maxsize=4)
def get_template_model(architecture: str) -> keras.Model:
    """Return a shared model, whose layers may be inspected but not changed or called."""
    return build_model(architecture)


def _find_missing_class(config: Mapping[str, Any]) -> str | None:
    """Return the first layer class that is neither Keras' own nor known in this process."""
    known = {*_custom_objects, *keras.saving.get_custom_objects(), "TFOpLambda", "SlicingOpLambda"}
    names = (layer["class_name"] for layer in config["config"]["layers"])
    return next((n for n in names if n not in known and not hasattr(keras.layers, n)), None)


def restore_model(network: StoredNetwork) -> keras.Model:
    model = build_model(network.architecture)
    assign_variables(get_named_weights(model), network.weights)
    return model


def store_custom_model(model: Any, input_shape: tuple[int, ...]) -> StoredNetwork:
    """Check that a user's model can be trained and stored, and return a copy of it."""
    if not isinstance(model, keras.Model):
        raise FlappyError(
            "network must be a tf_keras model (`import tf_keras as keras`), because TF-Agents does "
            f"not support Keras 3; got {type(model).__module__}.{type(model).__name__}"
        )
    if isinstance(model, keras.Sequential) and not model.built:
        model.build((None, *input_shape))
    if not getattr(model, "inputs", None):
        raise FlappyError("network must be Sequential or functional, so that it can be stored")
    shapes = (model.input_shape, model.output_shape)
    if shapes != ((None, *input_shape), (None, 2)):
        raise FlappyError(
            f"network must map {(None, *input_shape)} to (None, 2); "
            f"it maps {shapes[0]} to {shapes[1]}"
        )
    if not model.trainable_weights:
        raise FlappyError("network has no trainable weights")
    for layer in model.submodules:
        if not type(layer).__module__.startswith("tf_keras."):
            _custom_objects[keras.saving.get_registered_name(type(layer))] = type(layer)
    try:
        copy = restore_model(store_model(_inline_lambda_layers(model)))
        return store_model(_add_missing_rescaling(copy))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise FlappyError(f"cannot store the network: {' '.join(str(error).split())}") from error


def describe_layers(architecture: str) -> list[Any]:
    """Return each layer's class and options without its name, to compare two architectures."""
    modules = get_template_model(architecture).submodules
    leaves = (module for module in modules if isinstance(module, keras.layers.Layer))
    return [
        (type(layer).__name__, layer.get_config() | {"name": None})
        for layer in leaves
        if not isinstance(layer, keras.Model | keras.layers.InputLayer)
    ]


class _InlinedLambda(keras.layers.Lambda):
    def __call__(self, inputs: Any, **_: Any) -> Any:
        return self.function(inputs, **self.arguments)


def _inline_lambda_layers(model: keras.Model) -> keras.Model:
    """Replace each `Lambda` by its TensorFlow ops, so that no Python code has to be stored."""
    if not any(type(layer) is keras.layers.Lambda for layer in model.layers):
        return model

    def copy_lambda(layer: keras.layers.Layer) -> keras.layers.Layer:
        if type(layer) is not keras.layers.Lambda:
            return layer
        return keras.layers.Lambda(layer.function, arguments=layer.arguments, name=layer.name)

    copy = keras.models.clone_model(model, clone_function=copy_lambda)
    for layer in copy.layers:
        if type(layer) is keras.layers.Lambda:
            layer.__class__ = _InlinedLambda
    inputs = keras.Input(model.input_shape[1:])
    return keras.Model(inputs, copy.call(inputs), name=model.name)


def _add_missing_rescaling(model: keras.Model) -> keras.Model:
    """Divide the input by 255 if the first layer's weights are too large for that range."""
    first_layer = next(layer for layer in model.layers if layer.weights)
    if getattr(first_layer, "kernel", None) is None:
        return model
    white_frames = tf.fill((2, *model.input_shape[1:]), 255.0)
    activations = keras.Model(model.input, first_layer.get_output_at(-1))(white_frames)
    if np.abs(activations).max() <= _MAX_FIRST_ACTIVATION:
        return model
    log.info("The network does not scale its input, so a Rescaling(1 / 255) layer is added.")
    inputs = keras.Input(model.input_shape[1:])
    outputs = model.call(keras.layers.Rescaling(1 / 255, name="input_rescaling")(inputs))
    return keras.Model(inputs, outputs, name=model.name)
