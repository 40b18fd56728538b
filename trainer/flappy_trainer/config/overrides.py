"""Build `Settings` from a preset, a file and flags: for new, resumed and fine-tuned runs."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from flappy_env.options import convert_values
from flappy_env.rules import Rules, convert_rule_values
from flappy_frames.errors import FlappyError
from flappy_trainer.config.presets import FINE_TUNING, PRESETS
from flappy_trainer.config.settings import BUDGET_KEYS, Settings, find_differences

# Some settings, and optionally `preset` and a `rules` table.
type Overrides = Mapping[str, Any]

# A resumed run is compared with a named preset in these. `narrow_updates` follows the budget.
_PRESET_KEYS = set().union(*PRESETS.values()) - {"rules", "minutes", "narrow_updates"}
_MAX_NARROW_MINUTES, _MAX_NARROW_STEPS = 4, 8000

# These determine a network's input and the meaning of its output.
_NETWORK_KEYS = ("network", "stack", "pixels", "advantage_scale")
_INHERITED_KEYS = (
    *_NETWORK_KEYS,
    *(
        "rules",
        "clone_share",
        "art",
        "delay",
        "delay_jitter",
        "position_noise",
        "decisions_per_second",
    ),
    *("loss", "gamma", "reward_alive", "reward_pipe", "reward_death", "reward_centre"),
)


def validate_overrides(overrides: Overrides) -> dict[str, Any]:
    """Check each key and value separately, and return the converted values."""
    values = dict(overrides)
    preset = {"preset": values.pop("preset")} if "preset" in values else {}
    if preset and str(preset["preset"]) not in PRESETS:
        raise FlappyError(f"preset must be one of {', '.join(PRESETS)}, not {preset['preset']!r}")
    values = convert_values(values, Settings)
    if "rules" in values:
        if not isinstance(values["rules"], dict):
            raise FlappyError("rules must be a table: [rules], then one rule on each line")
        values["rules"] = convert_rule_values(values["rules"])
    return values | preset


def create_settings(*overrides: Overrides, defaults: Overrides | None = None) -> Settings:
    """Apply `defaults`, the last preset that is named, and then each of `overrides` in order."""
    explicit = _merge(*map(validate_overrides, overrides))
    explicit = _merge(PRESETS[explicit.pop("preset", "default")], explicit)
    values = _merge(defaults or {}, explicit)
    rules = values["rules"] = Rules(**values["rules"])
    if "decisions_per_second" not in explicit:
        preferred = values.get("decisions_per_second", Settings.decisions_per_second)
        values["decisions_per_second"] = min(
            rules.list_decision_rates(), key=lambda rate: abs(math.log(rate / preferred))
        )
    if "flap_marks" not in values:
        frames_per_decision = rules.frame_rate / values["decisions_per_second"]
        values["flap_marks"] = values.get("delay", 0) >= frames_per_decision
    if "narrow_updates" not in values and _has_long_budget(values):
        values["narrow_updates"] = 0
    return Settings(**values)


def _has_long_budget(values: Overrides) -> bool:
    """A long run aims at a proof, which all filters reach in fewer updates."""
    if steps := values.get("steps"):
        return steps > _MAX_NARROW_STEPS
    return values.get("minutes", Settings.minutes) > _MAX_NARROW_MINUTES


def resume_settings(stored: Settings, *overrides: Overrides, fine_tuned: bool = False) -> Settings:
    """Return `stored` with the budget of `overrides`. A change to any other setting is an error."""
    defaults = asdict(stored)
    if any("preset" in values for values in overrides) and not fine_tuned:
        defaults = {key: value for key, value in defaults.items() if key not in _PRESET_KEYS}
    settings = create_settings(*overrides, defaults=defaults)
    conflicts = [
        f"{name} = {old}, not {new}"
        for name, (old, new) in find_differences(stored, settings).items()
        if name not in BUDGET_KEYS
    ]
    if conflicts:
        more = f"; and {len(conflicts) - 3} more" if len(conflicts) > 3 else ""
        raise FlappyError(
            f"the run has {'; '.join(conflicts[:3])}{more}. Only its budget can change: "
            "use another run directory for other settings"
        )
    return settings


def create_fine_tuning_settings(source: Settings, *overrides: Overrides) -> Settings:
    """Return the settings of a run that starts from weights trained with `source`."""
    inherited = {key: value for key, value in asdict(source).items() if key in _INHERITED_KEYS}
    if source.flap_marks:
        inherited["flap_marks"] = True
    if any(values.get("rules") for values in overrides):
        inherited["clone_share"] = 0
    settings = create_settings(*overrides, defaults=inherited | FINE_TUNING)
    for name, (old, new) in find_differences(source, settings).items():
        if name in _NETWORK_KEYS or (name == "loss" and "cross-entropy" in (old, new)):
            raise FlappyError(
                f"the initial weights were trained with {name} = {old}, and do not fit {new}"
            )
    return settings


def _merge(*overrides: Overrides) -> dict[str, Any]:
    """Later values win, for each rule too. A value for `minutes` alone sets `steps` to 0."""
    merged: dict[str, Any] = {"rules": {}}
    for values in overrides:
        rules = merged["rules"] | values.get("rules", {})
        merged |= {"steps": 0} if "minutes" in values else {}
        merged |= {**values, "rules": rules}
    return merged
