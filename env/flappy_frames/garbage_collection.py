"""Keeps the garbage collector's pauses short, in a process that has a deadline in every frame."""

from __future__ import annotations

import gc

_THRESHOLD = 2000  # allocations between collections. A pause is in proportion to it.


def shorten_gc_pauses() -> None:
    """Collect often, and skip the objects that exist already, such as all of TensorFlow's."""
    gc.freeze()
    gc.set_threshold(_THRESHOLD)


def restore_gc(thresholds: tuple[int, ...]) -> None:
    """Undo `shorten_gc_pauses`. `thresholds` is from an earlier `gc.get_threshold`."""
    gc.unfreeze()
    gc.set_threshold(*thresholds)
