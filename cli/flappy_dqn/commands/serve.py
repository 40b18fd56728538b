"""`flappy-dqn serve`. The flags have TF Serving's names and meanings."""

import logging
import os
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from flappy_dqn.arguments import (
    add_bundled_argument,
    make_range_parser,
    parse_boolean,
    parse_path,
    parse_port,
)
from flappy_dqn.paths import DEFAULT_MODEL_DIR, find_default_model
from flappy_frames.errors import FlappyError
from flappy_frames.quiet import import_quietly
from flappy_frames.spec import ModelDescription
from flappy_serving.options import LoadOptions, ServerOptions

# These tune parts of TF Serving that this server lacks, and change no response.
_IGNORED_INTEGER_FLAGS = (
    "rest_api_num_threads",
    "grpc_max_threads",
    "num_load_threads",
    "num_unload_threads",
    "num_request_iterations_for_warmup",
)
_IGNORED_BOOLEAN_FLAGS = (
    "enable_grpc_healthcheck_service",
    "flush_filesystem_caches",
    "remove_unused_fields_from_bundle_metagraph",
    "xla_cpu_compilation_enabled",
)
_LIMITED_ART = {
    "reference": "the original game's art",
    "ours": "the built-in game's art",
    "both": "the art of the original game and of the built-in one",
}

_BOOLEAN: dict[str, Any] = {
    "type": parse_boolean,
    "nargs": "?",
    "const": True,
    "metavar": "true|false",
}
_FILE: dict[str, Any] = {"type": parse_path, "metavar": "FILE"}
_INTERVAL: dict[str, Any] = {"type": make_range_parser(float, -(10**9), 10**9), "metavar": "S"}

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser, port: int = 8500, rest_api_port: int = 8501) -> None:
    _add_model_arguments(parser.add_argument_group("models"))
    _add_network_arguments(parser.add_argument_group("network"), port, rest_api_port)
    _add_execution_arguments(parser.add_argument_group("execution"))
    for name in _IGNORED_INTEGER_FLAGS:
        parser.add_argument(f"--{name}", type=int, help=SUPPRESS)
    for name in _IGNORED_BOOLEAN_FLAGS:
        parser.add_argument(f"--{name}", help=SUPPRESS, **_BOOLEAN)


def _add_model_arguments(group: Any) -> None:
    source = group.add_mutually_exclusive_group()
    source.add_argument(
        "--model_base_path",
        type=parse_path,
        metavar="DIR",
        help=f"holds the versions ({DEFAULT_MODEL_DIR} if it has any, else the bundled policy)",
    )
    add_bundled_argument(source)
    add = group.add_argument
    add("--model_name", default="flappy", metavar="NAME", help="in requests (%(default)s)")
    add(
        "--model_config_file",
        help="lists models, version policies and labels; overrides the three flags above",
        **_FILE,
    )
    add(
        "--model_config_file_poll_wait_seconds",
        default=0,
        help="interval between reads of that file; 0 or less reads it once (%(default)s)",
        **_INTERVAL,
    )
    add(
        "--file_system_poll_wait_seconds",
        default=1,
        help="interval between scans for versions; 0 or less scans once (%(default)s)",
        **_INTERVAL,
    )
    add(
        "--allow_version_labels_for_unavailable_models",
        default=False,
        help="let a new label name a version that is not loaded yet",
        **_BOOLEAN,
    )
    for name, summary in (
        ("max_num_load_retries", "retries of a failed load whose files are unchanged"),
        ("load_retry_interval_micros", "microseconds between those retries"),
    ):
        default = getattr(LoadOptions, name)
        add(f"--{name}", type=int, default=default, metavar="N", help=f"{summary} (%(default)s)")
    add(
        "--saved_model_tags",
        default=LoadOptions.saved_model_tags,
        metavar="TAGS",
        help="comma-separated tags of the graph to load (%(default)s)",
    )
    add(
        "--enable_model_warmup",
        default=LoadOptions.enable_model_warmup,
        help="run a version's warm-up requests before serving it (true)",
        **_BOOLEAN,
    )


def _add_network_arguments(group: Any, port: int, rest_api_port: int) -> None:
    add = group.add_argument
    add("--host", default="127.0.0.1", help="0.0.0.0 accepts other machines (%(default)s)")
    add("--port", type=parse_port, default=port, help="for gRPC; 0 is off (%(default)s)")
    add(
        "--rest_api_port",
        type=parse_port,
        default=rest_api_port,
        metavar="PORT",
        help="for REST; 0 is off (%(default)s)",
    )
    add(
        "--rest_api_enable_cors_support",
        default=False,
        help="let pages from any origin call the server",
        **_BOOLEAN,
    )
    add(
        "--rest_api_timeout_in_ms",
        type=make_range_parser(int, 0, 10**9),
        default=30_000,
        metavar="MS",
        help="timeout for the model's answer; 0 is no limit (%(default)s)",
    )
    add("--monitoring_config_file", help="enables Prometheus metrics", **_FILE)


def _add_execution_arguments(group: Any) -> None:
    add = group.add_argument
    add(
        "--enable_batching",
        help="let concurrent requests share a run (true for flappy-dqn exports, else false)",
        **_BOOLEAN,
    )
    add("--batching_parameters_file", help="sets max_batch_size", **_FILE)
    for name, summary in (
        ("intra_op", "threads within one op (1)"),
        ("inter_op", "threads that run the ops of a slow request (the cores, up to 4)"),
        ("session", "sets both of the above"),
    ):
        add(
            f"--tensorflow_{name}_parallelism",
            type=make_range_parser(int, 0, 1024),
            default=0,
            metavar="N",
            help=summary,
        )


def run(
    arguments: Namespace,
    home_page: bytes | None = None,
    ready: Callable[[str], object] | None = None,
) -> None:
    from flappy_serving.config_files import read_server_config

    if arguments.batching_parameters_file and not arguments.enable_batching:
        raise FlappyError("--batching_parameters_file needs --enable_batching")
    is_default_source = not arguments.model_base_path and not arguments.model_config_file
    if is_default_source:
        arguments.model_base_path = find_default_model(arguments.bundled)
    use_own_export = is_default_source and arguments.model_base_path == DEFAULT_MODEL_DIR
    options = _build_options(ServerOptions, arguments)
    config = read_server_config(options)
    options.check_ports()
    if use_own_export:
        log.info("Using your exports in %s.", DEFAULT_MODEL_DIR)
    elif is_default_source:
        log.info("Using the bundled policy `%s`.", arguments.model_base_path.name)

    # With oneDNN, TensorFlow 2.22 convolves a batch of one 300 times slower. Without it, inference
    # is as fast as before at every batch size.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    # TensorFlow imports Keras if it can, which takes half of the start-up. A session never uses it.
    sys.modules.update(dict.fromkeys(("keras", "tf_keras")))  # type: ignore[arg-type]
    import_quietly("tensorflow")
    from flappy_serving.registry import ModelSpec
    from flappy_serving.server import Server

    server = Server(options, _build_options(LoadOptions, arguments), config)
    if use_own_export:
        _warn_about_limited_art(
            server.registry.get_model(ModelSpec(options.model_name)).description
        )
    server.serve_forever(home_page, ready)


def _build_options[T](options_type: type[T], arguments: Namespace) -> T:
    names = [field.name for field in fields(options_type)]  # type: ignore[arg-type]
    return options_type(**{name: getattr(arguments, name) for name in names})


def _warn_about_limited_art(description: ModelDescription | None) -> None:
    is_redrawn = description and description.observation_spec.pixels == "following"
    if description and description.art in _LIMITED_ART and not is_redrawn:
        log.warning(
            "This export was trained only on %s. For a game with other art, pass "
            "`--bundled pretrained`, or train with `--art all`.",
            _LIMITED_ART[description.art],
        )
