import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, draw, hmm, mixture
from tests.oracles import close

MODEL = mixture(FAMILIES["product"])
CLEAN = {"rt": np.array([0.5, np.nan, 3.0]), "hit": np.array([1, 0, np.nan])}
LOOSE = {"note": ["a", "b", "c"], "hit": [True, False, None], "rt": [0.5, None, 3.0]}
SURVEY = "vote,age,mood\nyes,31,good\n no ,,bad\n,27,good\n"


@pytest.mark.parametrize(
    "table",
    [
        LOOSE,
        pd.DataFrame(LOOSE),
        pd.DataFrame(LOOSE).convert_dtypes(),
        pd.DataFrame(LOOSE, index=[7, 7, 2]).astype({"hit": "Int8"}),
        pl.DataFrame(LOOSE),
    ],
)
def test_any_table_gives_the_clean_answer(table):
    close(jb.log_likelihood(MODEL, table), oracles.log_likelihood(MODEL, CLEAN))


def test_sequences_from_groups():
    frame = pd.DataFrame(LOOSE).assign(subject=["x", "y", "x"])
    model, x = hmm(MODEL.family), jb.sequences([rows for _, rows in frame.groupby("subject")])
    parts = ({name: column[at] for name, column in CLEAN.items()} for at in ([0, 2], [1]))
    close(jb.log_prob(model, x), [oracles.log_likelihood(model, part) for part in parts])


def test_reordered_columns_never_change_the_answer():
    frame = pd.DataFrame(draw(FAMILIES["diagonal"], 100), columns=["b", "a"])
    fit = jb.fit(KEY, jb.Mixture(jb.Normal(), 2), frame)
    close(jb.log_likelihood(fit.model, frame[["a", "b"]]), fit.log_likelihood)
    assert "b, a" in repr(fit)
    with pytest.raises(ValueError, match="needs the column 'b'"):
        jb.log_likelihood(fit.model, frame[["a"]])
    with pytest.raises(ValueError, match="columns="):
        jb.log_likelihood(mixture(FAMILIES["diagonal"]), frame)


@pytest.mark.parametrize("reader", [pd.read_csv, pl.read_csv])
def test_encoding(reader):
    x, encoding = jb.encode(reader(io.StringIO(SURVEY)))
    assert encoding.levels == {"vote": ("no", "yes"), "mood": ("bad", "good")}
    close(list(x.values()), [[1, 0, np.nan], [31, np.nan, 27], [1, 0, 1]])
    assert encoding({"mood": ["good"], "age": [1], "vote": ["yes"]})["mood"].tolist() == [1]
    with pytest.raises(ValueError, match="'mood' has the unseen level 'fine'"):
        encoding({"mood": ["fine"], "age": [1], "vote": ["yes"]})


def test_declared_levels_keep_their_order():
    levels = ["low", "mid", "high"]
    for frame in (
        pd.DataFrame({"q": pd.Categorical(["high", None, "low"], levels)}),
        pl.DataFrame({"q": ["high", None, "low"]}, schema={"q": pl.Enum(levels)}),
    ):
        x, encoding = jb.encode(frame)
        assert encoding.levels["q"] == tuple(levels)
        close(x["q"], [2, np.nan, 0])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"rt": [1.0]}, "needs the column 'hit'"),
        ({"rt": ["1,5"], "hit": [1]}, "'rt'.*'1,5', not a number"),
        ({"rt": [1.0, 2.0], "hit": [1]}, "differ in length"),
        (pd.DataFrame({"rt": [1.0], "hit": pd.Categorical([1])}), "jb.encode"),
        (pd.DataFrame({"rt": pd.to_datetime(["2020-01-01"]), "hit": [1]}), "datetime"),
        (pd.DataFrame([[1, 1, 1]], columns=["rt", "hit", "rt"]), "two columns are named 'rt'"),
        (np.ones((2, 2)), "by name"),
    ],
)
def test_bad_tables_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        jb.log_likelihood(MODEL, table)


def test_methods_without_column_names_refuse_a_frame():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    with pytest.raises(ValueError, match="go by position"):
        jb.conjugate.update(jb.priors.Gamma([1, 5], 1), frame)
    with pytest.raises(ValueError, match="go by position"):
        jb.dp.sample_posterior(KEY, jb.DPMixture(), frame)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["31", "45", "#DIV/0!", "27", "52"], "numbers and the text '#DIV/0!'"),
        ([" 31", " 45", " ", " 27", " 52"], "numbers written as text"),
        (["Yes", "no", "yes"], "'Yes' and 'yes'"),
    ],
)
def test_accidental_levels_are_refused_unless_declared(cells, message):
    with pytest.raises(ValueError, match=message):
        jb.encode({"q": cells})
    assert "q" in jb.encode({"q": pd.Categorical(cells)})[1].levels


def test_scales_with_a_worded_answer_and_both_forms_of_an_accent():
    assert jb.encode({"q": 3 * ["1", "2", "3", "4", "5+"]})[1].num_symbols == {"q": 5}
    assert jb.encode({"q": ["\u00e9", "e\u0301"]})[0]["q"].tolist() == [0, 0]
