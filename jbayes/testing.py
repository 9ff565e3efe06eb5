"""A test kit for families, built in or your own."""

import functools
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import Family
from jbayes.fast.route import Route
from jbayes.fitting.coordinates import unconstrain
from jbayes.fitting.gradient_checks import m_steps, slope_after_m_steps
from jbayes.fitting.single_start import em
from jbayes.latent.markov import HMM
from jbayes.latent.mixture import Mixture
from jbayes.numerics.arrays import cast_floats, float_type, rows_last
from jbayes.numerics.status import Status

#: A Monte Carlo mean may lie this many standard errors from its expectation.
_SIGMAS = 6


def check_family(key: Array, family: Family, *, rows: int = 1000, missing: bool = True) -> None:
    """Raise an `AssertionError` that names the first rule of `jb.Family` that `family` breaks.

    Give it parameters for two or more components, off every boundary. It runs in JAX's present
    precision: call it again under `jax.enable_x64()`.

    Args:
        rows: How many to draw from each component.
        missing: Whether the family takes NaN for a missing cell.

    >>> jb.testing.check_family(jax.random.key(0), jb.Poisson([2.0, 9.0]))
    """
    k = Mixture(family).size
    dtype, even = float_type(), np.full(k, 1 / k)
    sticky = (np.eye(k) + even) / 2
    mixture, hmm = cast_floats(
        (Mixture(family, weights=even), HMM(family, initial=even, transition=sticky)), dtype
    )
    mixture.check()
    x, holds = _check_methods(key, mixture, rows, missing)
    for rule, ok in holds.items():
        _expect(ok, rule, family)
    for model in (mixture, hmm):
        _check_fits(model, x)


def _expect(ok: Any, rule: str, family: Family) -> None:
    if not np.all(ok):
        raise AssertionError(f"{type(family).__name__}: {rule}")


def _close(found: Any, right: Any) -> Array:
    def near(found: Array, right: Array) -> Array:
        tolerance = jnp.finfo(float_type(found)).eps ** 0.5 * (1 + jnp.abs(right).max())
        return (jnp.abs(found - right) <= tolerance).all()

    return jnp.stack(jax.tree.leaves(jax.tree.map(near, found, right))).all()


def _averages_zero(terms: Array) -> Array:
    error = terms.std(axis=0) / len(terms) ** 0.5
    return (jnp.abs(terms.mean(axis=0)) <= _SIGMAS * error + 1e-5).all()


@functools.partial(jax.jit, static_argnums=(2, 3))
def _check_methods(key: Array, model: Mixture, rows: int, missing: bool) -> tuple[Any, dict]:
    """Draws from the family, and whether each rule holds for them."""
    family, k, dtype = model.family, model.size, model.weights.dtype
    labels = jnp.arange(k * rows) % k
    own = jax.nn.one_hot(labels, k, dtype=dtype)
    x = jax.tree.map(lambda leaf: leaf.astype(dtype), family.sample(key, labels))
    kernel = family.on_blocks(Route())

    def statistics(x: Any, weights: Array) -> Any:
        return kernel.gather(rows_last(x), weights.T)

    scores = family.log_prob(x)
    _expect(scores.shape == own.shape, f"log_prob has shape {scores.shape}, not (N, K)", family)
    shapes = (jax.tree.map(jnp.shape, f.values()) for f in (family, family.start(x, k)))
    _expect(next(shapes) == next(shapes), "start gives parameters of other shapes", family)

    theta, build = unconstrain(model)
    slopes = jax.jacfwd(lambda theta: (build(theta).family.log_prob(x) * own).sum(axis=1))(theta)
    shares = jax.nn.softmax(scores / 2)
    early = jax.tree.map(lambda leaf: leaf[:rows], (x, shares))
    late = jax.tree.map(lambda leaf: leaf[rows:], (x, shares))
    whole = statistics(x, shares)
    parts = jax.tree.map(jnp.add, statistics(*early), statistics(*late))
    doubled = jax.tree.map(lambda leaf: leaf / 2, statistics(x, 2 * shares))
    improved = m_steps(model, x, shares, 1)
    gain = (shares * (improved.log_prob(x) - scores)).sum(axis=1).mean()
    left = jax.tree.map(lambda slope: jnp.abs(slope).max(), slope_after_m_steps(model, x, shares))
    holds = {
        "a draw has no finite log_prob": jnp.isfinite(scores).all(),
        "log_prob is not the normalised law of sample": _averages_zero(slopes),
        "statistics do not add up over rows": _close(parts, whole),
        "statistics are not in proportion to the weights": _close(doubled, whole),
        "maximize lowers the weighted log-likelihood": gain > -1e-5,
        "maximize does not end where the gradient is 0": jnp.stack(list(left.values())).max()
        < 1e-3,
    }
    if missing:
        blank = jax.tree.map(lambda leaf: jnp.full_like(leaf, jnp.nan), x)
        both = jax.tree.map(lambda *halves: jnp.concatenate(halves), x, blank)
        fitted = m_steps(model, both, jnp.concatenate([shares, shares]), 1)
        holds["a missing row does not score 0"] = (kernel.score(rows_last(blank)) == 0).all()
        holds["missing rows change the fit"] = _close(fitted, improved)
    return x, OrderedDict(holds)  # JAX would sort a dict


def _check_fits(model: Mixture | HMM, x: Any) -> None:
    """EM on two data sets at once, the second of which runs backwards."""
    name, family = type(model).__name__, model.family
    batch = jax.tree.map(lambda leaf: np.stack([leaf[:200], leaf[:200][::-1]]), jax.device_get(x))
    run = jax.vmap(lambda model, x: em(model, x, max_iter=5, tol=0, accelerate=False), (None, 0))
    fits = jax.device_get(jax.jit(run)(model, batch))
    _expect(fits.status == Status.MAX_ITER, f"five steps in a {name} do not end well", family)
    rounding = 1e-5 * np.abs(fits.trace).max()
    _expect(np.diff(fits.trace) > -rounding, f"EM lowers the likelihood of a {name}", family)
    # Both models are reversible, so the order of the rows cannot matter to the start's likelihood.
    apart = abs(fits.trace[0, 0] - fits.trace[1, 0])
    _expect(apart <= rounding, f"a row's log_prob in a {name} depends on other rows", family)
