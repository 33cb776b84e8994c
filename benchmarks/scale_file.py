"""``phimap fit`` on Parquet files of growing length: Friedman's first function of 8 columns.

python -m benchmarks.scale_file --rows 1000000 10000000 --corrections full variance
"""

import argparse
import re
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.datasets import make_friedman1

from benchmarks.cli_fit import run_command

NOISE = 0.5
_GROUP = 250_000


def write(path: Path, n_rows: int) -> None:
    """Write the file a row group at a time."""
    schema = pa.schema([(name, pa.float64()) for name in "abcdefghy"])
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, n_rows, _GROUP):
            X, y = make_friedman1(min(_GROUP, n_rows - start), 8, noise=NOISE, random_state=start)
            writer.write_table(pa.table([*X.T, y], schema=schema))


def main(argv: list[str] | None = None) -> None:
    """Print a line for each size and correction, with its time as a multiple of the first's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--corrections", nargs="+", default=["full", "variance"])
    options, first = parser.parse_args(argv), {}
    with tempfile.TemporaryDirectory() as folder:
        table, model = Path(folder, "rows.parquet"), Path(folder, "model.phimap")
        for n_rows in options.rows:
            write(table, n_rows)
            for correction in options.corrections:
                rest = "--correction", correction, "--seed", 0
                seconds, peak, said = run_command("fit", table, "-t", "y", "-o", model, *rest)
                rmse, coverage = (re.search(rf"{name} +(\S+)", said)[1] for name in ("RMSE", "age"))
                print(
                    f"{n_rows:,} rows, {correction}: {seconds:.1f} s "
                    f"(× {seconds / first.setdefault(correction, seconds):.1f}), {peak:.2f} GB, "
                    f"file {model.stat().st_size / 1e6:.0f} MB, RMSE {rmse}, coverage {coverage}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
