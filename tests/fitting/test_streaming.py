import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import FAMILIES, TEXTBOOK, draw, hmm, mixture
from tests.oracles import close, same


@pytest.mark.slow
def test_uneven_batches_from_a_file_give_the_same_fit(tmp_path, caplog):
    start, x = mixture(FAMILIES["full"]), draw(FAMILIES["full"], 1000)
    x[900:, 0] = np.nan
    np.save(tmp_path / "x.npy", x)
    rows = np.load(tmp_path / "x.npy", mmap_mode="r")
    fit, whole = jb.em_stream(start, np.split(rows, [400, 400, 450, 823])), jb.em(start, x)
    assert fit.converged
    same(
        (fit.model, fit.log_likelihood, fit.bic),
        (whole.model, whole.log_likelihood, whole.bic),
        1e-3,
        1e-3,
    )
    with jax.log_compiles():
        jb.em_stream(start, np.split(rows, [7, 407, 500, 601, 777]))
    assert not [r for r in caplog.records if "Compiling" in r.message]


@pytest.mark.slow
def test_sequences_with_weights_and_a_resumed_fit(tmp_path):
    start, x = hmm(FAMILIES["poisson"]), draw(FAMILIES["poisson"], 150)
    parts = np.split(x, [20, 70, 80])
    batches = [jb.Batch(jb.sequences(parts[:3]), sample_weight=[2, 0, 1]), parts[3]]
    jb.save(tmp_path / "fit", jb.em_stream(start, batches, max_iter=3, **TEXTBOOK))
    fit = jb.em_stream(jb.load(tmp_path / "fit").model, batches, max_iter=3, **TEXTBOOK)
    whole = jb.em(start, jb.sequences(parts), sample_weight=[2, 0, 1, 1], max_iter=6, **TEXTBOOK)
    same(fit.model, whole.model)
    close(fit.trace, whole.trace[3:])


class OnePass:
    def __init__(self, batches):
        self.batches = iter(batches)

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (iter([[1, 2]]), "one pass exhausts"),
        (OnePass([[1, 2], [3]]), "exhausted"),
        ([], "no row"),
        ([[1, 2], [3, -1]], r"batch 1: x\[1\] is -1"),
    ],
)
def test_bad_sources_are_named(batches, message):
    with pytest.raises(ValueError, match=message):
        jb.em_stream(mixture(FAMILIES["poisson"]), batches)
