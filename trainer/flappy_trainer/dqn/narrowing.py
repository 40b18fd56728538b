"""Trains half of a network's filters first, which takes about a third of the arithmetic.

A new network's spare filters have outgoing weights of zero. Without them it is a narrow network
with the same outputs, whose weights are the leading slices of the full arrays.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import tf_keras as keras
from tf_keras import layers

from flappy_trainer.dqn.layers import is_plain_convolution
from flappy_trainer.dqn.serialization import (
    get_named_weights,
    get_template_model,
    serialize_architecture,
)
from flappy_trainer.storage.checkpoint import StoredNetwork, Tensors

_MIN_FILTERS = 32  # Halving a smaller layer saves little time.


def find_halvable_layers(model: keras.Model) -> dict[layers.Conv2D, layers.Conv2D]:
    """Map each wide convolution that feeds another, through max pooling alone, to that other."""
    if type(model) is not keras.Sequential:
        return {}
    chain = [layer for layer in model.layers if type(layer) is not layers.MaxPool2D]
    return {
        layer: consumer
        for layer, consumer in pairwise(chain)
        if is_plain_convolution(layer)
        and is_plain_convolution(consumer)
        and layer.filters >= _MIN_FILTERS
    }


def disconnect_spare_filters(model: keras.Model) -> None:
    """The remaining weights are scaled up, so that each layer's outputs keep their variance."""
    for layer, consumer in find_halvable_layers(model).items():
        is_used = np.arange(layer.filters) < layer.filters // 2
        consumer.kernel.assign(consumer.kernel * (is_used / np.sqrt(is_used.mean()))[:, None])


def find_half_used_layers(network: StoredNetwork) -> list[str]:
    """Return the names of the layers whose spare filters are still disconnected."""
    model = get_template_model(network.architecture)
    return [
        layer.name
        for layer, consumer in find_halvable_layers(model).items()
        if not network.weights[f"{consumer.name}/kernel"][:, :, layer.filters // 2 :].any()
    ]


def remove_spare_filters(network: StoredNetwork) -> StoredNetwork:
    """Return the narrow network, or `network` itself if it uses all of its filters."""
    if not (half_used_names := find_half_used_layers(network)):
        return network

    def copy_layer(layer: layers.Layer) -> layers.Layer:
        changes = {"filters": layer.filters // 2} if layer.name in half_used_names else {}
        return type(layer).from_config(layer.get_config() | changes)

    model = get_template_model(network.architecture)
    narrow = keras.models.clone_model(model, clone_function=copy_layer)
    weights = crop_arrays(network.weights, get_named_weights(narrow))
    return StoredNetwork(serialize_architecture(narrow), weights)


def crop_arrays(arrays: Tensors, templates: Mapping[str, np.ndarray]) -> Tensors:
    """Return the leading slice of each array, with the shape of the template of the same name."""
    return {name: arrays[name][tuple(map(slice, t.shape))] for name, t in templates.items()}


def embed_arrays(arrays: Tensors, full_arrays: Tensors) -> Tensors:
    """Return a copy of `full_arrays` whose leading slices are `arrays`."""
    copies = {name: np.array(array) for name, array in full_arrays.items()}
    for name, array in arrays.items():
        copies[name][tuple(map(slice, array.shape))] = array
    return copies
