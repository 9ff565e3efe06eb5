"""`tied=`, against special cases that have a closed form, and against gradient ascent."""

import jax
import numpy as np
import pytest

import jbayes as jb
from tests.examples import FAMILIES, KEY, SHAPED, draw, mixture
from tests.oracles import close, same

FAITHFUL = jb.datasets.faithful()


class Logistic(jb.Elementwise):
    location: jax.Array = jb.parameter(jb.constraints.REAL)
    scale: jax.Array = jb.parameter(jb.constraints.POSITIVE)

    def log_density(self, x):
        return jax.scipy.stats.logistic.logpdf(x, self.location, self.scale)


def test_a_tied_covariance_is_a_tied_normal_with_its_prior_counted_once():
    x, full = draw(FAMILIES["tied"], 200), mixture(FAMILIES["full"])
    prior = {"components": jb.priors.NormalInverseWishart([0, 0], 0.5, 4, np.eye(2))}
    ours = jb.em(full, x, tied={"components.covariance": True}, prior=prior)
    right = jb.em(mixture(FAMILIES["tied"]), x, prior=prior)
    close(ours.objective, right.objective)
    close(ours.model.components.covariance, [right.model.components.covariance] * 2, 1e-3)
    assert ours.num_parameters == right.num_parameters == 8


@pytest.mark.slow
def test_errors_and_refits_keep_the_ties():
    tied, model = {"components.covariance": True}, jb.Mixture(jb.MultivariateNormal(), 3)
    ours = jb.fit(KEY, model, FAITHFUL, tied=tied)
    assert ours.log_likelihood > -1126.326 - 0.01
    parts = ours.model.components
    right = jb.em(ours.model.with_family(jb.TiedNormal(parts.mean, parts.covariance[0])), FAITHFUL)
    errors, wanted = (jb.standard_errors(fit, FAITHFUL).components for fit in (ours, right))
    same(errors, [wanted.mean, np.stack([wanted.covariance] * 3)], 5e-3)
    refits = jb.bootstrap(KEY, jb.sort(ours, parts.mean[:, 0]), FAITHFUL, 8)
    assert not np.ptp(refits.model.components.covariance, axis=1).any()


def everything(*names):
    return jb.Product(**{name: (FAMILIES | SHAPED)[name] for name in names})


#: Each ties some entries of several families at once. The last number is how many that saves.
CASES = {
    "closed forms": (
        everything("diagonal", "full", "poisson", "binomial", "categorical"),
        {
            "diagonal.mean": [True, False],
            "diagonal.variance": [False, True],
            "full.mean": [[False, True]] * 2,
            "poisson": True,
            "binomial.probs": [True, False],
            "categorical.probs": [[False] * 3, [True] * 3],
        },
        7,
    ),
    "locations": (
        everything("gamma", "beta", "von mises", "negative binomial", "student"),
        {
            "gamma.mean": True,
            "beta.mean": True,
            "von mises.mean": True,
            "negative binomial.mean": [True, False],
            "student.scale": True,
        },
        5,
    ),
    "shapes": (
        everything("gamma", "beta", "negative binomial", "multivariate student", "zero-inflated"),
        {
            "gamma.shape": True,
            "beta.precision": True,
            "negative binomial.size": True,
            "multivariate student.scale": True,
            "zero-inflated.probs": True,
        },
        9,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_em_ends_where_the_tied_gradient_is_zero(name):
    family, tied, saved = CASES[name]
    tied, model = {f"components.{path}": mask for path, mask in tied.items()}, mixture(family)
    x = draw(family, 300)
    fit = jb.em(model, x, tied=tied, tol=1e-5)
    theta, build = jb.unconstrain(fit.model, tied=tied)
    assert (
        fit.converged and fit.num_parameters == len(theta) == len(jb.unconstrain(model)[0]) - saved
    )
    slope = jax.jit(jax.grad(lambda theta: jb.log_likelihood(build(theta), x)))(theta)
    assert abs(slope).max() < 0.02
    close(jb.log_likelihood(build(theta), x), fit.log_likelihood)


@pytest.mark.slow
def test_a_family_of_your_own_and_ties_among_some_components():
    x = np.random.default_rng(0).logistic(np.repeat([0, 15, 40], 100), np.repeat([1, 1, 4], 100))
    start = jb.Mixture(Logistic([1.0, 12.0, 35.0], [1.0, 3.0, 2.0]), weights=np.full(3, 1 / 3))
    tied = {"components.scale": [True, True, False]}
    ours, right = jb.em(start, x, tied=tied), jb.optimize(start, x, tied=tied)
    same(ours.model, right.model, 1e-3, 1e-3)
    assert ours.model.components.scale[0] == ours.model.components.scale[1]
    assert ours.num_parameters == right.num_parameters == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tied": {"weights": True}}, "fixed="),
        ({"tied": {"components.scale": True}}, "tied names 'components.scale'"),
        ({"tied": {"components.mean": [True] * 3}}, r"has shape \(3,\)"),
        ({"tied": {"components.covariance": np.eye(2, dtype=bool)}}, "only as a whole"),
        (
            {"tied": {"components.mean": True}, "fixed": {"components": [True, False]}},
            "in all the components that share it",
        ),
    ],
)
def test_ties_without_a_meaning_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jb.em_step(mixture(FAMILIES["full"]), np.eye(2), **options)
