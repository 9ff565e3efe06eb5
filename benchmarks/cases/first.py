"""The wait for a first result: a fresh process, after its imports, with no cache on disk."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Case, Entrant, Trial


def _fit_hmm(jb: Any, key: Any) -> Any:
    return jb.fit(key, jb.HMM(jb.Poisson(), 3), jb.datasets.earthquakes())


def _fit_mixture(jb: Any, key: Any) -> Any:
    return jb.fit(key, jb.Mixture(jb.MultivariateNormal(), 2), jb.datasets.faithful())


def _select(jb: Any, key: Any) -> Any:
    return jb.select(key, jb.HMM(jb.Poisson()), jb.datasets.earthquakes(), range(1, 6))


def _analysis(jb: Any, key: Any) -> Any:
    x = jb.datasets.earthquakes()
    fit = jb.select(key, jb.HMM(jb.Poisson()), x, range(1, 5))[3]
    uncertainty = jb.standard_errors(fit, x), jb.bootstrap(key, fit, x, 200)
    checks = jb.hmm.viterbi(fit.model, x), jb.hmm.residuals(fit.model, x)
    return uncertainty, checks, jb.hmm.forecast(fit.model, x, 5)


def _six_fits(jb: Any, key: Any) -> Any:
    parts = np.random.default_rng(0).normal(3 * (np.arange(40) // 10 % 2), size=(8, 40))
    return [jb.fit(key, jb.HMM(jb.Normal(), 2), jb.sequences([*parts[:n]])) for n in range(3, 9)]


def _infinite(jb: Any, key: Any) -> Any:
    posterior = jb.dp.sample_posterior(key, jb.DPMixture(), jb.datasets.galaxies())
    return jb.dp.summary_partition(posterior)


def ours(_: Any, job: Callable) -> Trial:
    import jax

    import jbayes

    return Trial(lambda: job(jbayes, jax.random.key(0)), lambda _: {})


def dynamax(_: Any) -> Trial:
    """One start and 100 steps, as its manual has them."""
    import jax
    from dynamax.hidden_markov_model import PoissonHMM

    from jbayes.datasets import earthquakes

    def run() -> Any:
        model, x = PoissonHMM(3, 1), jax.numpy.asarray(earthquakes()[:, None], float)
        start = model.initialize(jax.random.key(0))
        return model.fit_em(*start, x, num_iters=100, verbose=False)[1]

    return Trial(run, lambda _: {})


def _case(name: str, job: Callable, seconds: float, *peers: Entrant) -> Case:
    entrants = [Entrant("jbayes", ours, {"job": job}), *peers]
    return Case(f"first/{name}", dict, entrants, time_limit=seconds, cold=True)


CASES = [
    _case(
        "fit/earthquakes",
        _fit_hmm,
        1.6,
        Entrant("dynamax", dynamax, note="one start", role="aside"),
    ),
    _case("fit/faithful", _fit_mixture, 1.6),
    _case("select/five-sizes", _select, 2.5),
    _case("analysis", _analysis, 8),
    _case("six-numbers-of-sequences", _six_fits, 3),
    _case("dp/galaxies", _infinite, 5),
]
