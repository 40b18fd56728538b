from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from flappy_dqn.arguments import (
    add_client_arguments,
    add_source_arguments,
    load_source,
    make_range_parser,
)
from flappy_dqn.output import print_result
from flappy_env.rules import CLASSIC, read_rules
from flappy_frames.errors import FlappyError
from flappy_trainer.config.settings import ART_STYLES

if TYPE_CHECKING:
    from flappy_env.arcade import Task
    from flappy_env.evaluation.metrics import EvaluationResult


def add_arguments(parser: ArgumentParser) -> None:
    add_source_arguments(parser).add_argument("--url", help="a server's REST address")
    add = parser.add_argument
    add(
        "--against",
        metavar="POLICY",
        help="compare with pretrained, general, an export or a run, on the same games",
    )
    add(
        "--games",
        type=make_range_parser(int, 1, 1024),
        default=64,
        help="number of parallel games (%(default)s)",
    )
    add(
        "--steps",
        type=make_range_parser(int, 1, 10**9),
        default=3000,
        help="decisions in each game (%(default)s)",
    )
    add("--art", choices=ART_STYLES, help="the art style (reference)")
    add("--delay", type=make_range_parser(int, 0, 16), help="action delay in frames (as trained)")
    add("--hard", action="store_true", help="many large height changes between gaps")
    add("--exact", action="store_true", help="enumerate every reachable state, and do not sample")
    add_client_arguments(parser)


def run(arguments: Namespace) -> None:
    from flappy_dqn.api import load
    from flappy_dqn.served_policy import PinnedPolicy
    from flappy_env.evaluation import rollout

    if arguments.exact and (arguments.hard or arguments.against):
        raise FlappyError("--exact takes neither --hard nor --against")
    rules = read_rules(arguments.rules) if arguments.rules else None
    if arguments.url:
        policy: Any = PinnedPolicy(arguments.url, arguments.model_name, warn=rules is None)
    else:
        policy = load_source(arguments)
    rival = load(arguments.against) if arguments.against else None

    task = rollout.create_evaluation_task(
        policy.description, rules, arguments.art, arguments.delay, arguments.hard
    )
    if arguments.exact:
        _print_exact_skill(policy, task, arguments)
        return
    tasks = {policy: task}
    if rival:
        delay = task.observation_spec.delay_frames
        tasks[rival] = rollout.create_evaluation_task(
            rival.description, task.rule_sets[0], task.art, delay, arguments.hard
        )
    seed = (rollout.SeedStream.REPORTING, arguments.seed)
    results = [
        rollout.evaluate_policy(
            player,
            rollout.EvaluationConfig(
                games, arguments.games, arguments.steps, seed, parallel=not arguments.url
            ),
        )
        for player, games in tasks.items()
    ]

    games = _describe_games(task, arguments)
    values = {"policy": policy.name, "version": policy.version, "games": games}
    values |= results[0].to_dict()
    lines = [f"Games: {games}", f"{policy.name}: {results[0]}"]
    if rival:
        verdict, sentence = _compare(results, policy.name, rival.name)
        values |= {"against": {"policy": rival.name, **results[1].to_dict()}, "verdict": verdict}
        lines += [f"{rival.name}: {results[1]}", sentence]
    elif results[0].deaths:
        lines.append(_describe_scores(results[0]))
    print_result(arguments, "\n".join(lines), **values)


def _print_exact_skill(policy: Any, task: Task, arguments: Namespace) -> None:
    from flappy_env.evaluation.exact import evaluate_exactly
    from flappy_env.evaluation.strips import create_whole_frame_model

    model = create_whole_frame_model(policy) if arguments.url else policy.split()
    result = evaluate_exactly(model, task)
    games = f"every plain game; {_describe_task(task)}"
    values = {"policy": policy.name, "version": policy.version, "games": games}
    print_result(
        arguments, f"Games: {games}\n{policy.name}: {result}", **values, **result.to_dict()
    )


def _describe_games(task: Task, arguments: Namespace) -> str:
    return (
        f"{arguments.games} {'hard' if arguments.hard else 'plain'} games of {arguments.steps:,} "
        f"decisions; {_describe_task(task)}; seed {arguments.seed}"
    )


def _describe_task(task: Task) -> str:
    changes = vars(task.rule_sets[0]).items() - vars(CLASSIC).items()
    rules = ", ".join(
        "a measured flight" if name == "flight" else f"{name} = {value}"
        for name, value in sorted(changes)
    )
    return (
        f"{f'rules with {rules}' if rules else 'classic rules'}; {task.art} art; "
        f"delay {task.observation_spec.delay_frames}"
    )


def _describe_scores(result: EvaluationResult) -> str:
    text = (
        f"The games that ended in a death scored {result.finished_pipes / result.deaths:,.1f} on "
        f"average and {result.best_score:,} at best."
    )
    if unfinished := result.pipes - result.finished_pipes:
        text += f" The other {unfinished:,} pipes were in games that were still going at the end."
    return text


def _compare(results: list[EvaluationResult], name: str, rival_name: str) -> tuple[str, str]:
    first, second = results
    if second.is_worse_than(first, 0.025):
        return "better", f"{name} is better (p < 0.05)."
    if first.is_worse_than(second, 0.025):
        return "worse", f"{rival_name} is better (p < 0.05)."
    return "undecided", "The difference is not significant. More --steps, or --hard, may show one."
