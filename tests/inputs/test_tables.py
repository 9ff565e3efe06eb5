"""Inputs as users keep them: in any units, as text, with gaps, and with faults."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import jbayes as jb
from tests.examples import KEY
from tests.oracles import close, same

N, RANDOM = 150, np.random.default_rng(0)
A, B, NOISE = RANDOM.normal(size=(3, N))
CLASS = RANDOM.random(N) < special.expit(A)
Y = np.where(CLASS, 8 + A - B, 2 * B) + NOISE / 2
GROUP = RANDOM.choice(["north", "east", "west"], N)
NAMES = ["a", "b"]


def fit(y=Y, names=NAMES, **columns):
    """All fits here have two terms, and so share their programs."""
    model = jb.Mixture(jb.Regression(jb.Normal(), names), 2, weights=jb.Logit(names))
    return jb.fit(KEY, model, pd.DataFrame({"y": y, **columns}))


def test_the_units_of_inputs_change_no_likelihood():
    plain = fit(a=A, b=B)
    assert plain.converged and plain.model.components.coefficients.shape == (2, 2)
    for a, b in ((2000 + A, 1e-12 * B), (1e15 * A, B - 5e5), (A + 300 * B, B)):
        moved = fit(a=a, b=b)
        assert moved.converged
        close(moved.log_likelihood, plain.log_likelihood, 0, 1e-3)
        close(
            jb.log_likelihood(moved.model, {"y": Y, "a": a, "b": b}), plain.log_likelihood, 0, 5e-3
        )


def test_years_and_their_squares_are_not_collinear():
    years = 1985 + np.round(15 * A)
    scores = (years - 1985) / 15
    raw, plain = fit(a=years, b=years**2), fit(a=scores, b=scores**2)
    assert raw.converged and plain.converged
    close(raw.log_likelihood, plain.log_likelihood, 0, 1e-3)


def test_text_becomes_indicators_that_the_model_remembers():
    y = Y + 3 * (GROUP == "west")
    found = fit(y, ["g"], g=GROUP)
    coded = fit(y, a=GROUP == "north", b=GROUP == "west")
    same(found.model, coded.model)
    assert found.model.weights.terms == ("g[north]", "g[west]")
    declared = pd.Categorical(GROUP, ["unused", "west", "east", "north"])
    assert fit(y, ["g"], g=declared).model.weights.terms == ("g[east]", "g[north]")
    west = GROUP == "west"
    right = jb.log_prob(coded.model, {"y": y, "a": GROUP == "north", "b": west})[west]
    close(jb.log_prob(found.model, {"g": GROUP[west], "y": y[west]}), right)
    close(found.model.weights.probs({"g": "west"}), coded.model.weights.probs([[0, 1]])[0])
    with pytest.raises(ValueError, match=r"x\['g'\] has the unseen level 'south' in row 1"):
        jb.log_prob(found.model, {"g": ["west", "south"], "y": [1, 2]})


def test_an_entry_may_hold_several_inputs():
    model = jb.Mixture(jb.Regression(jb.Normal(), "z"), 2, weights=jb.Logit("z"))
    found = jb.fit(KEY, model, {"z": np.column_stack([A, B]), "y": Y})
    same(found.model, fit(a=A, b=B).model)


@pytest.mark.parametrize(
    ("b", "line", "codes"),
    [
        (np.full(N, 2020.0), "constant in components +b: ", [0, 1]),
        (2020 - 3 * A, "collinear in components +a, b: ", [2, 2]),
    ],
    ids=["constant", "collinear"],
)
def test_a_needless_input_is_named_and_costs_nothing(b, line, codes):
    found = fit(a=A, b=b)
    assert found.status == jb.Status.DEGENERATE and found.num_parameters == 8
    assert pd.Series(repr(found)).str.contains(line).all()
    assert found.input_faults["weights"].tolist() == codes
    close(jb.log_likelihood(found.model, {"y": Y, "a": A, "b": b}), found.log_likelihood)
    assert not found.model.components.coefficients[:, 1].any()


@pytest.mark.parametrize("b", [B + 9 * CLASS, CLASS & (B > 0.5)], ids=["wholly", "in one cell"])
def test_a_separating_input_is_named(b):
    model = jb.Mixture(jb.Normal(), 2, weights=jb.Logit(NAMES))
    found = jb.fit(KEY, model, {"y": 50 * CLASS + NOISE, "a": A, "b": b}, restarts=2)
    assert found.status == jb.Status.DEGENERATE
    assert found.input_faults["weights"].tolist() == [0, 3]
    assert pd.Series(repr(found)).str.contains("diverging in weights +b: ").all()


def test_a_missing_input_is_refused_only_where_a_row_needs_it():
    gappy = np.where(np.arange(N) == 17, np.nan, B)
    with pytest.raises(ValueError, match=r"x\['b'\]\[17\]: this row needs its input"):
        fit(a=A, b=gappy)
    family = jb.Regression(jb.Normal(variance=[1]), "b", intercept=[0], coefficients=[[1]])
    model, y = jb.Mixture(family, weights=[1]), np.where(np.isnan(gappy), np.nan, Y)
    right = -(np.nansum((y - B) ** 2) + (N - 1) * np.log(2 * np.pi)) / 2
    close(jb.log_likelihood(model, {"y": y, "b": gappy}), right)
    close(jb.log_likelihood(model, {"y": Y, "b": gappy}, sample_weight=~np.isnan(y)), right)


ONE = jb.Regression(jb.Poisson(), "a", intercept=[0], coefficients=[[1]])
SET = jb.Mixture(ONE, weights=[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.Regression(jb.Categorical(), "a"), "no link for Categorical.probs"),
        (lambda: jb.Regression(jb.Multinomial(), "a"), "no link"),
        (lambda: jb.Regression(jb.VonMises(), "a"), "no link"),
        (lambda: jb.Regression(jb.ZeroInflated(jb.Poisson())), "inside the ZeroInflated"),
        (lambda: jb.Regression(jb.Poisson([1]), "a"), "give intercept="),
        (lambda: jb.Regression(jb.Poisson(), A), "names of columns"),
        (lambda: jb.ZeroInflated(jb.Regression(jb.Gamma(), lags=1)), "a zero is infinite"),
        (lambda: jb.Logit("a", intercept=[0, 1], coefficients=[0, 1]), "an axis for the inputs"),
        (lambda: jb.HMM(jb.Poisson(), transition=jb.Logit("a", intercept=[0, 1])), r"not \(2, 2\)"),
        (lambda: jb.log_prob(SET, [1, 2]), r"reads the columns \['a'\]"),
        (lambda: jb.log_prob(SET, {"y": [1], "b": [1]}), "columns="),
        (lambda: jb.log_prob(SET, {"y": [1]}), "needs the column 'a'"),
        (lambda: jb.log_prob(SET, {"a": [1]}), "add the response"),
        (lambda: jb.log_prob(SET, {"y": [1], "a": [1, 2]}), r"x\['a'\] has shape \(2,\)"),
        (lambda: jb.log_prob(SET, {"y": [1], "a": [np.inf]}), "missing or infinite"),
        (lambda: jb.log_prob(SET, {"y": [1, 1, 1], "a": list("xyz")}), "input_levels="),
        (lambda: jb.sample(KEY, SET, 3), "inputs="),
        (lambda: jb.sample(KEY, SET, 1, inputs={"a": [1]}, history=[1]), "no lags"),
        (lambda: jb.decision.bayes_error(SET), "no model with inputs"),
        (lambda: jb.plot.density(SET, [1]), "no model with inputs"),
        (lambda: ONE.log_prob([1]), "jb.log_prob"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
