"""Another laboratory's stored activations, beside those that phimap computes from its weights.

python -m benchmarks.mcrbm_legacy --data DIR
"""

import argparse
from pathlib import Path

import numpy as np

from phimap import LatentStates, McRBM


def main(argv: list[str] | None = None) -> None:
    """Print the largest difference, and the states by each kind of inference."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args(argv).data / "sleep" / "trained"
    rbm = McRBM.from_mat(next(folder.glob("*.mat")), preprocessing={})
    X = np.load(folder / "visData.npz")["data"]
    stored, found = (
        np.load(folder / "latentStates.npz")["probabilities"],
        rbm.legacy_probabilities(X),
    )
    older, trained = (LatentStates().fit(codes).n_states_ for codes in (found, rbm.transform(X)))
    print(
        f"largest difference {np.abs(found - stored).max():.1e}; {older} states by the older "
        f"inference, {trained} by the trained model"
    )


if __name__ == "__main__":
    main()
