"""The command line. Commands import their libraries when they run, so that help is instant."""

import atexit
import gc
from typing import Annotated

import typer

from phimap import __version__
from phimap.cli import (
    demo,
    fill,
    fit,
    fit_rbm,
    monitor,
    predict,
    report,
    sample,
    score,
    suggest,
    transform,
)

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_OF_MCRBM = fit_rbm, transform, monitor, fill, sample
for _module in (fit, predict, score, report, suggest, *_OF_MCRBM, demo):
    app.command(epilog=_module.EXAMPLES)(getattr(_module, _module.__name__.rpartition(".")[2]))


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"phimap {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Feature maps for linear models: fast Gaussian processes and the mean-covariance RBM."""
    # Importing the libraries makes a million lasting objects. Searching them for garbage, then
    # and at exit, would take a quarter of a small command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
