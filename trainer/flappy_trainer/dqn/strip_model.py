"""Splits a convolutional Q-network by columns, for a fast exact evaluation."""

import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

from flappy_env.evaluation.strips import StripModel
from flappy_frames.policy import Policy
from flappy_trainer.config.components import HeadConfig
from flappy_trainer.dqn.layers import is_plain_convolution, is_scaling
from flappy_trainer.dqn.narrowing import remove_spare_filters
from flappy_trainer.dqn.q_network import create_head, rewrite_for_training
from flappy_trainer.dqn.serialization import assign_variables, get_named_weights, restore_model
from flappy_trainer.runtime import compile_function, pad_single_row
from flappy_trainer.storage.checkpoint import StoredNetwork

_MAX_STRIPS = 8


def find_strips(model: keras.Model) -> tuple[int, list[slice]] | None:
    """Return the index of the first convolution with few input columns, and each one's strip.

    A strip is the columns of the frames that one input column depends on. The result is None
    unless only unpadded convolutions and pooling come before.
    """
    stride = width = 1
    for index, layer in enumerate(model.layers if type(model) is keras.Sequential else ()):
        if is_scaling(layer):
            continue
        is_convolution = is_plain_convolution(layer)
        if not (is_convolution or type(layer) is layers.MaxPool2D) or layer.padding != "valid":
            break
        if is_convolution and (count := layer.input_shape[2]) <= _MAX_STRIPS:
            return index, [slice(stride * i, stride * i + width) for i in range(count)]
        width += stride * ((layer.kernel_size if is_convolution else layer.pool_size)[1] - 1)
        stride *= layer.strides[1]
    return None


def split_network(
    policy: Policy, network: StoredNetwork, head: HeadConfig, tile_size: int
) -> StripModel | None:
    """Split `network`, which is that of `policy`, at the convolution of `find_strips`.

    That layer is linear, so it is a sum over the strips.
    """
    network = remove_spare_filters(network)
    model = restore_model(network)
    if not (found := find_strips(model)):
        return None
    (split_index, strips), (_, height, width, depth) = found, model.input_shape
    convolution = model.layers[split_index]
    rewritten = rewrite_for_training(model, (height, width, depth), tile_size, use_bfloat16=False)
    assign_variables(get_named_weights(rewritten), network.weights)
    trunk = rewritten.layers[: rewritten.layers.index(rewritten.get_layer(convolution.name))]
    top = [*model.layers[split_index + 1 :], create_head(head)[0]]

    def encode(index: tf.Tensor, pixels: tf.Tensor) -> tf.Tensor:
        column = _apply_layers(trunk, tf.cast(pixels, tf.float32))
        columns = column * tf.one_hot(index, len(strips))[:, None]
        return convolution.convolution_op(columns, convolution.kernel)

    def decide(sums: tf.Tensor) -> tf.Tensor:
        biased = sums + convolution.bias if convolution.use_bias else sums
        logits = _apply_layers(top, convolution.activation(biased))
        return logits[:, 1] - logits[:, 0]

    pixel_spec = tf.TensorSpec((None, height, strips[0].stop, depth), tf.uint8)
    run_encode = compile_function(encode, tf.TensorSpec([], tf.int32), pixel_spec)
    run_decide = compile_function(decide, tf.TensorSpec(convolution.output_shape))
    return StripModel(
        policy,
        strips,
        lambda index, pixels: run_encode(index, pad_single_row(pixels)).numpy()[: len(pixels)],
        lambda sums: run_decide(pad_single_row(sums)).numpy()[: len(sums)],
    )


def _apply_layers(sequence: list[layers.Layer], values: tf.Tensor) -> tf.Tensor:
    for layer in sequence:
        values = layer(values)
    return values
