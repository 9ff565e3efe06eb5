import jax
import numpy as np
import pytest
from scipy import special, stats

import jbayes as jb
from jbayes import programs
from jbayes.fast.devices import GPU
from tests import oracles
from tests.oracles import close

LEFT_TO_RIGHT = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]


def normal_scores(x, means):
    return stats.norm.logpdf(np.asarray(x, float)[:, None], means)


def random_chain(seed, n, k, kind):
    rng = np.random.default_rng(seed)
    initial, scores = rng.dirichlet(np.ones(k)), 2 * rng.standard_normal((n, k))
    transition = rng.dirichlet(np.ones(k), (n - 1, k) if kind == "varying" else k)
    if kind == "sparse":
        transition = transition * (rng.random((k, k)) < 0.4) + 0.1 * np.roll(np.eye(k), 1, axis=1)
        scores *= 20
    elif kind in ("sticky", "frozen"):
        transition = np.eye(k) + transition * (1e-3 if kind == "sticky" else 1e-9)
        scores *= 0.1 if kind == "sticky" else 0.01
    elif kind == "periodic":
        transition, scores = np.roll(np.eye(k), 1, axis=1), 0.01 * scores
    elif kind == "left to right":
        initial, transition = np.eye(k)[0], np.eye(k) + np.eye(k, k=1) * k / n
        scores = normal_scores(np.arange(n) * k // n + rng.standard_normal(n), np.arange(k))
    transition = transition / transition.sum(-1, keepdims=True)
    return tuple(array.astype(np.float32) for array in (initial, transition, scores))


@pytest.mark.parametrize("kind", ["dense", "sparse", "left to right", "varying"])
def test_recursions_match_enumeration(kind):
    for seed in range(5):
        chain = random_chain(seed, 6, 3, kind)
        paths, joint = oracles.all_paths(*chain)
        close(jb.chain.log_likelihood(*chain), special.logsumexp(joint))
        marginals = np.einsum("p,ptk->tk", special.softmax(joint), np.eye(3)[paths])
        close(jb.chain.smooth(*chain), marginals, atol=1e-5)
        close(jb.chain.filter(*chain)[-1], marginals[-1], atol=1e-5)
        path, score = jb.chain.viterbi(*chain)
        assert list(path) == list(paths[joint.argmax()])
        close(score, joint.max())


def check_against_loop(chain):
    alpha, beta = oracles.forward_backward(*chain)
    close(jb.chain.log_likelihood(*chain), special.logsumexp(alpha[-1]), atol=1e-3)
    close(jb.chain.filter(*chain), special.softmax(alpha, axis=1), atol=2e-4)
    close(jb.chain.smooth(*chain), special.softmax(alpha + beta, axis=1), atol=2e-4)
    path, score = jb.chain.viterbi(*chain)
    best = oracles.best_score(*chain)
    close(score, best, atol=1e-3)
    close(oracles.path_score(*chain, path), best, rtol=0, atol=1e-3)


KINDS = ["dense", "sparse", "sticky", "frozen", "periodic", "left to right"]


@pytest.mark.parametrize("k", [3, 10])
@pytest.mark.slow
def test_lanes_match_a_float64_loop(k):
    for kind in KINDS:
        check_against_loop(random_chain(1, 6007, k, kind))


@pytest.mark.slow
def test_lanes_take_a_matrix_for_each_step():
    check_against_loop(random_chain(2, 3001, 3, "varying"))


@pytest.mark.slow
def test_the_shapes_of_a_gpu_give_the_same_numbers(monkeypatch):
    monkeypatch.setattr(programs, "CPU", GPU)
    for kind in KINDS:
        check_against_loop(random_chain(3, 6007, 5, kind))


@pytest.mark.parametrize(
    ("chain", "total", "path"),
    [
        ((*LEFT_TO_RIGHT, normal_scores([0, 40, 40], [0, 20, 40])), -207.361986, [0, 1, 2]),
        (([0.5, 0.5], np.eye(2), [[0, -120], [-150, 0]]), -120.693147, [1, 1]),
        ((*LEFT_TO_RIGHT, [[0, 0, 0], [-60, -60, 0]]), -60, [0, 0]),
        (([0.4, 0.3, 0.3], np.eye(3)[[0, 1, 1]], np.zeros((2, 3))), 0, [0, 0]),
    ],
)
def test_states_that_scaling_would_lose(chain, total, path):
    close(jb.chain.log_likelihood(*chain), total)
    assert list(jb.chain.viterbi(*chain)[0]) == path
    close(jb.chain.smooth(*chain), special.softmax(sum(oracles.forward_backward(*chain)), axis=1))


def test_a_false_alarm_is_taken_back():
    x = np.repeat([0, 5, 0, 5], [50, 10, 200, 50])
    chain = [1, 0], [[0.99, 0.01], [0, 1]], normal_scores(x, [0, 5])
    close(jb.chain.log_likelihood(*chain), -417.079145)
    assert list(np.flatnonzero(np.diff(jb.chain.viterbi(*chain)[0])) + 1) == [260]


@pytest.mark.slow
def test_a_million_steps_from_left_to_right():
    x = np.repeat([0, 1, 2], [300_000, 400_000, 300_000])
    x = x + np.random.RandomState(0).standard_normal(10**6)
    transition = np.eye(3) + 3e-6 * np.array([[-1, 1, 0], [0, -1, 1], [0, 0, 0]])
    chain = [1, 0, 0], transition, normal_scores(x, [0, 1, 2])
    close(jb.chain.log_likelihood(*chain), -1418882.3, rtol=0, atol=2)
    assert list(np.flatnonzero(np.diff(jb.chain.viterbi(*chain)[0])) + 1) == [299_998, 699_997]


@pytest.mark.slow
def test_small_differences_outlast_large_totals():
    chain = [0.5, 0.5], np.full((2, 2), 0.5), np.tile([-50.1, -50], (100_000, 1))
    assert np.all(jb.chain.viterbi(*chain)[0] == 1)
    close(jb.chain.log_likelihood(*chain), -5004875, rtol=0, atol=5)


def test_a_sentinel_leaves_the_other_steps_alone():
    rng = np.random.default_rng(0)
    x = 10 * (rng.random(310) < 0.5) + 3 * rng.standard_normal(310)
    mild, wild = (
        (
            [0.5, 0.5],
            [[0.9, 0.1], [0.1, 0.9]],
            normal_scores(np.where(np.arange(310) == 100, v, x), [0, 10]),
        )
        for v in (99, 99999)
    )
    np.testing.assert_array_equal(jb.chain.viterbi(*wild)[0], jb.chain.viterbi(*mild)[0])
    close(jb.chain.smooth(*wild), jb.chain.smooth(*mild))


@pytest.mark.parametrize("level", [0, 400])
def test_gradient_at_structural_zeros(level):
    chain = [np.asarray(a, np.float32) for a in (*LEFT_TO_RIGHT, np.full((3, 3), level))]
    initial, transition, scores = jax.grad(jb.chain.log_likelihood, (0, 1, 2))(*chain)
    close(scores, [[1, 0, 0], [0.9, 0.1, 0], [0.81, 0.18, 0.01]])
    close(initial, [1, 0, 0])
    close(transition, [[1.9, 1.9, 0], [0, 0.1, 0.1], [0, 0, 0]])


@pytest.mark.parametrize(
    ("kind", "n", "k"),
    [("dense", 3001, 3), ("dense", 3001, 14), ("sparse", 3001, 3), ("varying", 40, 3)],
)
@pytest.mark.slow
def test_gradient_is_the_expected_counts(kind, n, k):
    chain = random_chain(4, n, k, kind)
    _, transition, scores = jax.grad(jb.chain.log_likelihood, (0, 1, 2))(*chain)
    moves = oracles.expected_moves(*chain)
    close(transition * chain[1], moves if kind == "varying" else moves.sum(0), rtol=1e-4)
    close(scores[:-1], moves.sum(2), atol=1e-4)


@pytest.mark.parametrize("kind", ["dense", "left to right", "varying"])
@pytest.mark.slow
def test_jvp_and_hessian_match_enumeration(kind, x64):
    initial, transition, scores = map(oracles.wide, random_chain(5, 4, 3, kind))
    paths, joint = oracles.all_paths(initial, transition, scores)
    visits, law = np.eye(3)[paths].reshape(len(paths), -1), special.softmax(joint)

    def total(scores):
        return jb.chain.log_likelihood(initial, transition, scores.reshape(4, 3))

    close(jax.jvp(total, (scores.ravel(),), (np.arange(12.0),))[1], law @ visits @ np.arange(12))
    close(jax.hessian(total)(scores.ravel()), np.cov(visits.T, aweights=law, ddof=0), atol=1e-9)


def test_sampled_paths_follow_the_posterior():
    chain, draws = random_chain(6, 4, 3, "left to right"), 20_000
    _, joint = oracles.all_paths(*chain)
    paths = np.asarray(jb.chain.sample_paths(jax.random.key(0), *chain, draws))
    found, law = np.bincount(paths @ 3 ** np.arange(4)[::-1], minlength=81), special.softmax(joint)
    assert np.all(np.abs(found - draws * law) <= 5.5 * np.sqrt(draws * law) + 3 * (law > 0))


@pytest.mark.slow
def test_sampled_paths_join_across_lanes():
    for kind in ("dense", "periodic", "left to right"):
        chain, draws = random_chain(7, 3001, 3, kind), 200
        paths = np.asarray(jb.chain.sample_paths(jax.random.key(1), *chain, draws))
        assert np.all(chain[1][paths[:, :-1], paths[:, 1:]] > 0)
        law = special.softmax(sum(oracles.forward_backward(*chain)), axis=1)
        error = np.abs(np.eye(3)[paths].mean(0) - law)
        assert np.all(error <= 6 * np.sqrt(law * (1 - law) / draws) + 5 / draws)


@pytest.mark.slow
def test_a_batch_mixes_safe_and_unsafe_chains():
    chains = [random_chain(8, 3001, 3, kind) for kind in ("dense", "left to right")]
    found = jax.vmap(jb.chain.log_likelihood)(*map(np.stack, zip(*chains, strict=True)))
    close(found, [special.logsumexp(oracles.forward_backward(*c)[0][-1]) for c in chains])


def test_stationary_laws():
    close(jb.chain.stationary([[1 - 1e-8, 1e-8], [3e-8, 1 - 3e-8]]), [0.75, 0.25])
    close(jb.chain.stationary([[0, 1], [1, 0]]), [0.5, 0.5])
    close(jb.chain.stationary(LEFT_TO_RIGHT[1]), [0, 0, 1])
    with pytest.raises(ValueError, match="not unique"):
        jb.chain.stationary(np.eye(2))
    assert np.isnan(jax.jit(jb.chain.stationary)(np.eye(2))).all()


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (([0.5, 0.5], [[1, 0], [0.5, 0.6]], np.zeros((2, 2))), r"sum of transition\[1\] is 1.1"),
        (([0.5, 0.5], np.eye(2), [[0, 0], [np.nan, 0]]), r"log_emissions\[1, 0\] is nan"),
        (([0.5, 0.5], np.eye(2), np.zeros((2, 3))), r"not \(T, 2\)"),
        (([0.5, 0.5], np.ones((2, 2, 2)) / 2, np.zeros((2, 2))), "transition has shape"),
        ((np.eye(2), np.eye(2), np.zeros((2, 2))), "vmap"),
    ],
)
def test_bad_chains_are_named(chain, message):
    with pytest.raises(ValueError, match=message):
        jb.chain.log_likelihood(*chain)


def test_a_stationary_law_and_its_derivative_outlast_an_early_stop():
    def first_share(leaving):
        return jb.chain.stationary(jax.numpy.array([[1 - leaving, leaving], [0.3, 0.7]]))[0]

    close(jax.value_and_grad(first_share)(0.1), (0.75, -0.3 / 0.4**2))
