"""``phimap report``."""

from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded

EXAMPLES = options.examples("phimap report housing.phimap -o report.html")


@guarded
def report(
    model: options.Model,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="By default, standard output."),
    ] = None,
) -> None:
    """Write one HTML page, with figures, on what a model has learned and how far to trust it."""
    outputs.check_output(output, model)
    from phimap.cli.writing import write_page
    from phimap.report import page_for
    from phimap.storage import load

    write_page(page_for(load(model)), output)
