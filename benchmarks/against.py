"""Run a benchmark on other commits' source and then on this checkout's, in one go.

python -m benchmarks.against c5654de -- gp_regression --data DIR --sets kin40k
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(source: Path, benchmark: list[str]) -> None:
    """Run this checkout's benchmark with phimap imported from a folder."""
    command = [sys.executable, "-m", f"benchmarks.{benchmark[0]}", *benchmark[1:]]
    paths = os.pathsep.join(map(str, (source, ROOT)))
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True)


def main(argv: list[str] | None = None) -> None:
    """Print each commit's name, and then what the benchmark prints."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="+")
    split = argv.index("--") if "--" in argv else len(argv)
    commits, benchmark = parser.parse_args(argv[:split]).commits, argv[split + 1 :]
    if not benchmark:
        parser.error("Name a benchmark after --.")
    for commit in commits:
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(folder, filter="data")
            print(f"{commit}:", flush=True)
            run(Path(folder) / "src", benchmark)
    print("this checkout:", flush=True)
    run(ROOT / "src", benchmark)


if __name__ == "__main__":
    main()
