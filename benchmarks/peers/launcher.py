"""Runs a peer in a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

_SB3_PYTHON = ".tools/sb3/bin/python"


def run_peer(
    config: str, seed: int, seconds: float, *flags: str, prefix: Sequence[str] = ()
) -> list[dict[str, float]]:
    """Return the peer's skill curve. It chooses its own thread counts."""
    is_tf_agents = config == "tf-agents"
    python, module = (sys.executable, "tf_agents_loop") if is_tf_agents else (_SB3_PYTHON, "sb3")
    arguments = [config, f"--seconds={seconds}", f"--seed={seed}", *flags]
    environment = {name: value for name, value in os.environ.items() if "TF_NUM" not in name}
    output = subprocess.check_output(
        [*prefix, python, "-m", f"benchmarks.peers.{module}", *arguments],
        env=environment,
        stderr=subprocess.DEVNULL,
    )
    return json.loads(output)
