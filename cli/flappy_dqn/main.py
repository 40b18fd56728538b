"""The entry point. It owns the process: logging, thread counts, signals and the exit status."""

import gc
import logging
import os
import signal
import sys

from flappy_dqn.arguments import parse_arguments
from flappy_frames.errors import FlappyError

_PACKAGES = ("flappy_dqn", "flappy_trainer", "flappy_serving", "flappy_client", "flappy_frames")
_TENSORFLOW_COMMANDS = ("train", "adapt", "eval", "export", "inspect")

# Each of these ends a command as Ctrl-C does, so that it saves its work or cleans up.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


def main() -> None:
    for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(name, "1")  # Their arrays are small, and the cores are busy.
    gc.set_threshold(100_000)  # Collections otherwise take a tenth of TensorFlow's import.
    logging.raiseExceptions = False  # Standard error may be a closed pipe.
    for package in _PACKAGES:
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    for number in STOP_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` keeps its effect.
            signal.signal(number, signal.default_int_handler)
    try:
        arguments = parse_arguments(sys.argv[1:])
        if arguments.command in _TENSORFLOW_COMMANDS:
            _set_thread_counts()
        arguments.run(arguments)
    except FlappyError as error:
        sys.exit(f"flappy-dqn: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the final flush
        sys.exit(141)
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"flappy-dqn: {location}{error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Collecting TensorFlow's objects would delay the exit by a second.


def _set_thread_counts() -> None:
    from flappy_trainer.resources import count_cores, create_thread_environment

    for name, value in create_thread_environment(count_cores()).items():
        os.environ.setdefault(name, value)
