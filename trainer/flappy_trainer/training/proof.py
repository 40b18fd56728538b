"""Searches for the policy's deaths during a run, and what training takes from them."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flappy_env.arcade import Task
from flappy_env.curriculum.start_states import list_states_before_failures
from flappy_env.evaluation.exact import build_state_graph, solve_state_graph
from flappy_env.evaluation.metrics import ExactResult
from flappy_env.evaluation.rollout import SeedStream
from flappy_env.evaluation.state_graph import NotEnumerableError, list_gap_tops
from flappy_env.rendering.sprites import ART_WITH_REFERENCE
from flappy_trainer.config.settings import Settings
from flappy_trainer.dqn.narrowing import find_half_used_layers
from flappy_trainer.dqn.serialization import get_template_model
from flappy_trainer.dqn.strip_model import find_strips
from flappy_trainer.dqn.trainer import DqnTrainer
from flappy_trainer.policies import KerasPolicy
from flappy_trainer.resources import get_available_memory
from flappy_trainer.storage.checkpoint import Progress, StoredNetwork
from flappy_trainer.training.budget import Budget
from flappy_trainer.training.proof_schedule import ProofSchedule

_MAX_GAP_HEIGHTS, _MAX_BRANCHES = 10, 200_000
_REQUIRED_BYTES = 1_500_000_000

log = logging.getLogger(__name__)


class Prover:
    """After each search, some training games start shortly before the deaths that it found.

    A partial search covers only the hardest gap heights.
    """

    def __init__(self, settings: Settings, network: StoredNetwork, budget: Budget) -> None:
        self._settings, self._network = settings, network
        self._task = Task((settings.rules,), settings.description.observation_spec)
        is_enabled = _is_applicable(settings, self._task, network)
        is_narrow = is_enabled and find_half_used_layers(network)
        self.schedule = ProofSchedule(
            budget, is_enabled, settings.narrow_updates if is_narrow else 0
        )

    def search(
        self, trainer: DqnTrainer, progress: Progress, poll: Callable[[], None]
    ) -> ExactResult | None:
        """Return a result if the search was complete. `poll` advances the clock of `progress`."""
        network = replace(self._network, weights=trainer.get_policy_weights())
        policy, start_seconds = KerasPolicy(self._settings, network), progress.elapsed_seconds
        is_complete, tops = self.schedule.is_active(progress), list_gap_tops(self._task)
        # Nearly all deaths are at the lowest gap, after high ones.
        gap_tops = tops if is_complete else sorted({*tops[:3], tops[-1]})
        try:
            graph = build_state_graph(policy.split(), self._task, _MAX_BRANCHES, poll, gap_tops)
        except NotEnumerableError:
            log.info("The policy reaches too many states for an exact evaluation.")
            self.schedule.is_enabled = False
            return None
        seed = [SeedStream.SELECTION, self._settings.seed, progress.update_count]
        trainer.add_start_states(list_states_before_failures(graph, np.random.default_rng(seed)))
        self.schedule.record_search(progress, progress.elapsed_seconds - start_seconds)
        return solve_state_graph(graph) if is_complete else None


def _is_applicable(settings: Settings, task: Task, network: StoredNetwork) -> bool:
    """Training must include the very games that are enumerated, and they must be few."""
    try:
        gap_count = len(list_gap_tops(task))
    except NotEnumerableError:
        return False
    return (
        settings.proof
        and settings.drills
        and settings.art in ART_WITH_REFERENCE
        and not (settings.clone_share or settings.delay_jitter or settings.position_noise)
        and get_available_memory() >= _REQUIRED_BYTES
        and gap_count <= _MAX_GAP_HEIGHTS
        and settings.pixels != "following"
        and find_strips(get_template_model(network.architecture)) is not None
    )
