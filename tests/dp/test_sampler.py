import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes.bayes.conjugate.pairing import pair_up
from jbayes.bayes.dp.rows import deal
from jbayes.priors import Beta, Dirichlet, Gamma, NormalInverseGamma

KEY = jax.random.key(0)
#: The rows of the doctests, whose compiled sampler these tests share.
X = [-5.1, -4.9, -5.0, -5.2, 5.0, 5.1, 4.8, 5.2]


@pytest.mark.slow
def test_the_galaxies_match_collapsed_gibbs():
    model = jb.DPMixture(NormalInverseGamma(20, 0.01, 2, 1), Gamma(shape=2, rate=4))
    x = jb.datasets.galaxies() / 1000
    posterior = jb.dp.sample_posterior(KEY, model, x, chains=32, draws=2500, keep_labels=False)
    assert posterior.status == jb.Status.CONVERGED
    law = jb.dp.num_clusters_pmf(posterior)
    np.testing.assert_allclose(law.posterior[5:10], [0.11, 0.20, 0.225, 0.19, 0.12], atol=0.03)
    c = np.random.default_rng(0).gamma(2, 1 / 4, (100_000, 1))
    tables = (c / (c + np.arange(82))).sum(axis=1)
    assert abs(law.prior @ np.arange(33) - tables.mean()) < 5 * tables.std() / np.sqrt(len(c))
    grid = np.linspace(-100, 140, 1201)
    assert np.trapezoid(jb.dp.density(posterior, grid, draws=100), grid) == pytest.approx(
        1, abs=1e-4
    )
    with pytest.raises(ValueError, match="keep_labels=True"):
        jb.dp.summary_partition(posterior)


@pytest.mark.slow
def test_from_one_cluster_it_finds_twenty_in_sorted_rows_far_from_the_origin():
    rng = np.random.default_rng(0)
    truth = np.sort(rng.integers(20, size=9001))
    x = 3000 + 10 * rng.standard_normal((20, 8))[truth] + rng.standard_normal((9001, 8))
    posterior = jb.dp.sample_posterior(KEY, jb.DPMixture(), x, chains=1, draws=7, warmup=5, thin=3)
    assert posterior.labels.shape == (1, 3, 9001)
    assert posterior.num_clusters.shape == (1, 7)
    assert np.mean(np.asarray(posterior.labels) == truth) > 0.999
    sizes = np.bincount(posterior.labels[0, -1], minlength=32)
    np.testing.assert_array_equal(posterior.clusters.sizes[0, -1], sizes)
    assert (abs(posterior.model.prior.mean - x.mean(axis=0)) < 5 * x.std(axis=0) / 2048**0.5).all()


@pytest.mark.slow
def test_slots_grow_when_eager_and_progress_changes_no_result(capsys):
    grown = jb.dp.sample_posterior(KEY, jb.DPMixture(), X, max_clusters=2, progress=True)
    jax.effects_barrier()
    assert "1500/1500" in capsys.readouterr().err
    assert grown.num_clusters.max() > 2
    np.testing.assert_array_equal(
        grown.labels, jb.dp.sample_posterior(KEY, jb.DPMixture(), X).labels
    )


@pytest.mark.slow
def test_under_a_transformation_each_posterior_has_its_own_status():
    def run(model, x):
        return jb.dp.sample_posterior(KEY, model, x, max_clusters=2, draws=20, warmup=20)

    models = jax.vmap(lambda c: jb.DPMixture(Beta(1, 1), c))(np.float32([100, 1e-9, 1e-9]))
    x = np.array([[0, 1, 1], [0, 1, 1], [0, 1, 2]])
    batch = jax.jit(jax.vmap(run), compiler_options={"xla_backend_optimization_level": 0})(
        models, x
    )
    np.testing.assert_array_equal(batch.saturated, [True, False, False])
    np.testing.assert_array_equal(batch.status == jb.Status.FAILED, [True, False, True])
    assert (batch.labels == np.array([-1, 0, -1])[:, None, None, None]).all()
    assert "out of cluster slots" in str(batch[0])
    with pytest.raises(ValueError, match="raise max_clusters"):
        jb.dp.similarity(batch[0])


@pytest.mark.slow
def test_the_default_prior_follows_the_units_and_is_shown():
    posterior = jb.dp.sample_posterior(KEY, jb.DPMixture(), 1e6 + 1e4 * np.array(X))
    within = np.exp(np.log(np.var(np.reshape(X, (2, 4)), axis=1, ddof=1)).mean())
    np.testing.assert_allclose(posterior.model.prior.scale, 5e8 * within, rtol=1e-3)
    np.testing.assert_array_equal(jb.dp.summary_partition(posterior), [0] * 4 + [1] * 4)
    assert "prior: NormalInverseGamma(mean=999875" in str(posterior)


def test_every_sample_of_dealt_rows_is_fair():
    x = np.arange(10_001.0)
    rows, real, places = jax.jit(deal, static_argnums=2)(KEY, x, 1024)
    np.testing.assert_array_equal(rows.ravel()[places], x)
    assert real.sum() == len(x)
    np.testing.assert_array_equal(rows[0, :1000] // 10, np.arange(1000))
    assert len(np.unique(rows[0] % 10)) == 10


@pytest.mark.parametrize(
    ("prior", "family", "x"),
    [
        (Beta(1, 2), jb.Binomial(trials=9), [[0, 1], [3, np.nan], [9, 7], [8, 8]]),
        (Dirichlet(0.5), jb.Multinomial(), [[0, 1, 5], [3, 0, 9], [9, 7, 0], [8, 8, 1]]),
    ],
)
def test_a_split_of_counts_gains_the_difference_of_evidences(prior, family, x):
    weights = np.float32([[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1]])

    @jax.jit
    def both_ways(x):
        def one(weights):
            marginal = pair.log_marginal(pair.summary_of(x, weights), whole)
            return marginal, jb.conjugate.log_evidence(
                prior, x, family=family, sample_weight=weights
            )

        pair = pair_up(prior, family, x)
        whole = pair.summary_of(x, weights[2])
        return jax.vmap(one)(weights)

    np.testing.assert_allclose(*np.array(both_ways(np.float32(x))) @ [1, 1, -1], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "x", "options", "message"),
    [
        (lambda: jb.DPMixture(discount=1), X, {}, "discount is 1"),
        (lambda: jb.DPMixture(concentration=-1), X, {}, "concentration is -1"),
        (lambda: jb.DPMixture(concentration=Beta(1, 1)), X, {}, "a number or a Gamma"),
        (lambda: jb.DPMixture(family=jb.TiedNormal()), X, {}, "no conjugate prior"),
        (jb.DPMixture, [np.inf, *X[1:]], {}, r"x\[0\] is inf"),
        (jb.DPMixture, [], {}, "at least one row"),
        (jb.DPMixture, X, {"draws": 0}, "draws is 0"),
        (jb.Normal, X, {}, "pass a jb.DPMixture"),
    ],
)
@pytest.mark.slow
def test_bad_input_is_named(model, x, options, message):
    with pytest.raises(ValueError, match=message):
        jb.dp.sample_posterior(KEY, model(), x, **options)
