"""The experiments on coins, dice and mixtures. The others are beside their modules' tests."""

import jax
import numpy as np
import pytest

import jbayes as jb
from tests import oracles
from tests.examples import TEXTBOOK
from tests.oracles import close

HEADS, PRIOR = [0.8, 0.6, 0.3], [0.1, 0.4, 0.5]
DICE = jb.Categorical([[0.9, 0.1], [0.6, 0.4], [0.1, 0.9]])
CYCLE = jb.HMM(
    DICE, initial=np.full(3, 1 / 3), transition=[[0.1, 0.7, 0.2], [0.2, 0.1, 0.7], [0.7, 0.2, 0.1]]
)


def coins(tosses):
    return jb.Mixture(jb.Binomial(HEADS, trials=tosses), weights=PRIOR)


def test_the_binomial_law():
    close(np.exp(coins(10).components.log_prob([7])), [[0.2013266, 0.2149908, 0.0090017]])


def test_updating_toss_by_toss_equals_the_batch():
    single = jb.Mixture(jb.Bernoulli(HEADS), weights=PRIOR)
    path = jb.decision.sequential_posterior(single, list(map(int, "1111011010")))
    close(path[0], [0.1702128, 0.5106383, 0.3191489])
    close(path[-1], [0.1819822, 0.7773340, 0.0406838])
    close(jb.posterior(coins(10), [7])[0], path[-1])


def test_the_decision_for_each_number_of_heads():
    decisions = jb.decision.decide(jb.posterior(coins(10), np.arange(11)))
    assert decisions.tolist() == [2] * 5 + [1] * 4 + [0] * 2


@pytest.mark.slow
def test_the_bayes_error_falls_with_the_tosses():
    errors = [jb.decision.bayes_error(coins(n)) for n in (0, 1, 5, 10, 50, 100)]
    close(errors, [0.5, 0.41, 0.306852, 0.2225916, 0.0348060, 0.0061509])


@pytest.mark.parametrize(
    ("steps", "weights", "total", "rtol"),
    [
        (1, [0.26865, 0.5, 0.23135], -7162.24821, 1e-5),
        (100, [0.1084205, 0.4012994, 0.4902801], -6918.56305, 1e-4),
    ],
)
def test_em_for_the_weights_alone(steps, weights, total, rtol):
    start = jb.Mixture(jb.Bernoulli(HEADS), weights=[0.3, 0.5, 0.2])
    options = {"sample_weight": [4746, 5254], "fixed": {"components": True}}
    fit = jb.em(start, [1, 0], max_iter=steps, **options, **TEXTBOOK)
    close(fit.trace[0], -7238.56992)
    close(fit.model.weights, weights, rtol)
    close(fit.log_likelihood, total, rtol)
    assert np.array_equal(fit.model.components.probs, start.components.probs)


def test_forward_and_backward_agree():
    x = [0, 1, 0]
    close(np.exp(jb.hmm.forward(CYCLE, x)[-1]).sum(), 0.17337333)
    close((np.exp(jb.hmm.backward(CYCLE, x)[0]) * DICE.probs[:, 0]).mean(), 0.17337333)


def test_viterbi():
    path, score = jb.hmm.viterbi(CYCLE, [0, 1, 0])
    assert path.tolist() == [1, 2, 0]
    close(np.exp(score), 0.07938)
    x = np.random.default_rng(0).integers(2, size=100)
    chain = CYCLE.initial, CYCLE.transition, oracles.log_emissions(DICE, x)
    close(oracles.path_score(*chain, jb.hmm.viterbi(CYCLE, x)[0]), oracles.best_score(*chain))


@pytest.mark.slow
def test_baum_welch():
    sticky = [[0.7, 0.2, 0.1], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]
    start = jb.HMM(DICE, initial=[1, 0, 0], transition=sticky)
    x = list(map(int, "00001001110001100001010110101011010101101000111000"))
    model, before = jb.em_step(start, x)
    close(before, -36.372751)
    close(model.transition[0], [0.6261891, 0.2559873, 0.1178236])
    close(model.emissions.probs[:, 0], [0.8720232, 0.5569331, 0.1678331])
    fit = jb.em(start, x, max_iter=150, **TEXTBOOK)
    close(fit.trace[:2], [-36.372751, -34.459775])
    close(fit.log_likelihood, -32.780882, 1e-4)
    assert fit.model.initial.tolist() == [1, 0, 0]


def test_a_normal_mixture_is_recovered_from_a_wrong_start():
    x = np.repeat([3, -1], [600, 400]) + np.random.default_rng(0).standard_normal(1000)
    start = jb.Mixture(jb.Normal([-2, -3], [1, 1]), weights=[0.9, 0.1])
    fit = jax.device_get(jb.em(start, x, max_iter=100, **TEXTBOOK))
    assert fit.trace[0] < fit.log_likelihood - 1000
    close(fit.model.weights, [0.6, 0.4], atol=0.03)
    close(fit.model.components.mean, [3, -1], atol=0.2)
    close(fit.model.components.variance, [1, 1], atol=0.25)
