"""The sampler against the enumeration of all 203 partitions of six rows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jbayes as jb
from jbayes.bayes.conjugate.pairing import pair_up
from jbayes.bayes.dp.gibbs import resample_labels
from jbayes.bayes.dp.partitions import by_first_appearance
from jbayes.bayes.dp.rows import Rows, deal
from jbayes.bayes.dp.sampler import one_cluster
from jbayes.bayes.dp.split_merge import split_or_merge
from jbayes.fast.route import Route
from jbayes.priors import Beta, Dirichlet, Gamma, NormalInverseGamma, NormalInverseWishart

KEY, CHAINS, DRAWS, GAP = jax.random.key(0), 64, 300, np.nan
#: Compiling a sampler takes far longer than running it on six rows.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
DISCOUNTS = np.float32([0, 0.4])


def all_partitions(n):
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, k] for labels in found for k in range(max(labels) + 2)]
    return np.array(found)


PARTITIONS = all_partitions(6)


def seating(labels, concentration, discount):
    """The probability of one partition, customer by customer."""
    probability = 1.0
    for i, table in list(enumerate(labels))[1:]:
        company = np.sum(labels[:i] == table)
        weight = company - discount if company else concentration + table * discount
        probability *= weight / (concentration + i)
    return probability


@functools.cache
def gamma_seating(sizes, discount):
    labels, law = np.repeat(np.arange(len(sizes)), sizes), stats.gamma(2, scale=0.5)
    return integrate.quad(lambda c: seating(labels, c, discount) * law.pdf(c), 0, 30)[0]


def exact_law(x, evidence, concentration, discount, most=6):
    def weight(labels):
        sizes = tuple(sorted(np.bincount(labels)))
        if isinstance(concentration, Gamma):
            prior = gamma_seating(sizes, float(discount))
        else:
            prior = seating(labels, concentration, discount)
        return (
            (len(sizes) <= most)
            * prior
            * np.prod([cluster(tuple(labels == k)) for k in set(labels)])
        )

    cluster = functools.cache(lambda members: evidence(x[list(members)]))
    weights = np.array([weight(labels) for labels in PARTITIONS])
    return weights / weights.sum()


def check_against(labels, law):
    """Partitions, pairs and cluster counts, within 5.5 standard errors between chains."""
    digits = 6 ** np.arange(5, -1, -1)
    index = np.searchsorted(PARTITIONS @ digits, np.asarray(labels) @ digits)
    assert (PARTITIONS[index] == labels).all()
    shares = np.array([np.bincount(chain, minlength=203) for chain in index]) / index.shape[1]
    pairs = (PARTITIONS[:, :, None] == PARTITIONS[:, None]).reshape(203, -1)
    # Chains visit a rare partition too seldom to show its error, so those pool into steps of 2%.
    order = np.argsort(law)
    pools = np.floor(50 * np.cumsum(law[order]))[np.argsort(order)]
    counts = PARTITIONS.max(axis=1)
    events = np.hstack([pools[:, None] == np.unique(pools), pairs, counts[:, None] == np.arange(6)])
    assert (law[index] > 0).all()
    found = shares @ events
    error = found.std(axis=0, ddof=1) / np.sqrt(len(found)) + 1 / index.size
    np.testing.assert_array_less(abs(found.mean(axis=0) - law @ events), 5.5 * error)


def by_column(evidence):
    return lambda x: np.prod([evidence(c[~np.isnan(c)]) for c in x.reshape(len(x), -1).T])


def outcomes(concentration):
    def evidence(x):
        counts = np.bincount(x.astype(int), minlength=len(concentration))
        return special.poch(concentration, counts).prod() / special.poch(sum(concentration), len(x))

    return by_column(evidence)


def poisson(x, shape=1.5, rate=0.5):
    return special.poch(shape, x.sum()) * rate**shape / (rate + len(x)) ** (shape + x.sum())


def normal(x, count=0.3, shape=2, scale=1):
    spread = scale / shape * (np.eye(len(x)) + 1 / count)
    return stats.multivariate_t(0 * x, spread, 2 * shape).pdf(x) if len(x) else 1


def wishart(x, count=0.3, df=4):
    x = x[~np.isnan(x[:, 0])]
    n = len(x)
    scale = np.eye(2) + x.T @ x - np.outer(x.sum(0), x.sum(0)) / (count + n)
    gammas = np.exp(special.multigammaln((df + n) / 2, 2) - special.multigammaln(df / 2, 2))
    return gammas * count / (count + n) / np.linalg.det(scale) ** ((df + n) / 2)


BITS = [[1, 1, 0], [1, 1, GAP], [1, 0, 0], [0, 0, 1], [0, GAP, 1], [0, 1, 1]]
CODES = [[0, 2], [0, 2], [0, 1], [1, GAP], [2, 0], [2, 0]]
POINTS = [[-1, 0], [-1.2, 0.5], [0, 0.3], [GAP, GAP], [1.5, 1], [2, 2]]
CELLS = [[-1, 0], [-1.2, GAP], [0, 0.3], [GAP, -1], [1.5, 1], [2, 2]]
CASES = {
    "beta": (Beta(0.5, 0.7), 1.0, BITS, outcomes([0.7, 0.5])),
    "dirichlet": (Dirichlet([0.3, 0.5, 1]), 0.6, CODES, outcomes([0.3, 0.5, 1])),
    "gamma": (Gamma(1.5, 0.5), Gamma(2, 2), [0, 1, 2, GAP, 6, 9], by_column(poisson)),
    "normal": (NormalInverseGamma(0, 0.3, 2, 1), 1.0, CELLS, by_column(normal)),
    "wishart": (NormalInverseWishart(0, 0.3, 4, np.eye(2)), 1.5, POINTS, wishart),
}


@jit
def sample_labels(model, x):
    """Independent runs. The chains of one share a coin, which an error among them would miss."""

    def run(key):
        options = {"chains": 2, "draws": DRAWS // 2, "warmup": 30, "max_clusters": 7}
        return jb.dp.sample_posterior(key, model, x, **options).labels.reshape(DRAWS, -1)

    return jax.vmap(run)(jax.random.split(KEY, CHAINS))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_sampled_partitions_match_enumeration(case):
    prior, concentration, x, evidence = CASES[case]
    x = np.array(x, float)
    for discount in DISCOUNTS:
        labels = sample_labels(jb.DPMixture(prior, concentration, discount), x)
        check_against(labels, exact_law(x, evidence, concentration, discount))


@pytest.mark.slow
def test_rows_that_are_all_missing_follow_the_prior():
    labels = np.asarray(sample_labels(jb.DPMixture(CASES["normal"][0]), np.full((6, 2), GAP)))
    # The restaurant is consistent: its first three customers are a restaurant of three.
    shares = (labels[..., :3].max(axis=-1)[..., None] == np.arange(3)).mean(axis=1)
    error = shares.std(axis=0) / np.sqrt(CHAINS)
    np.testing.assert_array_less(abs(shares.mean(axis=0) - np.array([2, 3, 1]) / 6), 5 * error)


def relabel(key, problem, clusters, labels):
    return resample_labels(key, problem, clusters, labels, labels.size)[:2]


def split_merge(key, problem, clusters, labels):
    coin, key = jax.random.split(key)
    return split_or_merge(key, problem, clusters, labels, labels.size, jax.random.bernoulli(coin))


@pytest.mark.parametrize("move", [relabel, split_merge])
@pytest.mark.slow
def test_each_move_alone_is_exact_even_when_slots_are_scarce(move):
    """With four slots, the target is the posterior given at most four clusters."""
    prior, x = NormalInverseGamma(0, 0.3, 2, 1), np.array([-1, -1.2, 0, 0.4, 1.5, 3])

    @jit
    def chains(discount):
        rows, real, places = deal(KEY, jnp.asarray(x), 4)
        problem = Rows(pair_up(prior, jb.Normal(), rows[0]), discount, rows, Route(complete=True))

        def step(state, key):
            state = move(key, problem, *state)
            return state, by_first_appearance(state[1].ravel()[places], 4)[0]

        start = one_cluster(problem, real, 4, jnp.float32(1.5))
        keys = jax.random.split(KEY, (CHAINS, 3 * DRAWS))
        return jax.vmap(lambda keys: jax.lax.scan(step, start, keys)[1][150:])(keys)

    for discount in DISCOUNTS:
        check_against(chains(discount), exact_law(x, by_column(normal), 1.5, discount, most=4))
