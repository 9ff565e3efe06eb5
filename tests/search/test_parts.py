"""The samples and the plans that a search is made of."""

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes.fast.devices import CPU
from jbayes.numerics.swaps import bundle_swaps
from jbayes.scoring import receive
from jbayes.search.samples import Guide, draw_sample
from tests.examples import FAMILIES, KEY, draw, hmm, mixture


@pytest.mark.slow
@pytest.mark.parametrize("kind", [mixture, hmm])
def test_a_sample_has_the_worst_rows_and_estimates_the_log_likelihood(kind):
    model, x = kind(FAMILIES["poisson"]), draw(FAMILIES["poisson"], 40_000)
    x[[5, 20_000]] = 300, 200
    data = jb.sequences(x, lengths=[10, 25_000, 14_990]) if kind is hmm else x
    model, intake = receive(model, data)
    all_rows = jax.device_put(intake.data)

    def estimate(key):
        guide = Guide(model, jax.numpy.full(2, 2e4), True)
        sample = draw_sample(key, all_rows.cleaned(model.dtype), 8192, guide, CPU)
        return sample.x, model.total(sample, CPU)

    rows, estimates = jax.jit(lambda keys: jax.lax.map(estimate, keys))(jax.random.split(KEY, 20))
    for worst in [300] if kind is hmm else [300, 200]:  # Stretches are far fewer than rows.
        assert (rows == worst).any(axis=1).all()
    np.testing.assert_allclose(estimates.mean(), jb.log_likelihood(model, data), rtol=0.01)


def test_swaps_share_no_component_and_each_pays():
    rng, size = np.random.default_rng(0), 12
    gains, losses = rng.exponential(size=(2, 50, size))
    heirs = (np.arange(size) + rng.integers(1, size, (50, size))) % size
    plans = np.asarray(jax.jit(jax.vmap(bundle_swaps))(gains, losses, heirs))
    assert (plans >= 0).sum() > 100
    for plan, gain, loss, heir in zip(plans, gains, losses, heirs, strict=True):
        (removed,) = np.nonzero(plan >= 0)
        assert len({*removed, *heir[removed], *plan[removed]}) == 3 * len(removed)
        assert (gain[plan[removed]] > loss[removed]).all() and loss.argmin() in removed
