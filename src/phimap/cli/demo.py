"""``phimap demo``."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", file_okay=False, help="The folder for the figures.")
    ] = Path("phimap-demo"),
) -> None:
    """Watch both kinds of φ work on real data that scikit-learn ships.

    Prints a table and draws a figure for each. The first run also compiles phimap's kernels.
    """
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise typer.BadParameter(
            f"cannot make the folder {output} ({error.strerror}). Choose another.",
            param_hint="--output",
        ) from None
    from phimap.cli import demo_gp, demo_patches

    console = Console()
    demo_gp.run(output, console)
    demo_patches.run(output, console)
