"""A fitted model answers several threads at once as it answers one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import phimap
from tests.storage.models import MODELS, answers, assert_same

FOLDER = Path(__file__).parent / "version-2"


@pytest.mark.parametrize("name", [name for name in MODELS if (FOLDER / f"{name}.phimap").exists()])
def test_threads_get_the_answers_of_one(name):
    # One is fresh from its file, so that the threads also race to fill its caches.
    alone, shared = (phimap.load(FOLDER / f"{name}.phimap") for _ in range(2))
    queries = [MODELS[name][1][k % 3 :] for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: answers(shared, rows), queries))
    for rows, each in zip(queries, found, strict=True):
        assert_same(each, answers(alone, rows))
