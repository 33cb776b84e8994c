"""``phimap fill``."""

from collections.abc import Iterator
from typing import Any

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples("phimap fill plant.phimap today.csv -o filled.csv")


@guarded
@options.reads_tables
def fill(
    model: options.Model,
    table: options.Table,
    reading: ReadOptions,
    output: options.TableOutput = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write the table with an mcRBM's best guess in each gap, and a column that names those."""
    outputs.check_output(output, model, table)
    from phimap.cli.resources import chunks_for, opened
    from phimap.cli.writing import write_table
    from phimap.tables.names import counted
    from phimap.workflows.recordings.filling import filled

    fitted, counts = opened(model, device, jobs, memory), []

    def tallied() -> Iterator[Any]:
        for rows in filled(fitted, chunks_for(fitted, table, reading), reading.notation):
            counts.append(int((rows.iloc[:, -1] != "").sum()))
            yield rows

    n_rows = write_table(tallied(), output)
    say(f"Filled the gaps in {sum(counts):,} of {counted(n_rows, 'row')}.")
