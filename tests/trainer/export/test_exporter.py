import ctypes
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tools.saved_model_utils import get_meta_graph_def

import flappy_dqn
from flappy_env.arcade import Task
from flappy_env.evaluation.rollout import EvaluationConfig, evaluate_policy
from flappy_env.game.clones import sample_solvable_rules
from flappy_env.rules import Rules
from flappy_frames.errors import FlappyError
from flappy_trainer.dqn.layers import PooledConv2D
from flappy_trainer.export.exporter import export_policy
from flappy_trainer.export.regression_check import check_no_regression
from flappy_trainer.policies import KerasPolicy
from flappy_trainer.storage.checkpoint import Progress
from flappy_trainer.training.run import open_run
from recorded import BUNDLED, SAMPLE_POLICY, STACKS
from support import PRETRAINED, ROOT

FRAMES = STACKS.astype(np.float32)


@pytest.fixture(scope="module")
def run():
    return open_run(ROOT / "tests/samples/run-format-1")


@pytest.fixture(scope="module")
def pretrained():
    return flappy_dqn.load("pretrained")


@pytest.fixture(scope="module")
def exported(run, tmp_path_factory):
    """Version 8, which a forced export put over a better version 7."""
    base = tmp_path_factory.mktemp("models") / "mes modèles"
    shutil.copytree(PRETRAINED / "1", base / "7")
    path = run.export(base, force=True).path
    assert path == base / "8"
    return path


def test_plain_tensorflow_loads_it_without_this_project(exported, tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    script = """
import sys, numpy, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
outputs = model.signatures["serving_default"](frames=numpy.load("frames.npy"))
numpy.save("q.npy", outputs["q_values"])
assert sum(int(tf.size(weight)) for weight in model.weights) == 67938
assert not any(name.startswith(("flappy", "tf_agents")) for name in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, exported], cwd=tmp_path, env={}, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "q.npy"), SAMPLE_POLICY, rtol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="the library has another name elsewhere")
def test_the_c_loader_of_tf_serving_runs_it(exported):
    library = ctypes.CDLL(str(Path(tf.__file__).parent / "libtensorflow_cc.so.2"))

    def call_c(name, *arguments):
        function = getattr(library, name)
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    class Port(ctypes.Structure):
        _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))

    def find_port(tensor_name):
        name, index = tensor_name.split(":")
        return ctypes.byref(
            Port(call_c("TF_GraphOperationByName", graph, name.encode()), int(index))
        )

    status, graph, tags = (
        call_c("TF_NewStatus"),
        call_c("TF_NewGraph"),
        (ctypes.c_char_p * 1)(b"serve"),
    )
    arguments = (
        call_c("TF_NewSessionOptions"),
        None,
        bytes(exported),
        tags,
        1,
        graph,
        None,
        status,
    )
    session = call_c("TF_LoadSessionFromSavedModel", *arguments)
    assert library.TF_GetCode(status) == 0
    signature = get_meta_graph_def(str(exported), "serve").signature_def["serving_default"]
    shape, size = (ctypes.c_int64 * 4)(*FRAMES.shape), ctypes.c_size_t(FRAMES.nbytes)
    frames, output = call_c("TF_AllocateTensor", 1, shape, 4, size), ctypes.c_void_p()
    ctypes.memmove(call_c("TF_TensorData", frames), FRAMES.tobytes(), FRAMES.nbytes)
    feed = (find_port(signature.inputs["frames"].name), ctypes.byref(frames), 1)
    fetch = (find_port(signature.outputs["q_values"].name), ctypes.byref(output), 1)
    call_c("TF_SessionRun", session, None, *feed, *fetch, None, 0, None, status)
    assert library.TF_GetCode(status) == 0
    q_values = np.frombuffer(ctypes.string_at(call_c("TF_TensorData", output), 24), np.float32)
    np.testing.assert_allclose(q_values, np.ravel(SAMPLE_POLICY), rtol=1e-5)


def test_it_is_complete_and_has_no_python_op_or_local_path(exported):
    files = {path.name: path.read_bytes() for path in exported.rglob("*") if path.is_file()}
    assert {"policy.onnx", "policy.tflite", "network.json", "settings.toml"} <= set(files)
    forbidden = (b"PyFunc", b"_XlaMustCompile", bytes(ROOT), bytes(exported.parent))
    assert not [(name, word) for name, data in files.items() for word in forbidden if word in data]
    assert b"flappy-dqn train --steps" in files["README.md"]


def test_a_difference_from_the_trained_network_stops_the_export(run, tmp_path, monkeypatch):
    call = PooledConv2D.call
    monkeypatch.setattr(PooledConv2D, "call", lambda self, inputs: 2 * call(self, inputs))
    with pytest.raises(FlappyError, match="export validation failed"):
        run.export(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


def test_exporting_into_a_version_is_an_error(run, exported):
    with pytest.raises(FlappyError, match="is one version of a model"):
        run.export(exported)


@pytest.mark.parametrize(
    "rules",
    [Rules(), Rules(gap=60), Rules(frame_rate=20)],
)
def test_a_worse_policy_is_rejected_whatever_its_own_rules(run, rules, tmp_path):
    shutil.copytree(PRETRAINED / "1", tmp_path / "1")
    policy = KerasPolicy(
        replace(run.settings, rules=rules, decisions_per_second=10), run.policy.network
    )
    with pytest.raises(FlappyError, match="is worse than"):
        export_policy(policy, Progress(), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {"1", ".lock"}


def test_a_policy_that_cannot_be_compared_is_rejected(run, tmp_path):
    settings = replace(run.settings, rules=Rules(frame_rate=20), decisions_per_second=20)
    with pytest.raises(FlappyError, match=r"cannot be compared .* must divide"):
        check_no_regression(KerasPolicy(settings, run.policy.network), PRETRAINED / "1")
    with pytest.raises(FlappyError, match=r"cannot be compared .* not an intact"):
        check_no_regression(run.policy, tmp_path)


def test_a_good_policy_does_not_replace_one_that_plays_more_games(pretrained):
    with pytest.raises(FlappyError, match="is worse than"):
        check_no_regression(pretrained, ROOT / "saved_models/general/1")


def test_a_better_or_identical_policy_is_accepted(pretrained, exported):
    assert check_no_regression(pretrained, exported) is None
    assert check_no_regression(pretrained, PRETRAINED / "1") is None


@pytest.mark.parametrize(
    ("name", "clones", "minimum"), [("pretrained", False, 300), ("general", True, 150)]
)
def test_the_bundled_policies_play_and_have_the_recorded_q_values(name, clones, minimum):
    policy = flappy_dqn.load(name)
    np.testing.assert_allclose(policy.q_values(STACKS), BUNDLED[name], rtol=1e-4)
    task = Task(sample_solvable_rules(20, seed=7) if clones else [Rules()], art="varied")
    assert evaluate_policy(policy, EvaluationConfig(task, 32, 400)).pipes_per_death > minimum
