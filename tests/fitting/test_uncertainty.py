import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import KEY, QUAKES, hmm, mixture, noise
from tests.oracles import close, same

COUNTS = jb.datasets.earthquakes()


@pytest.mark.slow
def test_earthquake_intervals_despite_a_singular_hessian():
    fit = jb.em(QUAKES, COUNTS)
    errors, rate = jax.device_get((jb.standard_errors(fit, COUNTS), fit.model.emissions.rate))
    ends = rate * np.exp(np.outer([-1.96, 1.96], errors.emissions.rate / rate))
    close(ends, [[11.90, 18.08, 26.59], [14.49, 21.49, 33.19]], rtol=0, atol=0.02)
    assert np.isnan(errors.initial).all()
    assert np.argwhere(np.isnan(errors.transition)).tolist() == [[2, 0]]


@pytest.mark.slow
def test_errors_with_labels_weights_and_a_fixed_entry_have_their_closed_forms():
    x, z, weights = noise(100), np.arange(100) % 2, np.full(100, 2)
    given = {"labels": z, "sample_weight": weights}
    fixed = {"components.variance": np.array([True, False])}
    fit = jb.em(mixture(jb.Normal([0, 0], [1, 1])), x, fixed=fixed, **given)
    errors, variance = jb.standard_errors(fit, x, **given), x[1::2].var()
    close(errors.components.mean, np.sqrt([1 / 100, variance / 100]), 1e-3)
    close(errors.components.variance, [0, variance * (2 / 100) ** 0.5], 1e-3)
    close(errors.weights, (0.25 / 200) ** 0.5, 1e-3)
    with pytest.raises(ValueError, match="same x and sample_weight"):
        jb.standard_errors(fit, x, labels=z)


@pytest.mark.slow
def test_intervals_cover():
    truth = hmm(jb.Normal([0.0, 2.5], [1.0, 0.5]))

    def experiment(key):
        x = jb.sample(key, truth, 2000)[1]
        fit = jb.em(truth, x, fixed={"initial": True}, complete=True)
        return fit.model, jb.standard_errors(fit, x)

    models, errors = jax.jit(jax.vmap(experiment))(jax.random.split(KEY, 800))
    for path in ("emissions.mean", "emissions.variance", "transition"):
        apart = np.abs(models.values()[path] - truth.values()[path][None])
        covered = np.mean(apart < 1.96 * errors.values()[path], axis=0)
        assert np.all((covered > 0.91) & (covered < 0.99))


@pytest.mark.slow
def test_the_bootstrap_reopens_zeros_and_keeps_labels():
    fit = jb.em(QUAKES, COUNTS)
    fits = jax.device_get(jb.bootstrap(KEY, fit, COUNTS, 200))
    assert fits.status.shape == (200,) and np.mean(fits.converged) > 0.9
    close(np.median(fits.model.emissions.rate, axis=0), fit.model.emissions.rate, atol=1)
    assert (
        fit.model.transition[2, 0] < 1e-6 and np.mean(fits.model.transition[:, 2, 0] > 0.01) > 0.03
    )


@pytest.mark.slow
def test_the_bootstrap_keeps_lengths_gaps_and_weights():
    parts = [np.where(np.arange(n) % 2, np.nan, 4.0) for n in (30, 50)]
    x, weights = jb.sequences(parts), [3, 1]
    one = jb.HMM(jb.Poisson([1.0]), initial=[1], transition=[[1]])
    fits = jb.bootstrap(KEY, jb.em(one, x, sample_weight=weights), x, 1000, sample_weight=weights)
    close(fits.num_rows, 140)
    close(np.var(fits.model.emissions.rate), 4 / 70, rtol=5 * (2 / 1000) ** 0.5)


@pytest.mark.slow
def test_a_spike_never_wins_the_choice():
    x = np.append(noise(100), [0.7] * 4)
    selection = jb.select(KEY, jb.Mixture(jb.Normal()), x, [1, 2], restarts=30)
    spike = jb.em(jb.Mixture(jb.Normal([0, 0.7], [1, 1e-8]), weights=[0.96, 0.04]), x)
    assert spike.status == jb.Status.DEGENERATE and spike.bic < selection[1].bic
    assert selection.best is selection[1] is jb.Selection((selection[1], spike)).best


@pytest.mark.slow
def test_a_replicate_that_draws_no_row_from_a_component_says_so():
    model, x = jb.Mixture(jb.Poisson([2, 3]), weights=[0.9, 0.1]), np.arange(10) % 5
    fit = jb.em(model, x, fixed={"weights": True, "components": True})
    lost = np.mean(jb.bootstrap(KEY, fit, x, 1000).status == jb.Status.DEGENERATE)
    close(lost, 0.9**10, atol=2.5 / 1000**0.5)


@pytest.mark.parametrize("apart", [1e-2, 3e-3])
@pytest.mark.slow
def test_the_means_of_nearly_collinear_columns_have_errors(apart):
    a, b = noise((2, 5000))
    x = np.column_stack([a, a + apart * b])
    fit = jb.em(jb.Mixture(jb.MultivariateNormal([[0, 0]], [np.eye(2)]), weights=[1]), x)
    close(jb.standard_errors(fit, x).components.mean[0], x.std(axis=0) / 5000**0.5, rtol=0.01)


def test_shares_are_refused_wherever_the_number_of_rows_matters():
    heights, edges = np.histogram(COUNTS, np.arange(43) - 0.5)
    x, shares = edges[:-1] + 0.5, heights / heights.sum()
    fit = jb.em(mixture(jb.Poisson([10, 30])), x, sample_weight=shares)
    assert np.isnan(fit.bic)
    close(107 * fit.log_likelihood, -360.369)
    for verb in (
        lambda **given: jb.select(KEY, jb.Mixture(jb.Poisson()), x, [1, 2], **given),
        lambda **given: jb.standard_errors(fit, x, **given),
        lambda **given: jb.bootstrap(KEY, fit, x, 10, **given),
    ):
        for weights in (shares, 5 * shares):
            with pytest.raises(ValueError, match="weights count rows"):
                verb(sample_weight=weights)


@pytest.mark.slow
def test_a_batch_of_selections():
    sets = np.stack([noise(100), noise(100) + 9 * (np.arange(100) % 2)])
    batch = jax.vmap(lambda x: jb.select(KEY, jb.Mixture(jb.Normal()), x, [1, 2]))(sets)
    assert batch.best_size.tolist() == [1, 2] and "best_size=[1 2]" in repr(batch)
    assert batch.table["parameters"] == [[2, 2], [5, 5]]
    with pytest.raises(ValueError, match=r"read \.best_size"):
        _ = batch.best


@pytest.mark.slow
def test_a_relabelled_fit_keeps_its_options_with_their_components():
    options = {
        "fixed": {"emissions.rate": np.array([True, False, False])},
        "prior": {
            "transition": jb.priors.Dirichlet(1 + np.arange(9).reshape(3, 3)),
            "emissions": jb.priors.Gamma([2, 3, 4], 0.1),
        },
    }
    fit, rank = jb.em(QUAKES, COUNTS, **options), np.array([2, 0, 1])
    moved = jb.sort(fit, rank)
    assert moved.fixed["emissions.rate"].tolist() == [False, False, True]
    again = jb.em(moved.model, COUNTS, fixed=moved.fixed, prior=moved.prior)
    close(again.objective, fit.objective)
    same(jb.align(moved, fit), fit)
