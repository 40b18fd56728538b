"""The cores and memory that this process may use, and the memory that a run needs."""

import math
import os
from pathlib import Path

import psutil

from flappy_frames.errors import FlappyError
from flappy_trainer.config.components import TrainerConfig
from flappy_trainer.config.presets import LARGE_BATCH

CGROUP = Path("/sys/fs/cgroup")  # In a container, these files hold its limits (cgroup v2).

_BASE_BYTES = 1 << 30  # TensorFlow and its graphs
_REWIND_SNAPSHOTS = 16
_ACTIVATION_BYTES = 300_000  # for each row of a batch of the layer table


def count_cores(cgroup: Path = CGROUP) -> int:
    core_count = os.process_cpu_count() or 1
    match _read_fields(cgroup / "cpu.max"):
        case [quota, period] if quota.isdecimal():
            return min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def get_available_memory(cgroup: Path = CGROUP) -> int:
    available = psutil.virtual_memory().available
    match _read_fields(cgroup / "memory.max"):
        case [limit] if limit.isdecimal():
            statistics = _read_fields(cgroup / "memory.stat")
            return min(available, int(limit) - int(statistics[statistics.index("anon") + 1]))
    return available


def create_thread_environment(core_count: int) -> dict[str, str]:
    """Return environment variables that give half of the cores to each of two Python threads."""
    return {
        "TF_NUM_INTRAOP_THREADS": str(max(core_count // 2, 1)),
        "TF_NUM_INTEROP_THREADS": "4",  # two graphs at once, and the control flow inside them
        "OPENCV_FOR_THREADS_NUM": "1",
    }


def get_batch_defaults(core_count: int) -> dict[str, int]:
    """With three cores or more for each thread, the default batch is too small to divide."""
    return LARGE_BATCH if core_count >= 6 else {}


def estimate_memory(config: TrainerConfig) -> int:
    """Return the bytes that training needs with full-size frames, which is an upper bound."""
    environment, replay = config.environment, config.replay
    stack_bytes = math.prod(environment.task.observation_spec.shape)
    history = config.agent.n_step + 6 + _REWIND_SNAPSHOTS * bool(environment.rewind_probability)
    stack_count = (
        2 * (replay.capacity + replay.shaping_capacity) + history * environment.environment_count
    )
    row_count = environment.environment_count + 3 * replay.batch_size
    return (
        _BASE_BYTES + stack_count * stack_bytes + row_count * (4 * stack_bytes + _ACTIVATION_BYTES)
    )


def check_memory(config: TrainerConfig, available: float) -> None:
    if (required := estimate_memory(config)) > available:
        raise FlappyError(
            f"this run needs about {required / 1e9:,.1f} GB of memory, and {available / 1e9:.1f} "
            f"GB is available: lower replay ({config.replay.capacity:,}), "
            f"games ({config.environment.environment_count:,}) or n_step ({config.agent.n_step})"
        )


def _read_fields(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
