"""Environment wrappers for training: rewinds after a death, and reward shaping."""

from collections.abc import Callable
from typing import Any, override

import numpy as np
from scipy.special import log_expit

from flappy_env.game.simulator import Seed
from flappy_env.vector_environment import State, StepResult, VectorEnvironment

_SNAPSHOTS_PER_SECOND = 3.75
_SNAPSHOT_COUNT = 16
_MAX_REWIND = 7  # snapshots. The action that causes a death is often a whole pipe earlier.
_MIN_EPISODE_STEPS = 8  # A shorter episode was probably unsolvable from its initial state.
_MIN_FLAP_PENALTY_WEIGHT = 0.01
_MAX_OVERLAP_MARGINS = 3  # The bird survives such an overlap with a probability of 5%.
_CLEARANCE_SCALE = 1.5  # pixels over which the clearance penalty falls by a factor of e


class Wrapper:
    """Delegates to another environment. `unwrapped` is the `VectorEnvironment` inside."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.unwrapped: VectorEnvironment = getattr(environment, "unwrapped", environment)  # type: ignore[arg-type]

    def reset(self) -> StepResult:
        return self.environment.reset()

    def step(self, actions: Any) -> StepResult:
        return self.environment.step(actions)

    def restore_games(self, result: StepResult, indices: np.ndarray, state: State) -> None:
        """Replace the games at `indices`, which `result` has just reset, with those of `state`."""
        self.unwrapped.set_state(indices, state)
        result.observations[indices], result.scores[indices] = state["observations"], state["score"]

    def charge_risk(self, result: StepResult, risk: np.ndarray) -> StepResult:
        """Return the rewards and discounts as if each bird had died with probability `risk`."""
        risk = np.where(result.first | result.terminated, 0, risk).astype(np.float32)
        return result._replace(
            rewards=risk * self.unwrapped.task.rewards.death + (1 - risk) * result.rewards,
            discounts=(1 - risk) * result.discounts,
        )


type Environment = VectorEnvironment | Wrapper


class RewindWrapper(Wrapper):
    """After a death, starts the next episode from an earlier state, with `probability`.

    A situation that the policy fails in then repeats until it is learned.
    """

    def __init__(self, environment: Environment, probability: float, seed: Seed = 0) -> None:
        super().__init__(environment)
        self._probability = probability
        decision_rate = self.unwrapped.task.observation_spec.decisions_per_second
        self._period = max(round(decision_rate / _SNAPSHOTS_PER_SECOND), 1)  # steps
        self._rng = np.random.default_rng(seed).spawn(2)[1]
        self._snapshots = {
            name: np.zeros((_SNAPSHOT_COUNT, *array.shape), array.dtype)
            for name, array in self.unwrapped.get_state(
                np.arange(self.unwrapped.simulator.count)
            ).items()
        }

    @override
    def reset(self) -> StepResult:
        result = self.environment.reset()
        self._save_snapshots()
        return result

    @override
    def step(self, actions: Any) -> StepResult:
        steps, dead = self.unwrapped.episode_steps, ~self.unwrapped.simulator.alive
        selected = self._rng.random(len(steps)) < self._probability
        indices = np.flatnonzero(dead & selected & (steps > _MIN_EPISODE_STEPS))
        result = self.environment.step(actions)
        if indices.size:
            distance = self._rng.integers(1, _MAX_REWIND + 1, len(indices))
            slots = np.maximum(steps[indices] // self._period - distance, 0) % _SNAPSHOT_COUNT
            state = {name: array[slots, indices] for name, array in self._snapshots.items()}
            self.restore_games(result, indices, state)
        self._save_snapshots()
        return result

    def _save_snapshots(self) -> None:
        steps = self.unwrapped.episode_steps
        indices = np.flatnonzero(self.unwrapped.simulator.alive & (steps % self._period == 0))
        slots = steps[indices] // self._period % _SNAPSHOT_COUNT
        for name, array in self.unwrapped.get_state(indices).items():
            self._snapshots[name][slots, indices] = array


class RewardShapingWrapper(Wrapper):
    """Rewards a risky position as if the bird had died with some probability. The game continues.

    That probability has these parts:

    - `clearance_penalty` at a gap's edge, falling with each pixel of clearance;
    - a penalty for the distance above or below the next gap, scaled by `get_shaping_weight()`.
      It gives a learning signal to a new policy, which seldom reaches a gap;
    - `flap_penalty` for each flap, scaled in the same way but never to 0. Where flapping all the
      time makes the bird hover, a policy would otherwise postpone every descent;
    - `double_flap_penalty` for a flap in the frame after a flap, which real games may mishandle.
    """

    def __init__(
        self,
        environment: Environment,
        clearance_penalty: float,
        get_shaping_weight: Callable[[], float],
        flap_penalty: float = 0,
        double_flap_penalty: float = 0,
    ) -> None:
        super().__init__(environment)
        self._flap_penalty, self._double_flap_penalty = flap_penalty, double_flap_penalty
        self._clearance_penalty, self._get_shaping_weight = clearance_penalty, get_shaping_weight

    @override
    def step(self, actions: Any) -> StepResult:
        simulator, repeat = self.unwrapped.simulator, self.unwrapped.action_repeat
        had_flapped = simulator.frames_since_flap == 0
        result = self.environment.step(actions)
        clearances = np.maximum(result.clearances, 0)
        risk = self._clearance_penalty * np.exp(-clearances / _CLEARANCE_SCALE)
        if weight := self._get_shaping_weight():
            offset = np.maximum(
                abs(simulator.compute_gap_offset()) / simulator.rules["gap"] - 0.2, 0
            )
            risk += (1 - risk) * 0.8 * weight * (1 - np.exp(-offset / 0.6))
        if self._flap_penalty:
            flap_risk = max(weight, _MIN_FLAP_PENALTY_WEIGHT) * self._flap_penalty
            risk += (1 - risk) * flap_risk * np.ravel(actions)
        if self._double_flap_penalty:
            is_double = had_flapped & (simulator.frames_since_flap == repeat - 1)
            risk += (1 - risk) * self._double_flap_penalty * is_double
        return self.charge_risk(result, risk)


class SoftCollisionWrapper(Wrapper):
    """Rewards a flight as if each obstacle's edge were uncertain by `get_margin()` pixels.

    The probability of survival is a logistic function of the closest approach, so a near miss costs
    nearly as much as a slight hit, and the game continues after both. The values then show in which
    direction a narrow passage lies, before the policy has ever found it.

    The risk is charged once for each approach. A charge for each decision would keep the slow top
    of a flight further from a pipe than its fast bottom, where a late flap is fatal.
    """

    def __init__(self, environment: Environment, get_margin: Callable[[], float]) -> None:
        super().__init__(environment)
        self._get_margin = get_margin

    @override
    def step(self, actions: Any) -> StepResult:
        simulator, margin = self.unwrapped.simulator, self._get_margin()
        simulator.max_overlap, previous = _MAX_OVERLAP_MARGINS * margin, simulator.clearance
        result = self.environment.step(actions)
        before, after = (log_expit(pixels / margin) for pixels in (previous, result.clearances))
        return self.charge_risk(result, 1 - np.exp(np.minimum(after - before, 0)))
