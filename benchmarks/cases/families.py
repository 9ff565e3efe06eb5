"""A step of EM for each family of shaped data, against a normal's on as many cells."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Answer, Case, Entrant, Trial
from benchmarks.trials import on_device

STEPS = 10

#: For each name: the package, positions `(K, D)` and ones -> a family.
_FAMILIES: dict[str, Callable] = {
    "normal": lambda jb, at, one: jb.Normal(at, one),
    "full": lambda jb, at, one: jb.MultivariateNormal(at, _identities(at)),
    "gamma": lambda jb, at, one: jb.Gamma(mean=np.exp(at / 2), shape=4 * one),
    "log-normal": lambda jb, at, one: jb.LogNormal(at, one),
    "beta": lambda jb, at, one: jb.Beta(mean=1 / (1 + np.exp(at / 2)), precision=20 * one),
    "negative-binomial": lambda jb, at, one: jb.NegativeBinomial(10 * np.exp(at / 2), 4 * one),
    "student": lambda jb, at, one: jb.StudentT(at, one, 4 * one),
    "full-student": lambda jb, at, one: jb.MultivariateStudentT(at, _identities(at), 4 * one[:, 0]),
    "von-mises": lambda jb, at, one: jb.VonMises(at / 2, 4 * one),
    "zero-inflated": lambda jb, at, one: jb.ZeroInflated(
        jb.Poisson(10 * np.exp(at / 3)), probs=one / 5
    ),
}


def _identities(at: np.ndarray) -> np.ndarray:
    return np.tile(np.eye(at.shape[1]), (len(at), 1, 1))


class Size(NamedTuple):
    rows: int
    k: int
    d: int


def em(size: Size, family: str) -> Trial:
    """From a start near the truth. Its answer is that the steps pass the truth's likelihood."""
    import jax

    import jbayes as jb

    def model(at: np.ndarray) -> Any:
        components = _FAMILIES[family](jb, at, np.ones_like(at))
        return jb.Mixture(components, weights=np.full(size.k, 1 / size.k))

    def answer(fit: Any) -> Answer:
        if fit.iterations != STEPS or not fit.log_likelihood > goal - 1e-3 * size.rows:
            raise RuntimeError(f"{fit.iterations} steps reached {fit.log_likelihood}, not {goal}")
        return {}

    truth, offset = np.random.default_rng(0).normal(size=(2, size.k, size.d))
    x = jb.sample(jax.random.key(0), model(2 * truth), size.rows)[1].astype(np.float32)
    goal = jb.log_likelihood(model(2 * truth), x)
    run = partial(jb.em, max_iter=STEPS, tol=0, accelerate=False)
    return on_device(run, model(2 * truth + offset / 10), x, answer, "eager")


def _against_a_normal(family: str, size: Size) -> Case:
    plain = "full" if family == "full-student" else "normal"
    entrants = [
        Entrant("jbayes", em, {"family": family}),
        Entrant("jbayes", em, {"family": plain}, plain, "baseline"),
    ]
    name = f"families/em/{family}-n{size.rows}-k{size.k}-d{size.d}"
    return Case(name, partial(Size, *size), entrants, units=STEPS)


_SHAPED = list(_FAMILIES)[2:]
CASES = [
    _against_a_normal(family, size)
    for family in _SHAPED
    for size in (Size(1_000_000, 4, 1), Size(100_000, 8, 10))
]
GPU_CASES = [_against_a_normal(family, Size(10_000_000, 8, 2)) for family in _SHAPED]
