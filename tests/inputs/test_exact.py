"""Scores, posteriors and paths of models with inputs, against enumeration and float64 loops."""

import jax
import numpy as np
import pytest
from scipy import special

import jbayes as jb
from tests import oracles
from tests.examples import KEY
from tests.inputs import cases
from tests.inputs.cases import PARTS, STICKY, WEIGHTS, draw, logit, product, rows
from tests.oracles import close

#: State 1 cannot stay, and state 2 never leads to state 0.
MOVES = logit([[0, -1, -2], [0.5, -np.inf, 0], [-np.inf, -1, 0]])
THREE = jb.Product(y=cases.regression(jb.Normal(variance=[1, 2, 0.5]), [0, 1, 2], lags=2))
CHAINS = {
    "initial": jb.HMM(THREE, initial=logit([0, 1, -1], ["v"]), transition=MOVES),
    "stationary": jb.HMM(THREE, transition=MOVES, stationary=True),
}


def test_every_family_scores_as_scipy_does():
    model = jb.Mixture(product(*PARTS), weights=WEIGHTS)
    x = draw(model, 60, gaps=0.1)
    value, posterior = cases.posterior(model, x)
    close(jb.log_prob(model, x).sum(), value)
    close(jb.posterior(model, x), posterior, atol=1e-4)


@pytest.mark.parametrize("name", ["initial", pytest.param("stationary", marks=pytest.mark.slow)])
def test_short_sequences_against_all_their_paths(name):
    model, lengths = CHAINS[name], [6, 1, 0, 5]
    table = draw(model, sum(lengths))
    table["y"][8] = np.nan
    x = jb.sequences(table, lengths)
    posteriors, (path, best) = x.split(jb.posterior(model, x)), jb.hmm.viterbi(model, x)
    totals, paths = jb.log_prob(model, x), x.split(path)
    for i, one in enumerate(x.split(table)):
        if not lengths[i]:
            assert totals[i] == 0
            continue
        every, scores = oracles.all_paths(*cases.chain(model, one))
        chances = special.softmax(scores)[:, None, None]
        close([totals[i], best[i]], [special.logsumexp(scores), scores.max()], atol=1e-5)
        close(posteriors[i], (chances * np.eye(3)[every]).sum(axis=0), atol=1e-5)
        assert (paths[i] == every[scores.argmax()]).all()


@pytest.mark.slow
def test_drawn_paths_follow_their_posterior_and_their_chain():
    model, n = CHAINS["initial"], 20_000
    table = draw(model, 4)
    initial, matrices, scores = cases.chain(model, table)
    keys = jax.random.split(KEY, n)
    simulated = jax.vmap(lambda key: jb.sample(key, model, 4, inputs=table)[0])(keys)
    for found, given in (
        (jb.hmm.sample_paths(KEY, model, table, n), scores),
        (simulated, 0 * scores),
    ):
        chances = special.softmax(oracles.all_paths(initial, matrices, given)[1])
        shares = np.bincount(np.asarray(found) @ [27, 9, 3, 1], minlength=81) / n
        assert (abs(shares - chances) <= 6 * np.sqrt(chances / n) + 2 / n * (chances > 0)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_long_sequences_run_on_the_lanes(name):
    model, lengths = CHAINS[name], [1700, 3, 1300]
    table = draw(model, sum(lengths), gaps=0.02)
    x, value = jb.sequences(table, lengths), 0
    verbs = (jb.posterior, jb.hmm.filter, jb.hmm.backward) if name == "initial" else ()
    found = [x.split(verb(model, x)) for verb in verbs]
    paths = x.split(jb.hmm.viterbi(model, x)[0]) if verbs else None
    for i, one in enumerate(x.split(table)):
        alpha, beta = oracles.forward_backward(*(chain := cases.chain(model, one)))
        value += special.logsumexp(alpha[-1])
        right = special.softmax(alpha + beta, axis=1), special.softmax(alpha, axis=1), beta
        for ours, theirs in zip(found, right, strict=False):
            close(ours[i], theirs, atol=1e-4)
        if paths:
            close(oracles.path_score(*chain, paths[i]), oracles.best_score(*chain))
    close(jb.em_step(model, x)[1], value)


@pytest.mark.slow
def test_the_live_filter_carries_its_lags():
    model = CHAINS["initial"]
    table = draw(model, 9)
    table["y"][4] = table["u"][0] = np.nan  # Neither the first move nor a first lag needs it.
    alpha = oracles.forward_backward(*cases.chain(model, table))[0]
    belief, total = jb.hmm.filter_init(model), 0
    for t in range(9):
        belief, term = jb.hmm.filter_step(model, belief, rows(table, t))
        total += term
        close(
            [total, *belief.probs],
            [special.logsumexp(alpha[t]), *special.softmax(alpha[t])],
            atol=1e-5,
        )
    scanned = jax.lax.scan(
        lambda *now: jb.hmm.filter_step(model, *now), jb.hmm.filter_init(model), table
    )
    close(scanned[1].sum(), total)
    with pytest.raises(ValueError, match=r"row\['v'\]: this row needs its input"):
        jb.hmm.filter_step(model, belief, rows(table, 8) | {"v": np.nan})


def test_a_logit_gives_its_probabilities_and_subtracts_its_baseline():
    table = cases.inputs(5)
    close(MOVES.probs(table), cases.probabilities(MOVES, table))
    close(MOVES.probs(np.column_stack([table["u"], table["v"]])), MOVES.probs(table))
    close(WEIGHTS.probs(rows(table, 2)), cases.probabilities(WEIGHTS, table)[2])
    close(MOVES.intercept[1], [0, -np.inf, -0.5])
    assert not np.asarray(MOVES.coefficients)[[0, 1, 2], [0, 0, 2]].any()


def test_relabelling_keeps_the_law_and_moves_the_baseline():
    table = cases.inputs(5)
    model = jb.sort(CHAINS["initial"], [2, 0, 1])
    order = [1, 2, 0]
    close(model.transition.probs(table), cases.probabilities(MOVES, table)[:, order][..., order])
    close(model.initial.probs(table), CHAINS["initial"].initial.probs(table)[:, order])
    assert model.initial.intercept[0] == 0 and not model.initial.coefficients[0].any()
    assert (model.transition.intercept[[0, 1, 2], [1, 1, 2]] == 0).all()


@pytest.mark.slow
def test_forecasts_agree_with_their_own_futures():
    model = jb.HMM(product("normal", "vector"), initial=[0.5, 0.5], transition=STICKY)
    table = draw(model, 43)
    past, future = rows(table, slice(40)), rows(cases.inputs(43), slice(40, None))
    ahead = jb.hmm.forecast(model, past, 3, inputs=future)
    probs = cases.posterior(model, past)[1][-1]
    for step, matrix in enumerate(cases.probabilities(STICKY, future)):
        close(ahead.probs[step], probs := probs @ matrix)
    futures = jax.device_get(ahead.sample(KEY, 20_000))
    for name, mean in ahead.mean.items():
        error = futures[name].std(axis=0) / 20_000**0.5
        assert (abs(futures[name].mean(axis=0) - mean) < 6 * error).all()
    with pytest.raises(ValueError, match=r"forecast\.sample"):
        ahead.quantile(0.5)

    both = jb.sequences([rows(table, slice(30)), past])
    first = jb.hmm.forecast(model, both, 1, inputs=rows(future, slice(1)))
    laws = [cases.law_in(PARTS["normal"], table["normal"], table, k) for k in range(2)]
    value = float(first.quantile(0.9)["normal"][1, 0])
    close(np.asarray(ahead.probs[0]) @ [law.cdf(value)[40] for law in laws], 0.9)


@pytest.mark.slow
def test_draws_have_normal_residuals_and_gaps_get_their_means():
    model = jb.HMM(
        product("poisson", "gamma", "zeros", "trials"), initial=[1, 0], transition=STICKY
    )
    table = cases.inputs(1000)
    history = {"poisson": [3], "gamma": [2.0]}
    table |= jax.device_get(jb.sample(KEY, model, 1000, inputs=table, history=history)[1])
    found = jb.hmm.randomized_residuals(KEY, model, table)
    for residuals in found.values():
        assert abs(np.nanmean(residuals)) < 0.16 and abs(np.nanstd(residuals) - 1) < 0.12
    assert np.isnan(found["gamma"][0]) and not np.isnan(found["zeros"][0])

    table["gamma"] = np.where(np.isin(np.arange(1000), [7, 8]), np.nan, table["gamma"])
    filled, probs = jb.impute(model, table), cases.posterior(model, table)[1][7]
    means = [cases.location(PARTS["gamma"], table["gamma"], table, k)[7] for k in range(2)]
    close(filled["gamma"][6:9], [table["gamma"][6], probs @ means, np.nan], 1e-4)
    assert filled["u"] is table["u"]
