"""`adapt`: calibrate a simulator on somebody else's game, train on it, check, and export."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from flappy_dqn.games.controls import find_controls
from flappy_dqn.games.external import (
    DEFAULT_PAGE_SIZE,
    CallableScreen,
    WindowScreen,
    configure_screen,
    open_game,
)
from flappy_dqn.games.page_size import fit_window_to_playfield
from flappy_dqn.games.realtime import BotController, play_calibrated_game
from flappy_dqn.paths import get_game_digest
from flappy_env.arcade import Task
from flappy_env.calibration.profile import GameProfile, create_profile
from flappy_env.calibration.screen import Screen
from flappy_env.calibration.survey import (
    CalibrationError,
    calibrate,
    get_action_repeat,
    has_oversized_flap,
)
from flappy_env.evaluation.bound import describe_skill_bound
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_env.evaluation.rollout import (
    EvaluationConfig,
    SeedStream,
    create_evaluation_task,
    evaluate_policy,
)
from flappy_env.options import read_toml
from flappy_env.rules import Rules, create_rules, read_rules
from flappy_frames.errors import FlappyError
from flappy_frames.files import write_file_atomically
from flappy_frames.screenshots import Box
from flappy_trainer.storage.run_directory import RunDirectory
from flappy_trainer.training.run import Run, RunRequest, train_run

_MAX_SURVEY_SECONDS, _SURVEY_FRACTION = 48, 0.2
_CHECK_SECONDS = 15
_MAX_HOVER_RISE = 1  # pixels in the decision after a flap
_HORIZON_PIPES = 4
_RETURN_SECONDS = 0.36  # that an n-step return covers
_RANDOM_FLAP_RATE = 2.1  # for each second of random actions
_OVERHEAD_SECONDS = 30  # to start TensorFlow and the game, and to export
_MIN_TRAINING_SECONDS = 10
_FIRST_TRAINING_MINUTES = 2.1
_STAGE_EVALUATION_STEPS = 600
_SUFFICIENT_PIPES_PER_DEATH = 400  # in the simulator. Real games cause several times more deaths.
_MIN_PIPES_PER_DEATH = 3  # in the real game

_RULES_HEADER = """\
# Measured by `flappy-dqn adapt`, in the game's own pixels and frames.
# To train on edited values, delete checkpoints/ and run adapt again.
"""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdaptRequest:
    game: Any  # a command line, a page, or an object for `CallableScreen`
    run_dir: Path
    model_dir: Path
    minutes: float
    headless: bool = False
    force: bool = False
    key: str | None = None
    start_key: str | None = None
    playfield: Box | None = None
    frame_rate: float | None = None
    page_size: tuple[int, int] | None = None

    @property
    def source(self) -> str:
        return get_game_digest(self.game)


@dataclass(frozen=True)
class AdaptResult:
    run: Run
    path: Path  # of the exported version
    evaluation: EvaluationResult  # on the real game, counted from its pixels


def adapt_to_game(request: AdaptRequest) -> AdaptResult:
    """Each step that has finished is skipped, so the same request resumes."""
    start_time, directory = time.monotonic(), RunDirectory(request.run_dir)
    profile_path, budget = request.run_dir / "game.toml", 60 * request.minutes
    with directory.lock():
        stored = directory.load()
        if not profile_path.exists():
            if stored:
                raise FlappyError(f"{request.run_dir} holds a run that adapt did not start")
            _calibrate_and_save(request, min(_SURVEY_FRACTION * budget, _MAX_SURVEY_SECONDS))
    profile, rules = (
        read_toml(profile_path, create_profile),
        read_rules(request.run_dir / "rules.toml"),
    )
    if profile.source != request.source:
        raise FlappyError(
            f"{request.run_dir} is calibrated for another game: use another run directory"
        )

    deadline = start_time + budget - _CHECK_SECONDS - _OVERHEAD_SECONDS
    run = _train_policy(
        request.run_dir, rules, profile, stored[0].minutes if stored else 0, deadline
    )

    log.info("Playing the real game for %.0f seconds.", _CHECK_SECONDS)
    with _open_screen(request, profile.window_size) as screen:
        configure_screen(screen, profile, rules)
        result = play_calibrated_game(screen, BotController(run.policy), _CHECK_SECONDS)
    if result.pipes_per_death < _MIN_PIPES_PER_DEATH and result.deaths and not request.force:
        raise FlappyError(
            f"the policy does not play the real game, so it is not exported: {result}. Check "
            f"{request.run_dir / 'calibration.png'}, raise --minutes, or pass --force"
        )
    return AdaptResult(run, run.export(request.model_dir, request.force).path, result)


def _train_policy(
    run_dir: Path, rules: Rules, profile: GameProfile, stored_minutes: float, deadline: float
) -> Run:
    """Most games are learned in the first stage. The others get the time until `deadline`."""

    def get_minutes_left() -> float:
        return max(deadline - time.monotonic(), _MIN_TRAINING_SECONDS) / 60

    def train_for(minutes: float) -> Run:
        overrides = [_create_overrides(rules, profile) | {"minutes": round(minutes, 2)}]
        return train_run(run_dir, RunRequest(overrides, game=profile.to_dict(), verbose=True))

    run = train_for(stored_minutes or min(get_minutes_left(), _FIRST_TRAINING_MINUTES))
    if get_minutes_left() <= 1:
        return run
    task = replace(
        create_evaluation_task(run.policy.description),
        delay_jitter=run.settings.delay_jitter,
        position_noise=run.settings.position_noise,
    )
    if _is_skill_sufficient(run, task):
        return run
    log.info("With the same timing and no noise, %s.", describe_skill_bound(task))
    return train_for(run.settings.minutes + get_minutes_left())


def _is_skill_sufficient(run: Run, task: Task) -> bool:
    """The run's own evaluations are too short for this, and their plain games have no noise."""
    config = EvaluationConfig(
        task, step_count=_STAGE_EVALUATION_STEPS, seed=(SeedStream.SELECTION, 0)
    )
    result = evaluate_policy(run.policy, config)
    log.info("In the simulator, with noise: %s.", result)
    return not result.deaths or result.pipes_per_death >= _SUFFICIENT_PIPES_PER_DEATH


@contextlib.contextmanager
def _open_screen(request: AdaptRequest, page_size: tuple[int, int]) -> Iterator[Screen]:
    if isinstance(request.game, str):
        with open_game(request.game, request.headless, page_size) as screen:
            yield screen
    else:
        yield CallableScreen(request.game)


def _calibrate_and_save(request: AdaptRequest, seconds: float) -> None:
    with _open_screen(request, request.page_size or DEFAULT_PAGE_SIZE) as screen:
        bird, controls = find_controls(screen, request.key, request.start_key, request.frame_rate)
        assert screen.frame_rate
        playfield = request.playfield
        is_overridden = playfield or request.page_size
        if isinstance(screen, WindowScreen) and screen.is_page and not is_overridden:
            bird, playfield = fit_window_to_playfield(screen, bird)
        calibration = calibrate(screen, bird, seconds, playfield)
    from flappy_trainer.analysis.calibration_figure import plot_calibration
    from flappy_trainer.analysis.plots import encode_png

    flight, directory = calibration.flight, request.run_dir
    profile = GameProfile(
        source=request.source,
        window_size=calibration.window_size,
        playfield=calibration.playfield,
        pipe_overhang=calibration.geometry.pipe_overhang,
        tilt_slope=round(calibration.geometry.tilt_slope, 3),
        frame_rate=round(screen.frame_rate, 2),
        **controls._asdict(),
        delay=flight.delay,
        delay_jitter=round(flight.delay_jitter, 2),
        position_error=round(flight.position_error, 1),
    )
    write_file_atomically(directory / "calibration.png", encode_png(plot_calibration(calibration)))
    try:
        create_rules(calibration.rules)
    except FlappyError as error:
        raise CalibrationError(
            "plausible rules", f"{error} (see {directory}/calibration.png)", "--playfield"
        ) from error
    write_file_atomically(
        directory / "rules.toml", (_RULES_HEADER + tomli_w.dumps(calibration.rules)).encode()
    )
    write_file_atomically(directory / "game.toml", tomli_w.dumps(profile.to_dict()).encode())
    log.info("A flap lands %d frames late. See %s.", flight.delay, directory / "calibration.png")


def _create_overrides(rules: Rules, profile: GameProfile) -> dict[str, Any]:
    """Return the training settings for a game. docs/adapt.md gives the reason for each."""
    is_flap_oversized = has_oversized_flap(rules.flight, rules.gap, rules.bird_height)
    action_repeat = get_action_repeat(rules.frame_rate, is_flap_oversized)
    decision_rate = rules.frame_rate // action_repeat
    decisions_per_pipe = rules.spacing / rules.pipe_speed / action_repeat
    can_hover = -sum(rules.flight[:action_repeat]) < _MAX_HOVER_RISE
    return {
        "rules": asdict(rules),
        "art": "reference",
        "pixels": "following",
        "network": "strided",
        "decisions_per_second": decision_rate,
        "delay": profile.delay,
        "delay_jitter": max(profile.delay_jitter, 0.02),
        "position_noise": min(max(profile.position_error, 0.5), 2),
        "safety_margin": 1.5,
        "flap_marks": True,
        "neutral_levels": is_flap_oversized,
        "guided_updates": 800 if can_hover else 0,
        "flap_penalty": 0.4 if can_hover else 0,
        "double_flap_penalty": 0.1 if action_repeat == 1 else 0,
        "gamma": round(1 - 1 / (_HORIZON_PIPES * decisions_per_pipe), 4),
        "n_step": round(_RETURN_SECONDS * decision_rate),
        "advantage_learning": 0.5,
        "learning_rate": 4e-3,
        "weight_decay": 0.01,
        "random_flap": round(_RANDOM_FLAP_RATE / decision_rate, 3),
        "epsilon_start": 0.06,
        "epsilon_end": 0.01,
        "doubt": 0.05,
    }
