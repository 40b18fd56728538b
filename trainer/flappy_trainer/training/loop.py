"""The training loop: update, evaluate and save until the budget is used or a stop is requested."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from flappy_env.evaluation.metrics import ExactResult
from flappy_frames.errors import FlappyError
from flappy_trainer.config.components import TrainerConfig
from flappy_trainer.dqn.learner import DivergenceError
from flappy_trainer.dqn.trainer import DqnTrainer, UpdateMetrics
from flappy_trainer.storage.checkpoint import Checkpoint
from flappy_trainer.training.budget import Budget
from flappy_trainer.training.evaluation import Evaluator
from flappy_trainer.training.monitor import Monitor
from flappy_trainer.training.proof import Prover

_SAVE_PERIOD_SECONDS = 15
_MAX_OVERRUN = 1.03  # of the budget. An exact evaluation is abandoned at this point.


class TrainingLoop:
    """Continues `checkpoint` in place, and passes it to `save` from time to time."""

    def __init__(
        self,
        config: TrainerConfig,
        budget: Budget,
        checkpoint: Checkpoint,
        evaluator: Evaluator,
        prover: Prover,
        save: Callable[[Checkpoint], None],
    ) -> None:
        self._config, self._budget, self._evaluator = config, budget, evaluator
        self._prover, self._schedule = prover, prover.schedule
        self._checkpoint, self._progress, self._save = checkpoint, checkpoint.progress, save
        self._trainer = DqnTrainer(config, checkpoint.policy, checkpoint.state)
        self._saved_at = self._progress.elapsed_seconds
        self._start_time = 0.0

    def run(self, monitor: Monitor, stop_event: threading.Event) -> None:
        """Train. Whatever ends the loop, the state is saved unless the loss has diverged."""
        try:
            self._train(monitor, stop_event)
        except DivergenceError:
            raise
        except BaseException:
            self._save_checkpoint()
            raise
        self._save_checkpoint()

    def _train(self, monitor: Monitor, stop_event: threading.Event) -> None:
        progress, budget, evaluator = self._progress, self._budget, self._evaluator
        first_update, last_period = progress.update_count, self._get_evaluation_period()
        self._start_time = time.monotonic() - progress.elapsed_seconds
        while not (stop_event.is_set() or progress.is_proven or self._is_final_due()):
            monitor.record_iteration(self._run_iteration(), self._trainer.actor)
            if self._schedule.is_partial_search_due(progress):
                self._search(monitor, stop_event)
            elif self._schedule.is_due(progress):
                self._save_checkpoint()
                self._evaluate(monitor, stop_event)
            elif last_period < self._get_evaluation_period() < budget.evaluation_count:
                last_period = self._get_evaluation_period()
                is_sampled = not self._schedule.is_active(progress) and evaluator.is_affordable(
                    progress
                )
                if is_sampled and progress.update_count > first_update:
                    self._save_checkpoint()
                    self._evaluate(monitor, stop_event)
            if progress.elapsed_seconds - self._saved_at > _SAVE_PERIOD_SECONDS:
                self._save_checkpoint()

        stopped = stop_event.is_set()
        if progress.update_count == 0 and not stopped:
            raise FlappyError(
                f"the budget of {budget} ended before the first update: raise it, or lower warmup "
                f"({self._config.replay.warmup_transitions:,})"
            )
        evaluated_at = progress.evaluations[-1].update_count if progress.evaluations else 0
        if progress.update_count > evaluated_at:
            if stopped:  # A second signal may end the process during the evaluation.
                self._save_checkpoint()
            self._evaluate(monitor, stop_event, is_final=not stopped)
        if not (stopped or budget.update_count or progress.is_proven):
            # The remainder is too short to use.
            progress.elapsed_seconds = max(progress.elapsed_seconds, 60 * budget.minutes)

    def _evaluate(
        self, monitor: Monitor, stop_event: threading.Event, is_final: bool = False
    ) -> None:
        is_exact = self._schedule.is_active(self._progress)
        exact = self._search(monitor, stop_event) if is_exact else None
        stopped = stop_event.is_set() and not is_final
        evaluation = self._evaluator.evaluate(
            self._trainer, self._checkpoint, is_final, stopped, exact
        )
        self._update_clock()
        monitor.record_evaluation(evaluation)

    def _search(self, monitor: Monitor, stop_event: threading.Event) -> ExactResult | None:
        def poll() -> None:
            self._update_clock()
            monitor.refresh_bar()
            if stop_event.is_set() or self._budget.get_fraction(self._progress) > _MAX_OVERRUN:
                raise InterruptedError

        with suppress(InterruptedError):
            return self._prover.search(self._trainer, self._progress, poll)
        return None

    def _is_final_due(self) -> bool:
        """Return whether the rest of the budget is needed for the final evaluation."""
        seconds = self._schedule.estimate_seconds(self._progress)
        seconds = seconds or self._evaluator.estimate_final_seconds(self._progress)
        return self._budget.get_fraction(self._progress, seconds) >= 1

    def _update_clock(self) -> None:
        self._progress.elapsed_seconds = time.monotonic() - self._start_time

    def _run_iteration(self) -> UpdateMetrics | None:
        if self._trainer.needs_rebuild:
            state = self._trainer.get_state()
            self._trainer = DqnTrainer(self._config, self._checkpoint.policy, state)
        trainer, progress = self._trainer, self._progress
        previous_count = trainer.actor.transition_count
        metrics = trainer.run_iteration(self._schedule.get_fraction(progress))
        progress.update_count = trainer.learner.update_count
        progress.environment_steps += trainer.actor.transition_count - previous_count
        self._update_clock()
        return metrics

    def _get_evaluation_period(self) -> int:
        return int(self._budget.get_fraction(self._progress) * self._budget.evaluation_count)

    def _save_checkpoint(self) -> None:
        checkpoint, progress = self._checkpoint, self._progress
        checkpoint.state = self._trainer.get_state()
        if not all(np.isfinite(array).all() for array in checkpoint.state.values()):
            raise DivergenceError("the weights are no longer finite: lower learning_rate")
        progress.update_count = int(checkpoint.state["update_count"])
        self._saved_at = progress.elapsed_seconds
        if progress.best_evaluation is None:
            checkpoint.policy.weights.update(self._trainer.get_policy_weights())
        if progress.update_count:
            self._save(checkpoint)
