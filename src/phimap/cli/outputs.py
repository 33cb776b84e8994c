"""What an output must not replace: an input, a recording, or somebody's work."""

import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path

from phimap.tables.options import ReadOptions

_DATA = ".bz2 .csv .gz .mat .npy .npz .ods .parquet .tsv .txt .xls .xlsx .xz .zst"


def check_output(output: Path | None, *inputs: Path) -> None:
    """Refuse, before any work, a file that cannot be written or whose contents would be lost."""
    if output is None:
        return
    if not output.absolute().parent.is_dir():
        raise ValueError(f"There is no folder {output.parent} for --output. Make it first.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"--output would overwrite the input {output}. Choose another name.")
    if _has_contents(output) and output.suffix.lower() in (".edf", ".bdf"):
        from phimap.workflows.recordings.edf import Edf
        from phimap.workflows.recordings.scores import is_as_written

        if not is_as_written(Edf.open(output)):
            raise _refusal(output, "a recording or a scorer's stages")


def check_model_output(output: Path, *inputs: Path) -> None:
    """Also refuse to put a model in the place of a table."""
    check_output(output, *inputs)
    is_data = _has_contents(output) and output.suffix.lower() in _DATA.split()
    if is_data and not (zipfile.is_zipfile(output) and zipfile.Path(output, "model.json").exists()):
        raise _refusal(output, "data, and no model")


def check_not_filled_in(output: Path | None, columns: Iterable[str]) -> None:
    """Refuse to replace a table in which somebody has filled in any of these columns."""
    if output is None or not _has_contents(output):
        return
    from phimap.tables.names import match_column, quoted
    from phimap.tables.readers.files import read_chunks

    with warnings.catch_warnings(action="ignore"):
        try:
            cells = next(read_chunks(output, ReadOptions()))
        except ValueError:  # What is no table holds no results.
            return
    for name in filter(None, (match_column(each, list(cells)) for each in columns)):
        if cells[name].dropna().astype(str).str.strip().any():
            raise _refusal(output, f"values of {quoted(name)} that were filled in")


def _has_contents(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _refusal(output: Path, contents: str) -> ValueError:
    return ValueError(
        f"--output would overwrite {output}, which holds {contents}. Choose another name, or "
        "delete the file first."
    )
