"""A run's budget, in wall-clock time or in updates."""

from dataclasses import dataclass

from flappy_trainer.storage.checkpoint import Progress


@dataclass(frozen=True)
class Budget:
    minutes: float
    update_count: int  # If it is not 0, `minutes` is ignored.
    evaluation_count: int

    def get_fraction(self, progress: Progress, seconds: float = 0, updates: int = 0) -> float:
        """Return the fraction that is used, or that will be after more `seconds` or `updates`."""
        if self.update_count:
            return (progress.update_count + updates) / self.update_count
        return (progress.elapsed_seconds + seconds) / (60 * self.minutes)

    def __str__(self) -> str:
        return (
            f"{self.update_count:,} updates" if self.update_count else f"{self.minutes:g} minutes"
        )
