import itertools
import logging
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from flappy_dqn.arguments import add_client_arguments, make_range_parser, parse_path
from flappy_dqn.output import check_output_path, print_result
from flappy_dqn.paths import find_default_model, get_game_model_dir
from flappy_env.rules import CLASSIC, Rules, read_rules
from flappy_frames.errors import FlappyError
from flappy_frames.quiet import import_quietly

if TYPE_CHECKING:
    from flappy_client import RemotePolicy

log = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--url", default="http://127.0.0.1:8501", help="the server (%(default)s)")
    add(
        "--serve",
        type=parse_path,
        nargs="?",
        const=True,
        metavar="DIR",
        help="start a server for this game alone",
    )
    add("--human", action="store_true", help="play yourself: space or click to flap")
    add = parser.add_argument
    add(
        "--game",
        default="ours",
        help="ours, gymnasium (flappy-bird-gymnasium), or a game that adapt was run on",
    )
    add(
        "--scenery",
        choices=("day", "night", "plain"),
        default="day",
        help="the background of that game (%(default)s)",
    )
    add(
        "--gif", type=parse_path, metavar="FILE", help="open no window, and record the first minute"
    )
    add("--headless", action="store_true", help="open no window; our games then play at full speed")
    add(
        "--seconds",
        type=make_range_parser(float, 0.1, 10**9),
        help="of game time (20; unlimited in a window)",
    )
    add("--view", type=parse_path, metavar="FILE", help="save the policy's last input as a PNG")
    add_client_arguments(parser)


def run(arguments: Namespace) -> None:
    if arguments.rules and arguments.game != "ours":
        raise FlappyError("--rules is for our own game only")
    check_output_path(arguments.gif)
    check_output_path(arguments.view)
    import_quietly("pygame")
    if arguments.game in ("ours", "gymnasium"):
        _play_in_lockstep(arguments)
    else:
        _play_in_real_time(arguments)


def _play_in_real_time(arguments: Namespace) -> None:
    from flappy_client import RemotePolicy
    from flappy_dqn.games.display import GifRecorder
    from flappy_dqn.games.external import configure_screen, open_game
    from flappy_dqn.games.realtime import BotController, play_calibrated_game
    from flappy_env.calibration.profile import create_profile
    from flappy_env.calibration.screen import Frame

    if arguments.human:
        raise FlappyError("--human is for ours and gymnasium only")
    if arguments.serve is True and get_game_model_dir(arguments.game).exists():
        arguments.serve = get_game_model_dir(arguments.game)
    with _start_server(arguments) if arguments.serve else nullcontext(arguments.url) as url:
        policy = RemotePolicy(url, arguments.model_name)
        if not policy.description.game:
            raise FlappyError(
                "the model is not calibrated for this game: run `flappy-dqn adapt` on it"
            )
        profile, controller = create_profile(policy.description.game), BotController(policy)
        recorder = GifRecorder(policy.description.observation_spec.decisions_per_second)
        frame_indices = itertools.count()

        def record_frame(frame: Frame) -> None:
            if arguments.gif and recorder.needs_frame(next(frame_indices)):
                recorder.add_frame(frame.pixels[..., 2::-1])

        headless = arguments.headless or bool(arguments.gif)
        with open_game(arguments.game, headless, profile.window_size) as screen:
            configure_screen(screen, profile, _get_trained_rules(policy, None))
            seconds = arguments.seconds or (20 if screen.is_private else None)
            result = play_calibrated_game(screen, controller, seconds, record_frame)
    recorder.save(arguments.gif)
    if controller.bot and arguments.view:
        controller.bot.save_view(arguments.view)
    print_result(arguments, str(result), **result.to_dict(), gif=arguments.gif)


def _play_in_lockstep(arguments: Namespace) -> None:
    from flappy_client import Bot, RemotePolicy
    from flappy_dqn.games.display import GifRecorder, Window, has_display
    from flappy_dqn.games.drivers import BuiltInGame, GameDriver, GymnasiumGame
    from flappy_dqn.games.loop import play_games

    gif = arguments.gif
    windowed = has_display() and not (gif or arguments.headless)
    if arguments.human and not windowed:
        raise FlappyError("--human needs a window: a display, and no --gif or --headless")
    rules = read_rules(arguments.rules) if arguments.rules else None

    with _start_server(arguments) if arguments.serve else nullcontext(arguments.url) as url:
        policy = None if arguments.human else RemotePolicy(url, arguments.model_name)
        if policy and policy.description.game:
            raise FlappyError("the model is calibrated for another game: name that with --game")
        rules = rules or (_get_trained_rules(policy, arguments.serve) if policy else CLASSIC)
        game: GameDriver
        if arguments.game == "ours":
            game = BuiltInGame(rules, arguments.seed)
        elif rules == CLASSIC:
            game = GymnasiumGame(arguments.scenery, arguments.seed)
        else:
            raise FlappyError(
                "that game has the classic rules, and the model was trained on others"
            )
        bot = Bot(policy, game.frame_rate, game.background, latency_frames=0) if policy else None
        if not (windowed or gif or arguments.headless):
            gif = Path("play.gif")
            log.info("There is no display, so the game goes into %s.", gif)
        recorder = GifRecorder(game.frame_rate) if gif else None
        window = Window(game.frame_rate) if windowed else None
        seconds = arguments.seconds or (None if windowed else 20)
        try:
            result = play_games(game, bot, seconds, window, recorder)
        finally:  # An error must not lose the recording.
            if recorder:
                recorder.save(gif)
        if bot and arguments.view:
            bot.save_view(arguments.view)
    print_result(arguments, str(result), **result.to_dict(), gif=gif)


def _get_trained_rules(policy: RemotePolicy, served_directory: Path | bool | None) -> Rules:
    from flappy_dqn.served_policy import warn_if_rules_are_unknown
    from flappy_env.evaluation.rollout import create_evaluation_task
    from flappy_trainer.storage.settings_file import read_unstated_rules

    if policy.description.rules is None and served_directory:
        base = served_directory if isinstance(served_directory, Path) else find_default_model(None)
        if rules := read_unstated_rules(base).get(policy.version):
            return rules
    warn_if_rules_are_unknown(policy)
    return create_evaluation_task(policy.description).rule_sets[0]


@contextmanager
def _start_server(arguments: Namespace) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    flags = ["--port=0", f"--rest_api_port={address[1]}", f"--model_name={arguments.model_name}"]
    flags += [] if arguments.serve is True else [f"--model_base_path={arguments.serve}"]
    with subprocess.Popen([sys.executable, "-m", "flappy_dqn", "serve", *flags]) as server:
        try:
            while not _is_listening(address):
                if server.poll() is not None:
                    sys.exit(1)  # The server has printed the reason.
                time.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}"
        finally:
            server.terminate()


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
