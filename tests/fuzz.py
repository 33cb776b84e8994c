"""Damage files at random, under a cap on memory. Each must give a result or a clear error.

python -m tests.fuzz READER ROUNDS [SEED]
"""

import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import psutil
from scipy import io, sparse

import phimap
from phimap.storage import container
from tests.mcrbm.test_legacy import SETTINGS

_ODD = [None, -1, 0, 10**30, 0.5, "", "rbf", [], {}, {"array": 0}, {"array": 99}, {"tuple": []}]


def damage_bytes(whole, path, rng):
    contents = bytearray(whole.read_bytes())
    for place in rng.integers(len(contents), size=rng.integers(1, 4)):
        contents[place] = rng.choice([0, 1, 255, rng.integers(256)])
    path.write_bytes(contents[: rng.integers(len(contents))] if rng.random() < 0.1 else contents)


def damage_tree(whole, path, rng):
    """Change one entry of a model's JSON, and give it a checksum that fits."""
    phimap.save(phimap.load(whole), path)
    tree, arrays, _ = container.read(path)
    node = tree
    while True:
        key = rng.choice(list(node)) if isinstance(node, dict) else rng.integers(len(node))
        if not (isinstance(node[key], dict | list) and node[key]) or (
            key != "kind" and rng.random() < 0.1
        ):
            node[key] = _ODD[rng.integers(len(_ODD))]
            return container.write(path, tree, arrays)
        node = node[key]


def originals(folder):
    """Give each reader's files, how to damage them, and how to read them."""
    shapes = dict(VF=(2, 3), FH=(3, 3), W=(2, 1), hb_cov=(3, 1), hb_mean=(1, 1), vb=(2, 1))
    weights = {name: np.ones(shape) for name, shape in shapes.items()}
    others = {"epoch": 9, "note": "text", "cell": np.array([1, "a"], object), "s": sparse.eye(2)}
    mats = [folder / "plain.mat", folder / "zipped.mat"]
    for path, zipped in zip(mats, [False, True], strict=True):
        io.savemat(path, weights | others, do_compression=zipped)
    (folder / "a.ini").write_text("\n".join(["[A]", *(f"{k} = {v}" for k, v in SETTINGS.items())]))
    models = sorted(Path(__file__).parent.glob("storage/version-1/*.phimap"))

    def read_mat(path):
        phimap.McRBM.from_mat(path, preprocessing={})

    return {
        "mat": (mats, damage_bytes, read_mat),
        "settings": ([folder / "a.ini"], damage_bytes, phimap.McRBM.from_config),
        "model": (models, damage_tree, phimap.load),
    }


def main(reader, rounds, seed="0"):
    warnings.simplefilter("ignore")
    rng, n_refused = np.random.default_rng(int(seed)), 0
    with tempfile.TemporaryDirectory() as folder:
        wholes, damage, read = originals(Path(folder))[reader]
        read(wholes[0])
        # Allocators reserve address space that they never use, so the cap is on growth.
        cap = psutil.Process().memory_info().vms + 2 * 10**9
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for _ in range(int(rounds)):
            whole = wholes[rng.integers(len(wholes))]
            damage(whole, path := Path(folder, "damaged" + whole.suffix), rng)
            try:
                read(path)
            except ValueError:
                n_refused += 1
    print(n_refused)


if __name__ == "__main__":
    main(*sys.argv[1:])
