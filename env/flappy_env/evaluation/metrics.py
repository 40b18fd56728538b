"""Pipes per death: sampled, with an interval and a test between two results, or exact.

Sampled deaths are modelled as a Poisson process over the pipes passed.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from scipy import special


@dataclass(frozen=True)
class EvaluationResult:
    """Totals over many episodes. An unfinished episode adds its pipes and no death."""

    pipes: int = 0
    deaths: int = 0
    finished_pipes: int = 0  # in the episodes that ended in a death
    best_score: int = 0  # of those episodes

    @classmethod
    def from_scores(cls, finished_scores: list[int], unfinished_pipes: int) -> Self:
        total, best = sum(finished_scores), max(finished_scores, default=0)
        return cls(total + unfinished_pipes, len(finished_scores), total, best)

    def __add__(self, other: EvaluationResult) -> EvaluationResult:
        return EvaluationResult(
            self.pipes + other.pipes,
            self.deaths + other.deaths,
            self.finished_pipes + other.finished_pipes,
            max(self.best_score, other.best_score),
        )

    @property
    def pipes_per_death(self) -> float:
        """With no death this is the number of pipes passed, which is probably an underestimate."""
        return self.pipes / max(self.deaths, 1)

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The exact 95% interval of `pipes_per_death`."""
        low = self.pipes / special.gammaincinv(self.deaths + 1, 0.975)
        high = self.pipes / special.gammaincinv(self.deaths, 0.025) if self.deaths else math.inf
        return float(low), float(high)

    def is_worse_than(
        self, other: EvaluationResult, significance: float = 0.01, factor: float = 1
    ) -> bool:
        """Return whether this death rate is significantly over `factor` times that of `other`."""
        if not self.pipes or not other.pipes:
            return other.pipes > self.pipes and self.deaths > 0
        # Given the total, this result's deaths are binomial under the null hypothesis.
        share = factor * self.pipes / (factor * self.pipes + other.pipes)
        p_value = special.bdtrc(self.deaths - 1, self.deaths + other.deaths, share)
        return bool(p_value < significance)

    def to_dict(self) -> dict[str, Any]:
        low, high = self.confidence_interval
        return {
            "pipes": self.pipes,
            "deaths": self.deaths,
            "pipes_per_death": self.pipes_per_death if self.deaths else None,
            "interval_95": [low, high if self.deaths else None],
            "mean_score": self.finished_pipes / self.deaths if self.deaths else None,
            "best_score": self.best_score if self.deaths else None,
        }

    def format_briefly(self) -> str:
        """Return pipes per death, or `N+` for no death in N pipes."""
        return format_number(self.pipes_per_death) if self.deaths else f"{self.pipes:,}+"

    def __str__(self) -> str:
        low, high = map(format_number, self.confidence_interval)
        pipes = f"{self.pipes:,} pipe{'s' * (self.pipes != 1)}"
        if not self.deaths:
            return f"no death in {pipes} (95%: over {low} pipes per death)"
        return (
            f"{format_number(self.pipes_per_death)} pipes per death (95%: {low} to {high}; "
            f"{self.deaths:,} death{'s' * (self.deaths > 1)} in {pipes})"
        )


@dataclass(frozen=True)
class ExactResult:
    state_count: int
    branch_count: int
    fatal_branch_count: int
    pipes_per_death: float | None  # None if some games never end

    @property
    def skill(self) -> float:
        return math.inf if self.pipes_per_death is None else self.pipes_per_death

    def to_dict(self) -> dict[str, Any]:
        return {
            "states": self.state_count,
            "branches": self.branch_count,
            "fatal_branches": self.fatal_branch_count,
            "pipes_per_death": self.pipes_per_death,
        }

    def format_briefly(self) -> str:
        if self.pipes_per_death is not None:
            return f"exactly {format_number(self.pipes_per_death)} pipes per death"
        return "some games never end" if self.fatal_branch_count else "never dies"

    def __str__(self) -> str:
        return (
            f"{self.format_briefly()} ({self.state_count:,} states; {self.fatal_branch_count:,} of "
            f"{self.branch_count:,} branches are fatal)"
        )


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
