"""Blocks of rows stacked into whole arrays, in memory or spilled to temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np


@contextmanager
def stacked(blocks: Iterable[Sequence[np.ndarray]], on_disk: bool) -> Iterator[list[np.ndarray]]:
    """Yield one array for each of a block's. All blocks agree in their arrays' types and widths."""
    if not on_disk:
        yield [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
        return
    with TemporaryDirectory(prefix="phimap-", ignore_cleanup_errors=True) as folder:
        for block in blocks:
            _append(block, folder)
        yield [
            np.memmap(Path(folder, str(j)), array.dtype, "r").reshape(-1, *array.shape[1:])
            for j, array in enumerate(block)
        ]


def _append(block: Sequence[np.ndarray], folder: str) -> None:
    try:
        for j, array in enumerate(block):
            with Path(folder, str(j)).open("ab") as file:
                file.write(np.ascontiguousarray(array).data)
    except OSError as error:
        raise OSError(
            f"Cannot keep the rows in {folder} ({error.strerror}). Set TMPDIR to a folder with "
            f"room for {sum(array[:1].nbytes for array in block)} bytes a row."
        ) from None
