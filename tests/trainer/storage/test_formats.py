"""The files in tests/samples never change: every release must open them."""

import json
import re
import shutil
from dataclasses import asdict

import numpy as np
import pytest

import flappy_dqn
from flappy_frames.errors import FlappyError
from flappy_trainer.config.components import resolve_config
from flappy_trainer.config.settings import Settings
from flappy_trainer.dqn.networks import build_network
from flappy_trainer.dqn.serialization import restore_model
from flappy_trainer.dqn.trainer import DqnTrainer
from flappy_trainer.storage.format_1 import migrate_network
from flappy_trainer.storage.run_directory import RunDirectory
from recorded import SAMPLE_ONLINE, SAMPLE_POLICY, STACKS
from support import ROOT

SAMPLES = ROOT / "tests/samples"


@pytest.mark.parametrize("name", ["run-format-1", "export-format-1"])
def test_format_1_has_the_recorded_q_values_and_the_settings_that_it_was_trained_with(name):
    policy = flappy_dqn.load(SAMPLES / name)
    np.testing.assert_allclose(policy.q_values(STACKS), SAMPLE_POLICY, rtol=1e-5)
    np.testing.assert_allclose(policy.model(STACKS), SAMPLE_POLICY, rtol=1e-5)
    added_later = {"guided_updates": 0, "store_share": 1, "surprise": 0, "doubt": 0}
    assert asdict(policy.settings).items() >= (added_later | {"gamma": 0.97}).items()


def test_format_1_restores_each_network_and_the_optimizer(stored_run):
    # The sample's target network equals its online network, so this makes the two differ.
    path = stored_run / "checkpoints/000001.npz"
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"state_20": arrays["state_20"] - 100})
    settings, checkpoint = RunDirectory(stored_run).load()
    trainer = DqnTrainer(resolve_config(settings), checkpoint.policy, checkpoint.state)
    agent = trainer.agent
    for network, expected in (
        (agent.online_network, SAMPLE_ONLINE),
        (agent.actor_network, SAMPLE_ONLINE),
        (agent.ema_network, SAMPLE_POLICY),
    ):
        np.testing.assert_allclose(network.decide(STACKS[:, ::2, ::2])["q_values"], expected, 2e-2)
    assert (agent.target_network.decide(STACKS[:, ::2, ::2])["q_values"].numpy() == -1).all()

    state = trainer.get_state()
    assert trainer.learner.update_count == state["optimizer/step_count"] == 30
    assert abs(state["optimizer/first_moment/conv3/kernel"]).sum() == pytest.approx(429.2231)
    assert abs(state["optimizer/second_moment/fc2/kernel"]).sum() == pytest.approx(0.06629694)


def test_format_1_resumes_as_format_2_with_its_history(stored_run):
    before = RunDirectory(stored_run).load()[1].progress
    assert [(e.update_count, e.plain.deaths) for e in before.evaluations] == [(15, 576), (30, 576)]
    run = flappy_dqn.train(stored_run, steps=32, verbose=False)
    assert json.loads((stored_run / "run.json").read_text()) == {"format": 2}
    settings, checkpoint = RunDirectory(stored_run).load()
    assert settings == run.settings and settings.doubt == 0
    assert checkpoint.progress.evaluations[:2] == before.evaluations


def test_the_weights_of_the_two_conv_network_keep_their_positions():
    model, rng = build_network("two-conv"), np.random.default_rng(0)
    model.set_weights([w + rng.uniform(0, 0.01, w.shape) for w in model.get_weights()])
    settings = Settings(network="two-conv", advantage_scale=0)
    migrated = restore_model(migrate_network(model.get_weights(), settings))
    np.testing.assert_equal(migrated(STACKS).numpy(), model(STACKS).numpy())


@pytest.mark.parametrize("name", ["run-format-2", "export-format-2"])
def test_format_2_has_the_recorded_q_values(name):
    expected = json.loads((SAMPLES / "q-values-format-2.json").read_text())
    policy = flappy_dqn.load(SAMPLES / name)
    np.testing.assert_allclose(policy.q_values(STACKS), expected, rtol=1e-4)
    np.testing.assert_allclose(policy.model(STACKS), expected, rtol=1e-4)


def test_format_2_resumes(tmp_path):
    path = shutil.copytree(SAMPLES / "run-format-2", tmp_path / "run")
    run = flappy_dqn.train(path, steps=22, verbose=False)
    assert [row["updates"] for row in run.history] == [20, 22]


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.glob("*-format-?")))
@pytest.mark.parametrize(
    "damage",
    [lambda text: text.partition("[rules]")[0], lambda text: text.replace("\ngamma", "\n#gamma")],
    ids=["truncated", "missing key"],
)
def test_incomplete_settings_are_an_error_and_never_the_defaults(name, damage, tmp_path):
    (path,) = shutil.copytree(SAMPLES / name, tmp_path / name).rglob("settings.toml")
    path.write_text(damage(path.read_text()))
    with pytest.raises(FlappyError, match=r"settings\.toml: the file is incomplete"):
        flappy_dqn.load(tmp_path / name)


@pytest.mark.parametrize("name", ["run-format-2", "export-format-2"])
@pytest.mark.parametrize(("key", "value"), [("gap_top_step", "1"), ("art", '"varied"')])
def test_edited_games_are_an_error(name, key, value, tmp_path):
    (path,) = shutil.copytree(SAMPLES / name, tmp_path / name).rglob("settings.toml")
    path.write_text(re.sub(f"(?m)^{key} = .*", f"{key} = {value}", path.read_text()))
    with pytest.raises(FlappyError, match=r"trained with|disagrees"):
        flappy_dqn.load(tmp_path / name)
