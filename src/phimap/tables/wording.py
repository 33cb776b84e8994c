"""A message names options in a command, and the same as arguments in Python."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IN_A_COMMAND = ContextVar("in_a_command", default=False)

_OPTION = r"(?<![\w'-])--([a-z][a-z-]*[a-z])(?:[ =]('[^']*'|-?\d+|[.,](?= |$)|[a-z]+-?\d+)|=)?"
_SWITCHES = {"day-first": "day_first=True", "month-first": "day_first=False"}


def worded(message: str) -> str:
    """Give a message that was written for the commands as the present caller needs it."""
    return message if IN_A_COMMAND.get() else re.sub(_OPTION, _as_argument, message)


def _as_argument(match: re.Match) -> str:
    name, value = match[1], match[2] or ""
    value = value if re.fullmatch(r"|'.*|-?\d+", value) else repr(value)
    return _SWITCHES.get(name) or f"{name.replace('-', '_')}={value}"


@contextmanager
def naming_arguments(whose: str = "") -> Iterator[None]:
    """Reword the errors of a public function. `whose` says where the arguments belong."""
    try:
        yield
    except ValueError as error:
        if (message := worded(str(error))) != str(error):
            error.args = (message + f" {whose}" * bool(whose),)
        raise
