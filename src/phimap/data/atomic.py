"""Files that are written whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import TypeAlias

File: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: File) -> Iterator[Path]:
    """Yield a draft beside `path`, with its suffix, that takes its place if no error is raised."""
    if Path(path).is_char_device() or Path(path).is_fifo():  # such as /dev/null: never replaced
        yield Path(path)
        return
    final = Path(path).resolve()  # a link goes on pointing at the new contents
    if final.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not final.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist. Make it first.")
    draft = final.with_name(f".draft-{token_hex(4)}-{final.name[-100:]}")
    try:
        if final.exists():  # A private file's new contents are never open to others.
            draft.touch(0o600)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, draft)
        draft.replace(final)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename
        if error.errno and (is_full or error.filename == str(draft)):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)
