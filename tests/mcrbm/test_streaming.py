import numpy as np
import pytest
from sklearn.base import clone

from phimap import McRBM, load, save
from phimap.mcrbm.estimator import training
from phimap.mcrbm.training.batches import Batches, sample_of


def test_batches_from_disk_hold_every_row_once_from_all_over_the_file(rng, mapped, small_chunks):
    X = mapped(np.arange(9001.0)[:, None])
    dealt = list(Batches.on_disk(X, X[:1], np.float32).deal(rng, 71))
    assert {len(batch) for batch in dealt} == {126, 127}
    np.testing.assert_array_equal(np.sort(np.concatenate(dealt), axis=0), X)
    assert min(np.ptp(batch) for batch in dealt) > 7000


def test_a_cycle_in_the_rows_does_not_bias_the_sample(mapped, small_chunks):
    X = mapped(np.tile([[0.0], [1.0], [2.0], [3.0]], (2048, 1)))
    np.testing.assert_allclose(np.bincount(sample_of(X)[:, 0].astype(int)), 512, atol=5)


@pytest.mark.slow
def test_training_from_a_file_is_as_good_as_in_memory(rng, mapped, small_chunks):
    # Sorted by kind, as recordings of several animals are.
    X = np.vstack([rng.normal(size=(5000, 3)) * scale for scale in (1, 4)])
    rbm = McRBM(max_iter=8, random_state=0)
    streamed, whole = clone(rbm).fit(mapped(X)), rbm.fit(X)
    assert streamed.score(X) == pytest.approx(whole.score(X), abs=0.05)
    np.testing.assert_allclose(streamed.transform(mapped(X)), streamed.transform(X))


def test_infinity_anywhere_in_a_file_is_refused(rng, mapped, small_chunks):
    X = rng.normal(size=(9000, 2))
    X[8999, 1] = np.inf
    with pytest.raises(ValueError, match=r"rows 8,192 to 8,999.*infinity"):
        McRBM().fit(mapped(X))


def test_a_resumed_checkpoint_ends_as_an_unbroken_run(rng, tmp_path):
    X, rbm = rng.laplace(size=(300, 3)), McRBM(max_iter=6, random_state=0)
    with training(clone(rbm), X) as run:
        for _ in run.epochs():
            if run.n_done == 2:
                save(run.commit(), tmp_path / "checkpoint")
    with training(load(tmp_path / "checkpoint"), X, resume=True) as run:
        assert len(list(run.epochs())) == 4
        resumed = run.commit()
    np.testing.assert_array_equal(resumed.parameters_.C, rbm.fit(X).parameters_.C)
    np.testing.assert_array_equal(resumed.history_["free_energy"], rbm.history_["free_energy"])
