"""Exact skill: the expected score of the Markov chain that a policy and the gap heights make."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import gmres

from flappy_env.arcade import Task
from flappy_env.evaluation.metrics import ExactResult
from flappy_env.evaluation.state_graph import DEATH, MAX_BRANCHES, StateGraph
from flappy_env.evaluation.strips import ScenePolicy, StripModel
from flappy_frames.errors import FlappyError


def evaluate_exactly(model: StripModel, task: Task) -> ExactResult:
    return solve_state_graph(build_state_graph(model, task))


def build_state_graph(
    model: StripModel,
    task: Task,
    max_branches: int = MAX_BRANCHES,
    poll: Callable[[], None] = lambda: None,
    gap_tops: Sequence[int] = (),
) -> StateGraph:
    """`poll` is called often, and can end the search by raising an exception."""
    player = ScenePolicy(model, task)

    def select_actions(scene_stacks: np.ndarray) -> np.ndarray:
        poll()
        return player.act(scene_stacks)

    return StateGraph(select_actions, task, max_branches, gap_tops)


def solve_state_graph(graph: StateGraph) -> ExactResult:
    destinations = graph.destinations
    skill = compute_expected_pipes(destinations, graph.pipe_counts)
    fatal_count = int(np.count_nonzero(destinations == DEATH))
    return ExactResult(
        len(destinations), destinations.size, fatal_count, skill if math.isfinite(skill) else None
    )


def compute_expected_pipes(destinations: np.ndarray, pipe_counts: np.ndarray) -> float:
    """Return the expected total of `pipe_counts` from state 0 until a destination of -1.

    Both arrays are `[states, branches]`, and a state's branches are equally likely.
    """
    count, branch_count = destinations.shape
    sources = np.arange(count).repeat(branch_count)
    transitions = sparse.csr_array(
        (np.full(len(sources), 1 / branch_count), (sources, destinations.ravel() % (count + 1))),
        shape=(count + 1, count + 1),  # The last state is death.
    )
    if len(breadth_first_order(transitions.T, count, return_predecessors=False)) <= count:
        return math.inf  # Some state has no path to a death.
    system = sparse.eye_array(count) - transitions[:count, :count]
    totals, status = gmres(system, pipe_counts.mean(axis=1), rtol=1e-7, restart=200, maxiter=20)
    if status:
        raise FlappyError("the policy can die, but too rarely to compute its exact skill")
    return float(totals[0])
