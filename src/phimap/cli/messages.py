"""Everything that is said on standard error. Users' words stay words there."""

import errno
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from phimap.tables.wording import IN_A_COMMAND

Command = TypeVar("Command", bound=Callable[..., Any])

_MOST_PLAIN = 40
# What moves the cursor, starts an escape sequence or reverses the text's direction.
CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"


def printable(text: Any) -> str:
    """Spell out the characters that a terminal would obey."""
    return re.sub(f"[{CONTROLS}\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


def say(message: str, style: str = "") -> None:
    """Write a line to standard error. Nothing in it is markup."""
    _write(Text(printable(message), style), soft_wrap=True)


def _write(text: Any, **layout: Any) -> None:
    """Write to standard error. The work goes on if nobody reads that any more."""
    console = Console(stderr=True)
    with console.capture() as captured:
        console.print(text, **layout)
    try:
        print(captured.get(), end="", file=sys.stderr, flush=True)
    except BrokenPipeError:
        _discard(sys.stderr)


def _discard(stream: Any) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def warn(message: str) -> None:
    """Write a warning to standard error."""
    say(f"Warning: {message}", "yellow")


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[Any]], is_data: bool = False
) -> None:
    """Write a table to standard error, or to standard output if it is what was asked for."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    (Console().print if is_data else _write)(table)


def show_columns(summary: dict[str, str]) -> None:
    """Say what was done with each column. Of many, plain numbers are only counted."""
    others = [(name, text) for name, text in summary.items() if text != "number"]
    if len(summary) - len(others) <= _MOST_PLAIN:
        show_table(["column", "taken as"], summary.items())
    else:
        rest = f"{'the other' if others else 'all'} {len(summary) - len(others):,}"
        show_table(["column", "taken as"], [*others, (rest, "numbers")])


@contextmanager
def _tidy_on_termination() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, so that drafts and spilled rows are removed."""
    if threading.current_thread() is not threading.main_thread():  # only it may set a handler
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _saying_when_compiling() -> AbstractContextManager:
    """Explain the wait, once, if a kernel is not yet in the cache of machine code."""
    from numba.core import event

    class Listener(event.Listener):
        has_spoken = False

        def on_start(self, _: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                say("Compiling for this machine. Later runs reuse the code, and start sooner.")

        def on_end(self, _: Any) -> None:
            pass

    return event.install_listener("numba:compile", Listener())


def guarded(command: Command) -> Command:
    """Make a command end a user's mistake with a sentence and exit status 2.

    A mistake is a bad value or file, a missing extra, a lack of memory, or training that diverges.
    Python's warnings become plain lines, each said once.
    """

    @wraps(command)
    def run(*arguments: Any, **keywords: Any) -> Any:
        said = set()

        def show(message: Any, *_: Any, **__: Any) -> None:
            if (gist := str(message).split(", as in row")[0]) not in said:
                said.add(gist)
                warn(str(message))

        before = IN_A_COMMAND.set(True)
        try:
            with warnings.catch_warnings(), _tidy_on_termination(), _saying_when_compiling():
                warnings.showwarning = show
                return command(*arguments, **keywords)
        except BrokenPipeError:  # the reader, such as head, has seen enough
            _discard(sys.stdout)
            raise typer.Exit(141) from None
        except OSError as error:
            problem = str(error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                name = error.filename or "The output"
                problem = f"{name}: {error.strerror}. Make room, or write to another disk."
            elif error.strerror and error.filename:
                problem = f"{error.filename}: {error.strerror}. Check the path."
        except MemoryError:
            problem = "The memory ran out. Give a smaller --memory, or use fewer rows or columns."
        except (ValueError, ImportError, FloatingPointError) as error:
            problem = str(error)
        finally:
            IN_A_COMMAND.reset(before)
        say(f"Error: {problem}", "red")
        raise typer.Exit(2)

    return cast(Command, run)
