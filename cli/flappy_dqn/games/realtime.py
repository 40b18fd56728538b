"""Let a calibrated policy play its game, and restart the game after each death."""

import contextlib
from collections.abc import Callable

from flappy_client import Bot
from flappy_client.tracking_preprocessor import TrackingPreprocessor
from flappy_env.calibration.screen import Frame, Life, Screen, play_life
from flappy_env.evaluation.metrics import EvaluationResult
from flappy_frames.errors import FlappyError
from flappy_frames.policy import Policy
from flappy_frames.tracking import Scene

_MAX_FAILED_STARTS = 4


class BotController:
    """It is called once for each decision, so its bot's frame rate is the model's decision rate."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._description = policy, policy.description
        spec = self._description.observation_spec
        self.stride = spec.frame_rate // spec.decisions_per_second
        self.bot: Bot | None = None

    def observe(self, frame: Frame) -> tuple[Scene, bool]:
        rate = self._description.observation_spec.decisions_per_second
        self.bot = self.bot or Bot(self._policy, rate, bgr=frame.pixels.shape[2] == 4)
        flap = self.bot.flap(frame.pixels)
        if self._policy.description != self._description:
            raise FlappyError("a version with another calibration is now served: start again")
        assert isinstance(self.bot.preprocessor, TrackingPreprocessor)
        return self.bot.preprocessor.tracker.scene, flap


def play_calibrated_game(
    screen: Screen,
    controller: BotController,
    seconds: float | None,
    observe_frame: Callable[[Frame], object] = id,
) -> EvaluationResult:
    """Play for `seconds`, or until interrupted. Pipes and deaths are counted from the pixels."""
    scores: list[int] = []
    life: Life | None = None
    start_time, failed_starts = None, 0
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            if life is None or life.needs_restart:
                screen.restart()
                if controller.bot:
                    controller.bot.new_game()
            previous_x = life.bird_x if life and not life.needs_restart else None
            life = None
            for frame, _, _, life in play_life(screen, controller, controller.stride, previous_x):
                observe_frame(frame)
                start_time = frame.time if start_time is None else start_time
                if seconds is not None and frame.time - start_time >= seconds and not life.is_over:
                    return EvaluationResult.from_scores(scores, life.pipe_count)
            failed_starts = 0 if life and life.is_flying else failed_starts + 1
            if failed_starts == _MAX_FAILED_STARTS:
                raise FlappyError("no bird flies in this game: is it the one that was calibrated?")
            if life and life.is_flying:
                scores.append(life.pipe_count)
    return EvaluationResult.from_scores(scores, life.pipe_count if life and not life.is_over else 0)
