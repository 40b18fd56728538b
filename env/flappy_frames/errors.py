"""The one exception that every package raises for a fault the user can mend."""


class FlappyError(Exception):
    """Its message is a single line that names the cause. Commands print it with no traceback."""
