"""Fits of the families for shaped data, where float32 or the data make them hard."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jbayes as jb
from tests import oracles
from tests.examples import KEY, SHAPED, TEXTBOOK, draw, hmm, mixture
from tests.oracles import close

rng = np.random.default_rng(0)
SHAPES = np.array([0.1, 1, 30, 1e4, 1e6])


def alone(family):
    return jb.Mixture(family, weights=[1.0])


def nearby_best(family, x):
    """The log-likelihood that Nelder and Mead reach from `family`, by SciPy in float64."""

    def loss(steps):
        values = dict(zip(start, [*start.values()] * np.exp(steps * scales)[:, None], strict=True))
        return -np.nan_to_num(oracles.log_emissions(family.with_values(values), x), nan=-1e9).sum()

    start = {path: oracles.wide(value) for path, value in family.values().items()}
    scales = np.array([1 / np.sqrt(1 + [*start.values()][1][0]), *[1] * (len(start) - 1)])
    simplex = np.vstack([np.zeros(len(start)), 0.05 * np.eye(len(start))])
    options = {"initial_simplex": simplex}
    return -optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).fun


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "law"),
    [
        (jb.Gamma(mean=[1.0], shape=[1.0]), lambda a: stats.gamma(a, scale=3e4 / a)),
        (jb.Beta(mean=[0.5], precision=[1.0]), lambda a: stats.beta(2 * a, 8 * a + 1)),
        (jb.VonMises([0.0], [1.0]), lambda a: stats.vonmises(a, np.pi)),
        (jb.NegativeBinomial([1.0], [1.0]), lambda a: stats.nbinom(a, 0.2)),
    ],
    ids=["gamma", "beta", "von mises", "negative binomial"],
)
def test_a_far_start_reaches_the_maximum_at_any_shape(start, law):
    batch = np.stack([law(shape).rvs(500, rng) for shape in SHAPES]).astype(np.float32)
    for x, fit in zip(batch, jax.vmap(jb.em, (None, 0))(alone(start), batch), strict=True):
        value = oracles.log_likelihood(fit.model, x)
        assert fit.converged and value > nearby_best(fit.model.components, x) - 0.01
        assert abs(fit.log_likelihood - value) < 0.01


@pytest.mark.slow
def test_a_tail_that_runs_away_is_a_sound_fit_without_an_error():
    x = {"y": rng.uniform(size=2000), "count": rng.binomial(10, 0.4, 2000)}
    family = jb.Product(y=jb.StudentT(), count=jb.NegativeBinomial())
    fit = jb.fit(KEY, jb.Mixture(family, 1), x)
    limit = stats.norm.logpdf(x["y"], x["y"].mean(), x["y"].std()).sum()
    limit += stats.poisson.logpmf(x["count"], x["count"].mean()).sum()
    assert fit.converged and abs(fit.log_likelihood - limit) < 0.01
    errors = jb.standard_errors(fit, x).components
    assert np.isnan(errors["y"].df) and np.isnan(errors["count"].size)
    close(errors["y"].location, x["y"].std() / 2000**0.5, 1e-3)
    close(errors["count"].mean, (x["count"].mean() / 2000) ** 0.5, 1e-3)


@pytest.mark.slow
def test_no_step_lowers_a_ts_likelihood():
    df, start = np.exp(rng.uniform(-1, 6, (400, 1))), np.exp(rng.uniform(-1, 1, (3, 400, 1)))
    family = jb.StudentT(start[0] - 1, start[1], 10 * start[2] ** 6)

    def trace(family, x):
        return jb.em(jb.Mixture(family, weights=[1.0]), x, max_iter=20, **TEXTBOOK).trace

    assert np.diff(jax.vmap(trace)(family, rng.standard_t(df, (400, 100)))).min() > -2e-4


@pytest.mark.slow
def test_directions_around_the_seam():
    truth = mixture(jb.VonMises([np.pi, 1.0], [20.0, 20.0]))
    x = draw(truth.components, 400) + 2 * np.pi * rng.integers(-3, 3, 400)
    fit = jb.align(jb.fit(KEY, jb.Mixture(jb.VonMises(), 2), x), truth)
    assert fit.converged and abs(fit.model.components.mean[0]) > 3.1
    means = jb.bootstrap(KEY, fit, x, 64).model.components.mean[:, 0]
    assert np.ptp(means) < 0.15
    either = mixture(jb.VonMises([3.0, -3.0], [20.0, 20.0]))
    assert abs(jb.impute(either, [np.nan])[0]) > 3.1


@pytest.mark.slow
def test_a_repeated_value_is_a_collapse_that_earns_no_credit():
    x = np.r_[rng.gamma(3, size=300), [8.0] * 12]
    start = mixture(jb.Gamma(mean=[3.0, 8.0], shape=[3.0, 1e4]))
    fit = jb.em(start, x)
    assert fit.status == jb.Status.DEGENERATE and fit.spike > 30


@pytest.mark.parametrize(
    ("family", "x", "message"),
    [
        (SHAPED["gamma"], [1, 0, 2], r"x\[1\] is 0.*ZeroInflated\(jb.Gamma"),
        (SHAPED["log-normal"], [[1, 1], [2, -1]], r"x\[1, 1\] is -1.*above 0"),
        (SHAPED["beta"], [0.5, 0.2, 1], r"x\[2\] is 1.*between 0 and 1"),
        (SHAPED["negative binomial"], [[1, 0.5]], r"x\[0, 1\] is 0.5.*whole"),
        (SHAPED["von mises"], [0, np.inf], r"x\[1\] is inf"),
        (jb.ZeroInflated(SHAPED["gamma"], probs=[0.1, 0.1]), [0, -2], r"x\[1\] is -2"),
    ],
)
def test_data_outside_the_support_are_refused_by_row(family, x, message):
    with pytest.raises(ValueError, match=message):
        jb.log_likelihood(mixture(family), x)


def test_compound_families_say_what_they_cannot_take():
    with pytest.raises(ValueError, match=r"parts\.rate has 3 components"):
        jb.Submixture(jb.Poisson([1, 2, 3]), 2)
    with pytest.raises(ValueError, match=r"weights has shape \(2,\)"):
        jb.Submixture(jb.Poisson(), 2, weights=[0.5, 0.5])
    with pytest.raises(TypeError, match=r"jb\.Product"):
        jb.ZeroInflated(jb.MultivariateNormal())


@pytest.mark.slow
def test_parts_that_lie_between_those_of_other_states_are_found():
    blank = jb.HMM(jb.Submixture(jb.Normal(), 3), 4)
    for seed in range(4):
        own = np.random.default_rng(seed)
        means, states = 5 * own.normal(size=(4, 3, 2)), np.cumsum(own.random(1000) < 0.1) % 4
        x = means[states, own.choice(3, 1000, p=[0.6, 0.3, 0.1])] + own.normal(size=(1000, 2))
        parts = jb.Normal(means.reshape(12, 2), np.ones((12, 2)))
        family = jb.Submixture(parts, 3, weights=[[0.6, 0.3, 0.1]] * 4)
        chain = 0.9 * np.eye(4) + 0.1 * np.roll(np.eye(4), 1, axis=1)
        truth = oracles.log_likelihood(jb.HMM(family, initial=np.eye(4)[0], transition=chain), x)
        assert jb.fit(KEY, blank, x).log_likelihood > truth


class Laplace(jb.Elementwise):
    location: jax.Array = jb.parameter(jb.constraints.REAL)
    scale: jax.Array = jb.parameter(jb.constraints.POSITIVE)

    def log_density(self, x):
        return -abs(x - self.location) / self.scale - jax.numpy.log(2 * self.scale)


@pytest.mark.slow
def test_compound_families_take_one_of_your_own():
    y = rng.laplace(np.repeat([-20, 30], 150), 2)
    start = jb.Submixture(Laplace([-10.0, 10.0], [5.0, 5.0]), 2, weights=[[0.3, 0.7]])
    fit = jb.em(alone(jb.ZeroInflated(start, probs=[0.5])), np.r_[y, np.zeros(100)])
    family, halves = fit.model.components, y.reshape(2, -1)
    close(family.probs, 0.25)
    close(family.family.parts.scale, abs(halves - np.median(halves, 1)[:, None]).mean(1), 2e-3)


@pytest.mark.slow
def test_a_submixture_reads_named_text_and_is_relabelled_whole():
    parts = jb.Product(y=SHAPED["submixture"].parts, vote=jb.Bernoulli([0.1, 0.1, 0.9, 0.9]))
    truth = hmm(SHAPED["submixture"].replace(parts=parts))
    x = draw(truth.emissions, 400)
    table = {"y": x["y"], "vote": np.where(x["vote"] == 1, "yes", "no")}
    blank = jb.Submixture(jb.Product(y=jb.Normal(), vote=jb.Categorical()), 2)
    fit = jb.fit(KEY, jb.HMM(blank, 2), table, tied={"emissions.parts.y.variance": True})
    emissions = jb.sort(fit, fit.model.emissions.expectation()["y"]).model.emissions
    close(np.sort(emissions.parts["y"].mean.reshape(2, 2)), [[-9, 3], [-3, 9]], atol=0.4)
    assert np.ptp(emissions.parts["y"].variance) == 0 and fit.num_parameters == 14
    assert emissions.parts["vote"].levels == ("no", "yes")
    filled = jb.impute(fit.model, {"y": [np.nan, 9, -9], "vote": ["no", None, None]})
    assert list(filled["vote"]) == ["no", "yes", "no"]
