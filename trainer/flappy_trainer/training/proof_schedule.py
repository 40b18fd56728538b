"""When a run can afford to search for its policy's deaths."""

import math

import numpy as np

from flappy_trainer.storage.checkpoint import Progress
from flappy_trainer.training.budget import Budget

# These count updates of all filters. A narrow update takes half the time, and counts as half.
_COST_IN_UPDATES = 600  # an estimate, until an exact evaluation has been timed
_MIN_BUDGET_UPDATES, _PERIOD_UPDATES = 5000, 700
_MIN_PARTIAL_BUDGET_UPDATES, _PARTIAL_PERIOD_UPDATES = 1250, 400
_PLANNING_FRACTION = 0.1  # of a time budget, after which the rate of updates is known
_START_FRACTION = 0.5  # of the budget, unless the initial weights are trained
# Pairs of budget and schedule fractions. The learning rate ends low, but high enough to repair.
_SCHEDULE = ((0, 0), (_PLANNING_FRACTION, _PLANNING_FRACTION), (_START_FRACTION, 0.78), (1, 0.92))
_MIN_PIPES_PER_DEATH = 200  # A weaker policy finds enough of its deaths by playing.


class ProofSchedule:
    """In the second half of a run, searches alternate with training.

    In a long run a search is an exact evaluation. In a shorter one it is partial.
    """

    def __init__(self, budget: Budget, is_enabled: bool, narrow_updates: int) -> None:
        self._budget, self.is_enabled, self._narrow_updates = budget, is_enabled, narrow_updates
        self._planned_updates, self._last_update, self._seconds = 0.0, -math.inf, 0.0

    def get_fraction(self, progress: Progress) -> float:
        """Return how far the schedules have run. A proof needs a low learning rate sooner."""
        fraction = self._budget.get_fraction(progress)
        if not self._planned_updates and fraction >= _PLANNING_FRACTION:
            self._planned_updates = round(self._count_updates(progress) / fraction)
        if not self.is_enabled or self._planned_updates < _MIN_BUDGET_UPDATES:
            return fraction
        budget_fractions, schedule_fractions = np.transpose(_SCHEDULE)
        return float(np.interp(fraction, budget_fractions, schedule_fractions))

    def is_active(self, progress: Progress) -> bool:
        """Return whether evaluations are exact from now on."""
        return self._planned_updates >= _MIN_BUDGET_UPDATES and self._has_started(progress)

    def is_due(self, progress: Progress) -> bool:
        """An evaluation is not due if it would leave little training before the final one."""
        if self._count_updates(progress) < self._last_update + _PERIOD_UPDATES:
            return False
        fraction = self._budget.get_fraction(
            progress, 2.5 * self.estimate_seconds(progress), _PERIOD_UPDATES // 2
        )
        return self.is_active(progress) and fraction < 1

    def is_partial_search_due(self, progress: Progress) -> bool:
        updates_left = self._planned_updates * (1 - self._budget.get_fraction(progress))
        return (
            _MIN_PARTIAL_BUDGET_UPDATES <= self._planned_updates < _MIN_BUDGET_UPDATES
            and self._count_updates(progress) >= self._last_update + _PARTIAL_PERIOD_UPDATES
            and updates_left > _PARTIAL_PERIOD_UPDATES
            and self._has_started(progress)
        )

    def estimate_seconds(self, progress: Progress) -> float:
        """Return the time to reserve for the next exact evaluation."""
        if not self.is_active(progress):
            return 0
        if self._seconds:
            return 1.1 * self._seconds
        return _COST_IN_UPDATES * progress.elapsed_seconds / self._count_updates(progress)

    def record_search(self, progress: Progress, seconds: float) -> None:
        self._last_update, self._seconds = self._count_updates(progress), seconds

    def _count_updates(self, progress: Progress) -> float:
        return progress.update_count - min(progress.update_count, self._narrow_updates) / 2

    def _has_started(self, progress: Progress) -> bool:
        best = progress.best_evaluation
        is_weak = best is not None and best.skill_interval[1] < _MIN_PIPES_PER_DEATH
        start_fraction = 0 if progress.initialized_from else _START_FRACTION
        is_late = self._budget.get_fraction(progress) >= start_fraction
        return self.is_enabled and is_late and not is_weak
