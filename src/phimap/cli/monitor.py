"""``phimap monitor``."""

from pathlib import Path
from typing import Annotated

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say
from phimap.tables.options import ReadOptions

EXAMPLES = options.examples(
    "phimap monitor plant.phimap today.csv -o alarms.csv --report alarms.html",
    "phimap monitor plant.phimap today.csv --false-alarm-rate 0.001",
)


@guarded
@options.reads_tables
def monitor(
    model: options.Model,
    table: options.Table,
    reading: ReadOptions,
    output: options.TableOutput = None,
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of normal rows that may raise an alarm.")
    ] = 0.01,
    report: Annotated[
        Path | None, typer.Option(dir_okay=False, help="An HTML page to write on the alarms.")
    ] = None,
    memory: options.Memory = "auto",
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Write each row with how far it is from normal running, its alarm, and what is to blame."""
    outputs.check_output(output, model, table)
    outputs.check_output(report, model, table)
    if report and output and report.resolve() == output.resolve():
        raise ValueError("--report and --output name one file. Give each its own.")
    from phimap.cli.resources import chunks_for, opened
    from phimap.cli.writing import write_page, write_table
    from phimap.workflows.recordings.monitoring import Watched, monitor_of

    fitted = opened(model, device, jobs, memory)
    chunks = chunks_for(fitted, table, reading)
    watched = Watched.of(fitted, monitor_of(fitted, false_alarm_rate), chunks, reading.notation)
    write_table(watched.tables(chunks), output)
    if report is not None:
        from phimap.report.alarms import of_watched

        write_page(of_watched(watched, table.name, false_alarm_rate), report)
    say(watched.verdict())
