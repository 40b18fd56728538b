"""Other programs' games, in real windows on a virtual display."""

import gc
import shlex
import signal
import subprocess
import sys
import tomllib

import psutil
import pytest

from flappy_dqn.api import _can_hold_game
from flappy_dqn.games import controls, page_size
from flappy_dqn.games.external import open_game
from flappy_dqn.games.launcher import get_page_url
from flappy_env.calibration import discovery
from flappy_frames.errors import FlappyError
from support import COMMAND, ROOT, run_failing_command, run_json_command, wait_until

GAMES = ROOT / "tests/games"
POLLING_GAME = """
import itertools, sys, pygame
window, clock, was_down = pygame.display.set_mode((200, 200)), pygame.time.Clock(), False
for frame in itertools.count():
    clock.tick(8)
    pygame.event.pump()
    if (is_down := pygame.mouse.get_pressed()[0]) and not was_down:
        print(end="x", file=open(sys.argv[1], "a"), flush=True)
    was_down = is_down
    window.fill("black")
    window.fill("white", (frame % 20 * 8, 0, 8, 200))
    pygame.display.flip()
"""


def get_balloon_command(log):
    return shlex.join([sys.executable, str(GAMES / "balloon.py"), str(log)])


def test_adapt_calibrates_trains_and_exports_a_game_that_play_then_drives(tmp_path):
    # The budget is too short to learn in, and a loaded machine disturbs the timing, so this checks
    # every step but not the skill.
    game = ("--game", get_balloon_command(tmp_path / "my events"), "--headless")
    result = run_json_command("adapt", *game, "--minutes=1.2", "--force", cwd=tmp_path, timeout=600)
    run_dir = tmp_path / result["run_dir"]
    profile, rules = (tomllib.loads((run_dir / f"{n}.toml").read_text()) for n in ("game", "rules"))
    assert (profile["key"], profile["window_size"]) == ("click", [480, 360])
    assert rules["gap"] == pytest.approx(120, abs=3) and (run_dir / "calibration.png").exists()
    assert result["path"] == "saved_models/flappy/1"
    base = tmp_path / "saved_models/flappy"
    assert _can_hold_game(base, game[1]) and not _can_hold_game(base, "python other.py")

    (tmp_path / "my events").unlink()
    played = run_json_command(
        "play", *game, "--serve", "--seconds=6", "--view=view.png", cwd=tmp_path
    )
    events = (tmp_path / "my events").read_text().split()
    assert events and played["pipes"] + played["deaths"] == pytest.approx(len(events), abs=1)


def test_a_page_is_opened_and_its_bird_is_found():
    with open_game(str(GAMES / "kite.html"), True, (600, 520)) as screen:
        recording, taps = discovery.record_taps(screen)
        assert psutil.Process(screen._process._process.pid).nice() > psutil.Process().nice()
    bird = discovery.find_bird(recording, taps)
    scale = recording.window_size[0] / 288
    assert (bird.bird_x * scale, bird.bird_width * scale) == pytest.approx((170, 30), abs=4)


@pytest.mark.parametrize(
    ("margin", "expected_width"), [("0", 400), ("0 0 0 calc(20vw - 144px)", 720)]
)
def test_a_page_is_narrowed_unless_that_moves_its_game(
    margin, expected_width, tmp_path, monkeypatch
):
    page = tmp_path / "kite.html"
    page.write_text((GAMES / "kite.html").read_text().replace("30px auto", margin))
    monkeypatch.setattr(page_size, "locate_playfield", lambda *_: (0, 0, 400, 400))
    with open_game(str(page), True, (720, 520)) as screen:
        bird = discovery.find_bird(*discovery.record_taps(screen))
        bird, _ = page_size.fit_window_to_playfield(screen, bird)
        assert screen.read_frame().pixels.shape[1] == expected_width
    assert bird.bird_x * expected_width / 288 == pytest.approx(70, abs=4)


def test_a_menu_is_left_with_another_input_than_the_flap(tmp_path, monkeypatch):
    monkeypatch.setattr(controls, "_FLAP_INPUTS", [("click", False)])
    with open_game(get_balloon_command(tmp_path / "events") + " menu", True, (0, 0)) as screen:
        assert controls.find_controls(screen, None, None, 40)[1] == ("click", False, "240,180")
        with pytest.raises(FlappyError, match="480, 10 is outside the game's 480x360 window"):
            controls.find_controls(screen, None, "480, 10", 40)


def test_garbage_collection_is_tuned_only_while_a_game_is_open(tmp_path):
    original_thresholds = gc.get_threshold()
    with open_game(get_balloon_command(tmp_path / "events"), True, (0, 0)):
        assert gc.get_freeze_count() and gc.get_threshold()[0] < original_thresholds[0]
    assert not gc.get_freeze_count() and gc.get_threshold() == original_thresholds


def test_a_game_that_polls_the_button_sees_a_held_flap_in_every_second_frame(tmp_path):
    (tmp_path / "poll.py").write_text(POLLING_GAME)
    game = shlex.join([sys.executable, str(tmp_path / "poll.py"), str(tmp_path / "presses")])
    with open_game(game, True, (0, 0)) as screen:
        screen.key, screen.hold, screen.frame_rate = "click", True, 8
        screen.restart()
        for _ in range(6):
            screen.read_frame(2)
            screen.flap()
        screen.read_frame(3)
    # A busy machine may lose a press. With no release between them, only the first would count.
    assert len((tmp_path / "presses").read_text()) >= 4


def test_no_input_is_sent_after_the_window_loses_the_focus(tmp_path):
    with open_game(get_balloon_command(tmp_path / "events"), True, (0, 0)) as screen:
        screen.restart()
        screen.flap()
        screen._desktop.root.set_input_focus(0, 0)
        with pytest.raises(FlappyError, match="lost the focus"):
            screen.flap()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_every_process(number, tmp_path):
    words = [*COMMAND, "adapt", "--game", get_balloon_command(tmp_path / "events"), "--headless"]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE) as adapt:
        wait_until((tmp_path / "events").exists)
        children = psutil.Process(adapt.pid).children(recursive=True)
        adapt.send_signal(number)
        try:
            assert b"Traceback" not in adapt.communicate(timeout=30)[1]
        finally:
            adapt.kill()
    assert len(children) >= 2 and not psutil.wait_procs(children, 10)[1]


def test_an_interrupt_during_a_screen_capture_ends_the_game(tmp_path):
    game = get_balloon_command(tmp_path / "events")
    before = set(psutil.Process().children())
    with pytest.raises(KeyboardInterrupt), open_game(game, True, (480, 360)) as screen:
        screen.restart()
        screen._desktop.capture._lock.acquire()
        raise KeyboardInterrupt
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        ("missing.html", "there is no file missing.html"),
        ("no-such-program game.py", "must be ours, gymnasium, a URL"),
        ("echo 'unclosed", "cannot split"),
        (
            f"{shlex.quote(sys.executable)} -c 'import nothing' ; touch injected",
            "No module named 'nothing'",
        ),
    ],
    ids=["file", "program", "quote", "crash"],
)
def test_a_game_that_cannot_start_is_one_error(game, cause, tmp_path):
    process = subprocess.run(
        [*COMMAND, "adapt", "--game", game], cwd=tmp_path, capture_output=True, text=True
    )
    assert cause in process.stderr.splitlines()[-1] and "Traceback" not in process.stderr
    assert not (tmp_path / "injected").exists()


def test_a_page_may_have_spaces_in_its_path(tmp_path):
    (tmp_path / "my game #1.html").touch()
    assert get_page_url(str(tmp_path / "my game #1.html")).endswith("/my%20game%20%231.html")
    assert get_page_url("python viewer.py page.html") is None


def test_play_rejects_a_model_that_is_not_calibrated(policy_server):
    words = ("play", "--url", policy_server.url, "--game", GAMES / "kite.html")
    assert "run `flappy-dqn adapt`" in run_failing_command(*words)
