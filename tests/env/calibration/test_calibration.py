from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flappy_dqn.games.external import CallableScreen
from flappy_env.calibration import discovery
from flappy_env.calibration.flight import Track, fit_flight
from flappy_env.calibration.screen import Frame, Life, play_life
from flappy_env.calibration.survey import calibrate, fit_gap_tops
from flappy_env.game.simulator import Simulator
from flappy_env.rules import create_rules
from flappy_frames.errors import FlappyError
from flappy_frames.tracking import Bird, Pipe, Scene
from games import balloon


class LateBalloon(balloon.Balloon):
    """It applies each flap two frames late."""

    def reset(self):
        super().reset()
        self.pending = [False, False]

    def step(self, flap):
        self.pending.append(flap)
        return super().step(self.pending.pop(0))


def test_calibration_measures_a_game_with_scrolling_scenery_and_a_delay():
    screen = CallableScreen(LateBalloon())
    calibration = calibrate(screen, discovery.find_bird(*discovery.record_taps(screen)), 25)
    rules, (left, top, width, height) = calibration.rules, calibration.playfield
    assert (top, height) == pytest.approx((0, balloon.GROUND), abs=2)
    measured = [rules[key] for key in ("bird_width", "bird_height", "pipe_width", "gap", "spacing")]
    assert calibration.flight.position_error < 0.5
    pipe_width = balloon.PIPE_WIDTH + 6 * calibration.flight.position_error * width / 288  # margin
    expected = [*balloon.BIRD.size, pipe_width, balloon.GAP, 0.98 * balloon.SPACING]
    assert measured == pytest.approx(expected, abs=2)
    assert (left + rules["bird_x"], rules["pipe_speed"]) == pytest.approx((90, 4), rel=0.02)
    assert (rules["gap_top_min"], rules["gap_top_max"]) == pytest.approx(balloon.GAP_TOPS, abs=20)
    assert (calibration.flight.delay, calibration.flight.delay_jitter) == (2, 0)

    # The simulator of the scaled rules flies as the game does.
    simulator, heights = Simulator(rule_sets=[create_rules(rules)]), []
    start_y = simulator.y[0]
    for frame in range(30):
        simulator.step(np.array([frame == 0]))
        heights.append((simulator.y[0] - start_y) * height / 404)
    assert heights == pytest.approx(np.cumsum(np.pad(balloon.FLIGHT, (0, 19), "edge")), abs=1.5)


def test_a_few_fixed_gap_heights_are_told_from_a_continuous_range():
    assert fit_gap_tops([45, 135, 225, 134.5] * 3) == (45, 227, 90)
    assert fit_gap_tops(np.linspace(40, 200, 17).tolist()) == (28, 212, 1)


def test_no_bird_is_found_if_the_input_does_nothing():
    game = balloon.Balloon()
    game.step = lambda flap: balloon.Balloon.step(game, False)
    assert discovery.find_bird(*discovery.record_taps(CallableScreen(game))) is None


def test_a_game_without_pipes_names_the_step_and_the_flag(monkeypatch):
    monkeypatch.setattr(balloon, "PIPE_SPEED", 0)
    monkeypatch.setattr("flappy_env.calibration.survey._PLAYFIELD_SECONDS", 1.5)
    screen = CallableScreen(balloon.Balloon())
    with pytest.raises(FlappyError, match=r"could not find the playfield: .* with --playfield"):
        calibrate(screen, discovery.find_bird(*discovery.record_taps(screen)), 10)


@settings(max_examples=30)
@given(st.floats(0.2, 0.4), st.floats(-7, -4.5), st.sampled_from([5, 100]), st.integers(0, 4))
def test_the_fitted_curve_matches_positions_that_are_rounded_to_pixels(
    gravity, flap, max_fall, delay
):
    expected = np.minimum(flap + gravity * np.arange(200), max_fall)
    arc_length = int(np.argmax(expected.cumsum() > 0))
    taps = np.cumsum([40] + [arc_length + 14, arc_length - 6] * 6).tolist()
    ys, phase = [0.0], 0
    for frame in range(taps[-1] + 30):
        phase = 0 if frame - delay in taps else phase + 1
        ys.append(ys[-1] + expected[phase])
    flight = fit_flight([Track(list(range(len(ys))), np.round(ys).tolist(), taps, [])], 60)
    assert (flight.delay, flight.delay_jitter) == (delay, 0)
    count = arc_length + 12
    fitted = np.pad(flight.velocities, (0, count), "edge")[:count]
    np.testing.assert_allclose(fitted.cumsum(), expected[:count].cumsum(), atol=2)


@pytest.mark.parametrize(
    ("get_y", "get_pipe_x", "expected"),
    [
        pytest.param(
            lambda t: 200 + 30 * np.sin(9 * t), lambda t: 280 - 60 * t, (False, False), id="alive"
        ),
        pytest.param(
            lambda t: 200 + 30 * np.sin(9 * t),
            lambda t: 280 - 60 * min(t, 1),
            (True, True),
            id="pipes stop",
        ),
        pytest.param(
            lambda t: min(200 + 200 * t, 260), lambda t: 280 - 60 * t, (False, False), id="hovering"
        ),
        pytest.param(
            lambda t: min(200 + 200 * t, 392),
            lambda t: 280 - 60 * t,
            (True, True),
            id="on the ground",
        ),
        pytest.param(
            lambda t: 200 + 200 * t % 170,
            lambda t: 280 - 60 * t,
            (True, False),
            id="restarts by itself",
        ),
    ],
)
def test_the_end_of_a_life_is_detected(get_y, get_pipe_x, expected):
    life, pipe = Life(0), Pipe(280, 50)
    for time in np.arange(0, 2.5, 1 / 30):
        if not life.is_over:
            pipe.left = get_pipe_x(time)
            life.update(time, Scene(Bird(50, get_y(time), 30, 24), [pipe]))
    assert (life.is_over, life.needs_restart) == expected


def test_a_restart_after_a_crash_at_the_far_edge_of_a_pipe_ends_the_life():
    life, pipe = Life(0, previous_x=50), Pipe(8, 46, static_updates=5)
    life.update(0, Scene(Bird(50, 200, 30, 24), [pipe]))
    assert not life.is_over
    life.update(0.03, Scene(Bird(50, 210, 30, 24), []))
    assert life.is_over and life.pipe_count == 0


@pytest.mark.parametrize(
    ("static_updates", "stride", "expected"),
    [
        pytest.param([0, 1, 2, 3, 4], 2, [1, 1, 0, 0, 0], id="the pipes stop"),
        pytest.param([0] * 5, 1, [1, 0, 1, 0, 1], id="consecutive frames"),
    ],
)
def test_a_harmful_flap_is_not_sent(static_updates, stride, expected):
    frames, flaps = (Frame(index * stride, index / 30, None) for index in range(5)), []
    screen = SimpleNamespace(read_frame=lambda _: next(frames, None), flap=lambda: flaps.append(1))
    scene = Scene(Bird(50, 200, 30, 24), [Pipe(60, 46)])

    def observe(frame):
        scene.pipes[0].static_updates = static_updates[frame.number // stride]
        return scene, True

    steps = play_life(screen, SimpleNamespace(observe=observe), previous_x=50)
    assert [flap for _, _, flap, _ in steps] == expected and len(flaps) == sum(expected)


def test_a_curve_never_falls_before_its_apex():
    curve = np.array([0.1, 0.05, -2, -6, -9, -9, *[3] * 14])
    taps = list(range(20, 120, 20))
    ys = np.cumsum([0, *[3] * 20, *np.tile(curve, 5)]).tolist()
    velocities = fit_flight([Track(list(range(len(ys))), ys, taps, [])], 30).velocities
    np.testing.assert_allclose(velocities[:7], [0, 0, -2, -6, -9, -9, 3], atol=1e-9)
