"""The work of ``phimap predict``, for the command and for `predict_table`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phimap.data.atomic import File
from phimap.tables.given import beside, chunks_of
from phimap.tables.options import ReadOptions
from phimap.workflows.supervised.ahead import next_rows
from phimap.workflows.supervised.asking import Wanted
from phimap.workflows.supervised.grids import grid_rows, is_raster, write_raster
from phimap.workflows.supervised.totals import total_of

Answer = Callable[[pd.DataFrame], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Job:
    """Which rows to predict, and in what form to give them."""

    rows: Any
    ahead: int | None
    grid: float | None
    total: bool
    mean: bool
    by: str | Sequence[str] | None
    output: File | None
    crs: str | None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.rows, self.ahead, self.grid)) != 1:
            raise ValueError(
                "Give either a table of rows to predict, or --ahead to continue a series, or "
                "--grid for a map."
            )
        if self.by is not None and not self.adds_up:
            raise ValueError("--by says which rows to add up. Give --total or --mean with it.")
        if self.adds_up and is_raster(self.output):
            raise ValueError("--total and --mean give a table, and no GeoTIFF. Write a .csv file.")
        if self.crs is not None and not is_raster(self.output):
            raise ValueError("--crs is for a GeoTIFF. Name one, such as map.tif, with --output.")

    @property
    def adds_up(self) -> bool:
        """Whether it asks for sums or means."""
        return self.total or self.mean

    def chunks(self, model: Any, options: ReadOptions) -> Iterator[pd.DataFrame]:
        """Give the rows to predict."""
        if self.grid is not None:
            return grid_rows(model, self.grid)
        return chunks_of(self.rows if self.ahead is None else next_rows(model, self.ahead), options)

    def tables(
        self, model: Any, answer: Answer, wanted: Wanted, options: ReadOptions
    ) -> Iterable[pd.DataFrame]:
        """Give the rows beside what is said of them, piece by piece; or their totals."""
        chunks = self.chunks(model, options)
        if self.adds_up:
            return [
                total_of(model, pd.concat(chunks), options.notation, wanted, self.by, self.mean)
            ]
        return (beside(rows, answer(rows)) for rows in chunks)

    def write(
        self, model: Any, answered: Iterable[tuple[pd.DataFrame, Any]], options: ReadOptions
    ) -> int:
        """Write rows and their answers as a GeoTIFF, and give their number."""
        assert self.output is not None
        return write_raster(model, answered, self.output, self.crs, options.notation, self.grid)
