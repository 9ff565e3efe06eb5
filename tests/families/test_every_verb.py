"""Each family for shaped data in each verb, with gaps. Three at a time share a `Product`."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import jbayes as jb
from tests import oracles
from tests.examples import KEY, SHAPED, TEXTBOOK, draw, hmm, mixture, rows
from tests.oracles import close

pytestmark = pytest.mark.slow
PRODUCTS = {
    ", ".join(names): jb.Product(**{name: SHAPED[name] for name in names})
    for names in itertools.batched(SHAPED, 3)
}
each_product = pytest.mark.parametrize("name", PRODUCTS)
N = 600


def unset(family):
    return family.with_values(dict.fromkeys(family.values()))


@pytest.mark.parametrize("name", SHAPED)
def test_the_kit(name):
    jb.testing.check_family(KEY, SHAPED[name])


@each_product
def test_the_gradients(name, x64):
    model = jax.tree.map(lambda leaf: leaf.astype(float), mixture(PRODUCTS[name]))
    assert jb.check_gradients(model, draw(PRODUCTS[name], 200, gaps=0.1)).ok


@each_product
def test_a_chain_from_its_search_to_its_forecast(name, tmp_path):
    truth = hmm(PRODUCTS[name])
    x = draw(truth.family, N, gaps=0.1)
    selection = jb.select(KEY, jb.HMM(unset(truth.family)), x, [1, 2])
    jb.save(tmp_path / "fit", selection.best)
    fit = jb.align(jb.load(tmp_path / "fit"), truth)
    value, posterior = oracles.posterior(fit.model, x)
    assert fit.converged and fit.num_parameters == len(jb.unconstrain(truth)[0])
    assert value > oracles.log_likelihood(truth, x)
    close(fit.log_likelihood, value)
    close(jb.posterior(fit.model, x), posterior, atol=1e-4)
    assert (posterior.argmax(1) == oracles.posterior(truth, x)[1].argmax(1)).mean() > 0.9

    scores, law = oracles.log_emissions(fit.model.family, x), fit.model
    best = oracles.best_score(law.initial, law.transition, scores)
    close(jb.hmm.viterbi(law, x)[1], best)
    first = jb.hmm.filter_step(law, jb.hmm.filter_init(law), rows(x, 0))[1]
    close(first, special.logsumexp(oracles.logs(law.initial) + scores[0]))

    for residuals in jb.hmm.randomized_residuals(KEY, law, x).values():
        assert abs(np.nanmean(residuals)) < 0.2 and abs(np.nanstd(residuals) - 1) < 0.15
    ahead = jb.hmm.forecast(law, x, 2)
    found = jax.device_get((ahead.sample(KEY, 4000), ahead.mean, ahead.quantile([0.2, 0.8])))
    for part in truth.family.parts:
        futures_agree(SHAPED[part], *(each[part] for each in found))


def futures_agree(family, futures, mean, quantiles):
    if family.circular:
        assert (abs(np.angle(np.exp(1j * (futures - mean)).mean(axis=0))) < 0.3).all()
        futures = mean + np.angle(np.exp(1j * (futures - mean)))
    else:
        assert (abs(futures.mean(axis=0) - mean) < 6 * stats.sem(futures)).all()
    for level, value in zip((0.2, 0.8), quantiles, strict=True):
        assert ((futures < value).mean(axis=0) < level + 0.03).all()
        assert ((futures <= value).mean(axis=0) > level - 0.03).all()


@each_product
def test_every_route_to_a_mixtures_maximum_and_its_errors(name):
    truth = mixture(PRODUCTS[name])
    x = draw(truth.family, N, gaps=0.1)
    fit = jb.em(truth, x)
    rounding = 4 * np.finfo(np.float32).eps * abs(fit.log_likelihood)
    assert fit.converged and np.nanmin(np.diff(fit.trace)) > -rounding
    close(fit.log_likelihood, oracles.log_likelihood(fit.model, x))
    close(jb.optimize(truth, x).log_likelihood, fit.log_likelihood)
    halves = [rows(x, slice(250)), rows(x, slice(250, None))]
    close(jb.em_stream(truth, halves, max_iter=1, **TEXTBOOK).trace, fit.trace[:2])

    errors, replicates = jb.standard_errors(fit, x), jb.bootstrap(KEY, fit, x, 64)
    assert replicates.converged.mean() > 0.9
    for error, values in zip(*map(jax.tree.leaves, (errors, replicates.model)), strict=True):
        spread = stats.iqr(values, axis=0, scale="normal")
        assert (abs(np.log(spread / error)) < 0.8).all()

    for part, filled in jax.device_get(jb.impute(truth, x)).items():
        assert (np.isnan(x[part]) | (filled == x[part])).all()
        if part != "multivariate student":  # whose cells also depend on each other
            means, probs = SHAPED[part].expectation(), oracles.posterior(truth, x)[1]
            sure = np.isnan(x[part]).reshape(N, -1).all(axis=1) & (probs.max(axis=1) > 1 - 1e-6)
            close(filled[sure], np.asarray(means)[probs[sure].argmax(axis=1)], 1e-3, 1e-3)
