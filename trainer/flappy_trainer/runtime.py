"""How TensorFlow graphs are run on this machine."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


def compile_function(function: Callable[..., Any], *specs: Any, seed: int | None = None) -> Any:
    """Trace `function` into a graph whose ops run one after another, in one thread.

    By default TensorFlow schedules the ops of all graphs on one thread pool, where the actor's
    would queue behind the learner's. `seed` seeds this graph's random ops, and no others.
    """

    def trace(*arguments: Any) -> Any:
        tf.compat.v1.get_default_graph().seed = seed
        return function(*arguments)

    # That executor blocks one inter-op thread while another runs its control flow.
    is_usable = _count_inter_op_threads() > 1 and not tf.config.list_physical_devices("GPU")
    executor = "SINGLE_THREADED_EXECUTOR" if is_usable else ""
    with tf.experimental.function_executor_type(executor):
        graph = tf.function(trace, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        with tf.experimental.function_executor_type(executor):
            return graph(*map(tf.convert_to_tensor, arguments))

    return call


def _count_inter_op_threads() -> int:
    return (
        tf.config.threading.get_inter_op_parallelism_threads()
        or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0)
        or os.process_cpu_count()
        or 1
    )


def pad_single_row(batch: np.ndarray) -> np.ndarray:
    """Repeat a batch of one row, which oneDNN convolves 200 times slower in TensorFlow 2.22."""
    return batch.repeat(2, axis=0) if len(batch) == 1 else batch


@functools.cache
def supports_bfloat16() -> bool:
    """Return whether oneDNN has bfloat16 instructions here. Without them it is far slower."""
    cpu_info = Path("/proc/cpuinfo")
    return (
        cpu_info.exists()
        and "avx512_bf16" in cpu_info.read_text()
        and os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1"
        and not tf.config.list_physical_devices("GPU")
    )
