"""float64 data are refused where float32 would blur a group, and only there."""

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes.numerics.host import as_data
from tests.examples import KEY, mixture, noise
from tests.oracles import close, log_likelihood

DAYS = 1.7e9 + 86400 * (np.arange(5000) // 500)


@pytest.mark.parametrize("spread", [5, 30, 300])
def test_tight_groups_far_apart_are_refused_by_every_fit(spread):
    x = DAYS + spread * noise(5000)
    verbs = [
        lambda: jb.kmeans.fit(KEY, x, 10),
        lambda: jb.fit(KEY, jb.Mixture(jb.Normal(), 10), x),
        lambda: jb.fit(KEY, jb.HMM(jb.Normal(), 10), jb.sequences([{"t": x}, {"t": x}])),
        lambda: jb.em(mixture(jb.Normal([1.7e9, 1.8e9], [1e16, 1e16])), x.astype(int)),
        lambda: jb.dp.sample_posterior(KEY, jb.DPMixture(), x),
    ]
    for verb in verbs:
        with pytest.raises(ValueError, match=r"varies too little.*centre it.*x64"):
            verb()


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_judged_by_their_spread_in_steps(seed):
    rng = np.random.default_rng(seed)
    groups, each = rng.choice([1, 3, 10, 200]), rng.choice([20, 100, 1000])
    level = rng.choice([-1, 1]) * 2.0 ** rng.integers(-20, 40) * 1.25
    step = float(np.spacing(np.float32(abs(level))))
    centers = level + 5000 * step * np.repeat(np.arange(groups), each)
    centers = rng.permutation(centers) if seed % 2 else centers
    as_data(centers + 40 * step * rng.normal(size=len(centers)))
    with pytest.raises(ValueError, match="varies too little"):
        as_data(centers + 10 ** rng.uniform(-3, 0.4) * step * rng.normal(size=len(centers)))


def test_one_burst_among_spread_rows_is_refused():
    x = 1.7e9 + 3e7 * np.random.default_rng(0).random(5000)
    as_data(x)
    x[:250] = 1.71e9 + 20 * noise(250)
    with pytest.raises(ValueError, match=r"around 17(099|100)"):
        as_data(x)


@pytest.mark.parametrize(
    "x",
    [
        DAYS + 1,
        1e7 + np.arange(500) % 7,
        np.tile([0.1 + 0.2, 0.3, 0.1, np.float32(0.1).item()], 50),
        noise(300_000),
        np.exp(10 * noise(1000)),
        [np.inf, 1e300, np.nan, 1e-300, 2e-300],
    ],
)
def test_ties_exact_numbers_and_dense_data_pass(x):
    assert as_data(x).dtype == np.float32


def test_scoring_goes_by_the_models_own_spread():
    x = 1.7e9 + 100.0 * np.arange(5)
    wide, tight = (mixture(jb.Normal([1.7e9, 1.8e9], [v, v])) for v in (1e10, 900))
    close(jb.log_likelihood(wide, x), log_likelihood(wide, x))
    close(jax.jit(lambda: jb.log_likelihood(wide, x))(), log_likelihood(wide, x))
    with pytest.raises(ValueError, match="varies too little"):
        jb.log_likelihood(tight, x)
