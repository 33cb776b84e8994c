"""The command line. Commands import their libraries when they run, so that help is instant."""

import typer

from phimap.cli.demo import demo

app = typer.Typer(no_args_is_help=True, add_completion=False)
app.command()(demo)


@app.callback()
def main() -> None:
    """Feature maps for linear models: fast Gaussian processes and the mean-covariance RBM."""
