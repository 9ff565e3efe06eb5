import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import jbayes as jb
from jbayes.conjugate import log_evidence, log_predictive, update, update_sequentially
from jbayes.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalInverseWishart

RNG = np.random.default_rng(0)
WEIGHTS = np.array([1, 2, 0, 1, 3, 1, 1])
SCALE = np.array([[4.0, 3], [3, 9]])


def close(got, expected, atol=1e-6):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=atol)


# Each oracle takes hyperparameters and one row, and returns the next ones and the row's score.
def binomial_step(trials):
    return lambda a, b, x: ((a + x, b + trials - x), stats.betabinom(trials, a, b).logpmf(x))


def multinomial_step(c, x):
    return (c + x,), stats.dirichlet_multinomial(c, x.sum()).logpmf(x)


def categorical_step(c, x):
    return multinomial_step(c, np.eye(len(c))[int(x)])


def poisson_step(shape, rate, x):
    return (shape + x, rate + 1), stats.nbinom(shape, rate / (rate + 1)).logpmf(x)


def normal_step(mean, count, shape, scale, x):
    law = stats.t(2 * shape, mean, np.sqrt(scale / shape * (count + 1) / count))
    scale = scale + count / (count + 1) * (x - mean) ** 2 / 2
    return ((count * mean + x) / (count + 1), count + 1, shape + 0.5, scale), law.logpdf(x)


def wishart_step(mean, count, df, scale, x):
    law = stats.multivariate_t(mean, scale * (count + 1) / count / (df - 1), df - 1)
    scale = scale + count / (count + 1) * np.outer(x - mean, x - mean)
    return ((count * mean + x) / (count + 1), count + 1, df + 1, scale), law.logpdf(x)


CASES = {
    "bernoulli": (Beta(2, 0.5), None, binomial_step(1), RNG.integers(2, size=7)),
    "binomial": (Beta(2, 3), jb.Binomial(trials=9), binomial_step(9), RNG.integers(10, size=7)),
    "categorical": (Dirichlet([1, 2, 0.5]), None, categorical_step, RNG.integers(3, size=7)),
    "multinomial": (
        Dirichlet([1, 2, 0.5]),
        jb.Multinomial(),
        multinomial_step,
        RNG.integers(5, size=(7, 3)),
    ),
    "poisson": (Gamma(2, 0.5), None, poisson_step, RNG.poisson(4, 7)),
    "normal": (NormalInverseGamma(1, 0.5, 2, 3), None, normal_step, RNG.normal(3, 2, 7)),
    "wishart": (
        NormalInverseWishart([1, 0], 2, 3, SCALE),
        None,
        wishart_step,
        RNG.normal(3, 2, (7, 2)),
    ),
}


def hyperparameters(prior):
    return [np.asarray(leaf, float) for leaf in jax.tree.leaves(prior)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_all_four_verbs_follow_the_textbook_recursion(case):
    prior, family, step, x = CASES[case]
    x = x.astype(float)
    x[3] = np.nan
    state, evidence, path, alone = hyperparameters(prior), 0, [], np.zeros(7)
    for i, row in enumerate(x):
        if i != 3:
            alone[i] = step(*hyperparameters(prior), row)[1]
            for _ in range(WEIGHTS[i]):
                state, score = step(*state, row)
                evidence += score
        path.append(state)

    @jax.jit
    def verbs(prior, x):
        options = {"family": family, "sample_weight": WEIGHTS}
        each = (update, update_sequentially, log_evidence, log_predictive)
        return [function(prior, x, **options) for function in each]

    last, every, total, scores = verbs(prior, x)
    jax.tree.map(close, hyperparameters(last), list(state))
    jax.tree.map(close, hyperparameters(every), [np.array(h) for h in zip(*path, strict=True)])
    close(total, evidence)
    close(scores, WEIGHTS * alone)


def test_independent_columns_skip_their_own_gaps():
    x = np.array([[1, 5], [np.nan, 7], [2, np.nan], [4, 6]])
    prior = NormalInverseGamma([0, 5], 1, 2, [1, 3])
    expected = 0
    for state, column in zip([(0, 1, 2, 1), (5, 1, 2, 3)], x.T, strict=True):
        for cell in column[~np.isnan(column)]:
            state, score = normal_step(*state, cell)
            expected += score
    close(log_evidence(prior, x), expected)


def test_columns_with_alphabets_of_different_sizes():
    family, x = jb.Categorical(num_symbols=(2, 3)), [[0, 2], [0, 1]]
    close(log_evidence(Dirichlet(1), x, family=family), np.log(1 / 2 * 2 / 3 * 1 / 3 * 1 / 4))


def test_two_priors_meet_a_coin():
    tosses = np.repeat([1, 0], [80, 20])
    both = Beta([3, 31], [9, 21])
    posterior = jax.vmap(lambda prior: update(prior, tosses))(both)
    close(jb.conjugate.mean(posterior), [0.7410714, 0.7302632])
    close(jb.conjugate.mode(posterior), [0.7454545, 0.7333333])
    close(jax.vmap(lambda prior: log_evidence(prior, tosses))(both), [-58.463713, -53.978230])


def test_a_sequence_is_not_its_count():
    close(log_evidence(Beta(1, 1), [1, 1, 0]), np.log(1 / 12))
    close(log_evidence(Beta(1, 1), [2], family=jb.Binomial(trials=3)), np.log(1 / 4))


def test_no_rows_change_nothing():
    assert log_evidence(Beta(2, 3), []) == pytest.approx(0)
    close(hyperparameters(update(Beta(2, 3), [])), [2, 3])


def test_student_predictive_integrates_to_one():
    posterior = update(NormalInverseGamma(0, 1, 2, 2), [-1, 0, 1])
    close(log_predictive(posterior, 0), -0.9890306)
    t = np.linspace(-4, 4, 63)
    close(np.trapezoid(np.exp(log_predictive(posterior, np.sinh(t))) * np.cosh(t), t), 1)


def test_predictives_after_ten_million_observations():
    close(log_predictive(Beta(1e7, 1e7), 3, family=jb.Binomial(trials=10)), -2.1439799)
    close(log_predictive(Gamma(1e19, 1e12), 1e7), -8.9779864)
    close(log_predictive(NormalInverseGamma(0, 1e7, 5e6, 5e6), 0), -0.9189386)
    close(log_predictive(Beta(1e9, 1), [0, 1]), [-np.log(1e9), -1e-9], atol=0)
    sure = NormalInverseWishart([0, 0], 1e7, 1e7, 1e7 * SCALE)
    close(log_evidence(sure, [[1, 2]]), stats.multivariate_normal([0, 0], SCALE).logpdf([1, 2]))


def test_evidence_of_ten_million_observations():
    got = log_evidence(Beta(1, 1), [1, 0], sample_weight=[1e7, 2])
    close(got, special.betaln(1e7 + 1, 3))
    with mpmath.workdps(40):
        x, lg = [10_000_000, 10_003_000], mpmath.loggamma
        rate = mpmath.mpf(2) ** -23
        exact = lg(1 + sum(x)) + mpmath.log(rate) - (1 + sum(x)) * mpmath.log(2 + rate)
        exact -= sum(lg(count + 1) for count in x)
    close(log_evidence(Gamma(1, 2.0**-23), x), float(exact))


def test_many_rows_far_from_the_origin_keep_their_spread():
    x = np.float32(20_000 + RNG.standard_normal(1_000_001))
    posterior = update(NormalInverseGamma(0, 1e-12, 1, 1), x)
    assert posterior.shape == 1 + len(x) / 2
    close(posterior.scale, 1 + len(x) * x.astype(float).var() / 2)


def test_gradient_of_the_evidence_in_the_hyperparameters():
    slope = jax.grad(log_evidence)(Beta(1, 2), [1, 1, 0])
    shared = special.digamma(3) - special.digamma(6)
    close([slope.a, slope.b], [1.5 + shared, 0.5 + shared])


def test_float64(x64):
    got = log_evidence(Gamma(2, 0.5), [3])
    np.testing.assert_allclose(got, poisson_step(2, 0.5, 3)[1], rtol=1e-13)


@pytest.mark.parametrize(
    ("prior", "x", "options", "message"),
    [
        (Beta(1, 1), [0, 2], {}, r"x\[1\] is 2"),
        (Beta(0, 1), [0], {}, "prior.a is 0"),
        (Beta(1, 1), [0], {"sample_weight": [-1]}, r"sample_weight\[0\] is -1"),
        (Beta(1, 1), [0], {"sample_weight": [1, 1]}, "one for each of 1 rows"),
        (Beta([1, 2], 1), [0, 1], {}, "jax.vmap"),
        (Beta(1, 1), [0], {"family": jb.Poisson()}, "use jb.priors.Gamma"),
        (Beta(1, 1), [0], {"family": jb.TiedNormal()}, "no conjugate prior"),
        (Dirichlet(1), [0], {}, "number of symbols is unknown"),
        (Dirichlet([1, 1]), [[0, 1, 2]], {"family": jb.Multinomial()}, "2 entries for 3"),
        (Dirichlet(1), [[0, 0]], {"family": jb.Categorical(num_symbols=(2, 3))}, "each column"),
        (CASES["wishart"][0], [[0, np.nan]], {}, r"x\[0, 1\] is nan.*missing whole"),
        (CASES["wishart"][0], [[0, 1, 2]], {}, "3 columns"),
        ((1, 1), [0], {}, "jb.priors"),
    ],
)
def test_bad_input_is_named(prior, x, options, message):
    with pytest.raises(ValueError, match=message):
        update(prior, x, **options)


def test_bad_data_under_vmap_spoil_only_their_own_result():
    posterior = jax.vmap(lambda x: update(Beta(1, 1), x))(jnp.array([[1, 1], [1, 2]]))
    close(posterior.a, [3, np.nan])
