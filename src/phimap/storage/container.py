"""The file itself: a ZIP archive of one JSON document and numbered ``.npy`` arrays."""

import hashlib
import json
import os
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from phimap.data.atomic import File, replacing

VERSION = 4
MAX_BYTES = 100 * 10**9
MAX_DOCUMENT_BYTES = 100 * 10**6
# Archives are written uncompressed. This leaves room for one that was zipped again.
_MOST_INFLATION = 20
_DOCUMENT = "model.json"
# What zipfile, json and NumPy raise for bytes that are not what they should be.
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(ValueError, TypeError, LookupError, OverflowError, SyntaxError, TokenError),
)


class ModelFileError(ValueError):
    """A file is not a model that this version can open."""


def damaged(path: File, cause: object) -> ModelFileError:
    """Give the error for a model file whose contents are wrong."""
    return ModelFileError(
        f"{path} is damaged or was edited ({str(cause)[:200]}). Copy it again from its source, or "
        "fit and save the model again."
    )


def write(path: File, tree: Any, arrays: list[np.ndarray]) -> None:
    """Write the archive. The same contents always give the same bytes."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        head = {"format": "phimap", "version": VERSION, "digest": _digest(tree, archive)}
        document = json.dumps(head | {"model": tree}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        _check_size(archive, "The model", MAX_BYTES)


def read(path: File) -> tuple[Any, list[np.ndarray], int]:
    """Give what `write` was given, and the version that wrote it."""
    with Path(path).open("rb") as file:
        try:
            return _read(file, path)
        except ModelFileError:
            raise
        except MemoryError as error:
            raise ModelFileError(
                f"{path} asks for more memory than is free, and holds "
                f"{os.fstat(file.fileno()).st_size / 1e6:,.0f} MB. Open it where that much is "
                "free. If it is free here, the file is damaged: copy it again."
            ) from error
        except _UNREADABLE as error:
            raise damaged(path, error) from error


def _read(file: IO[bytes], path: File) -> tuple[Any, list[np.ndarray], int]:
    foreign = ModelFileError(
        f"{path} is not a phimap model file. Give one that phimap.save, phimap fit or phimap "
        "fit-rbm wrote."
    )
    if file.read(2) != b"PK":
        raise foreign
    if not zipfile.is_zipfile(file):
        raise ModelFileError(f"{path} is cut off. Copy it again, or save the model again.")
    with zipfile.ZipFile(file) as archive:
        room = _MOST_INFLATION * os.fstat(file.fileno()).st_size + MAX_DOCUMENT_BYTES
        _check_size(archive, path, min(room, MAX_BYTES))
        document = json.load(archive.open(_DOCUMENT)) if _DOCUMENT in archive.namelist() else None
        if not isinstance(document, dict) or document.get("format") != "phimap":
            raise foreign
        if document["version"] > VERSION:
            raise ModelFileError(
                f"{path} has format version {document['version']}, from a newer phimap; this one "
                f"reads up to version {VERSION}. Upgrade phimap."
            )
        if document["digest"] != _digest(document["model"], archive):
            raise ValueError("its checksum is wrong")
        arrays = [_read_array(archive.open(member)) for member in _arrays(archive)]
    return document["model"], arrays, document["version"]


def _read_array(member: IO[bytes]) -> np.ndarray:
    array = np.lib.format.read_array(member, allow_pickle=False)
    if member.read(1):  # zipfile checks a member's CRC only on reaching its end
        raise ValueError("an array is longer than its header says")
    return array


def _arrays(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [archive.getinfo(f"{i}.npy") for i in range(len(set(archive.namelist()) - {_DOCUMENT}))]


def _digest(tree: Any, archive: zipfile.ZipFile) -> str:
    contents = [tree, [member.CRC for member in _arrays(archive)]]
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()


def _check_size(archive: zipfile.ZipFile, what: File, most: int) -> None:
    sizes = [(member.filename, member.file_size) for member in archive.infolist()]
    total, document = sum(size for _, size in sizes), dict(sizes).get(_DOCUMENT, 0)
    if total > most or document > MAX_DOCUMENT_BYTES:
        raise ModelFileError(
            f"{what} unpacks to {total / 1e6:,.0f} MB. The limits are {MAX_BYTES / 1e9:.0f} GB, "
            f"{_MOST_INFLATION} times the file's size, and {MAX_DOCUMENT_BYTES / 1e6:.0f} MB of "
            "JSON. A GP with correction='variance' keeps no rows, and is small."
        )
