import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jbayes as jb

PARAMETERS = [(1.0, 0.0), (2.0, 0.3), (0.0, 0.5), (-0.25, 0.5), (0.5, 0.9)]
KEYS = jax.random.split(jax.random.key(0), 40_000)


def seatings(n, concentration, discount):
    """Every seating of n customers with its probability, by the rule itself."""
    found = {(0,): 1.0}
    for i in range(1, n):
        grown = {}
        for seats, p in found.items():
            sizes = np.bincount(seats)
            weights = [*(sizes - discount), concentration + discount * len(sizes)]
            grown |= {(*seats, k): p * w / (concentration + i) for k, w in enumerate(weights)}
        found = grown
    return found


@jax.jit
def five_customers(concentration, discount):
    return jax.vmap(lambda key: jb.crp.sample(key, 5, concentration, discount))(KEYS)


@pytest.mark.parametrize(("concentration", "discount"), PARAMETERS)
def test_partitions_of_five_have_their_exact_probabilities(concentration, discount):
    exact = seatings(5, concentration, discount)
    seen, counts = np.unique(five_customers(concentration, discount), axis=0, return_counts=True)
    assert list(map(tuple, seen)) == sorted(exact)
    expected = len(KEYS) * np.array([exact[seats] for seats in sorted(exact)])
    assert stats.chisquare(counts, expected).pvalue > 1e-6


@pytest.mark.parametrize(("concentration", "discount"), PARAMETERS)
def test_the_laws_agree_with_enumeration(concentration, discount):
    pmf = np.zeros(6)
    for seats, p in seatings(5, concentration, discount).items():
        found = jb.crp.log_prob(np.bincount(seats, minlength=5), concentration, discount)
        np.testing.assert_allclose(found, np.log(p), rtol=1e-5, atol=1e-6)
        pmf[max(seats) + 1] += p
    np.testing.assert_allclose(jb.crp.num_tables_pmf(5, concentration, discount), pmf, rtol=1e-5)


@pytest.mark.parametrize(("concentration", "discount"), [(50.0, 0.0), (50.0, 0.7)])
def test_a_large_restaurant_grows_and_mixes_as_it_should(concentration, discount):
    n = 100_000  # beyond 2**16, where the upper halves of the customers' numbers count
    draws = np.array([jb.crp.sample(key, n, concentration, discount) for key in KEYS[:40]])
    newest = np.maximum.accumulate(draws, axis=1)
    assert (np.diff(newest) <= 1).all()
    tables = jb.crp.expected_tables(n, concentration, discount)
    assert stats.ttest_1samp(newest[:, -1] + 1, float(tables)).pvalue > 1e-6
    for early, late in itertools.pairwise(np.split(draws, 4, axis=1)):
        together = (1 - discount) / (1 + concentration)
        assert stats.ttest_1samp((early == late).mean(axis=1), together).pvalue > 1e-6


@pytest.mark.slow
def test_sticks_have_their_mean_lengths():
    draw = jax.jit(jax.vmap(lambda key, c, d: jb.crp.stick_breaking(key, 4, c, d), (0, None, None)))
    for concentration, discount in [*PARAMETERS, (0.001, 0.0)]:
        shares = np.asarray(draw(KEYS, concentration, discount), float)
        taken = (1 - discount) / (1 + concentration + discount * np.arange(4))
        mean = taken * np.cumprod([1, *(1 - taken[:-1])])
        # A share lies in [0, 1], so its variance is below its mean.
        assert (np.abs(shares.mean(axis=0) - mean) < 6 * np.sqrt(mean / len(KEYS)) + 1e-4).all()
        assert (shares >= 0).all() and (shares.sum(axis=1) <= 1 + 1e-6).all()


def test_an_empty_restaurant():
    assert jb.crp.sample(KEYS[0], 0, 1.0).shape == (0,)
    assert jb.crp.log_prob([], 1.0) == 0
    assert jb.crp.num_tables_pmf(0, 1.0).tolist() == [1]


@pytest.mark.parametrize("n", [-1, 5.0])
def test_the_number_of_customers_is_a_shape(n):
    with pytest.raises(ValueError, match=f"n is {n}"):
        jb.crp.sample(KEYS[0], n, 1.0)


def test_bad_parameters_give_no_seating_under_jit():
    assert (five_customers(1.0, 1.0) == -1).all()
