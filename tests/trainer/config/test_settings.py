import json
import shlex
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flappy_dqn.arguments import parse_arguments
from flappy_env.options import get_options, read_toml
from flappy_env.rules import Rules
from flappy_frames.errors import FlappyError
from flappy_trainer.config.overrides import (
    create_fine_tuning_settings,
    create_settings,
    resume_settings,
    validate_overrides,
)
from flappy_trainer.config.presets import PRESETS
from flappy_trainer.config.settings import Settings
from flappy_trainer.export.model_card import format_train_command
from flappy_trainer.storage.settings_file import read_stored_settings

# The valid values of these depend on other settings.
COUPLED = {"decisions_per_second", "replay", "pixels", "reward_death", "minutes"}
NUMERIC = [
    item for item in get_options(Settings) if item.metadata["bounds"] and item.name not in COUPLED
]


def test_a_preset_a_file_and_flags_apply_in_that_order():
    from_file = {"preset": "paper", "gamma": 0.5, "batch": 8, "steps": 9, "rules": {"gap": 120}}
    settings = create_settings(from_file, {"batch": 4, "minutes": 1})
    assert (settings.replay, settings.gamma, settings.batch, settings.steps) == (20_000, 0.5, 4, 0)
    assert settings.rules == Rules(ceiling="fatal", gap=120)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"gama": 0.9}, "unknown key 'gama': did you mean gamma"),
        ({"gamma": float("nan")}, "gamma must be a number from 0"),
        ({"batch": 3.5}, "batch must be a whole number"),
        ({"batch": True}, "batch must be a whole number"),
        ({"loss": "l3"}, "loss must be one of"),
        ({"preset": "best"}, "preset must be one of"),
        ({"decisions_per_second": 7}, "must divide .* 5, 6, 10, 15, 30"),
        ({"replay": 100, "games": 256}, "replay must be at least"),
        ({"rules": "classic"}, "rules must be a table"),
        ({"rules": {"gap": 22}}, "gap must be more than bird_height"),
    ],
)
def test_an_invalid_setting_is_named(values, cause):
    with pytest.raises(FlappyError, match=cause):
        create_settings(values)


@given(st.sampled_from(NUMERIC), st.data())
def test_a_value_is_kept_within_its_bounds_and_rejected_outside_them(option, data):
    low, high = option.metadata["bounds"]
    value = data.draw((st.integers if option.type is int else st.floats)(low, high))
    for spelling in (value, float(value), np.float64(value)):
        stored = getattr(create_settings({option.name: spelling}), option.name)
        assert stored == value and type(stored) is option.type
    with pytest.raises(FlappyError, match=f"{option.name} must be"):
        create_settings({option.name: data.draw(st.sampled_from([low - 1, high + 1, "x", [1]]))})


@pytest.mark.parametrize(("frame_rate", "expected"), [(60, 15), (25, 25), (50, 10), (144, 16)])
def test_the_default_decision_rate_divides_the_frame_rate(frame_rate, expected):
    settings = create_settings({"rules": {"frame_rate": frame_rate}})
    assert settings.decisions_per_second == expected
    assert resume_settings(settings, {"preset": "default"}) == settings


def test_an_error_in_a_config_file_names_the_file(tmp_path):
    (tmp_path / "config.toml").write_text("steps = 1e3\ngamma = 2\n[rules]\ngap = 120")
    with pytest.raises(FlappyError, match=r"config\.toml: gamma must be"):
        read_toml(tmp_path / "config.toml", validate_overrides)


@pytest.mark.parametrize("budget", [{}, {"steps": 5000}, {"steps": 50_000}])
@pytest.mark.parametrize("preset", PRESETS)
def test_settings_round_trip_through_their_file_and_their_command(preset, budget, tmp_path):
    timed = create_settings({"preset": preset, "minutes": 0.5, "target_network": False})
    settings = resume_settings(timed, budget)
    (tmp_path / "settings.toml").write_text(settings.to_toml())
    assert read_stored_settings(tmp_path / "settings.toml") == settings

    flags = vars(parse_arguments(shlex.split(format_train_command(settings))[1:]))
    assert ("minutes" in flags) != ("steps" in flags)
    overrides = {
        key: flags[key] for key in (*asdict(settings), "preset") if flags.get(key) is not None
    }
    assert create_settings({"minutes": 0.5}, overrides) == settings


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, 40_000),
        ({"minutes": 10}, 0),
        ({"minutes": 10, "steps": 8000}, 40_000),
        ({"steps": 8001}, 0),
        ({"minutes": 10, "narrow_updates": 500}, 500),
    ],
)
def test_only_a_short_run_starts_narrow_by_default(overrides, expected):
    assert create_settings(overrides).narrow_updates == expected


def test_fine_tuning_inherits_the_game_and_rejects_another_network():
    source = create_settings({"preset": "general", "delay": 1})
    inherited = create_fine_tuning_settings(source)
    assert (inherited.clone_share, inherited.delay, inherited.guided_updates) == (0.9, 1, 0)
    specialist = create_fine_tuning_settings(source, {"rules": {"gravity": 0.5}})
    assert (specialist.clone_share, specialist.rules.gravity) == (0, 0.5)
    for change in ({"stack": 2}, {"loss": "l2"}, {"network": "two-conv"}):
        with pytest.raises(FlappyError, match="the initial weights were trained with"):
            create_fine_tuning_settings(source, change)


@pytest.mark.parametrize(("delay", "expected_format"), [(1, 1), (2, 2)])
def test_flap_marks_are_on_if_a_flap_can_be_pending_at_the_next_decision(delay, expected_format):
    description = create_settings({"delay": delay}).description
    assert description.observation_spec.flap_marks == (delay == 2)
    assert json.loads(description.to_json())["format"] == expected_format
