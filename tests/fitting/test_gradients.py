import jax
import numpy as np
import optax
import pytest

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, QUAKES, draw, hmm, mixture
from tests.oracles import close


@pytest.mark.parametrize(("name", "kind"), [("full", mixture), ("product", hmm)])
@pytest.mark.slow
def test_grad_jvp_and_hessian_match_differences_of_the_oracle(x64, name, kind):
    model = jax.tree.map(lambda leaf: np.asarray(leaf, float), kind(FAMILIES[name]))
    x = draw(model.family, 30, gaps=0.1)
    theta, build = jb.unconstrain(model)
    build = jax.jit(build)
    u, v = np.random.default_rng(0).normal(size=(2, len(theta)))

    def ours(theta):
        return jb.log_likelihood(build(theta), x)

    def oracle(theta):
        return oracles.log_likelihood(build(theta), x)

    h = 1e-4
    along = (oracle(h * u) - oracle(-h * u)) / (2 * h)
    bend = sum(a * b * oracle(h * (a * u + b * v)) for a in (1, -1) for b in (1, -1)) / (4 * h * h)
    close(jax.jit(jax.grad(ours))(theta) @ u, along)
    close(jax.jit(lambda theta: jax.jvp(ours, (theta,), (u,))[1])(theta), along)
    close(u @ jax.jit(jax.hessian(ours))(theta) @ v, bend, rtol=1e-4)


@pytest.mark.slow
def test_each_sequence_has_its_own_gradient():
    x, model = jb.datasets.earthquakes()[:20], QUAKES
    packed = jb.sequences([x[:8], x[8:]])
    slopes = jax.jit(jax.grad(lambda model: jb.log_prob(model, packed)[1]))(model)
    chain = model.initial, model.transition, oracles.log_emissions(model.family, x[8:])
    close(slopes.transition * model.transition, oracles.expected_moves(*chain).sum(0), atol=1e-4)


@pytest.mark.slow
def test_the_check_reports_how_far_a_stationary_point_is():
    x = jb.datasets.earthquakes()
    before, after = (jb.check_gradients(model, x) for model in (QUAKES, jb.em(QUAKES, x).model))
    assert before.ok and after.ok
    assert after.stationarity < 1e-3 < 1e-2 < before.stationarity


@pytest.mark.slow
def test_every_family_passes_the_check():
    family = jb.Product(**FAMILIES)
    assert jb.check_gradients(hmm(family), draw(family, 80, gaps=0.1)).ok


@pytest.mark.slow
def test_a_bad_member_of_a_batch_does_not_hold_up_the_optimizer():
    start, counts = jb.Mixture(jb.Poisson([10, 30]), weights=[0.5, 0.5]), jb.datasets.earthquakes()
    fits = jax.jit(jax.vmap(lambda x: jb.optimize(start, x)))(np.stack([counts, -1.0 * counts]))
    assert list(fits.status) == [jb.Status.CONVERGED, jb.Status.FAILED]
    np.testing.assert_allclose(fits.log_likelihood[0], -360.369, atol=1e-3)


def test_an_optimiser_that_overshoots_returns_its_best_point():
    start, counts = mixture(jb.Poisson([10, 30])), jb.datasets.earthquakes()
    wild = optax.sgd(lambda step: jax.numpy.where(step < 4, 0.02, 3.0))
    fit = jb.optimize(start, counts, optimizer=wild, max_iter=5)
    assert fit.status == jb.Status.MAX_ITER and fit.trace[5] == fit.trace[4] > fit.trace[0] + 1
    close([fit.log_likelihood, oracles.log_likelihood(fit.model, counts)], fit.trace[4])


@pytest.mark.parametrize("optimizer", [optax.adam, "adam", optax.lookahead(optax.sgd(0.1), 5, 0.5)])
def test_an_optimiser_that_cannot_serve_is_named(optimizer):
    with pytest.raises(ValueError, match="optimizer cannot serve"):
        jb.optimize(mixture(jb.Poisson([10, 30])), [1, 2], optimizer=optimizer)
