"""``phimap score``."""

import json
import math
from typing import Annotated

import typer

from phimap.cli import options
from phimap.cli.messages import guarded, say, show_table
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap score housing.phimap sold_since.csv",
    "phimap score churn.phimap last_month.parquet --json",
)


@guarded
@options.reads_tables
def score(
    model: options.Model,
    table: options.Table,
    reading: ReadOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Write the scores as JSON.")] = False,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Give the scores of fit, on a table that has the truth."""
    from phimap.cli.resources import opened
    from phimap.tables.given import chunks_of
    from phimap.workflows.applying import expecting
    from phimap.workflows.supervised.scoring import score_table

    fitted = opened(model, device, jobs, memory)
    scores = score_table(fitted, chunks_of(table, expecting(fitted, reading)), reading.notation)
    if not as_json:
        show_table(
            [f"{scores.n_rows:,} rows", "model", scores.baseline], scores.lines(), is_data=True
        )
        say(scores.on_baseline())
        return
    own, plain = (
        {
            name: pair[k] if math.isfinite(pair[k]) else None
            for name, pair in scores.measures.items()
        }
        for k in (0, 1)
    )
    typer.echo(json.dumps({"rows": scores.n_rows, **own, "baseline": plain}, indent=2))
