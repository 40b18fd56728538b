import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

import flappy_dqn
from flappy_env.evaluation.metrics import EvaluationResult, ExactResult
from flappy_trainer.storage.checkpoint import Evaluation
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.evaluation import should_replace_best
from recorded import STACKS


def create_evaluation(pipes, deaths, is_final=False):
    return Evaluation(
        0, 0, 0, EvaluationResult(pipes, deaths), EvaluationResult(), 18 * pipes, is_final
    )


@pytest.mark.parametrize(
    ("best", "new", "expected"),
    [
        pytest.param((500, 0), (1000, 1), True, id="a longer evaluation wins a tie"),
        pytest.param((1000, 0), (1000, 6), False, id="significantly worse"),
        pytest.param((5000, 1), (400, 0), False, id="a shorter evaluation loses a tie"),
        pytest.param((5000, 500), (400, 0), True, id="shorter but significantly better"),
        pytest.param((500, 0, True), (1000, 0), False, id="a final policy wins a tie"),
        pytest.param(
            (500, 30, True), (1000, 0), True, id="significantly better than a final policy"
        ),
    ],
)
def test_should_replace_best(best, new, expected):
    assert should_replace_best(create_evaluation(*best), create_evaluation(*new)) is expected


@pytest.mark.parametrize(
    ("best", "new", "expected"),
    [
        pytest.param(5000.0, 5001.0, True, id="a better exact skill"),
        pytest.param(5000.0, 4999.0, False, id="a worse exact skill"),
        pytest.param(None, 1e9, False, id="nothing beats a proof"),
        pytest.param((3000, 0), 1000.0, True, id="exact, within the sampled interval"),
        pytest.param((30_000, 0), 1000.0, False, id="exact, under the sampled interval"),
        pytest.param(1000.0, (3000, 0), False, id="sampled, and not clearly better"),
        pytest.param(1000.0, (30_000, 0), True, id="sampled, and clearly better"),
    ],
)
def test_should_replace_best_with_exact_results(best, new, expected):
    def create(value):
        if isinstance(value, tuple):
            return create_evaluation(*value)
        exact = ExactResult(1, 8, int(value is not None), value)
        return structs.replace(create_evaluation(10, 0), exact=exact)

    assert should_replace_best(create(best), create(new)) is expected


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A finished run with a good policy."""
    path = tmp_path_factory.mktemp("runs") / "finished"
    return flappy_dqn.train(path, init_from="pretrained", steps=2, warmup=0, verbose=False)


def test_an_extension_that_is_stopped_early_keeps_the_best_policy(finished_run, tmp_path):
    path, stop_event = shutil.copytree(finished_run.path, tmp_path / "run"), threading.Event()
    run = flappy_dqn.train(
        path, steps=24, stop_event=stop_event, callbacks=[lambda _: stop_event.set()]
    )
    assert not run.finished and len(run.history) > len(finished_run.history)
    np.testing.assert_equal(
        flappy_dqn.load(path).q_values(STACKS), finished_run.policy.q_values(STACKS)
    )


@pytest.mark.parametrize("damaged", ["state", "policy"])
def test_a_finished_extension_keeps_the_better_of_the_two_final_policies(
    finished_run, damaged, tmp_path
):
    directory = RunDirectory(shutil.copytree(finished_run.path, tmp_path / "run"))
    _, checkpoint = directory.load()
    if damaged == "policy":
        weights = {name: 0 * weight for name, weight in checkpoint.policy.weights.items()}
        checkpoint.policy = replace(checkpoint.policy, weights=weights)
    else:
        checkpoint.state = {n: a * ("fc2" not in n) for n, a in checkpoint.state.items()}
    directory.save(checkpoint)
    run = flappy_dqn.train(directory.path, steps=3, verbose=False)
    assert run.progress.best_evaluation.update_count == (3 if damaged == "policy" else 2)
