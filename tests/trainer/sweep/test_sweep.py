import json
import subprocess
import sys

import psutil
import pytest

from flappy_env.evaluation.metrics import EvaluationResult
from flappy_trainer.sweep.report import summarize_seeds
from support import COMMAND, find_free_port, run_command, run_failing_command, wait_until

PLAN = """
seeds = [0, 1]
eval_steps = 40
[base]
steps = 5
evaluations = 1
[variants.plain]
"""

TWO_NODES = """
import sys
from flappy_trainer.sweep.cluster import import_ray
import_ray(loopback=True)
from ray.cluster_utils import Cluster
small = {"object_store_memory": 80 << 20, "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **small})
cluster.add_node(num_cpus=1, **small)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def test_a_local_sweep_stays_on_loopback_survives_a_failure_and_resumes(tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN + "[variants.huge]\nreplay = 1_000_000_000")
    trials, addresses = tmp_path / "runs/sweep-plan/trials", set()
    with subprocess.Popen(
        [*COMMAND, "sweep", "plan.toml", "--json"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as sweep:

        def poll_sweep():
            process_ids = {
                sweep.pid,
                *(child.pid for child in psutil.Process(sweep.pid).children(recursive=True)),
            }
            addresses.update(
                c.laddr.ip
                for c in psutil.net_connections()
                if c.pid in process_ids and c.status == "LISTEN"
            )
            return list(trials.glob("*.json"))

        wait_until(poll_sweep, 180)
        result = json.loads(sweep.stdout.read())
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    assert sweep.returncode == 1 and "GB of memory" in result["failed"][0]["error"]
    assert len(result["variants"]["plain"]["seeds"]) == 2

    (tmp_path / "plan.toml").write_text(PLAN)
    repeated = run_command("sweep", "plan.toml", cwd=tmp_path)
    assert "2 are already finished" in repeated.stderr and "| plain |" in repeated.stdout
    assert (trials.parent / "curves.png").exists()

    # A result from other code is never reused. The cluster is down, so nothing is run either.
    result_file = next(trials.glob("*.json"))
    result_file.rename(result_file.with_stem(f"{result_file.stem[:-8]}00000000"))
    address = f"--address=127.0.0.1:{find_free_port()}"
    outdated = run_command("sweep", "plan.toml", address, cwd=tmp_path, check=False)
    assert "1 are run again, because their results are from other code" in outdated.stderr


def test_a_sweep_runs_on_a_two_node_cluster(tmp_path):
    """The head node has no CPU, so the trials must run on the other node."""
    (tmp_path / "plan.toml").write_text(PLAN.replace("[0, 1]", "[0]"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TWO_NODES], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        assert (
            "| plain |"
            in run_command("sweep", "plan.toml", "--address", address, cwd=tmp_path).stdout
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAN + "gama = 1", "variant plain: unknown key 'gama'"),
        ('[variants."../up"]', "may hold only letters"),
        ("seeds = [1, 1]\n[variants.a]", "different numbers"),
        ("seeds = [1]", "give each variant a table"),
    ],
)
def test_a_bad_plan_is_rejected_before_any_trial(text, cause, tmp_path):
    (tmp_path / "plan.toml").write_text(text)
    assert cause in run_failing_command("sweep", "plan.toml", cwd=tmp_path)


def test_a_cluster_that_is_down_gets_a_clear_error(tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    process = run_command(
        "sweep", "plan.toml", f"--address=127.0.0.1:{find_free_port()}", cwd=tmp_path, check=False
    )
    assert "cannot join a Ray cluster" in process.stderr.splitlines()[-1]


def test_seeds_that_agree_by_chance_do_not_give_a_narrow_interval():
    mean, (low, high) = summarize_seeds([EvaluationResult(pipes, 4) for pipes in (508, 504, 504)])
    assert (mean, low, high) == pytest.approx((126.3, 36.5, 437.4), rel=0.01)


def test_seeds_are_averaged_by_their_logarithms():
    mean, (low, high) = summarize_seeds([EvaluationResult(n, 10) for n in (100, 1000, 10_000)])
    assert (mean, high / mean, mean / low) == pytest.approx((100, 303.9, 303.9), rel=0.01)
