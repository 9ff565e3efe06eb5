"""Each fast route against the plain one, at a CPU's sizes and at a GPU's."""

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes.fast import chains, likelihood
from jbayes.fast.devices import CPU, GPU
from jbayes.fast.route import Route
from jbayes.scoring import receive
from tests.examples import COVARIANCES, FAMILIES, KEY, MEANS, draw, hmm, mixture
from tests.inputs import cases
from tests.inputs.cases import regression
from tests.oracles import close, same

DEVICES = pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
#: It leaves every chain in one lane.
PLAIN = CPU._replace(single_lane=1 << 30)
LENGTHS = {"linked": [1500, 0, 1, 1499], "whole": [40] * 75}


@DEVICES
@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_matrix_products(name, gaps, device):
    family, weights = FAMILIES[name], np.random.default_rng(1).random((2, 60), np.float32)
    block = jax.tree.map(np.transpose, draw(family, 60, gaps=gaps))

    def run(route):
        kernel = family.on_blocks(route)
        return kernel.score(block), family.maximize(kernel.gather(block, weights))

    same(*jax.jit(lambda: (run(Route(device, not gaps, expands=True)), run(Route())))(), 2e-5, 2e-5)


@pytest.mark.parametrize("apart", [1, 300], ids=["near", "too far to expand"])
@pytest.mark.slow
def test_regressions_share_their_products(apart):
    family = jb.Product(
        single=regression(jb.Normal(variance=[1, 0.3]), [0, apart], lags=1, offset="exposure"),
        diagonal=regression(jb.Normal(variance=[[1, 2]] * 2), apart * MEANS),
        full=regression(jb.MultivariateNormal(covariance=COVARIANCES), apart * MEANS, lags=1),
    )
    x = cases.draw(mixture(family), 60)
    model, intake = receive(mixture(family), x, masks=({}, {}), pad=False)
    weights = cases.posterior(mixture(family), x)[1].T

    def run(route):
        kernel, block = model.family.on_blocks(route), jax.tree.map(np.transpose, intake.data.x)
        return kernel.score(block), model.family.maximize(kernel.gather(block, weights)).values()

    same(*jax.jit(lambda: (run(Route(CPU, True, expands=True)), run(Route())))(), 1e-3, 1e-3)


@DEVICES
@pytest.mark.slow
def test_blocks(device):
    model, intake = receive(mixture(FAMILIES["full"]), draw(FAMILIES["full"], 3001), pad=False)

    def run(model, data, device):
        found = model.e_step(data, device)(model, model.family)
        return found, model.total(data, device), model.posterior(data, device)

    sizes = device._replace(block_rows=(512, 512)), CPU._replace(block_rows=(4096, 4096))
    same(*(jax.jit(run, static_argnums=2)(model, intake.data, size) for size in sizes), 1e-4, 1e-4)


def recursions(model, data, device):
    chain, stream = model.chain_and_stream(data, device)
    path, terms = chains.best_paths(chain, stream)
    return {
        "e_step": model.e_step(data, device)(model, model.family),
        "total": likelihood.total(chain, stream),
        "filter": chains.beliefs(chain, stream),
        "posterior": chains.posterior(chain, stream),
        "alpha": chains.log_alpha(chain, stream),
        "viterbi": (path, terms.sum()),
        "simulated": model.draw_labels(KEY, stream.steps.first, data.inputs, device),
    }


@DEVICES
@pytest.mark.parametrize("layout", LENGTHS)
@pytest.mark.slow
def test_lanes(layout, device, monkeypatch):
    monkeypatch.setattr("jbayes.fast.route.PLAIN_ROWS", 3000)
    x = jb.sequences(draw(FAMILIES["diagonal"], 3000, gaps=0.1), LENGTHS[layout])
    run = jax.jit(recursions, static_argnums=2)
    # The second chain never forgets, and its far states underflow: the exact route takes over.
    far = jb.Normal(FAMILIES["diagonal"].mean, np.full((2, 2), 0.01))
    for start in (
        hmm(FAMILIES["diagonal"]),
        jb.HMM(far, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]]),
    ):
        model, intake = receive(start, x, pad=False)
        fast, plain = (model.chain_and_stream(intake.data, d)[1].layout(2) for d in (device, PLAIN))
        assert plain.plain and fast.lanes > 1 and fast.linked == (layout == "linked")
        same(run(model, intake.data, device), run(model, intake.data, PLAIN), 2e-4, 2e-3)


@pytest.mark.slow
def test_a_batch_takes_the_place_of_lanes():
    model, sets = hmm(FAMILIES["poisson"]), draw(FAMILIES["poisson"], 100_000).reshape(1000, 100)
    for verb in (jb.log_likelihood, jb.posterior, lambda *given: jb.em(*given).log_likelihood):
        close(
            jax.vmap(verb, (None, 0))(model, sets)[:3],
            [verb(model, x) for x in sets[:3]],
            atol=1e-4,
        )
