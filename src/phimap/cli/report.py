"""``phimap report``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say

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
    options.check_output(output, model)
    from phimap.data.atomic import replacing
    from phimap.report import page_for
    from phimap.storage import load

    page = page_for(load(model)).html().encode(errors="replace")
    if output is None:
        sys.stdout.buffer.write(page)
        return
    with replacing(output) as draft:
        draft.write_bytes(page)
    say(f"Wrote {output}.")
