import jax
import numpy as np
import pytest
from scipy import special

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, H, draw, hmm, mixture
from tests.oracles import close


@pytest.mark.parametrize("padding", [-1, 99, np.nan])
def test_padding_is_never_read(padding):
    x = np.array([[0, 2, 1], [2, padding, padding], [padding] * 3], np.float32)
    batch = jb.Sequences.from_padded(x, [3, 1, 0])
    close(jb.log_prob(H, batch), [-3.4580852, -1.2039728, 0])
    assert jb.hmm.viterbi(H, batch)[0].tolist() == [[0, 1, 1], [1, -1, -1], [-1, -1, -1]]
    close(np.sum(jb.posterior(H, batch), axis=2), [[1, 1, 1], [1, 0, 0], [0, 0, 0]])


@pytest.mark.slow
def test_ragged_sequences_in_lanes_match_one_loop_each():
    model, lengths = hmm(FAMILIES["diagonal"]), [3, 1500, 0, 1, 40, 700, 2]
    x = draw(model.family, sum(lengths), gaps=0.1)
    packed = jb.sequences(x, lengths)
    verbs = jb.hmm.forward, jb.hmm.backward, jb.hmm.filter, jb.posterior
    paths, best = jb.hmm.viterbi(model, packed)
    pieces = packed.split([x, paths, *(verb(model, packed) for verb in verbs)])
    totals, moves = jb.log_prob(model, packed), 0
    for i in np.flatnonzero(lengths):
        rows, path, forward, backward, filtered, smoothed = pieces[i]
        chain = model.initial, model.transition, oracles.log_emissions(model.family, rows)
        alpha, beta = oracles.forward_backward(*chain)
        close(forward, alpha, atol=1e-5)
        close(backward, beta, atol=1e-5)
        close(filtered, special.softmax(alpha, axis=1), atol=1e-5)
        close(smoothed, special.softmax(alpha + beta, axis=1), atol=1e-5)
        close(totals[i], special.logsumexp(alpha[-1]))
        close([best[i], oracles.path_score(*chain, path)], oracles.best_score(*chain))
        moves += oracles.expected_moves(*chain).sum(axis=0)
    close(jb.em_step(model, packed)[0].transition, moves / moves.sum(axis=1, keepdims=True))


def test_whole_sequences_side_by_side_with_traced_lengths():
    model, lengths = hmm(FAMILIES["poisson"]), np.arange(40) + 10
    x = draw(model.family, 2000).reshape(40, 50)
    found = jax.jit(lambda n: jb.posterior(model, jb.Sequences.from_padded(x, n)))(lengths)
    for row, n, smoothed in zip(x, lengths, np.asarray(found), strict=True):
        close(smoothed[:n], oracles.posterior(model, row[:n])[1], atol=1e-5)


@pytest.mark.slow
def test_draws_follow_the_chain_and_the_posterior():
    states, x = map(np.asarray, jb.sample(KEY, H, 20_000))
    for k in range(2):
        following, emitted = states[1:][states[:-1] == k], x[states == k]
        error = 5 * 0.5 / len(following) ** 0.5
        close(np.bincount(following) / len(following), H.transition[k], atol=error)
        close(np.bincount(emitted) / len(emitted), H.emissions.probs[k], atol=error)
    paths = jb.hmm.sample_paths(KEY, H, x[:6], 4000)
    close(np.mean(paths, axis=0), oracles.posterior(H, x[:6])[1][:, 1], atol=2.5 / 4000**0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.log_likelihood(H, [np.zeros(2), np.zeros(2)]), "jb.sequences"),
        (lambda: jb.log_likelihood(H, [[0, 1], [2]]), "jb.sequences"),
        (lambda: jb.sequences([0, 1, 2], lengths=[1, 1]), "lengths sum to 2"),
        (lambda: jb.log_likelihood(H, jb.Sequences.from_padded([[0, 1]], [3])), r"lengths\[0\]"),
        (lambda: jb.log_likelihood(jb.HMM(jb.Poisson(), 2), [1]), "not set .*emissions.rate"),
        (lambda: jb.HMM(jb.Poisson(), transition=np.ones((2, 2, 2)) / 2), "vmap"),
        (lambda: jb.Mixture(jb.Poisson([1, 2]), weights=[0.2, 0.3, 0.5]), "weights"),
        (lambda: jb.log_likelihood(mixture(H.emissions), jb.sequences([[0]])), "independent rows"),
        (lambda: jb.log_likelihood(H, [0, np.nan], complete=True), "missing cells"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
