"""``phimap sample``."""

from collections.abc import Iterator
from typing import Annotated

import typer

from phimap.cli import options, outputs
from phimap.cli.messages import guarded, say

EXAMPLES = options.examples("phimap sample sleep.phimap -n 1000 --seed 0 > samples.csv")
_ROWS_AT_ONCE = 20_000


@guarded
def sample(
    model: options.Model,
    count: Annotated[int, typer.Option("--count", "-n", min=1, help="The number of rows.")] = 100,
    output: options.TableOutput = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Draw new rows from an mcRBM, in the columns and units of its training rows."""
    outputs.check_output(output, model)
    import numpy as np
    import pandas as pd

    from phimap.cli.resources import opened
    from phimap.cli.writing import write_table
    from phimap.tables.names import counted

    fitted, rng = opened(model, device, jobs, "auto"), np.random.default_rng(seed)
    if not hasattr(fitted, "sample"):
        raise ValueError("Only an mcRBM makes up rows. Make one with phimap fit-rbm.")

    def chunks() -> Iterator[pd.DataFrame]:
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = fitted.sample(min(_ROWS_AT_ONCE, count - start), random_state=rng)
            if isinstance(rows, np.ndarray):
                numbered = [f"column_{j + 1}" for j in range(rows.shape[1])]
                rows = pd.DataFrame(rows, columns=getattr(fitted, "feature_names_in_", numbered))
            yield rows

    say(f"Drew {counted(write_table(chunks(), output), 'row')}.")
