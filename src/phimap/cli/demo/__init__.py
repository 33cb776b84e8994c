"""``phimap demo``."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from phimap.cli import options
from phimap.cli.messages import guarded

EXAMPLES = options.examples("phimap demo -o figures")


@guarded
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", file_okay=False, help="The folder for the figures.")
    ] = Path("phimap-demo"),
) -> None:
    """Watch both kinds of φ work on real data that scikit-learn ships.

    Prints a table and draws a figure for each, and ends with a report. The first run also compiles.
    """
    output.mkdir(parents=True, exist_ok=True)
    from sklearn.datasets import load_diabetes

    from phimap.cli.demo import gp as demo_gp
    from phimap.cli.demo import patches as demo_patches
    from phimap.cli.fit import fit
    from phimap.cli.report import report

    console = Console()
    demo_gp.run(output, console)
    demo_patches.run(output, console)

    table, model = output / "diabetes.csv", output / "diabetes.phimap"
    frame = load_diabetes(as_frame=True, scaled=False).frame
    frame.rename(columns={"target": "progression"}).to_csv(table, index=False)
    commands = [
        f"phimap fit {table} --target progression -o {model}",
        f"phimap report {model} -o {output / 'report.html'}",
    ]
    console.print("", *commands, sep="\n", markup=False, highlight=False, soft_wrap=True)
    fit(table=table, target=["progression"], output=model, seed=0)
    report(model, output / "report.html")
