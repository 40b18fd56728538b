import csv
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

import flappy_dqn
from flappy_dqn import FlappyError
from flappy_trainer.config.settings import Settings
from flappy_trainer.dqn import networks
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.run import create_initial_network
from recorded import STACKS

SHORT = {"steps": 4, "evaluations": 1, "games": 8, "batch": 8, "warmup": 0, "verbose": False}


class Scale(layers.Layer):
    def call(self, inputs):
        return inputs / 255


def build_branching_model(filters=4):
    frames = keras.Input((84, 84, 4))
    x = layers.Lambda(lambda pixels: pixels / 255)(frames)
    left = layers.BatchNormalization()(layers.Conv2D(filters, 8, 8)(x))
    right = layers.Conv2D(filters, 8, 8, kernel_regularizer="l2", activation="elu")(x)
    x = layers.Dropout(0.1)(layers.Flatten()(tf.nn.relu(left) + right))
    return keras.Model(frames, layers.Dense(2)(x))


def test_the_default_recipe_learns_to_play(tmp_path):
    run = flappy_dqn.train(tmp_path, steps=600, evaluations=2, seed=1, verbose=False)
    assert run.policy.evaluate(games=16, steps=300).pipes_per_death > 21
    with (tmp_path / "history.csv").open() as file:
        assert [int(row["updates"]) for row in csv.DictReader(file)] == [300, 600]


def test_it_trains_twice_off_the_main_thread_after_other_tensorflow_calls(tmp_path):
    script = f"""
import tensorflow as tf
from concurrent.futures import ThreadPoolExecutor
tf.config.threading.set_inter_op_parallelism_threads(1)  # as on a machine with one core
tf.keras.layers.Dense(1)(tf.ones((1, 1)))
import flappy_dqn
for name in "ab":
    run = ThreadPoolExecutor().submit(flappy_dqn.train, name, **{SHORT}).result()
    print(run.policy.model(tf.fill((2, 84, 84, 4), 9.0)).numpy()[0])
assert tf.keras.layers.Dense.__module__.startswith("keras.")
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    words = [sys.executable, "-c", script]
    output = subprocess.check_output(words, cwd=tmp_path, env=environment, timeout=240)
    first, second = output.splitlines()
    assert first == second


def test_a_custom_model_is_trained_resumed_and_exported(tmp_path):
    model = build_branching_model()
    initial_weights = model.get_weights()
    flappy_dqn.train(tmp_path / "run", network=model, **SHORT)
    np.testing.assert_equal(model.get_weights(), initial_weights)
    with pytest.raises(FlappyError, match="another network"):
        flappy_dqn.train(tmp_path / "run", network=build_branching_model(5), **SHORT)
    flappy_dqn.train(tmp_path / "run", network=build_branching_model(), **SHORT | {"steps": 5})
    run = flappy_dqn.train(tmp_path / "run", steps=6, verbose=False)

    exported = flappy_dqn.load(run.export(tmp_path / "games [old]"))
    assert exported.model.count_params() == model.count_params()
    expected = run.policy.q_values(STACKS)
    np.testing.assert_allclose(exported.q_values(STACKS), expected, rtol=1e-4)
    np.testing.assert_allclose(exported.model(STACKS), expected, rtol=1e-4)
    for trained, initial in zip(exported.model.get_weights(), initial_weights, strict=True):
        assert (trained != initial).any()


def test_a_custom_layer_is_trained_and_named_where_it_is_missing(tmp_path):
    model = keras.Sequential([Scale(), layers.MaxPool2D(12), layers.Flatten(), layers.Dense(2)])
    assert flappy_dqn.train(tmp_path, network=model, **SHORT).policy.act(STACKS).shape == (3,)
    script = "import flappy_dqn; flappy_dqn.load('.')"
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"it uses Scale, which is not defined" in process.stderr.splitlines()[-1]


@pytest.mark.parametrize("scaling", [[], [layers.Rescaling(1 / 255)]])
def test_a_model_has_one_rescaling_layer_whether_or_not_it_came_with_one(scaling):
    body = [layers.Conv2D(8, 8, 8, activation="relu"), layers.Flatten(), layers.Dense(2)]
    agent = flappy_dqn.create_agent(network=keras.Sequential([*scaling, *body]))
    assert [type(layer) for layer in agent.online_network.model.layers[-4:]] == [
        layers.Rescaling,
        *map(type, body),
    ]
    assert len(agent.online_network.model.layers) <= 5


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (keras.Sequential([layers.Flatten(), layers.Dense(3)]), r"it maps .* to \(None, 3\)"),
        (object(), "must be a tf_keras model"),
        ("custom", "needs a Keras model"),
    ],
)
def test_an_unsuitable_network_is_rejected(network, cause, tmp_path):
    with pytest.raises(FlappyError, match=cause):
        flappy_dqn.train(tmp_path / "run", network=network)
    assert not list(tmp_path.iterdir())


def test_a_run_keeps_an_edited_layer_table_after_the_edit_is_undone(tmp_path, monkeypatch, caplog):
    table = networks.create_layer_table()
    table[2:3] = [layers.AveragePooling2D(), layers.Conv2D(8, 1, activation="tanh", name="extra")]
    with monkeypatch.context() as patch:
        patch.setattr(networks, "create_layer_table", lambda: table)
        flappy_dqn.train(tmp_path, **SHORT)
    run = flappy_dqn.train(tmp_path, steps=5, verbose=False)
    assert run.policy.model.get_layer("extra").filters == 8
    assert "keeps its own network" in caplog.text


def test_the_first_layer_is_untied_after_its_tiled_updates(tmp_path):
    for tiled_updates, tied in ((4, True), (2, False)):
        run = flappy_dqn.train(tmp_path / str(tied), tiled_updates=tiled_updates, **SHORT)
        kernel = run.policy.model.get_layer("conv1").kernel.numpy()
        assert np.allclose(kernel[::2, ::2], kernel[1::2, 1::2]) == tied


def test_spare_filters_are_trained_after_the_narrow_updates(tmp_path):
    def read_kernels(steps):
        run = flappy_dqn.train(tmp_path, **SHORT | {"narrow_updates": 4, "steps": steps})
        state = RunDirectory(run.path).load()[1].state
        return state["online/conv1/kernel"], state["online/conv2/kernel"]

    initial = create_initial_network(Settings()).weights["conv1/kernel"]
    conv1, conv2 = read_kernels(4)
    assert (conv1[..., :16] != initial[..., :16]).any() and not conv2[:, :, 16:].any()
    np.testing.assert_equal(conv1[..., 16:], initial[..., 16:])
    conv1, conv2 = read_kernels(8)
    assert (conv1[..., 16:] != initial[..., 16:]).any() and conv2[:, :, 16:].any()


def test_fine_tuning_keeps_the_skill_and_the_same_call_resumes(tmp_path):
    options = {"init_from": "pretrained", "steps": 150, "evaluations": 1, "verbose": False}
    run = flappy_dqn.train(tmp_path, **options)
    assert (run.policy.q_values(STACKS) != flappy_dqn.load("pretrained").q_values(STACKS)).any()
    assert run.policy.evaluate(steps=400).pipes_per_death > 200
    assert flappy_dqn.train(tmp_path, **options).was_already_finished
    with pytest.raises(FlappyError, match="started from pretrained, not general"):
        flappy_dqn.train(tmp_path, init_from="general")


def test_an_exception_in_training_saves_the_run(tmp_path):
    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        flappy_dqn.train(tmp_path, callbacks=[interrupt], **SHORT | {"evaluations": 2})
    assert [row["updates"] for row in flappy_dqn.train(tmp_path, verbose=False).history] == [2, 4]


def test_a_run_whose_directory_is_moved_stops_and_is_saved(tmp_path):
    def move_directory(row):
        (tmp_path / "run").rename(tmp_path / "moved")

    with pytest.raises(FlappyError, match=r"was moved or deleted .* saved in .*run-recovered-"):
        flappy_dqn.train(tmp_path / "run", callbacks=[move_directory], **SHORT)
    (recovered,) = tmp_path.glob("run-recovered-*")
    assert flappy_dqn.train(recovered).progress.update_count == 4


def test_a_budget_that_ends_during_the_warm_up_is_an_error(tmp_path):
    with pytest.raises(FlappyError, match="before the first update"):
        flappy_dqn.train(tmp_path, warmup=10**6, minutes=0.01, verbose=False)
    assert flappy_dqn.train(tmp_path, **SHORT).finished


def test_a_policy_takes_any_batch_size_and_checks_its_input():
    policy = flappy_dqn.load("pretrained")
    many = np.tile(STACKS, (86, 1, 1, 1))[:257]
    assert policy.act(many).tolist() == ([0, 1, 1] * 86)[:257]
    assert policy.act(STACKS[1].tolist()) == 1 and policy.q_values(STACKS[:0]).shape == (0, 2)
    for stacks, cause in (
        (STACKS / 255, "multiply"),
        (STACKS[..., :3], "shape"),
        (STACKS * 2.0, "255"),
    ):
        with pytest.raises(FlappyError, match=cause):
            policy.act(stacks)
