"""The model card that every export has as its README."""

import shlex
from importlib.metadata import version

from flappy_env.evaluation.metrics import EvaluationResult
from flappy_frames.spec import ModelDescription
from flappy_trainer.config.overrides import create_settings
from flappy_trainer.config.presets import PRESETS
from flappy_trainer.config.settings import Settings, find_differences
from flappy_trainer.storage.checkpoint import Progress


def format_train_command(settings: Settings, initialized_from: str | None = None) -> str:
    """Return a short `train` command with these settings, to run in the export's directory."""
    config_file = "assets.extra/settings.toml"
    if initialized_from:
        return (
            f"flappy-dqn train --init-from {shlex.quote(initialized_from)} --config {config_file}"
        )
    if settings.network == "custom":
        return f"python -c \"...; flappy_dqn.train(network=model, config='{config_file}')\""
    changes = {
        name: find_differences(create_settings({"preset": name}), settings) for name in PRESETS
    }
    preset = min(changes, key=lambda name: len(changes[name]))
    if any(name.startswith("rules.") for name in changes[preset]):
        return f"flappy-dqn train --config {config_file}"
    words = ["flappy-dqn train"] + [f"--preset {preset}"] * (preset != "default")
    for name, (_, value) in changes[preset].items():
        if name != "minutes" or not settings.steps:  # `steps` replaces `minutes`.
            words.append(f"--{name.replace('_', '-')} {str(value).lower().removesuffix('.0')}")
    if settings.delay and not settings.flap_marks:  # A delay may turn them on by default.
        words.append("--flap-marks false")
    budget = {"minutes": settings.minutes, "steps": settings.steps}
    is_off_by_default = not create_settings(budget).narrow_updates
    if settings.narrow_updates and is_off_by_default and "narrow_updates" not in changes[preset]:
        words.append(f"--narrow-updates {settings.narrow_updates}")  # A short run was extended.
    return " ".join(words)


def create_model_card(
    settings: Settings,
    description: ModelDescription,
    progress: Progress,
    plain: EvaluationResult,
    hard: EvaluationResult,
) -> str:
    selected = progress.best_evaluation or progress
    exact = progress.best_evaluation and progress.best_evaluation.exact
    exact_row = f"\n| every plain game, enumerated during training | {exact} |" if exact else ""
    packages = ("flappy-dqn", "tensorflow", "tf-keras", "tf-agents")
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"""# A Flappy Bird policy

A DQN trained from pixels by its own play, as a TensorFlow SavedModel. Its `serving_default`
signature takes frame stacks. Action 0 does nothing and action 1 flaps.

## Skill

This is a short evaluation of the exported model, on seeds that training did not use.
`flappy-dqn eval --model-dir` runs a longer one.

| games | skill |
|---|---|
| the run's rules | {plain} |
| the same, with many large height changes between gaps | {hard} |{exact_row}

## Input and game

```json
{description.to_json()}
```

## Training

```sh
{format_train_command(settings, progress.initialized_from)}
```

These weights are from {selected.elapsed_seconds:,.0f} seconds into the run, after \
{selected.update_count:,} updates and {selected.environment_steps:,} decisions.
They were exported with {versions}.

```toml
{settings.to_toml()}```
"""
