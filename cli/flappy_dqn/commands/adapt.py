from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from flappy_dqn.arguments import add_json_argument, make_range_parser, parse_path
from flappy_dqn.output import print_result
from flappy_dqn.paths import DEFAULT_ADAPT_MINUTES

_WEAK_POLICY_WARNING = (
    "A good policy does not die in so short a check. Compare {}/calibration.png with the game, "
    "and close other programs.\n"
)


def _make_tuple_parser(example: str) -> Callable[[str], tuple[int, ...]]:
    def parse_numbers(text: str) -> tuple[int, ...]:
        words = text.replace("x", ",").replace(" ", "").split(",")
        if len(words) != example.count(",") + 1 or not all(map(str.isdecimal, words)):
            raise ArgumentTypeError(f"must be whole numbers such as {example}, not {text!r}")
        return tuple(map(int, words))

    return parse_numbers


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--game", required=True, help="a command line, a URL or an .html file")
    add("--run-dir", type=parse_path, metavar="DIR", help="(runs/game-ID)")
    add(
        "--model-dir",
        type=parse_path,
        metavar="DIR",
        help="(saved_models/flappy if it is free, else saved_models/game-ID)",
    )
    add(
        "--minutes",
        type=make_range_parser(float, 0.5, 10**4),
        default=DEFAULT_ADAPT_MINUTES,
        help="the most for calibration, training and export together (%(default)s)",
    )
    add("--headless", action="store_true", help="run the game on a private virtual display")
    add("--force", action="store_true", help="export the policy whatever its checks show")
    add_json_argument(parser)
    add = parser.add_argument_group("overrides for what calibration finds").add_argument
    add("--key", help="the input that flaps: click, or a key such as space, Up or w")
    add("--start-key", help="the input that leaves the menu: a key, or X,Y to click there")
    add(
        "--playfield",
        type=_make_tuple_parser("0,0,288,404"),
        metavar="LEFT,TOP,WIDTH,HEIGHT",
        help="the part of the window between the ceiling and the ground",
    )
    add("--frame-rate", type=make_range_parser(float, 10, 240), help="frames a second")
    add(
        "--page-size",
        type=_make_tuple_parser("720,720"),
        metavar="WIDTH,HEIGHT",
        help="of the browser's window (720,720, or narrower if the game allows)",
    )


def run(arguments: Namespace) -> None:
    from flappy_dqn.api import adapt

    names = (
        "run_dir",
        "model_dir",
        "minutes",
        "headless",
        "force",
        "key",
        "start_key",
        "playfield",
        "frame_rate",
        "page_size",
    )
    result = adapt(arguments.game, **{name: getattr(arguments, name) for name in names})
    warning = _WEAK_POLICY_WARNING.format(result.run.path) * (result.evaluation.deaths > 0)
    print_result(
        arguments,
        f"Exported {result.path}. On the real game: {result.evaluation}.\n{warning}"
        f"Next: `flappy-dqn play --game ... --serve {result.path.parent}`.",
        path=result.path,
        run_dir=result.run.path,
        skill=result.evaluation.to_dict(),
    )
