"""A grid over a model's places, and the predictions on a grid as a GeoTIFF."""

import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phimap.compute.arguments import check_number
from phimap.data.atomic import File, replacing
from phimap.gp.places import Area
from phimap.gp.reporting import examples_of
from phimap.tables.names import find_columns, listed, quoted
from phimap.tables.options import Notation
from phimap.tables.parsing.notation import as_numbers
from phimap.tables.wording import worded

MAX_CELLS = 10_000_000
_CELLS_AT_ONCE = 50_000
# A row may lie this share of a step off the grid, and a raster may have this many cells for each
# row.
_OFF_GRID, _EMPTIEST = 0.01, 1000


def _place_of(model: Any, option: str) -> tuple[Any, Area]:
    gp = getattr(model, "gp", model)
    if not getattr(gp, "coordinates_", None) or (area := examples_of(gp).columns.area) is None:
        raise ValueError(f"{option} needs a model of places. Fit one, with --coordinates A,B.")
    return gp, area


def grid_rows(model: Any, step: float) -> Iterator[pd.DataFrame]:
    """Give the multiples of a step within the training places' box, from north to south."""
    check_number("grid", step, 0)
    gp, area = _place_of(model, "--grid")
    columns = examples_of(gp).columns
    names = columns.encoding.names if columns.encoding else getattr(gp, "feature_names_in_", ())
    needed = (*names, getattr(model, "exposure", None))
    if others := [name for name in needed if name not in (*gp.coordinates_, None)]:
        raise ValueError(
            f"This model also needs {listed(others)}, which --grid cannot know. Give a table of "
            "the grid's rows with those columns, or fit again with --drop for each."
        )
    first, last = np.round(area.low / step), np.round(area.high / step)
    if area.are_degrees:  # No cell lies past a pole, or twice around the globe.
        first[1], last[1] = max(first[1], np.ceil(-90 / step)), min(last[1], np.floor(90 / step))
        last[0] = min(last[0], first[0] + np.ceil(360 / step - 1e-9) - 1)
    width, height = last - first + 1
    if width * height > MAX_CELLS:
        raise ValueError(
            f"A grid of {step:g} has {width:,.0f} by {height:,.0f} cells here; the limit is "
            f"{MAX_CELLS:,}. Give a longer step."
        )

    def chunk(start: int) -> pd.DataFrame:
        cells = np.arange(start, min(start + _CELLS_AT_ONCE, int(width * height)))
        steps = np.column_stack([first[0] + cells % width, last[1] - cells // width])
        digits = 9 - int(np.floor(np.log10(step)))
        return pd.DataFrame((step * steps).round(digits), cells, list(gp.coordinates_))

    return map(chunk, range(0, int(width * height), _CELLS_AT_ONCE))


def is_raster(path: File | None) -> bool:
    """Say whether a file is named as a GeoTIFF."""
    return path is not None and Path(path).suffix.lower() in (".tif", ".tiff")


def write_raster(
    model: Any,
    answered: Iterable[tuple[pd.DataFrame, dict[str, np.ndarray]]],
    path: File,
    crs: str | None,
    notation: Notation,
    step: float | None,
) -> int:
    """Write rows that lie on a grid, with a band for each number said of them. Give their count."""
    try:
        rasterio = import_module("rasterio")
    except ImportError:
        raise ImportError(
            "A GeoTIFF needs the extra phimap[maps]. In phimap's folder: pip install '.[maps]'"
        ) from None
    gp, area = _place_of(model, "A GeoTIFF")
    system = _system(rasterio, crs or ("EPSG:4326" if area.are_degrees else None))
    places, bands = [], dict[str, list[np.ndarray]]()
    for rows, said in answered:
        places.append(as_numbers(rows[find_columns(gp.coordinates_, rows)], notation))
        for name in (name for name, each in said.items() if each.dtype.kind in "biuf"):
            bands.setdefault(name, []).append(said[name].astype(np.float32))
    across, up = np.concatenate(places).T
    (west, dx, column), (south, dy, row) = map(_steps, (across, up), gp.coordinates_, [step] * 2)
    dx, dy, (width, height) = dx or dy or 1.0, dy or dx or 1.0, (column.max() + 1, row.max() + 1)
    if int(width) * int(height) > min(MAX_CELLS, _EMPTIEST * len(row)):
        raise _no_grid(f"they would fill {len(row):,} of {width:,} by {height:,} cells")
    if len(np.unique(row * width + column)) < len(row):
        raise _no_grid("some of them share a cell")
    corner = rasterio.Affine(dx, 0, west - dx / 2, 0, -dy, south + dy * (height - 0.5))
    shape = {"width": width, "height": height, "count": len(bands), "dtype": "float32"}
    layout = {"crs": system, "transform": corner, "nodata": np.nan, "interleave": "band"}
    # GDAL only logs some errors of writing, so Python writes the bytes.
    with rasterio.MemoryFile() as memory, replacing(path) as draft:
        with memory.open("GTiff", compress="deflate", **shape, **layout) as raster:
            for number, (name, parts) in enumerate(bands.items(), 1):
                band = np.full((height, width), np.nan, np.float32)
                band[height - 1 - row, column] = np.concatenate(parts)
                raster.write(band, number)
                raster.set_band_description(number, name)
        draft.write_bytes(memory.getbuffer())
    return len(row)


def _system(rasterio: Any, crs: str | None) -> Any:
    if crs is None:
        warnings.warn(
            worded("The GeoTIFF names no coordinate system. Give it with --crs."), stacklevel=2
        )
        return None
    try:
        with rasterio.Env():
            return rasterio.CRS.from_user_input(int(crs) if str(crs).isdigit() else crs)
    except ValueError:
        raise ValueError(f"--crs {quoted(crs)} is unknown. Give one such as EPSG:28992.") from None


def _steps(values: np.ndarray, name: str, step: float | None) -> tuple[float, float, np.ndarray]:
    """Give the least value, the step between values, and how many steps each is from the least."""
    if np.isnan(values).any():
        raise _no_grid(f"{quoted(name)} has a gap")
    distinct = np.unique(values)
    apart = np.diff(distinct)
    apart = apart[apart > 1e-9 * np.ptp(distinct)]  # Smaller ones are rounding.
    if not len(apart):
        return distinct[0], step or 0.0, np.zeros(len(values), np.int64)
    step = step or apart.sum() / np.round(apart / apart.min()).sum()
    counts = (values - distinct[0]) / step
    if np.abs(counts - counts.round()).max() > _OFF_GRID:
        raise _no_grid(f"{quoted(name)} does not go in even steps")
    return distinct[0], step, counts.round().astype(np.int64)


def _no_grid(cause: str) -> ValueError:
    return ValueError(
        f"A GeoTIFF needs rows on a regular grid, and {cause}. Give such rows, or write a table."
    )
