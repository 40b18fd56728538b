import pytest

from flappy_trainer.config.components import resolve_config
from flappy_trainer.config.settings import Settings
from flappy_trainer.resources import count_cores, estimate_memory, get_available_memory
from flappy_trainer.training import run


def test_a_container_limit_bounds_cores_and_memory(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("3000000\n")
    (tmp_path / "memory.stat").write_text("anon 1000000\nfile 5\n")
    assert (count_cores(tmp_path), get_available_memory(tmp_path)) == (1, 2_000_000)


def test_no_limit_gives_the_values_of_the_host(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert count_cores(tmp_path) == count_cores(tmp_path / "missing")
    assert get_available_memory(tmp_path) > 10**8


def test_the_memory_estimate_includes_the_n_step_history():
    short, long = (
        estimate_memory(resolve_config(Settings(games=4096, stack=8, n_step=n))) for n in (1, 64)
    )
    assert long - short == pytest.approx(63 * 4096 * 84 * 84 * 8)


@pytest.mark.parametrize(
    ("core_count", "options", "expected"),
    [
        (2, {}, 64),
        (8, {}, 128),
        (8, {"steps": 5}, 64),
        (8, {"batch": 16}, 16),
        (8, {"preset": "textbook"}, 32),
    ],
)
def test_the_default_batch_follows_the_cores(core_count, options, expected, monkeypatch):
    monkeypatch.setattr(run, "count_cores", lambda: core_count)
    settings, _ = run._prepare_new_run(run.RunRequest([options]))
    assert settings.batch == expected
