import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jbayes as jb
from jbayes.fast.devices import GPU
from jbayes.fast.route import Route
from tests import oracles
from tests.examples import FAMILIES, KEY, draw
from tests.oracles import close, same

rng = np.random.default_rng(0)
ROOTS = rng.normal(size=(2, 6, 6))
WIDER = {
    "full, 6 columns": jb.MultivariateNormal(rng.normal(size=(2, 6)), ROOTS @ ROOTS.mT + np.eye(6)),
    "diagonal, 6 columns": jb.Normal(rng.normal(size=(2, 6)), rng.uniform(1, 2, (2, 6))),
    "diagonal, far apart": jb.Normal([[0.0] * 3, [1e4] * 3], np.ones((2, 3))),
    "full, far apart": jb.MultivariateNormal([[0.0] * 2, [1e4] * 2], [np.eye(2)] * 2),
    "40 symbols": jb.Categorical(rng.dirichlet(np.ones(40), 2)),
    "large counts": jb.Poisson([1e6, 1.001e6]),
    "many trials": jb.Binomial([0.3, 0.301], trials=10**6),
}


@pytest.mark.parametrize("name", FAMILIES | WIDER)
def test_every_route_matches_scipy(name):
    family = (FAMILIES | WIDER)[name]
    weights = np.random.default_rng(1).random((2, 60), np.float32)

    @jax.jit
    def routes(family, whole, gappy):
        def run(x, route):
            kernel, block = family.kernel(route), jax.tree.map(lambda leaf: leaf.T, x)
            return kernel.score(block).T, family.maximize(kernel.gather(block, weights))

        fast = Route(GPU, complete=True, expands=True)
        return run(whole, Route()), run(whole, fast), run(gappy, Route(expands=True))[0]

    whole, gappy = draw(family, 60), draw(family, 60, gaps=0.3)
    plain, fast, with_gaps = routes(family, whole, gappy)
    tolerance = 2e-4 if name == "many trials" else 2e-5  # 1e6 probs rounds in float32
    for scores, x in ((plain[0], whole), (fast[0], whole), (with_gaps, gappy)):
        close(scores, oracles.log_emissions(family, x), atol=tolerance)
    same(fast[1], plain[1])


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (jb.Normal([1.0, 3.0], [1.0, 4.0]), stats.norm([1, 3], [1, 2])),
        (jb.Poisson([0.5, 9.0]), stats.poisson([0.5, 9])),
        (jb.Binomial([0.2, 0.7], trials=10), stats.binom(10, [0.2, 0.7])),
        (jb.Bernoulli([0.2, 0.7]), stats.bernoulli([0.2, 0.7])),
    ],
)
def test_both_tails(family, law):
    x = np.array([-1.0, 0, 1, 2.5, 10, 12])
    below, above = jax.jit(lambda family: (family.cdf(x), family.survival(x)))(family)
    close(below, law.cdf(x[:, None]), rtol=1e-4, atol=1e-30)
    close(above, law.sf(x[:, None]), rtol=1e-4, atol=1e-30)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "wide"), list(zip(FAMILIES, itertools.cycle((True, False)))))
def test_the_kit_passes_every_family(name, wide):
    with jax.enable_x64(wide):
        jb.testing.check_family(KEY, FAMILIES[name])
