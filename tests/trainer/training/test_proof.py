import threading

import numpy as np
import pytest

import flappy_dqn
from flappy_env.arcade import Task
from flappy_env.evaluation.exact import build_state_graph
from flappy_env.evaluation.strips import create_whole_frame_model
from flappy_env.rules import Rules
from flappy_trainer.training import proof, proof_schedule

ONE_GAP = {"gap_top_min": 140, "gap_top_max": 140}
TOO_NARROW = {"gap_top_min": 100, "gap_top_max": 170, "gap_top_step": 70, "gap": 80}


@pytest.fixture
def train(monkeypatch, tmp_path):
    """Fine-tunes for a few updates, which count as a long run."""
    for name, value in {
        "_MIN_BUDGET_UPDATES": 1,
        "_PERIOD_UPDATES": 4,
        "_MIN_PIPES_PER_DEATH": 0,
    }.items():
        monkeypatch.setattr(proof_schedule, name, value)
    options = {"init_from": "pretrained", "warmup": 0, "learning_rate": 1e-7, "evaluations": 1}
    return lambda **settings: flappy_dqn.train(tmp_path, verbose=False, **options | settings)


def test_the_split_network_reaches_the_same_graph_as_the_export():
    policy = flappy_dqn.load("pretrained")
    task = Task([Rules(gap_top_step=70, gap=84)])
    models = create_whole_frame_model(policy), policy.split()
    expected, split = (build_state_graph(model, task) for model in models)
    assert len(models[1].strips) == 4 and expected.destinations.size > 100
    np.testing.assert_equal(split.destinations, expected.destinations)


def test_a_run_stops_once_it_is_proven(train, tmp_path):
    run = train(steps=40, rules=ONE_GAP)
    assert run.finished and run.progress.update_count == 5
    assert run.history[-1]["fatal_branches"] == 0 and run.history[-1]["pipes_per_death"] == np.inf
    assert str(flappy_dqn.load(tmp_path).evaluate_exactly()).startswith("never dies")
    assert train(steps=80, rules=ONE_GAP).progress.update_count == 5


def test_a_run_keeps_the_policy_with_the_best_exact_skill(train):
    run = train(steps=10, rules=TOO_NARROW, learning_rate=1e-3)
    skills = [row["pipes_per_death"] for row in run.history]
    assert [row["updates"] for row in run.history] == [2, 6, 10] and len(set(skills)) > 1
    assert run.policy.evaluate_exactly().pipes_per_death == pytest.approx(max(skills))


def test_a_stop_ends_an_exact_evaluation(train, monkeypatch):
    stop_event = threading.Event()

    def stop_and_build(*arguments):
        stop_event.set()
        return build_state_graph(*arguments)

    monkeypatch.setattr(proof, "build_state_graph", stop_and_build)
    run = train(steps=16, stop_event=stop_event)
    assert not run.finished and [row["fatal_branches"] for row in run.history] == [None]


def test_a_shorter_run_searches_only_the_hardest_gaps(train, monkeypatch):
    searched = []

    def record_and_build(*arguments):
        searched.append(arguments[-1])
        return build_state_graph(*arguments)

    monkeypatch.setattr(proof, "build_state_graph", record_and_build)
    monkeypatch.setattr(proof_schedule, "_MIN_BUDGET_UPDATES", 100)
    monkeypatch.setattr(proof_schedule, "_MIN_PARTIAL_BUDGET_UPDATES", 1)
    monkeypatch.setattr(proof_schedule, "_PARTIAL_PERIOD_UPDATES", 4)
    run = train(steps=8)
    assert searched == [[100, 110, 120, 170]] and run.history[-1]["fatal_branches"] is None


def test_without_proof_a_run_uses_its_whole_budget(train):
    assert train(steps=6, rules=ONE_GAP, proof=False).progress.update_count == 6
