"""Train and load policies from Python. The commands are thin layers over these functions."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flappy_dqn.paths import (
    BUNDLED_POLICIES,
    DEFAULT_ADAPT_MINUTES,
    DEFAULT_MODEL_DIR,
    DEFAULT_RUN_DIR,
    get_bundled_path,
    get_game_digest,
    get_game_model_dir,
)
from flappy_env.options import read_toml
from flappy_env.rules import RulesSource, resolve_rules
from flappy_frames.errors import FlappyError
from flappy_frames.versions import find_versions
from flappy_trainer.config.components import resolve_config
from flappy_trainer.config.overrides import Overrides, create_settings, validate_overrides
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.run import (
    InitialWeights,
    Run,
    RunRequest,
    create_initial_network,
    import_tensorflow,
    open_run,
    train_run,
)

if TYPE_CHECKING:
    from flappy_dqn.adaptation import AdaptResult
    from flappy_trainer.dqn.agent import FlappyAgent
    from flappy_trainer.policies import TrainedPolicy

type PathLike = str | os.PathLike[str]


def train(
    run_dir: PathLike = DEFAULT_RUN_DIR,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    rules: RulesSource | None = None,
    network: Any = None,
    init_from: PathLike | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
    stop_event: threading.Event | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Train a new run in `run_dir`, or resume the one that is there.

    preset, config, settings: a preset's name, a TOML file, and any setting that
        `flappy-dqn train --help` lists. Later ones override earlier ones.
    rules: a rules file, a mapping or `Rules`.
    network: the name of a built-in network, or a `tf_keras` model from `[84, 84, 4]` stacks of 0 to
        255 to two linear outputs. A copy of the model is trained.
    init_from: a policy to fine-tune, in any form that `load` takes.
    callbacks: functions that are called with each new row of `Run.history`.
    stop_event: set it from any thread to save the run and return early.
    verbose: whether to print progress to standard error.
    """
    overrides, model = _collect_overrides(preset, config, rules, network, settings)
    initial_weights = None
    if init_from is not None:
        initial_weights = InitialWeights(_get_short_name(init_from), partial(load, init_from))
    request = RunRequest(
        overrides, model, initial_weights, callbacks, stop_event or threading.Event(), verbose
    )
    return train_run(Path(run_dir).expanduser(), request)


def load(source: PathLike) -> TrainedPolicy:
    """Return a bundled policy by name, the best policy of a run directory, or an export.

    An export is one version, or a directory of versions, of which the newest is loaded.
    """
    is_bundled = source in BUNDLED_POLICIES
    path = get_bundled_path(str(source)) if is_bundled else Path(source).expanduser()
    if RunDirectory(path).exists():
        return open_run(path).policy
    versions = {0: path} if (path / "saved_model.pb").exists() else find_versions(path)
    if not versions:
        raise FlappyError(f"there is no exported model in {source}, and no run")
    import_tensorflow()
    from flappy_trainer.policies import SavedModelPolicy

    number = max(versions)
    name = f"{source} version {number}" if versions[number] != path else str(path)
    return SavedModelPolicy(versions[number], name)


def adapt(
    game: Any,
    run_dir: PathLike | None = None,
    model_dir: PathLike | None = None,
    *,
    minutes: float = DEFAULT_ADAPT_MINUTES,
    **options: Any,
) -> AdaptResult:
    """Calibrate a simulator on `game`, train a policy on it, check it on the game, and export it.

    game: a command line, a URL, an `.html` file, or an object with `frame_rate`, `reset()` and
        `step(flap)`, which plays one frame and returns a screenshot.
    options: the other flags of `flappy-dqn adapt`, such as `headless` and `playfield`.
    """
    from flappy_dqn.adaptation import AdaptRequest, adapt_to_game

    game = os.fspath(game) if isinstance(game, os.PathLike) else game
    run_dir = run_dir or DEFAULT_RUN_DIR.with_name(f"game-{get_game_digest(game)}")
    if model_dir is None:
        model_dir = (
            DEFAULT_MODEL_DIR
            if _can_hold_game(DEFAULT_MODEL_DIR, game)
            else get_game_model_dir(game)
        )
    run_path, model_path = Path(run_dir).expanduser(), Path(model_dir).expanduser()
    given = {key: value for key, value in options.items() if value is not None}
    return adapt_to_game(AdaptRequest(game, run_path, model_path, minutes, **given))


def _can_hold_game(base: Path, game: object) -> bool:
    """Return whether `base` has no version, or its newest one was adapted to `game`."""
    if not find_versions(base):
        return True
    try:
        profile = load(base).description.game
    except FlappyError:
        return False
    return profile is not None and profile["source"] == get_game_digest(game)


def create_agent(
    environment: Any = None, *, preset: str | None = None, network: Any = None, **settings: Any
) -> FlappyAgent:
    """Return an untrained `DqnAgent` for a TF-Agents loop of your own.

    Its specs are those of `environment`, by default a `FlappyEnvironment` with the frames of the
    settings. The other arguments are as for `train`.
    """
    overrides, model = _collect_overrides(
        preset, None, settings.pop("rules", None), network, settings
    )
    resolved = create_settings(*overrides)
    config, initial_network = resolve_config(resolved), create_initial_network(resolved, model)
    from flappy_env.py_environment import FlappyEnvironment
    from flappy_trainer.dqn import q_network, trainer

    environment = environment or FlappyEnvironment(config.environment.task)
    tile_size = q_network.select_tile_size(initial_network, config.network)
    return trainer.create_agent(environment, config, initial_network, tile_size)


def _collect_overrides(
    preset: str | None,
    config: PathLike | None,
    rules: RulesSource | None,
    network: Any,
    settings: dict[str, Any],
) -> tuple[list[Overrides], Any]:
    """Return the overrides in order of precedence, and the user's Keras model or None."""
    if "minutes" in settings and settings.get("steps"):
        raise FlappyError("give minutes or steps, not both")
    model = None if isinstance(network, str) else network
    named = {
        "preset": preset,
        "rules": None if rules is None else asdict(resolve_rules(rules)),
        "network": network if model is None else "custom",
    }
    from_file = read_toml(Path(config).expanduser(), validate_overrides) if config else {}
    return [from_file, settings | {k: v for k, v in named.items() if v is not None}], model


def _get_short_name(source: PathLike) -> str:
    """Return a name for the model card, which must not reveal an absolute path."""
    return (
        str(source) if source in BUNDLED_POLICIES else "/".join(Path(source).resolve().parts[-2:])
    )
