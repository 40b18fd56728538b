import signal
import sys
import threading
from argparse import SUPPRESS, ArgumentParser, Namespace

from flappy_dqn.arguments import (
    add_json_argument,
    add_rules_argument,
    add_run_dir_argument,
    parse_boolean,
    parse_path,
)
from flappy_dqn.main import STOP_SIGNALS
from flappy_dqn.output import format_next_step, print_result
from flappy_dqn.paths import DEFAULT_RUN_DIR
from flappy_env.options import get_options
from flappy_trainer.config.presets import PRESETS
from flappy_trainer.config.settings import Settings


def add_arguments(parser: ArgumentParser) -> None:
    add_run_dir_argument(parser)
    parser.add_argument("--preset", choices=PRESETS, help="a named set of settings")
    parser.add_argument(
        "--config", type=parse_path, metavar="FILE", help="settings in TOML, over the preset"
    )
    add_rules_argument(parser)
    parser.add_argument(
        "--init-from", metavar="POLICY", help="fine-tune pretrained, general, an export or a run"
    )
    add_json_argument(parser)
    group = parser.add_argument_group("settings, which override the preset and the file")
    for item in get_options(Settings):
        choices = "|".join(item.metadata["choices"])
        group.add_argument(
            "--" + item.name.replace("_", "-"),
            type=str if choices else parse_boolean if item.type is bool else float,
            default=SUPPRESS,
            metavar=choices or ("true|false" if item.type is bool else "N"),
            help=f"{item.metadata['help']} ({str(item.default).lower()})",
        )


def run(arguments: Namespace) -> None:
    from flappy_dqn.api import train

    stop_event = threading.Event()
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, lambda *_: stop_event.set())
    names = [item.name for item in get_options(Settings) if item.name in arguments]
    result = train(
        arguments.run_dir,
        preset=arguments.preset,
        config=arguments.config,
        rules=arguments.rules,
        init_from=arguments.init_from,
        stop_event=stop_event,
        **{name: getattr(arguments, name) for name in names},
    )

    progress = result.progress
    best = progress.best_evaluation
    skill = (best.exact or best.plain) if best else None
    if not progress.update_count:
        text = "Stopped before the first update."
    elif not result.finished:
        used = result.budget.get_fraction(progress)
        text = f"Stopped and saved at {used:.0%}. The same command resumes."
    elif result.was_already_finished and not progress.is_proven:
        text = (
            f"The run in {result.path} is finished, after {progress.elapsed_seconds / 60:.2f} "
            f"minutes and {progress.update_count:,} updates. A larger budget extends it, and "
            "another --run-dir starts a new one."
        )
    else:
        next_step = format_next_step("export", "--run-dir", "RUN_DIR", result.path, DEFAULT_RUN_DIR)
        subject = (
            "The best policy" if best and best.exact else "A short evaluation of the best policy"
        )
        text = f"Finished. {subject}: {skill}.\n{next_step}"
    print_result(
        arguments,
        text,
        run_dir=result.path,
        finished=result.finished,
        seconds=progress.elapsed_seconds,
        updates=progress.update_count,
        frames=progress.environment_steps,
        skill=best and best.plain.to_dict(),
        exact=best and best.exact and best.exact.to_dict(),
    )
    if not result.finished:
        sys.exit(130)
