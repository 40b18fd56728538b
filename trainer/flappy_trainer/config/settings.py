"""Every training setting, under the name that flags, TOML files and `train` use."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import tomli_w

from flappy_env.options import convert_options, option
from flappy_env.rules import CLASSIC, Rules
from flappy_frames.errors import FlappyError
from flappy_frames.spec import ModelDescription, ObservationSpec

ART_STYLES = ("reference", "ours", "both", "varied", "all")
BUDGET_KEYS = ("minutes", "steps")
_MAX_COUNT = 10**9


@dataclass(frozen=True)
class Settings:
    """A step is one decision in every game. An update is one gradient step on one batch."""

    # Budget
    minutes: float = option(2, "the run's wall-clock budget, without start-up", (0.001, 10**5))
    steps: int = option(0, "a reproducible budget in updates; 0 uses minutes", (0, _MAX_COUNT))
    seed: int = option(0, "seeds the weights, the games and exploration", (0, 2**31 - 1))
    evaluations: int = option(8, "number of evaluations, evenly spaced in the budget", (1, 1000))
    proof: bool = option(
        True, "late in a run: search for deaths, train from them, and stop if there is none"
    )

    # Games
    rules: Rules = CLASSIC
    clone_share: float = option(
        0, "rule randomisation: the fraction of games with a clone's rules", (0, 1)
    )
    art: str = option("both", "the art style of training games", choices=ART_STYLES)
    drills: bool = option(True, "curriculum: harder levels, rewinds and a clearance penalty")
    neutral_levels: bool = option(
        False, "curriculum: do not favour the sequences of gaps that are hardest in classic"
    )
    safety_margin: float = option(
        0, "soft collisions: the final uncertainty of obstacles, in pixels; 0 is off", (0, 50)
    )
    games: int = option(64, "number of parallel environments", (1, 4096))
    delay: int = option(0, "action delay, in game frames", (0, 16))
    delay_jitter: float = option(0, "probability that a flap is one more frame late", (0, 1))
    position_noise: float = option(0, "pixels of random error in positions and flaps", (0, 10))

    # Observations
    stack: int = option(4, "frames in an observation", (1, 8))
    decisions_per_second: int = option(
        15, "must divide the frame rate; if 15 does not, the nearest divisor", (1, 240)
    )
    pixels: str = option(
        "silhouette",
        "the preprocessing of frames; following keeps the bird in the middle row",
        choices=("silhouette", "grey", "binary", "following"),
    )

    flap_marks: bool = option(
        False, "frames show the previous action; by default on if delay is a whole decision or more"
    )

    # Rewards
    reward_alive: float = option(0, "reward for each decision survived", (-100, 100))
    reward_pipe: float = option(0, "reward for each pipe passed", (-100, 100))
    reward_death: float = option(-1, "reward for a death", (-100, 100))
    reward_centre: float = option(0, "reward for each decision at the gap's centre", (-100, 100))
    guided_updates: int = option(
        800, "reward shaping: updates over which it decays; 0 is off", (0, _MAX_COUNT)
    )
    flap_penalty: float = option(0, "reward shaping: the penalty for each flap", (0, 1))
    double_flap_penalty: float = option(0, "the penalty for flaps in consecutive frames", (0, 1))
    gamma: float = option(0.98, "discount factor for each decision", (0, 0.9999))

    # Network
    network: str = option(
        "table",
        "the Q-network; custom is a Keras model that is passed from Python",
        choices=("table", "two-conv", "strided", "custom"),
    )
    tiled_updates: int = option(
        150_000, "weight tying: updates with conv1 tied in 2x2 tiles; 0 is off", (0, _MAX_COUNT)
    )
    narrow_updates: int = option(
        40_000, "updates with half of conv1's and conv2's filters; 0 in a long run", (0, _MAX_COUNT)
    )
    conv_std: float = option(
        0, "standard deviation of initial convolution weights; 0 scales by fan-in", (0, 10)
    )
    advantage_scale: float = option(0.3, "dueling head: the advantage's weight; 0 is off", (0, 10))
    precision: str = option(
        "auto",
        "auto trains convolutions in bfloat16 if the CPU has it",
        choices=("auto", "float32"),
    )

    # Targets and loss
    loss: str = option(
        "cross-entropy", "the TD loss", choices=("cross-entropy", "l2", "l1", "huber")
    )
    n_step: int = option(10, "n-step returns: the most rewards before bootstrapping", (1, 64))
    advantage_learning: float = option(
        0,
        "the fraction of the action gap that is subtracted from a worse action's target",
        (0, 0.99),
    )
    target_network: bool = option(True, "bootstrap from a periodic copy of the online network")
    target_period: int = option(2, "updates between copies to the target network", (1, _MAX_COUNT))
    batch: int = option(64, "batch size, in transitions", (1, 8192))
    update_period: int = option(1, "steps between updates", (1, 1000))
    warmup: int = option(500, "transitions played before the first update", (0, _MAX_COUNT))

    # Replay
    replay: int = option(8000, "replay capacity, in transitions", (100, 10**12))
    store_share: float = option(0.5, "insert ratio: transitions stored per one played", (0.01, 1))
    surprise: float = option(
        10, "prioritised storage: the weight of the TD error; 0 is uniform", (0, 10**4)
    )

    # Optimiser
    optimizer: str = option(
        "muon", "muon uses Adam for biases and the output layer", choices=("muon", "adam")
    )
    learning_rate: float = option(2e-3, "the peak learning rate", (1e-12, 1))
    rate_schedule: str = option(
        "decay", "the learning rate's schedule over the budget", choices=("decay", "constant")
    )
    adam_beta2: float = option(0.999, "Adam's beta2; beta1 is 0.9", (0, 0.99999))
    weight_decay: float = option(0.08, "weight decay of the kernels that Muon updates", (0, 1))
    averaging: float = option(
        0.999, "decay of the policy's moving average (EMA) of weights; 0 is off", (0, 0.99999)
    )

    # Exploration
    epsilon_start: float = option(0.35, "initial probability of a random action", (0, 1))
    epsilon_end: float = option(0.05, "final probability of a random action", (0, 1))
    epsilon_updates: int = option(
        0, "updates over which epsilon decays; 0 is the whole budget", (0, _MAX_COUNT)
    )
    random_flap: float = option(0.15, "probability that a random action is a flap", (0, 1))
    doubt: float = option(
        0.2, "near-tie exploration: probability of the second-best action in a tie", (0, 1)
    )

    def __post_init__(self) -> None:
        convert_options(self)
        self.rules.get_frames_per_decision(self.decisions_per_second)
        if self.replay < self.insert_count:
            raise FlappyError(f"replay must be at least games x store_share = {self.insert_count}")
        if not any((self.reward_alive, self.reward_pipe, self.reward_death, self.reward_centre)):
            raise FlappyError("reward_death and every other reward are 0: nothing can be learned")
        if self.pixels == "grey" and self.art != "ours":
            raise FlappyError("pixels = grey needs art = ours, the only art that has colours")
        if self.clone_share and self.rules != CLASSIC:
            raise FlappyError("clone_share mixes clones with classic, and takes no other rules")

    @property
    def insert_count(self) -> int:
        """The number of transitions that each step adds to the replay buffer."""
        return math.ceil(self.games * self.store_share)

    @property
    def description(self) -> ModelDescription:
        spec = ObservationSpec(
            stack=self.stack,
            decisions_per_second=self.decisions_per_second,
            pixels=self.pixels,
            delay_frames=self.delay,
            frame_rate=self.rules.frame_rate,
            flap_marks=self.flap_marks,
        )
        rules = asdict(self.rules) | {"flight": list(self.rules.flight)}  # as JSON gives it back
        return ModelDescription(spec, rules, self.art, self.clone_share)

    def to_toml(self) -> str:
        return tomli_w.dumps(asdict(self))


def flatten_values(values: dict[str, Any]) -> dict[str, Any]:
    """Replace the `rules` table by keys such as `rules.gap`."""
    rules = {f"rules.{name}": value for name, value in values.get("rules", {}).items()}
    return {name: value for name, value in values.items() if name != "rules"} | rules


def find_differences(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each setting or rule that differs."""
    before, after = flatten_values(asdict(old)), flatten_values(asdict(new))
    return {name: (before[name], after[name]) for name in before if before[name] != after[name]}
