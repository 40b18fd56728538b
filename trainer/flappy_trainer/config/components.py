"""One small config for each component, and `resolve_config`, which builds them from `Settings`."""

from dataclasses import astuple, dataclass

from flappy_env.arcade import Rewards, Task
from flappy_env.curriculum.sampler import (
    CLONE_TRAINING_LEVELS,
    NEUTRAL_TRAINING_LEVELS,
    TRAINING_LEVELS,
)
from flappy_env.game.clones import create_rule_mixture
from flappy_env.game.levels import LevelSampler
from flappy_trainer.config.settings import Settings

_CURRICULUM_MAX_STEPS = 300  # An episode is then truncated, so that art and rules are resampled.
_REWIND_PROBABILITY = 0.85
_CLEARANCE_PENALTY = 0.05

# While shaping is on, rewards and the policy change so fast that only recent steps are useful.
_SHAPING_REPLAY_STEPS = 32


@dataclass(frozen=True)
class EnvironmentConfig:
    task: Task
    environment_count: int
    rewind_probability: float
    clearance_penalty: float
    flap_penalty: float
    double_flap_penalty: float
    soft_collisions: bool


@dataclass(frozen=True)
class HeadConfig:
    """How a network's two outputs become Q-values."""

    advantage_scale: float  # 0 for no dueling head
    return_range: tuple[float, float] | None  # None if the outputs are Q-values and not logits


@dataclass(frozen=True)
class NetworkConfig:
    head: HeadConfig
    rewrite_layers: bool  # whether training may replace layers with faster equivalents
    tiled_updates: int
    narrow_updates: int
    mixed_precision: bool


@dataclass(frozen=True)
class AgentConfig:
    loss: str
    gamma: float
    n_step: int
    advantage_learning: float
    target_update_period: int
    ema_decay: float


@dataclass(frozen=True)
class ExplorationConfig:
    random_flap_probability: float
    near_tie_epsilon: float
    reward_scale: float  # the magnitude of the largest reward


@dataclass(frozen=True)
class ReplayConfig:
    capacity: int
    shaping_capacity: int  # of the buffer that is used while reward shaping is on
    insert_count: int  # transitions for each step
    priority_scale: float
    batch_size: int
    warmup_transitions: int
    steps_per_update: int


@dataclass(frozen=True)
class OptimizerConfig:
    use_muon: bool
    adam_beta2: float
    weight_decay: float


@dataclass(frozen=True)
class ScheduleConfig:
    learning_rate: float
    decay_learning_rate: bool
    epsilon_start: float
    epsilon_end: float
    epsilon_updates: int
    shaping_updates: int
    safety_margin: float


@dataclass(frozen=True)
class TrainerConfig:
    environment: EnvironmentConfig
    network: NetworkConfig
    agent: AgentConfig
    exploration: ExplorationConfig
    replay: ReplayConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    seed: int


def resolve_config(settings: Settings) -> TrainerConfig:
    """Translate the public names of the settings to the standard terms."""
    custom_network = settings.network == "custom"
    shaping_capacity = min(settings.replay, _SHAPING_REPLAY_STEPS * settings.insert_count)
    return TrainerConfig(
        environment=resolve_environment_config(settings),
        network=NetworkConfig(
            head=resolve_head_config(settings),
            rewrite_layers=not custom_network,
            # Thresholded frames are not the means of larger frames, which tiles rely on.
            tiled_updates=0 if settings.pixels == "binary" else settings.tiled_updates,
            narrow_updates=0 if custom_network else settings.narrow_updates,
            mixed_precision=settings.precision == "auto",
        ),
        agent=AgentConfig(
            loss=settings.loss,
            gamma=settings.gamma,
            n_step=settings.n_step,
            advantage_learning=settings.advantage_learning,
            target_update_period=settings.target_period if settings.target_network else 1,
            ema_decay=settings.averaging,
        ),
        exploration=ExplorationConfig(
            random_flap_probability=settings.random_flap,
            near_tie_epsilon=settings.doubt,
            reward_scale=max(map(abs, astuple(_resolve_rewards(settings)))),
        ),
        replay=ReplayConfig(
            capacity=settings.replay,
            shaping_capacity=shaping_capacity if settings.guided_updates else 0,
            insert_count=settings.insert_count,
            priority_scale=settings.surprise,
            batch_size=settings.batch,
            warmup_transitions=settings.warmup,
            steps_per_update=settings.update_period,
        ),
        optimizer=OptimizerConfig(
            use_muon=settings.optimizer == "muon",
            adam_beta2=settings.adam_beta2,
            weight_decay=settings.weight_decay,
        ),
        schedule=ScheduleConfig(
            learning_rate=settings.learning_rate,
            decay_learning_rate=settings.rate_schedule == "decay",
            epsilon_start=settings.epsilon_start,
            epsilon_end=settings.epsilon_end,
            epsilon_updates=settings.epsilon_updates,
            shaping_updates=settings.guided_updates,
            safety_margin=settings.safety_margin,
        ),
        seed=settings.seed,
    )


def resolve_environment_config(settings: Settings) -> EnvironmentConfig:
    curriculum = settings.drills
    levels = CLONE_TRAINING_LEVELS if settings.clone_share else TRAINING_LEVELS
    levels = NEUTRAL_TRAINING_LEVELS if settings.neutral_levels else levels
    frames_per_decision = settings.rules.get_frames_per_decision(settings.decisions_per_second)
    task = Task(
        create_rule_mixture(settings.clone_share, frames_per_decision)
        if settings.clone_share
        else (settings.rules,),
        settings.description.observation_spec,
        settings.art,
        levels if curriculum else LevelSampler(),
        _resolve_rewards(settings),
        _CURRICULUM_MAX_STEPS if curriculum else None,
        settings.delay_jitter,
        settings.position_noise,
    )
    soft_collisions = settings.safety_margin > 0
    return EnvironmentConfig(
        task,
        environment_count=settings.games,
        rewind_probability=_REWIND_PROBABILITY if curriculum else 0,
        clearance_penalty=_CLEARANCE_PENALTY if curriculum and not soft_collisions else 0,
        flap_penalty=settings.flap_penalty,
        double_flap_penalty=settings.double_flap_penalty,
        soft_collisions=soft_collisions,
    )


def resolve_head_config(settings: Settings) -> HeadConfig:
    if settings.loss != "cross-entropy":
        return HeadConfig(settings.advantage_scale, None)
    rewards = _resolve_rewards(settings)
    recurring = (rewards.alive, rewards.pipe, rewards.centre)
    low, high = (
        sum(bound(reward, 0) for reward in recurring) / (1 - settings.gamma)
        + bound(rewards.death, 0)
        for bound in (min, max)
    )
    return HeadConfig(settings.advantage_scale, (low, high))


def _resolve_rewards(settings: Settings) -> Rewards:
    return Rewards(
        settings.reward_alive, settings.reward_pipe, settings.reward_death, settings.reward_centre
    )
