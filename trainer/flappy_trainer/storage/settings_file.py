"""The `settings.toml` of a run or an export, which must state every setting."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flappy_env.options import read_toml
from flappy_env.rules import Rules
from flappy_frames.errors import FlappyError
from flappy_frames.versions import find_versions
from flappy_trainer.config.overrides import create_settings, validate_overrides
from flappy_trainer.config.settings import Settings, flatten_values
from flappy_trainer.storage import format_1

SETTINGS_FILE = "assets.extra/settings.toml"
ARCHITECTURE_FILE = "assets.extra/network.json"

# Format 1 lacks these. In format 2 they are also checked against the checkpoint or `describe`.
OPTIONAL_SETTINGS = {
    "advantage_learning": 0,
    "neutral_levels": False,
    "narrow_updates": 0,
    "flap_penalty": 0,
    "double_flap_penalty": 0,
    "safety_margin": 0,
    "delay_jitter": 0,
    "position_noise": 0,
    "flap_marks": False,
    "proof": False,
}


def read_export_settings(version_directory: Path, states_rules: bool) -> Settings:
    """An export whose `describe` does not state its rules may have an older layout."""
    layouts = (format_1.EARLIEST_MISSING_SETTINGS, format_1.BUNDLED_MISSING_SETTINGS)
    return read_stored_settings(
        version_directory / SETTINGS_FILE, *(() if states_rules else layouts)
    )


def read_unstated_rules(base: Path) -> dict[int, Rules]:
    """Return the rules of each format 1 version in `base`, whose `describe` does not state them."""
    return {
        version: read_export_settings(path, states_rules=False).rules
        for version, path in find_versions(base).items()
        if (path / SETTINGS_FILE).exists() and not (path / ARCHITECTURE_FILE).exists()
    }


def read_stored_settings(path: Path, *older_layouts: Mapping[str, Any]) -> Settings:
    """A missing key is an error, because today's default may not be the value that was used.

    Each of `older_layouts` is the exact set of keys that an older file lacks, with their values.
    """

    def decode(stored: Mapping[str, Any]) -> Settings:
        values = OPTIONAL_SETTINGS | validate_overrides(stored)
        present = flatten_values(values)
        missing = [
            key
            for key in flatten_values(asdict(Settings()))
            if key not in (*present, "rules.flight")
        ]
        for layout in ({}, *older_layouts):
            if set(missing) == set(layout):
                return create_settings(values, layout)
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise FlappyError(
            f"the file is incomplete: restore the value of {', '.join(missing[:3])}{more}"
        )

    return read_toml(path, decode)
