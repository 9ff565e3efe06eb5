"""Missing cells, labels, fixed entries and priors, by EM and by gradients."""

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, QUAKES, draw, hmm, mixture
from tests.oracles import close, same


def slope(fit, x):
    """The largest derivative of the float64 oracle, by differences, in the free coordinates."""
    with jax.enable_x64():
        wide = jax.tree.map(lambda leaf: np.asarray(leaf, float), fit.model)
        theta, build = jb.unconstrain(wide, jax.device_get(fit.fixed))
        steps = 1e-5 * np.vstack([np.eye(len(theta)), -np.eye(len(theta))])
        models = jax.device_get(jax.jit(jax.vmap(build))(steps))
    each = (jax.tree.map(lambda leaf, i=i: leaf[i], models) for i in range(len(steps)))
    up, down = np.split(np.array([oracles.log_likelihood(model, x) for model in each]), 2)
    return np.abs(up - down).max() / 2e-5


@pytest.mark.parametrize(("name", "kind"), [("full", mixture), ("tied", hmm)])
@pytest.mark.slow
def test_the_fixed_point_with_missing_cells_has_no_gradient(name, kind):
    x = draw(FAMILIES[name], 150, gaps=0.25)
    fit = jb.em(kind(FAMILIES[name]), x, tol=1e-6)
    assert fit.converged and slope(fit, x) < 0.01


def test_imputation():
    family, x = FAMILIES["full"], np.array([[np.nan, 0.5], [1.0, 2.0], [np.nan, np.nan]])
    mean, covariance = map(np.asarray, (family.mean, family.covariance))
    each = mean[:, 0] + covariance[:, 0, 1] / covariance[:, 1, 1] * (0.5 - mean[:, 1])
    shares = oracles.posterior(mixture(family), x)[1]
    close(jb.impute(mixture(family), x), [[shares[0] @ each, 0.5], [1, 2], shares[2] @ mean])
    codes = jb.impute(hmm(jb.Categorical(np.eye(3)[[0, 2]])), [2, np.nan, 2, 0])
    assert codes.tolist() == [2, 2, 2, 0]


@pytest.mark.slow
def test_known_labels_give_the_classes_own_moments():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=150)
    x = rng.normal(size=(150, 2)) + np.array([[4, 0], [0, 0], [2, 3]])[z]
    model = jb.Mixture(jb.MultivariateNormal(), 3)
    fit = jb.fit(KEY, model, x, labels=z)
    classes = [x[z == k] for k in range(3)]
    means, covariances = [c.mean(0) for c in classes], [np.cov(c.T, bias=True) for c in classes]
    same(fit.model, [np.array(means), np.array(covariances), np.bincount(z) / 150])
    few = jb.fit(KEY, model, x, labels=np.where(np.arange(150) < 12, z, -1))
    assert np.mean(jb.decision.decide(jb.posterior(few.model, x)) == z) > 0.9


def test_known_states_give_counted_moves():
    z = np.array([0, 0, 1, 1, 1, 0, 1])
    model, _ = jb.em_step(hmm(jb.Poisson([2, 9])), [1, 2, 8, 9, 7, 3, 12], labels=z)
    same(model, [[2, 9], [1, 0], np.array([[1, 2], [1, 2]]) / 3])


@pytest.mark.slow
def test_what_is_free_is_maximised_given_what_is_fixed():
    x = draw(FAMILIES["full"], 150)
    fixed = {"components.mean": np.array([[True, False], [False, False]]), "weights": True}
    start = mixture(FAMILIES["full"].replace(mean=FAMILIES["full"].mean + 0.5))
    for fit in (jb.em(start, x, fixed=fixed, tol=1e-6), jb.optimize(start, x, fixed=fixed)):
        assert fit.converged and fit.num_parameters == 9 and slope(fit, x) < 0.02
        assert fit.model.components.mean[0, 0] == 0.5
        assert np.array_equal(fit.model.weights, start.weights)


@pytest.mark.slow
def test_the_rest_of_a_row_of_probabilities():
    x, mask = jb.datasets.earthquakes(), np.eye(3, dtype=bool)
    fit = jb.em(QUAKES, x, fixed={"transition": mask}, tol=1e-6)
    assert np.array_equal(np.diag(fit.model.transition), np.diag(QUAKES.transition))
    close(np.sum(fit.model.transition, axis=1), 1)
    assert slope(fit, x) < 0.01 and fit.num_parameters == 8


@pytest.mark.slow
def test_sticky_transitions():
    x, start = draw(FAMILIES["poisson"], 100), hmm(FAMILIES["poisson"])
    concentration = 1 + 50 * np.eye(2)
    prior = {"transition": jb.priors.Dirichlet(concentration), "emissions": jb.priors.Gamma(3, 1)}
    fit = jax.device_get(jb.em(start, x, prior=prior, tol=1e-6))
    model = fit.model
    chain = model.initial, model.transition, oracles.log_emissions(model.family, x)
    counts = oracles.expected_moves(*chain).sum(axis=0) + concentration - 1
    close(model.transition, counts / counts.sum(axis=1, keepdims=True), atol=1e-4)
    penalty = stats.gamma.logpdf(model.emissions.rate, 3).sum()
    penalty += stats.beta.logpdf(np.diag(model.transition), 51, 1).sum()
    close(fit.objective, fit.log_likelihood + penalty)
    close(jb.optimize(start, x, prior=prior).objective, fit.objective, atol=0.01)


@pytest.mark.parametrize(
    ("name", "prior"),
    [
        ("diagonal", jb.priors.NormalInverseGamma(1, 2, 3, 4)),
        ("spherical", jb.priors.NormalInverseGamma(1, 2, 3, 4)),
        ("full", jb.priors.NormalInverseWishart([1, 0], 2, 5, 3 * np.eye(2))),
        ("tied", jb.priors.NormalInverseWishart([1, 0], 2, 5, 3 * np.eye(2))),
        ("binomial", jb.priors.Beta(4, 2)),
        ("categorical", jb.priors.Dirichlet([2, 1.5, 1.2])),
    ],
)
@pytest.mark.slow
def test_em_and_gradients_find_the_same_map_estimate(name, prior):
    x, start = draw(FAMILIES[name], 60, gaps=0.1), mixture(FAMILIES[name])
    by_em, by_gradients = (
        fit(start, x, prior={"components": prior}) for fit in (jb.em, jb.optimize)
    )
    close(by_em.objective, by_gradients.objective, atol=2e-3)
    assert by_em.converged and by_em.objective > by_em.trace[0] + 0.1


@pytest.mark.slow
def test_a_stationary_start_by_any_optimiser():
    x = jb.datasets.earthquakes()
    start = jb.HMM(QUAKES.emissions, transition=QUAKES.transition, stationary=True)
    fit = jb.optimize(start, x, optimizer=optax.adam(0.1))
    close(fit.log_likelihood, -329.4603, atol=0.05)
    close(fit.model.initial @ fit.model.transition, fit.model.initial)


@pytest.mark.slow
def test_progress_changes_no_result(capsys):
    x, start = jb.datasets.earthquakes(), mixture(jb.Poisson([10, 30]))
    same(jb.em(start, x, progress=True), jb.em(start, x), rtol=0, atol=0)
    jax.effects_barrier()
    assert "EM" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"means": True}}, "the model's parameters are"),
        ({"fixed": {"components.mean": np.ones(3, bool)}}, "has shape"),
        ({"fixed": {"components.covariance": np.array([np.eye(2, dtype=bool)] * 2)}}, "as a whole"),
        ({"prior": {"weights": jb.priors.Beta(2, 2)}}, "Dirichlet"),
        ({"labels": [0, 2, 1]}, r"labels\[1\] is 2"),
        ({"labels": [0, 1]}, "one for each row"),
        ({"sample_weight": [1, -1, 1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0, 0, 0]}, "no row counts"),
        ({"floor": -1}, "floor"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jb.em_step(mixture(FAMILIES["full"]), np.eye(3, 2), **options)
