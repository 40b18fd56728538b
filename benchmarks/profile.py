"""Where an update's time goes, and how close it is to the machine's matrix-multiply rate."""

import argparse
import math
import os
import time
from collections.abc import Callable
from typing import Any

from flappy_trainer.config.components import resolve_config
from flappy_trainer.config.overrides import create_settings
from flappy_trainer.config.settings import Settings
from flappy_trainer.resources import count_cores, create_thread_environment
from flappy_trainer.training.run import create_initial_network


def measure_milliseconds(call: Callable[[], object], repeat_count: int = 200) -> float:
    call()
    start_time = time.perf_counter()
    for _ in range(repeat_count):
        call()
    return (time.perf_counter() - start_time) / repeat_count * 1000


def count_flops_per_update(settings: Settings, model: Any, tile_size: int) -> float:
    """Count the layer table's multiplications and additions. conv1 has no input gradient."""
    position_counts = {"conv1": 400 / tile_size**2, "conv2": 64, "conv3": 4, "fc1": 1, "fc2": 1}
    conv1, *later = (
        2 * count * math.prod(model.get_layer(name).kernel.shape)
        for name, count in position_counts.items()
    )
    others = sum(later)
    forward = conv1 + others
    return settings.games * forward + settings.batch * (3 * forward + others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--tiled-updates", type=int, default=10**6, help="0 is without tiles")
    parser.add_argument("--narrow-updates", type=int, default=10**6, help="0 trains all filters")
    settings = create_settings(vars(parser.parse_args()))
    os.environ.update(create_thread_environment(count_cores()))
    network, config = create_initial_network(settings), resolve_config(settings)
    import tensorflow as tf

    from flappy_trainer.dqn.schedules import ScheduledValues
    from flappy_trainer.dqn.trainer import DqnTrainer
    from flappy_trainer.runtime import compile_function, supports_bfloat16

    trainer = DqnTrainer(config, network)
    while trainer.learner.update_count < settings.guided_updates + 100:
        trainer.run_iteration(0)
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    total = measure_milliseconds(lambda: trainer.run_iteration(0), 800)
    busy_cores = (time.process_time() - cpu_start) / (time.perf_counter() - wall_start)

    def collect() -> None:
        trainer.replay.add(trainer.actor.collect(ScheduledValues(1e-3, 0.1, 0)))

    def update() -> None:
        with trainer.learner.update_concurrently(1e-3, *sample):
            pass

    sample = trainer.replay.sample()
    print(f"actor: act, step and store {measure_milliseconds(collect):.2f} ms")
    print(f"actor: sample and targets {measure_milliseconds(trainer.replay.sample):.2f} ms")
    print(f"learner: gradient, optimiser and copies {measure_milliseconds(update):.2f} ms")
    rate = settings.batch / total * 1000
    print(f"an update {total:.2f} ms: {rate:,.0f} samples a second, {busy_cores:.2f} cores busy")

    dtype = tf.bfloat16 if config.network.mixed_precision and supports_bfloat16() else tf.float32
    matrix = tf.ones((1024, 1024), dtype)
    multiply = compile_function(lambda a: a @ a, tf.TensorSpec(matrix.shape, dtype))
    thread_peak = 2 * 1024**3 / measure_milliseconds(lambda: multiply(matrix), 50) / 1e6
    peak = thread_peak * count_cores() / max(count_cores() // 2, 1)
    model = trainer.agent.online_network.model
    reached = count_flops_per_update(settings, model, trainer.tile_size) / total / 1e6
    print(f"{reached:.0f} GFLOP/s, {reached / peak:.0%} of the {peak:.0f} of {dtype.name} matmul")


if __name__ == "__main__":
    main()
