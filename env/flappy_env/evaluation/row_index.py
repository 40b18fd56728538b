"""Finds the distinct rows of matrices, and caches a function of them."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import numpy as np


class RowIndex:
    """Numbers the distinct rows in the order in which they first appear."""

    def __init__(self) -> None:
        self._indices = defaultdict[bytes, int](itertools.count().__next__)

    def __len__(self) -> int:
        return len(self._indices)

    def add(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's index, and the position in `rows` of each index that is new."""
        keys = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
        old_count = len(self)
        indices = np.fromiter(map(self._indices.__getitem__, keys.tolist()), int, len(keys))
        running_maxima = np.maximum.accumulate(indices)
        return indices, np.searchsorted(running_maxima, np.arange(old_count, len(self)))


class RowCache:
    def __init__(self) -> None:
        self._index, self._values = RowIndex(), np.empty(0)

    def look_up(
        self, rows: np.ndarray, compute_values: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a table of values, and each row's index in it.

        `compute_values` is called with the positions of the rows that are new.
        """
        indices, new = self._index.add(rows)
        if new.size:
            values = compute_values(new)
            self._values = np.concatenate([self._values, values]) if self._values.size else values
        return self._values, indices
