"""The prior that is scaled to the data finds plain groups, in any units and beside outliers."""

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes.bayes.conjugate.widths import cluster_widths
from tests.examples import KEY

SIX = np.arange(240) % 6


def found(x, **options):
    posterior = jb.dp.sample_posterior(KEY, jb.DPMixture(**options), x, draws=150, warmup=150)
    return np.asarray(jb.dp.summary_partition(posterior))


@pytest.mark.parametrize("seed", range(4))
def test_the_widths_are_those_within_clusters(seed):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.normal(0, 3, 4)
    x = rng.normal(0, 20, (6, 4))[SIX] + rng.normal(size=(240, 4))
    x[:3], x[rng.random(x.shape) < 0.01] = 1e6, np.nan
    widths = jax.jit(cluster_widths)(np.float32(x * units))
    np.testing.assert_allclose(np.log(widths.within / units**2), 0, atol=0.7)


@pytest.mark.slow
def test_an_outlier_is_alone_and_leaves_the_groups_apart():
    x = 20 * (np.arange(600) % 3) + np.random.default_rng(0).normal(size=600)
    x[0] = 9999
    assert sorted(np.bincount(found(x))) == [1, 199, 200, 200]


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "family"), [(30, None), (50, jb.Normal())])
def test_six_groups_in_many_columns_and_one_blob(columns, family):
    normal = np.random.default_rng(0).normal
    x = normal(0, 3, (6, columns))[SIX] + normal(size=(240, columns))
    np.testing.assert_array_equal(found(x, family=family), SIX)
    assert not found(normal(size=x.shape), family=family).any()
    x[-1] = 1e6
    np.testing.assert_array_equal(
        found(x * 10 ** normal(size=columns), family=family), [*SIX[:-1], 6]
    )


@pytest.mark.slow
def test_centres_six_deviations_apart_in_few_columns():
    noise = np.random.default_rng(0).normal(size=(240, 2))
    labels = found(6 * np.column_stack([SIX % 3, SIX // 3]) + noise)
    assert labels.max() == 5 and np.mean(labels == SIX) > 0.98
    assert not found(noise).any()
