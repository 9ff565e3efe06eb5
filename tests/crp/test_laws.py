import jax
import mpmath
import numpy as np
import pytest
from scipy import optimize, special

import jbayes as jb
from jbayes.numerics.status import Status


def close(found, expected, rtol=1e-5):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol / 10)


def exact_log_prob(sizes, c, d):
    with mpmath.workdps(40):
        c, d = mpmath.mpf(c), mpmath.mpf(d)
        opened = mpmath.fprod(c + k * d for k in range(1, len(sizes)))
        filled = mpmath.fprod(mpmath.rf(1 - d, size - 1) for size in sizes)
        return float(mpmath.log(opened * filled / mpmath.rf(c + 1, sum(sizes) - 1)))


def exact_tables(n, c, d):
    with mpmath.workdps(60):
        c, d = mpmath.mpf(c), mpmath.mpf(d or 1e-30)
        return float((c + d) / d * mpmath.rf(c + d + 1, n - 1) / mpmath.rf(c + 1, n - 1) - c / d)


@pytest.mark.parametrize(
    ("n", "concentration", "discount", "tables"),
    [
        (1000, 2.0, 0.0, 12.972940),
        (1000, 10.0, 0.0, 46.654579),
        (1000, 2.0, 0.2, 26.143909),
        (1000, 2.0, 0.3, 38.744213),
        (1000, 2.0, 0.4, 58.838735),
        (10_000, 2.0, 0.1, 28.006867),
        (10_000, 2.0, 0.0, 17.575412),
    ],
)
def test_textbook_numbers_of_tables(n, concentration, discount, tables):
    close(jb.crp.expected_tables(n, concentration, discount), tables)
    pmf = np.asarray(jb.crp.num_tables_pmf(n, concentration, discount, max_tables=300), float)
    close(pmf @ np.arange(301), tables)


@pytest.mark.parametrize(("wide", "rtol"), [(False, 1e-5), (True, 1e-12)])
def test_expected_tables_at_extremes(wide, rtol):
    n = [0, 1, 2, 64, 65, 66, 1000, 10**9]
    with jax.enable_x64(wide):
        for c, d in [(1e-6, 0.0), (1e8, 0.0), (1e8, 0.5), (1.0, 1e-7), (-0.75, 0.875), (0.0, 0.5)]:
            expected = [0] + [exact_tables(count, c, d) for count in n[1:]]
            close(jb.crp.expected_tables(n, c, d), expected, rtol)


def test_derivatives_at_discount_zero():
    def log_prob(c, d):
        return jb.crp.log_prob([5, 1, 2], c, d)

    pairs = [
        (log_prob, lambda c, d: exact_log_prob([5, 1, 2], c, d)),
        (lambda c, d: jb.crp.expected_tables(100, c, d), lambda c, d: exact_tables(100, c, d)),
    ]
    for ours, exact in pairs:
        h = 1e-5
        slopes = [exact(2 + h, 0) - exact(2 - h, 0), exact(2, h) - exact(2, -h)]
        close(jax.jit(jax.grad(ours, (0, 1)))(2.0, 0.0), np.divide(slopes, 2 * h))


def test_a_short_law_is_the_start_of_the_long_one():
    close(jb.crp.num_tables_pmf(3, 1.0, max_tables=2), [0, 1 / 3, 1 / 2])


@pytest.mark.parametrize(
    ("concentration", "discount", "probabilities"),
    [
        (1.0, 0.0, (1 / 3, 1 / 6, 1 / 6)),
        (1.0, 0.5, (1 / 8, 1 / 8, 1 / 2)),
        (0.0, 0.5, (3 / 8, 1 / 8, 1 / 4)),
        (-0.25, 0.5, (4 / 7, 2 / 21, 1 / 7)),
    ],
)
def test_partitions_of_three(concentration, discount, probabilities):
    for sizes, p in zip([(0, 3, 0), (2, 0, 1), (1, 1, 1)], probabilities, strict=True):
        close(np.exp(jb.crp.log_prob(sizes, concentration, discount)), p)


@pytest.mark.parametrize("sizes", [(10**7, 1, 1), (1, 2, 10**7), (10**6, 10**6, 3), (1, 1, 1)])
def test_nothing_cancels_in_a_partition_probability(sizes):
    for c, d in [(1.0, 0.0), (0.5, 0.5), (1e8, 0.25), (1e-4, 0.0)]:
        close(jb.crp.log_prob(sizes, c, d), exact_log_prob(sizes, c, d))


def test_a_new_table_is_offered_once():
    close(jb.crp.seating_probabilities([3, 0, 1, 0], 1.0, 0.5), [0.5, 0, 0.1, 0, 0.4])
    close(jb.crp.seating_probabilities([0, 0, 0, 0], 0.0, 0.5), [0, 0, 0, 0, 1])


def test_sizes_and_growth_of_any_numbering():
    labels = np.random.default_rng(0).integers(12, size=30)
    assert jb.crp.table_sizes(labels).tolist() == np.bincount(labels, minlength=30).tolist()
    assert jb.crp.table_growth(labels).tolist() == [len(set(labels[:i])) for i in range(1, 31)]


def test_lepidoptera(reference):
    sizes = reference("lepidoptera")
    fit = jb.crp.estimate(sizes)
    assert fit.status == Status.CONVERGED and fit.discount == 0
    close(fit.concentration, 41.9945)
    exact = exact_log_prob(sizes.astype(int).tolist(), float(fit.concentration), 0)
    assert exact >= -53278.74 - 0.01
    np.testing.assert_allclose(fit.log_likelihood, exact, atol=0.01, rtol=1e-6)


def test_estimates_match_a_general_optimiser():
    def loss(parameters, sizes):
        c, d = parameters
        opened = np.log(c + d * np.arange(1, len(sizes))).sum()
        filled = (special.gammaln(sizes - d) - special.gammaln(1 - d)).sum()
        return special.gammaln(c + sizes.sum()) - special.gammaln(c + 1) - opened - filled

    zipf = np.random.default_rng(0).zipf
    batch = np.array([zipf(1.5, 240), zipf(1.8, 240), np.pad([9, 4, 1, 1, 1, 1], (0, 234))])
    fits = jax.vmap(jb.crp.estimate)(batch)
    for i, sizes in enumerate(batch):
        best = optimize.minimize(
            loss, [1, 0.5], (sizes[sizes > 0],), "Nelder-Mead", options={"xatol": 1e-8}
        )
        close([fits.concentration[i], fits.discount[i]], best.x, rtol=1e-4)
        close(fits.log_likelihood[i], -best.fun)


def test_estimates_that_only_a_limit_attains():
    together, apart = jb.crp.estimate([7, 0], discount=0.5), jb.crp.estimate([1, 1], discount=0.5)
    assert (together.concentration, apart.concentration) == (-0.5, np.inf)
    assert together.status == apart.status == Status.DEGENERATE
    assert together.log_likelihood == apart.log_likelihood == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.crp.log_prob([2, 0, 1], 1.0, 1.0), r"discount is 1: it must lie in \[0, 1\)"),
        (lambda: jb.crp.log_prob([2, 0, 1], 1.0, -0.5), "discount is -0.5"),
        (lambda: jb.crp.log_prob([2, 0, 1], -0.5, 0.5), "concentration is -0.5: .* minus the"),
        (lambda: jb.crp.log_prob([2, 0, 1], np.nan, 0.0), "concentration is nan"),
        (lambda: jb.crp.log_prob([2, -1, 1], 1.0, 0.0), r"sizes\[1\] is -1"),
        (lambda: jb.crp.log_prob([2, 0, 1], [1.0, 2.0]), "concentration has shape .* jax.vmap"),
        (lambda: jb.crp.log_prob([[2, 1]], 1.0), "sizes has shape"),
        (lambda: jb.crp.expected_tables(2.5, 1.0), "n is 2.5"),
        (lambda: jb.crp.table_sizes([0, -1]), r"labels\[1\] is -1"),
        (lambda: jb.crp.table_sizes([0, 2]), r"labels\[1\] is 2: raise max_tables"),
        (lambda: jb.crp.estimate([0, 0], discount=0.5), "at least one customer"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
