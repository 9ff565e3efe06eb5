"""What holds for every family, and in both models."""

import itertools

import jax
import numpy as np
import pytest

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, TEXTBOOK, draw, hmm, mixture, rows
from tests.oracles import close, same

CASES = list(zip(FAMILIES, itertools.cycle((mixture, hmm))))


def run(model, x, weights):
    """Eight steps. An HMM's rows are cut into sequences of five."""
    if isinstance(model, jb.HMM):
        x = jb.Sequences.from_padded(jax.tree.map(lambda a: a.reshape(-1, 5, *a.shape[1:]), x))
    return jb.em(model, x, sample_weight=weights, max_iter=8, **TEXTBOOK)


def in_units(model, scale, shift):
    family, values = model.family, model.family.values()
    spread = np.outer(scale, scale) if "covariance" in values else scale**2
    mean, other = map(np.asarray, values.values())
    return model.with_family(type(family)(mean * scale + shift, other * spread))


@pytest.mark.slow
def test_fitted_weights_sum_to_one_within_rounding():
    model = mixture(FAMILIES["poisson"])
    for seed in range(5):
        fit = run(model, draw(model.family, 100, seed, gaps=0.1), np.ones(100, np.float32))
        assert abs(np.asarray(fit.model.weights, float).sum() - 1) < 1.2e-7


@pytest.mark.parametrize(("name", "kind"), CASES)
@pytest.mark.slow
def test_invariances(name, kind):
    model, size = kind(FAMILIES[name]), 5 if kind is hmm else 1
    units = 100 // size
    for seed in range(3):
        rng, x = np.random.default_rng(seed), draw(model.family, 100, seed, gaps=0.1)
        ones = np.ones(units, np.float32)
        fit = jax.device_get(run(model, x, ones))
        assert np.diff(fit.trace).min() > -1e-4 and fit.trace[-1] > fit.trace[0]
        parts = np.arange(100).reshape(-1, 100 if kind is mixture else size)
        totals = [oracles.log_likelihood(fit.model, rows(x, part)) for part in parts]
        close(fit.log_likelihood, sum(totals))

        def picked(order, x=x):
            return rows(x, (size * order[:, None] + np.arange(size)).ravel())

        same(run(model, picked(rng.permutation(units)), ones).model, fit.model, 1e-3, 1e-4)
        swapped = run(jb.sort(model, [1, 0]), x, ones).model
        same(jb.sort(swapped, [1, 0]), fit.model, 1e-3, 1e-4)
        repeats = rng.integers(units, size=units)
        counts = np.bincount(repeats, minlength=units).astype(np.float32)
        weighted, repeated = run(model, x, counts), run(model, picked(repeats), ones)
        same((weighted.model, weighted.bic), (repeated.model, repeated.bic), 1e-3, 1e-4)
        if name in ("diagonal", "full", "tied"):
            scale, shift = np.array([1e-4, 1e3]), np.array([1e-3, -5e4])
            moved = run(in_units(model, scale, shift), np.float32(x * scale + shift), ones).model
            same(in_units(moved, 1 / scale, -shift / scale), fit.model, 1e-3, 1e-4)

    # One member of the batch is wild, and must neither pass for sound nor spoil the other.
    wild = jax.tree.map(lambda a: a * np.float32(1e30), x)
    batch = jax.tree.map(lambda *parts: np.stack(parts), x, wild)
    fits = jax.device_get(jax.jit(jax.vmap(run, (None, 0, None)))(model, batch, ones))
    same(fits[0], fit)
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fits[1].model))
    assert finite or fits[1].status == jb.Status.FAILED


@pytest.mark.parametrize("kind", [jb.Mixture, jb.HMM])
@pytest.mark.slow
def test_a_batch_of_fits_agrees_with_a_loop(kind):
    model, keys = kind(jb.Normal(), 2), jax.random.split(KEY, 4)
    sets = np.stack([draw(FAMILIES["diagonal"], 150, seed) for seed in range(4)])
    sets[2, 7, 0], sets[3, :, 1] = np.inf, 1
    fits = jax.device_get(jax.vmap(lambda key, x: jb.fit(key, model, x))(keys, sets))
    assert fits.status.tolist() == [0, 0, jb.Status.FAILED, jb.Status.DEGENERATE]
    assert "4 fits" in repr(fits) and len(list(fits)) == 4
    for i in range(2):
        alone = jb.fit(keys[i], model, sets[i])
        close(fits[i].log_likelihood, alone.log_likelihood)
        same(jb.align(fits[i].model, alone.model), alone.model, 2e-3, 2e-3)


@pytest.mark.slow
def test_acceleration_never_lowers_the_objective_and_saves_steps(x64):
    x = np.random.default_rng(0).poisson(np.repeat([1.3, 2.7], 500))
    start = mixture(jb.Poisson([1, 4]))
    fast, plain = (jb.em(start, x, accelerate=flag, max_iter=5000) for flag in (True, False))
    trace = np.asarray(fast.trace)[: fast.iterations + 1]
    assert np.diff(trace).min() >= -1e-14 * abs(trace[-1])
    assert fast.converged and 5 * fast.iterations < plain.iterations
    assert fast.log_likelihood >= plain.log_likelihood - 1e-3
