"""Text and categorical columns go into the verbs, and a model remembers their levels."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jbayes as jb
from tests import oracles
from tests.examples import KEY, hmm, mixture
from tests.oracles import close, same

rng = np.random.default_rng(0)
CLASSES = np.arange(120) // 20 % 2
CODES = (rng.random((120, 3)) < 0.1 + 0.8 * CLASSES[:, None]).astype(int)
FRAME = pd.DataFrame(np.array(["no", "yes"])[CODES], columns=["a", "b", "c"])
YES = int(CODES.all(axis=1).argmax())
KIDS = mixture(jb.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], levels=["1", "2", "3+"]))


def scores(model, codes):
    return oracles.log_likelihood(model, np.array(codes))


@pytest.fixture(scope="module")
def fit():
    return jb.fit(KEY, jb.Mixture(jb.Categorical(), 2), FRAME)


def test_a_fit_to_text_is_the_fit_to_its_codes(fit, tmp_path):
    assert fit.converged and fit.model.family.levels == (("no", "yes"),) * 3
    close(fit.log_likelihood, scores(fit.model, CODES))
    same(jb.fit(KEY, jb.Mixture(jb.Categorical(), 2), jb.encode(FRAME)[0]), fit)
    assert "levels of b" in repr(fit) and "('no', 'yes')" in repr(fit)
    jb.save(tmp_path / "fit", fit)
    close(jb.log_likelihood(jb.load(tmp_path / "fit").model, FRAME), fit.log_likelihood)


def test_a_row_scores_the_same_however_it_was_encoded(fit):
    row, right = FRAME[YES : YES + 1], oracles.posterior(fit.model, np.ones((1, 3)))[1]
    again, _ = jb.encode(row)
    assert again["a"].tolist() == [0]
    backwards = row.astype(pd.CategoricalDtype(["yes", "maybe", "no"]))
    tables = [row, row[["c", "a", "b"]], row.astype("category"), backwards, again, dict(again)]
    for x in (*tables, pl.DataFrame(row.to_dict("list")), row.to_numpy(), np.ones((1, 3))):
        close(jb.posterior(fit.model, x), right)
    close(jax.jit(jb.posterior)(fit.model, again), right)


def test_a_new_level_is_named(fit):
    new = FRAME[:2].assign(b=["no", "maybe"])
    for x in (new, jb.encode(new)[0]):
        with pytest.raises(ValueError, match=r"x\['b'\] has the unseen level 'maybe' in row 1"):
            jb.posterior(fit.model, x)
    assert np.isnan(jax.jit(jb.log_likelihood)(fit.model, jb.encode(new)[0]))


@pytest.mark.parametrize("levels", [["low", "mid", "top"], ["low", "top", "mid"]])
@pytest.mark.parametrize("encoded", [False, True])
def test_a_declared_level_that_the_fit_never_saw_is_named(levels, encoded):
    frame = pd.DataFrame({"q": pd.Categorical(["low", "mid", "low", "top"], levels)})
    read = jb.encode(frame)[1] if encoded else lambda frame: frame
    fit = jb.fit(KEY, jb.Mixture(jb.Categorical(), 1), read(frame[:3]), restarts=1)
    assert fit.num_parameters == 1
    close(fit.log_likelihood, np.log(4 / 27))
    with pytest.raises(ValueError, match=r"x\['q'\] has the unseen level 'top' in row 3"):
        jb.log_likelihood(fit.model, read(frame))


@pytest.mark.slow
def test_codes_that_never_occur_are_no_parameters(fit):
    model, x = jb.Mixture(jb.Categorical(), 2), np.array([[1, 2], [0, 9], [3, 7]])[range(3), CODES]
    prior = {"components": jb.priors.Dirichlet(3.0)}
    found, right = (jb.fit(KEY, model, codes, prior=prior) for codes in (x, CODES))
    assert found.num_parameters == right.num_parameters == 7
    close([found.objective, found.bic], [right.objective, right.bic])
    close(found.log_likelihood, scores(found.model, x))
    with pytest.raises(ValueError, match=r"x\[:, 1\] has the unseen level 5 in row 0"):
        jb.posterior(found.model, [[1, 5, 3]])


@pytest.mark.parametrize(
    ("family", "x", "weights", "count"),
    [
        (jb.Categorical(), [1, 2, 3], [1, 0, 1], 1),
        (jb.Categorical(num_symbols=4), [1, 3, 3], None, 3),
        (jb.Categorical(levels=["a", "b", "c"]), ["a", "c", "c"], None, 2),
    ],
)
@pytest.mark.slow
def test_only_declared_codes_count_without_occurring(family, x, weights, count):
    assert jb.fit(KEY, jb.Mixture(family, 1), x, sample_weight=weights).num_parameters == count


@pytest.mark.slow
def test_answers_coded_from_one_choose_the_same_number_of_classes(reference):
    selection = jb.select(KEY, jb.Mixture(jb.Categorical()), reference("gss82") + 1, [2, 3])
    assert selection.table["parameters"] == [13, 20] and selection.best.model.size == 3
    close(selection.table["log_likelihood"], [-2783.268, -2754.545], atol=0.01)


def test_levels_that_are_numbers_are_not_taken_for_codes():
    for x in (pd.Series([1, 2]), ["1", "2"], pd.Categorical([1, 2]), jax.numpy.array([0, 1])):
        close(jb.log_likelihood(KIDS, x), scores(KIDS, [0, 1]))
    with pytest.raises(ValueError, match=r"could be its levels .* or their codes"):
        jb.log_likelihood(KIDS, np.array([1, 2]))
    chain, packed = hmm(KIDS.family), jb.sequences([pd.Series([1, 2]), pd.Series([2])])
    right = [scores(chain, [0, 1]), scores(chain, [1])]
    close([jb.log_prob(chain, packed), jax.jit(jb.log_prob)(chain, packed)], [right, right])


def test_a_model_without_levels_does_not_guess_them():
    coins = mixture(jb.Bernoulli([0.2, 0.9]))
    with pytest.raises(ValueError, match=r"x\[0\] is 'yes'.*give it levels="):
        jb.log_likelihood(coins, ["yes", "no"])
    close(jb.log_likelihood(coins, pd.Categorical(["no"], ["yes", "no"])), scores(coins, [1]))
    with pytest.raises(ValueError, match=r"3 levels.*Bernoulli has room for 2"):
        jb.fit(KEY, jb.Mixture(jb.Bernoulli(), 1), ["a", "b", "c"])
    with pytest.raises(ValueError, match=r"x\['a'\] holds levels.*Poisson needs numbers"):
        jb.fit(KEY, jb.Mixture(jb.Poisson(), 1), FRAME.astype("category"))


@pytest.mark.slow
def test_sequences_and_live_rows_of_text():
    vote = jb.Bernoulli([0.2, 0.9], levels=["no", "yes"])
    model = hmm(jb.Product(vote=vote, kids=KIDS.family))
    first = {"vote": ["yes", "yes"], "kids": [2, 1], "note": ["a", "A"]}
    second = {"vote": ["no", None], "kids": ["3+", "1"], "note": ["", ""]}
    codes = [{"vote": [1, 1], "kids": [1, 0]}, {"vote": [0, np.nan], "kids": [2, 0]}]
    right = [oracles.log_likelihood(model, part) for part in codes]
    for read in (dict, pd.DataFrame):
        packed = jb.sequences([read(first), read(second)])
        close([jb.log_prob(model, packed), jax.jit(jb.log_prob)(model, packed)], [right, right])
    close(jb.log_prob(model, jb.impute(model, packed))[0], right[0])
    belief, total = jb.hmm.filter_init(model), 0
    for row in pd.DataFrame(second).itertuples():
        belief, log_predictive = jb.hmm.filter_step(model, belief, row)
        total += log_predictive
    close(total, right[1])


def test_imputation_gives_back_what_it_was_given(fit):
    gappy = pd.DataFrame({"a": [None, "no"], "b": ["yes", "no"], "c": ["yes", None]})
    filled = jb.impute(fit.model, gappy)
    assert pd.DataFrame(filled).to_numpy().tolist() == [["yes"] * 3, ["no"] * 3]
    codes = jb.impute(fit.model, jb.encode(gappy)[0])
    assert codes["c"].tolist() == [1, 0]
    close(jb.log_prob(fit.model, codes), jb.log_prob(fit.model, filled))


def test_imputed_levels_that_are_floats_are_not_passed_on_as_codes():
    probs = [[[0.9, 0.1], [0.8, 0.2]], [[0.2, 0.8], [0.3, 0.7]]]
    model = mixture(jb.Categorical(probs, columns=["a", "b"], levels={"a": [1.0, 2.0]}))
    filled = jb.impute(model, pd.DataFrame({"a": pd.Categorical([1.0, None]), "b": [0, 1]}))
    assert filled["a"].tolist() == [1, 2] and filled["b"].dtype == float
    close(jb.log_likelihood(model, filled), scores(model, [[0, 0], [1, 1]]))


def test_conjugate_updates_need_the_levels_from_their_family():
    flat, family = jb.priors.Beta(1, 1), jb.Bernoulli(levels=["no", "yes"])
    same(jb.conjugate.update(flat, ["yes", "yes", None], family=family), [3, 1])
    with pytest.raises(ValueError, match="give it levels="):
        jb.conjugate.update(flat, ["yes", "yes"])


@pytest.mark.slow
def test_the_other_verbs_take_the_frame_too(fit):
    codes = dict(zip(FRAME, CODES.T, strict=True))
    verbs = [
        lambda x: jb.standard_errors(fit, x),
        lambda x: jb.bootstrap(KEY, fit, x, 3).model,
        lambda x: jb.optimize(fit.model, x, max_iter=2).model,
        lambda x: jb.em_stream(fit.model, [x, x], max_iter=2).model,
        lambda x: jb.decision.sequential_posterior(fit.model, x),
    ]
    for verb in verbs:
        same(verb(FRAME), verb(codes), 0, 0)


@pytest.mark.slow
def test_an_infinite_mixture_remembers_names_and_levels():
    model = jb.DPMixture(concentration=1e-9, family=jb.Categorical())
    frame = pd.DataFrame({"a": ["yes", "yes", "no"], "b": [1, 1, 3]})
    posterior = jb.dp.sample_posterior(KEY, model, frame, draws=20, warmup=0)
    close(jb.dp.density(posterior, {"b": [3], "a": ["yes"]}), stats.beta(3, 2).mean() * 2 / 5)
