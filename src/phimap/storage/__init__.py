"""Model files: `save` and `load`."""

from typing import Any

from phimap.data.atomic import File
from phimap.storage import container, schema, tree
from phimap.storage.migrations import migrate
from phimap.storage.schemas import as_record, schema_of


def save(model: Any, path: File) -> None:
    """Write a model to a file of arrays and JSON, which every later version of phimap opens.

    An earlier file at that path stays whole until the new one is complete.

    Parameters
    ----------
    model : estimator, McRBMParameters or Pipeline
        Any of phimap's, fitted or not. A GP with ``correction="full"`` holds its training rows.
    path : path
        By custom it ends in ``.phimap``.

    Raises
    ------
    TypeError
        If the model holds something that is not phimap's, such as a step from another library.
    """
    if as_record(model) is None:
        raise TypeError(
            f"save takes a phimap estimator or a Pipeline of them, then a path, and was given a "
            f"{type(model).__name__}."
        )
    container.write(path, *tree.encode(model, as_record))


def load(path: File) -> Any:
    """Open a file that `save` or the command line wrote. Nothing in it is run as code.

    Parameters
    ----------
    path : path

    Returns
    -------
    estimator
        As it was saved. One that was fitted on a GPU moves to the CPU if there is none here.

    Raises
    ------
    ValueError
        If the file is cut off, damaged, not a model, or from a newer version.
    """
    root, arrays, version = container.read(path)
    try:
        return schema.build(migrate(tree.decode(root, arrays), version), schema_of, {})
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise container.damaged(path, error) from error
