import jax
import numpy as np
import pytest
from scipy import special, stats

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, QUAKES, draw, hmm, rows
from tests.oracles import close

COUNTS = jb.datasets.earthquakes()


@pytest.mark.slow
def test_the_live_filter_equals_the_batch_after_a_million_rows():
    model = hmm(jb.Normal([0.0, 1.0], [1.0, 0.5]))
    x = draw(model.family, 10**6)
    belief, scores = jax.lax.scan(
        lambda belief, row: jb.hmm.filter_step(model, belief, row), jb.hmm.filter_init(model), x
    )
    close(belief.probs, oracles.posterior(model, x[-200:])[1][-1])
    close(belief.probs, np.asarray(jb.hmm.filter(model, x))[-1])
    close(np.sum(np.asarray(scores), dtype=float), jb.log_likelihood(model, x), rtol=1e-6)


def test_live_rows_by_name_with_gaps_compile_once(caplog):
    model = hmm(FAMILIES["product"])
    x = draw(model.family, 20, gaps=0.3)
    belief, total = jb.hmm.filter_step(model, jb.hmm.filter_init(model), rows(x, 0))
    with jax.log_compiles():
        for t in range(1, 20):
            belief, score = jb.hmm.filter_step(model, belief, rows(x, t))
            total = float(total) + float(score)
    assert not caplog.records
    close(total, oracles.log_likelihood(model, x))


@pytest.mark.slow
def test_the_earthquake_forecast():
    model = jb.em(QUAKES, COUNTS).model
    ahead = jb.hmm.forecast(model, COUNTS, 5)
    close(ahead.mean, [13.854, 14.449, 14.971, 15.431, 15.837], rtol=0, atol=0.02)
    cdf = np.asarray(ahead.probs) @ stats.poisson.cdf(np.arange(80), model.emissions.rate[:, None])
    assert ahead.quantile([0.05, 0.9]).tolist() == [(cdf < q).sum(1).tolist() for q in (0.05, 0.9)]
    futures = np.asarray(ahead.sample(KEY, 4000))
    close(futures.mean(axis=0), ahead.mean, atol=5 * futures.std() / 4000**0.5)


@pytest.mark.slow
def test_forecasts_of_many_sequences_with_negative_quantiles():
    model, parts = hmm(jb.Normal([-3.0, 1.0], [1.0, 4.0])), [[-3.0, -2.0], [], [2.0]]
    ahead = jb.hmm.forecast(model, jb.sequences(parts), 2)
    last = oracles.posterior(model, np.array(parts[0]))[1][-1]
    close(ahead.probs[:2, 0], [last @ np.asarray(model.transition), model.initial])
    below = stats.norm.cdf(np.asarray(ahead.quantile(0.3))[..., None], [-3, 1], [1, 2])
    close((below * np.asarray(ahead.probs)).sum(-1), 0.3)


@pytest.mark.slow
def test_residuals_of_a_true_model_are_standard_normal():
    model = hmm(jb.Normal([0.0, 3.0], [1.0, 0.5]))
    residuals = np.asarray(jb.hmm.residuals(model, jb.sample(KEY, model, 20_000)[1]))
    assert stats.kstest(residuals, "norm").pvalue > 1e-6
    assert abs(np.corrcoef(residuals[1:], residuals[:-1])[0, 1]) < 5 / 20_000**0.5


def test_residuals_of_counts_take_the_mid_point():
    chain = QUAKES.initial, QUAKES.transition, oracles.log_emissions(QUAKES.family, COUNTS)
    filtered = special.softmax(oracles.forward_backward(*chain)[0], axis=1)
    probs = np.vstack([QUAKES.initial, filtered[:-1] @ np.asarray(QUAKES.transition)])
    law = stats.poisson(np.asarray(QUAKES.emissions.rate))
    middle = (probs * (law.cdf(COUNTS[:, None]) + law.cdf(COUNTS[:, None] - 1))).sum(axis=1) / 2
    close(jb.hmm.residuals(QUAKES, COUNTS), stats.norm.ppf(middle), atol=1e-4)


@pytest.mark.slow
def test_randomized_residuals_of_a_true_model_are_standard_normal():
    family = jb.Product(hit=jb.Bernoulli([0.1, 0.8]), count=jb.Poisson([0.3, 2.0]))
    model = jb.HMM(family, initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]])
    x = jb.sample(jax.random.key(0), model, 5000)[1]
    for column in jb.hmm.randomized_residuals(jax.random.key(1), model, x).values():
        assert stats.kstest(column, "norm").pvalue > 1e-4
    assert jb.hmm.residuals(model, x)["hit"].std() < 0.8
