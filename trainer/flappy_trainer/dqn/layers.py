"""Keras layers: the two parts of the Q-value head, and faster forms of a convolution."""

from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

_LOGIT_OFFSET = 3  # A new network, whose outputs are 0, then predicts a 5% probability of death.


@keras.saving.register_keras_serializable("flappy_dqn")
class DuelingHead(layers.Layer):
    """Maps `(value, advantage)` to `value - scale * advantage` and `value + scale * advantage`."""

    def __init__(self, scale: float, **options: Any) -> None:
        super().__init__(**options)
        self.scale = scale

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs @ tf.constant([[1, 1], [-self.scale, self.scale]], tf.float32)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": self.scale}


@keras.saving.register_keras_serializable("flappy_dqn")
class ValueTransform(layers.Layer):
    """Maps a logit to a Q-value between the lowest and the highest possible return.

    With death as the only reward, the input is the logit of survival. A cross-entropy loss on it
    separates a risk of 0.01% from one of 0.1% as easily as 1% from 10%.
    """

    def __init__(self, low: float, high: float, **options: Any) -> None:
        super().__init__(**options)
        self.low, self.high = low, high

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # Measured down from `high`, where float32 must resolve the smallest differences.
        return self.high - (self.high - self.low) * tf.sigmoid(-inputs - _LOGIT_OFFSET)

    def compute_cross_entropy(self, td_targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        labels = (self.high - td_targets) / (self.high - self.low)
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, -logits - _LOGIT_OFFSET)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"low": self.low, "high": self.high}


class PooledConv2D(layers.Conv2D):
    """A convolution that applies the max pooling after it before its own bias and ReLU.

    The result is the same, and the bias, the ReLU and their gradients process fewer values. For
    the same reason, `input_scale` multiplies the kernel in place of the input.
    """

    def __init__(
        self, pooling: layers.MaxPool2D | None, input_scale: float, **options: Any
    ) -> None:
        super().__init__(**options)
        self.pooling, self.input_scale = pooling, input_scale

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = self.convolution_op(inputs, self.kernel * self.input_scale)
        outputs = self.pooling(outputs) if self.pooling else outputs
        return self.activation(tf.nn.bias_add(outputs, self.bias) if self.use_bias else outputs)

    def compute_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        shape = super().compute_output_shape(input_shape)
        return self.pooling.compute_output_shape(shape) if self.pooling else shape


class TiledConv2D(PooledConv2D):
    """A convolution whose weights are tied in square tiles. Its input is downscaled by `tile_size`.

    Convolving a frame with such a kernel equals convolving the means of the frame's tiles with the
    sums of the kernel's tiles, which takes a quarter of the work for 2x2. All weights of a tile get
    the same gradient, so they stay equal, and the kernel remains valid for a stock `Conv2D`.
    """

    def __init__(self, tile_size: int, **options: Any) -> None:
        super().__init__(**options)
        self.tile_size = tile_size

    def convolution_op(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        tile, (rows, columns, *channels) = self.tile_size, kernel.shape
        tiles = tf.reshape(kernel, (rows // tile, tile, columns // tile, tile, -1))
        sums = tf.reshape(tf.reduce_sum(tiles, (1, 3)), (rows // tile, columns // tile, *channels))
        return tf.nn.conv2d(inputs, sums, [stride // tile for stride in self.strides], "VALID")

    def compute_output_shape(self, input_shape: tf.TensorShape) -> tf.TensorShape:
        batch, rows, columns, channels = input_shape
        full_shape = (batch, rows * self.tile_size, columns * self.tile_size, channels)
        return super().compute_output_shape(full_shape)


def is_plain_convolution(layer: layers.Layer) -> bool:
    return type(layer) is layers.Conv2D and layer.groups == 1 and layer.dilation_rate == (1, 1)


def is_scaling(layer: layers.Layer) -> bool:
    return type(layer) is layers.Rescaling and np.isscalar(layer.scale) and layer.offset == 0


def find_tileable_layer(model: keras.Model, tile_size: int) -> layers.Conv2D | None:
    """Return the first layer after any rescaling, if `TiledConv2D` can replace it."""
    layer = next(layer for layer in model.layers if not isinstance(layer, layers.Rescaling))
    if is_plain_convolution(layer) and layer.padding == "valid":
        sizes = (*layer.kernel_size, *layer.strides, *model.input_shape[1:3])
        return None if any(size % tile_size for size in sizes) else layer
    return None


def has_tied_tiles(kernel: np.ndarray, tile_size: int, tolerance: float) -> bool:
    """Return whether the weights of each tile are equal, to within `tolerance`."""
    corners = kernel[::tile_size, ::tile_size]
    return np.allclose(kernel, corners.repeat(tile_size, 0).repeat(tile_size, 1), 0, tolerance)
