"""Default float32 fits of real data, against the values that R packages and books report."""

import numpy as np
import pytest

import jbayes as jb
from tests import oracles
from tests.examples import KEY
from tests.oracles import close

QUAKES = jb.datasets.earthquakes()


def reaches(model, x, value, restarts=50, **options):
    fit = jb.fit(KEY, model, x, restarts=restarts, **options)
    assert fit.status == jb.Status.CONVERGED
    assert fit.log_likelihood >= value - 0.01
    close(fit.log_likelihood, oracles.log_likelihood(fit.model, x), rtol=1e-6, atol=0.01)
    return fit


def all_reach(model, x, values):
    """For 2, 3 and more components, which share one program."""
    selection = jb.select(KEY, model, x, range(2, 2 + len(values)), restarts=50)
    for fit, value in zip(selection.fits, values, strict=True):
        assert fit.converged and fit.log_likelihood >= value - 0.01
        close(fit.log_likelihood, oracles.log_likelihood(fit.model, x), 1e-6, 0.01)
    return selection


@pytest.mark.slow
def test_earthquake_mixtures():
    all_reach(jb.Mixture(jb.Poisson()), QUAKES, [-360.3690, -356.8489, -356.7337])


@pytest.mark.parametrize(
    ("stationary", "values", "best"),
    [
        (False, [-341.8787, -328.5275, -326.6749], 2),
        (True, [-342.3183, -329.4603, -327.8316], 3),
    ],
)
@pytest.mark.slow
def test_earthquake_chains(stationary, values, best):
    selection = all_reach(jb.HMM(jb.Poisson(), stationary=stationary), QUAKES, values)
    assert selection.best.model.num_states == best
    assert "<- best" in repr(selection).splitlines()[best - 1]
    if not stationary:
        close(np.sort(selection[3].model.emissions.rate), [13.134, 19.713, 29.710], atol=0.005)


@pytest.mark.slow
def test_death_notices(reference):
    deaths, days = reference("death_notices").T
    fit = jb.fit(KEY, jb.Mixture(jb.Poisson(), 2), deaths, sample_weight=days)
    assert fit.converged and fit.log_likelihood >= -1989.946 - 0.01
    repeated = np.repeat(deaths, days.astype(int))
    close(fit.log_likelihood, oracles.log_likelihood(fit.model, repeated), 1e-6, 0.01)
    close(fit.bic, 3 * np.log(len(repeated)) - 2 * fit.log_likelihood)


@pytest.mark.slow
def test_fetal_lamb(reference):
    fit = reaches(jb.HMM(jb.Poisson(), 2, stationary=True), reference("fetal_lamb"), -177.5188)
    close(np.sort(fit.model.emissions.rate), [0.256365, 3.114754], rtol=2e-3)


@pytest.mark.slow
def test_response_times(reference):
    series, rt, correct, _ = reference("speed").T
    reaches(jb.HMM(jb.Normal(), 2), rt, -88.73)
    family = jb.Product(
        rt=jb.Normal([5.52, 6.39], np.square([0.202, 0.24])), correct=jb.Bernoulli([0.528, 0.902])
    )
    model = jb.HMM(family, initial=[0, 1], transition=[[0.899, 0.101], [0.084, 0.916]])
    x = jb.sequences({"rt": rt, "correct": correct}, np.bincount(series.astype(int)))
    close(jb.log_likelihood(model, x), -296.115107, rtol=0, atol=0.001)


@pytest.mark.slow
def test_old_faithful():
    x = jb.datasets.faithful()
    assert reaches(jb.Mixture(jb.MultivariateNormal(), 2), x, -1130.264).bic <= 2322.192 + 0.02
    reaches(jb.Mixture(jb.TiedNormal(), 3), x, -1126.326)


@pytest.mark.parametrize(
    ("family", "bic"),
    [
        (jb.SphericalNormal, 1012.2352),
        (jb.Normal, 857.5515),
        (jb.TiedNormal, 688.0972),
        (jb.MultivariateNormal, 574.0178),
    ],
)
@pytest.mark.slow
def test_iris(reference, family, bic):
    assert reaches(jb.Mixture(family(), 2), reference("iris")[:, :4], -np.inf).bic <= bic + 0.02


@pytest.mark.slow
def test_acidity(reference):
    reaches(jb.Mixture(jb.TiedNormal(), 2), reference("acidity")[:, None], -185.9493)


@pytest.mark.parametrize(
    ("name", "family", "values"),
    [
        ("carcinoma", jb.Bernoulli, [-317.2568, -293.705, -289.2858]),
        ("values", jb.Categorical, [-504.4677, -503.3011]),
        ("gss82", jb.Categorical, [-2783.268, -2754.545, -2746.621]),
    ],
)
@pytest.mark.slow
def test_latent_classes(reference, name, family, values):
    all_reach(jb.Mixture(family()), reference(name), values)


@pytest.mark.slow
def test_the_election_without_its_incomplete_rows(reference):
    x = reference("election")
    reaches(jb.Mixture(jb.Categorical(), 3), x[~np.isnan(x).any(axis=1)], -16714.66)


@pytest.mark.slow
def test_the_election_with_missing_cells(reference):
    fit = reaches(jb.Mixture(jb.Categorical(), 3), reference("election"), -21311.536)
    assert fit.num_parameters == 110


@pytest.mark.slow
def test_elk_steps_and_turns(reference):
    series, step, angle = reference("elk").T[:3]
    x = jb.sequences({"step": step, "angle": angle}, np.bincount(series.astype(int)))
    family = jb.Product(step=jb.ZeroInflated(jb.Gamma()), angle=jb.VonMises())
    fit = jb.fit(KEY, jb.HMM(family, 2), x)
    assert fit.converged and fit.num_parameters == 13
    close(fit.log_likelihood, -1892.97445, 0, 0.01)
    close(sum(oracles.log_likelihood(fit.model, one) for one in x.split(x.x)), -1892.97445, 0, 0.01)
    close(np.sort(fit.model.emissions["step"].family.mean), [0.37378, 3.2475], 1e-3)


@pytest.mark.slow
def test_biochemists_articles(reference):
    x = reference("biochemists")[:, 0]
    assert reaches(jb.Mixture(jb.ZeroInflated(jb.Poisson()), 1), x, -1679.39108).num_parameters == 2
    fit = reaches(jb.Mixture(jb.NegativeBinomial(), 1), x, -1609.93674)
    close(fit.model.components.size, 1.70620, 1e-3)


@pytest.mark.slow
def test_crabs_with_one_df(reference):
    model, x = jb.Mixture(jb.MultivariateStudentT(), 2), reference("crabs_blue")[:, :5]
    assert reaches(model, x, -521.92412, tied={"components.df": True}).num_parameters == 42


@pytest.mark.slow
def test_daily_returns(reference):
    model = jb.HMM(jb.StudentT(), 2, stationary=True)
    assert reaches(model, reference("sp500"), -3440.36991, restarts=10).num_parameters == 8


@pytest.mark.slow
def test_interest_rates_with_one_variance(reference):
    model, x = jb.HMM(jb.Normal(), 2, stationary=True), reference("fedfunds")[:, 1]
    assert reaches(model, x, -508.63592, tied={"emissions.variance": True}).num_parameters == 5


@pytest.mark.slow
def test_old_faithful_by_gammas_and_by_submixtures():
    x = jb.datasets.faithful()
    assert reaches(jb.Mixture(jb.Gamma(), 2), x[:, 0], -276.83357).num_parameters == 5
    reaches(jb.HMM(jb.Submixture(jb.MultivariateNormal(), 2), 2), x, -1070.7038)
