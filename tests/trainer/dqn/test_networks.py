from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tf_keras import layers

from flappy_env.vector_environment import VectorEnvironment
from flappy_trainer.config.components import resolve_config, resolve_head_config
from flappy_trainer.config.settings import Settings
from flappy_trainer.dqn import networks, q_network
from flappy_trainer.dqn.narrowing import remove_spare_filters
from flappy_trainer.dqn.q_network import QNetwork, create_head, select_tile_size
from flappy_trainer.dqn.serialization import restore_model
from flappy_trainer.dqn.trainer import downscale_task
from flappy_trainer.policies import KerasPolicy
from flappy_trainer.training.run import create_initial_network
from recorded import STACKS

TABLE_EDITS = {
    "none": {},
    "average pooling": {2: lambda: layers.AveragePooling2D(name="pool1")},
    "tanh": {3: lambda: layers.Conv2D(64, 3, activation="tanh", name="conv2")},
    "odd kernel": {1: lambda: layers.Conv2D(8, 5, strides=3, activation="relu", name="conv1")},
    "no bias": {5: lambda: layers.Conv2D(9, 3, padding="same", use_bias=False, name="conv3")},
}


def edit_layer_table(edit, monkeypatch):
    table = networks.create_layer_table()
    for index, create_layer in TABLE_EDITS[edit].items():
        table[index] = create_layer()
    monkeypatch.setattr(networks, "create_layer_table", lambda: table)


def compute_outputs_and_gradients(function, model, inputs):
    with tf.GradientTape() as tape:
        outputs = function(inputs)
        loss = tf.reduce_sum(outputs * [1, -2])
    return outputs.numpy(), tape.gradient(loss, model.trainable_weights)


def compare_with_stock_layers(settings, tolerance):
    """Check the network that trains against the stored layers. Return its tile size."""
    config, stored = resolve_config(settings), create_initial_network(settings)
    for name, weight in stored.weights.items():
        if name.endswith("bias"):
            weight += np.linspace(-0.1, 0.2, len(weight))
    tile = select_tile_size(stored, config.network)
    stacks = VectorEnvironment(config.environment.task, 8).reset().observations.astype("f")
    small = stacks.reshape(8, 84 // tile, tile, 84 // tile, tile, -1).mean(axis=(2, 4))
    network = QNetwork(stored, config.network, tf.TensorSpec(small.shape[1:]), tile)
    stock, (dueling_head, _) = restore_model(stored), create_head(config.network.head)

    actual, gradients = compute_outputs_and_gradients(lambda x: network(x)[0], network.model, small)
    expected, stock_gradients = compute_outputs_and_gradients(
        lambda x: dueling_head(stock(x)), stock, stacks
    )
    assert expected.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    # A tied weight gets the mean gradient of its tile.
    rows, columns, *channels = stock_gradients[0].shape
    tiles = stock_gradients[0].numpy().reshape(rows // tile, tile, columns // tile, tile, *channels)
    stock_gradients[0] = tiles.mean(axis=(1, 3)).repeat(tile, 0).repeat(tile, 1)
    for gradient, stock_gradient in zip(gradients, stock_gradients, strict=True):
        error = np.linalg.norm(gradient - stock_gradient) / np.linalg.norm(stock_gradient)
        assert error < 20 * tolerance
    return tile


def test_the_default_network_is_the_published_layer_table():
    model = networks.build_network()
    assert [
        (layer.name, layer.output_shape[1:])
        for layer in model.layers
        if layer.name[:-1] in ("conv", "pool", "fc")
    ] == [
        ("conv1", (20, 20, 32)),
        ("pool1", (10, 10, 32)),
        ("conv2", (8, 8, 64)),
        ("pool2", (4, 4, 64)),
        ("conv3", (2, 2, 64)),
        ("pool3", (1, 1, 64)),
        ("fc1", (64,)),
        ("fc2", (2,)),
    ]
    assert model.count_params() == 67_938


@pytest.mark.parametrize("tile_size", [1, 2])
def test_a_new_first_layer_responds_to_edges_but_not_to_uniform_areas(tile_size):
    model = networks.build_network()
    networks.initialize_weights(model, 0, tile_size)
    frames = np.ones((2, 84, 84, 4), np.float32)
    frames[:, 42:] = 0
    outputs = model.get_layer("conv1")(frames).numpy()[0]
    assert outputs[0].max() < 1e-5 and outputs[9].max() > 0.1


@pytest.mark.parametrize("edit", TABLE_EDITS)
def test_training_computes_the_outputs_and_gradients_of_an_edited_table(edit, monkeypatch):
    edit_layer_table(edit, monkeypatch)
    tile_size = compare_with_stock_layers(Settings(precision="float32"), 2e-4)
    assert tile_size == (1 if edit == "odd kernel" else 2)


@pytest.mark.parametrize("changes", [{"tiled_updates": 0}, {"stack": 7}, {"network": "two-conv"}])
def test_training_computes_the_outputs_and_gradients_of_other_settings(changes):
    compare_with_stock_layers(Settings(precision="float32", **changes), 2e-4)


@pytest.mark.parametrize(
    ("edit", "expected_filters"),
    [("none", [16, 32, 64]), ("average pooling", [32, 32, 64]), ("odd kernel", [8, 32, 64])],
)
def test_a_new_network_has_the_same_outputs_without_its_spare_filters(
    edit, expected_filters, monkeypatch
):
    edit_layer_table(edit, monkeypatch)
    stored = create_initial_network(Settings())
    full, narrow = restore_model(stored), restore_model(remove_spare_filters(stored))
    assert [narrow.get_layer(f"conv{i}").filters for i in (1, 2, 3)] == expected_filters
    assert full(STACKS).numpy().std(axis=0).min() > 1e-5
    np.testing.assert_allclose(narrow(STACKS), full(STACKS), atol=1e-6)


def test_the_strips_of_a_narrow_network_give_the_logits_of_the_whole_table():
    stored, head = create_initial_network(Settings()), resolve_head_config(Settings())
    split = KerasPolicy(Settings(), stored).split()
    sums = sum(split.encode(i, STACKS[:, :, strip]) for i, strip in enumerate(split.strips))
    logits = create_head(head)[0](restore_model(stored)(STACKS)).numpy()
    np.testing.assert_allclose(split.decide(sums), logits[:, 1] - logits[:, 0], atol=1e-5)


def test_a_filter_with_one_outgoing_weight_is_not_removed():
    stored = create_initial_network(Settings())
    stored.weights["conv3/kernel"][2, 0, 63, 5] = 1e-9
    assert remove_spare_filters(stored).weights["conv2/kernel"].shape == (3, 3, 16, 64)
    stored.weights["conv2/kernel"][0, 1, 16, 0] = -1e-9
    assert remove_spare_filters(stored) is stored


def test_bfloat16_approximates_float32(monkeypatch):
    monkeypatch.setattr(q_network, "supports_bfloat16", lambda: True)
    with pytest.raises(AssertionError):
        compare_with_stock_layers(Settings(), 1e-5)
    compare_with_stock_layers(Settings(), 0.02)


def test_untied_weights_are_not_tiled():
    untied = create_initial_network(Settings(tiled_updates=0))
    assert select_tile_size(untied, resolve_config(Settings()).network) == 1


@pytest.mark.parametrize("art", ["reference", "ours"])
def test_downscaled_frames_are_the_tile_means_of_full_frames(art):
    task = replace(resolve_config(Settings()).environment.task, art=art)
    full, small = (
        VectorEnvironment(downscale_task(task, tile), 16).reset().observations for tile in (1, 2)
    )
    np.testing.assert_allclose(small, full.reshape(16, 42, 2, 42, 2, 4).mean(axis=(2, 4)), atol=1)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, [-1, -0.5, 0]), ({"reward_alive": 0.1, "gamma": 0.9}, [-1, 0, 1])],
)
def test_q_values_span_the_possible_returns(changes, expected):
    _, value_transform = create_head(resolve_head_config(Settings(**changes)))
    assert value_transform(tf.constant([-50.0, -3, 50])).numpy() == pytest.approx(
        expected, abs=1e-6
    )
