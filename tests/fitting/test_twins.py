"""Components that start alike."""

import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import KEY, mixture, noise
from tests.oracles import close

SYMBOLS = np.tile(np.r_[np.tile([0, 1], 15), np.tile([2, 3], 15)], 4)
FLAT = jb.HMM(
    jb.Categorical(np.full((2, 4), 0.25)), initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.1, 0.9]]
)
THREE = np.repeat([100, 108, 116], 50) + noise(150)


def test_fit_breaks_the_tie_that_em_reports():
    stuck = jb.em(FLAT, SYMBOLS)
    close(stuck.log_likelihood, 240 * np.log(0.25))
    assert stuck.status == jb.Status.DEGENERATE
    fit = jb.fit(KEY, FLAT, SYMBOLS)
    assert fit.converged and fit.log_likelihood > -197.91


@pytest.mark.slow
def test_a_traced_model_has_its_tie_broken_too():
    assert jax.jit(jb.fit)(KEY, FLAT, SYMBOLS).log_likelihood > -197.91


@pytest.mark.parametrize("means", [[0, 0, 0], [100, 112, 112], [112, 100, 112.0001]])
@pytest.mark.slow
def test_some_or_all_of_a_mixtures_components(means):
    start = jb.Mixture(jb.Normal(means, np.ones(3)), weights=[0.2, 0.3, 0.5])
    assert jb.em(start, THREE).status == jb.Status.DEGENERATE or means[2] % 1
    fit = jb.fit(KEY, start, THREE)
    close(np.sort(fit.model.components.mean), THREE.reshape(3, 50).mean(axis=1))


@pytest.mark.slow
def test_fixed_values_and_zeros_outlast_it():
    x = np.append(noise(75), 30 * noise(75))
    model = jb.Mixture(jb.Normal(mean=[0, 0]))
    fit = jb.fit(KEY, model, x, fixed={"components.mean": True})
    assert fit.converged and not fit.model.components.mean.any()
    assert np.ptp(np.log(fit.model.components.variance)) > 5
    start = FLAT.with_family(jb.Categorical([[0.25, 0.25, 0.25, 0.25, 0]] * 2))
    fit = jb.fit(KEY, start, SYMBOLS, prior={"emissions": jb.priors.Dirichlet(1.0)}, restarts=1)
    assert fit.log_likelihood > -197.91 and not fit.model.emissions.probs[:, 4].any()


@pytest.mark.slow
def test_components_may_be_alike_for_a_reason():
    cycle = jb.HMM(jb.Bernoulli([0, 0, 1]), initial=[1, 0, 0], transition=np.eye(3)[[1, 2, 0]])
    assert jb.em(cycle, np.tile([0, 0, 1], 10)).converged
    coins, x = mixture(jb.Bernoulli([0.5, 0.5])), [0, 1, 0, 1]
    assert jb.em(coins, x, labels=[0, 0, 1, 1]).converged
    assert jb.em(coins, x, fixed={"components": True}).converged
