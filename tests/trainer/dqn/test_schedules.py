import pytest

from flappy_trainer.config.components import resolve_config
from flappy_trainer.config.overrides import create_settings
from flappy_trainer.dqn.schedules import compute_scheduled_values


def compute_values(update_count, budget_fraction, **settings):
    config = resolve_config(create_settings(settings)).schedule
    return compute_scheduled_values(config, update_count, budget_fraction)


def test_the_published_schedules_count_updates():
    assert compute_values(300_000, 1, preset="paper") == pytest.approx((1e-6, 0.3, 0, 0))


def test_the_default_schedules_follow_the_budget():
    assert compute_values(5000, 1) == pytest.approx((0.02 * 2e-3, 0.05, 0, 0))
    assert compute_values(10_000, 0.5).learning_rate == pytest.approx(0.51 * 2e-3)
    assert compute_values(40_000, 0.5).learning_rate == pytest.approx(0.51 * 2e-3 / 2)


def test_the_safety_margin_decays_to_its_setting():
    margins = [compute_values(0, fraction, safety_margin=2).safety_margin for fraction in (0, 1, 2)]
    assert margins == [6, 2, 2]


@pytest.mark.parametrize(
    ("update_count", "budget_fraction", "expected"),
    [(400, 0.01, 0.5), (400, 1, 0.15), (800, 0.01, 0)],
)
def test_shaping_decays_by_updates_or_by_a_short_budget(update_count, budget_fraction, expected):
    assert compute_values(update_count, budget_fraction).shaping_weight == pytest.approx(expected)
