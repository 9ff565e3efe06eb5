import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import jbayes as jb
from tests import oracles
from tests.examples import FAMILIES, KEY, draw, hmm, mixture
from tests.oracles import close

MODEL = mixture(FAMILIES["product"])
CLEAN = {"rt": np.array([0.5, np.nan, 3.0]), "hit": np.array([1, 0, np.nan])}
LOOSE = {"note": ["a", "b", "c"], "hit": [True, False, None], "rt": [0.5, None, 3.0]}


@pytest.mark.parametrize(
    "table",
    [
        LOOSE,
        pd.DataFrame(LOOSE),
        pd.DataFrame(LOOSE).convert_dtypes(),
        pd.DataFrame(LOOSE, index=[7, 7, 2]).astype({"hit": "Int8"}),
        pl.DataFrame(LOOSE),
        pa.table(LOOSE),
        pd.DataFrame(LOOSE).to_records(),
        pd.DataFrame(LOOSE).to_dict("records"),
        list(pd.DataFrame(LOOSE).itertuples()),
        [row for _, row in pd.DataFrame(LOOSE).iterrows()],
        pd.DataFrame(LOOSE).assign(dtype=1, columns=2, collect=3, column=4, keys=5),
        LOOSE | {"rt": [0.5, " ", 3.0], "hit": pd.Categorical([1, 0, None])},
    ],
)
def test_any_table_gives_the_clean_answer(table):
    close(jb.log_likelihood(MODEL, table), oracles.log_likelihood(MODEL, CLEAN))


def test_sequences_from_groups():
    frame = pd.DataFrame(LOOSE).assign(subject=["x", "y", "x"])
    model, x = hmm(MODEL.family), jb.sequences([rows for _, rows in frame.groupby("subject")])
    parts = ({name: column[at] for name, column in CLEAN.items()} for at in ([0, 2], [1]))
    close(jb.log_prob(model, x), [oracles.log_likelihood(model, part) for part in parts])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_group_by_gives_sequences_without_its_keys(library):
    table = {"subject": [7, 9, 7], "rt": [0.5, 1.0, 3.0]}
    if library == "pandas":
        x = jb.sequences(pd.DataFrame(table).groupby("subject"))
    else:
        x = jb.sequences(pl.DataFrame(table).group_by("subject", maintain_order=True))
    assert x.names == ("rt",) and x.lengths.tolist() == [2, 1] and x.x["rt"].tolist() == [0.5, 3, 1]


def test_labels_may_come_as_a_list_of_sequences():
    model, parts, labels = hmm(FAMILIES["poisson"]), [[1, 8, 9], [2, 3]], [[0, -1, 1], [1, 0]]
    padded = jb.Sequences.from_padded([[1, 8, 9], [2, 3, 0]], [3, 2])
    right = jb.log_likelihood(model, jb.sequences(parts), labels=np.concatenate(labels))
    for x in (jb.sequences(parts), padded):
        close(jb.log_likelihood(model, x, labels=labels), right)
        with pytest.raises(ValueError, match=r"labels has sequences of lengths \[2, 3\]"):
            jb.log_likelihood(model, x, labels=labels[::-1])


def test_a_live_row_is_read_by_name_if_it_has_names():
    model = hmm(jb.Normal([[0, 100], [3, 90]], np.ones((2, 2)), columns=["a", "b"]))
    frame, belief = pd.DataFrame({"b": [100.0], "a": [0.0]}), jb.hmm.filter_init(model)
    right = oracles.log_likelihood(model, np.array([[0.0, 100.0]]))
    tuples = [next(frame.itertuples(index=index)) for index in (False, True)]
    for row in (*tuples, frame.iloc[0], frame.to_records()[0], {"b": 100, "a": 0}, (0, 100)):
        close(jb.hmm.filter_step(model, belief, row)[1], right)
    for rows in (tuples[:1], jb.sequences([tuples[:1]])):
        close(jb.log_likelihood(model, rows), right)


@pytest.mark.slow
def test_reordered_columns_never_change_the_answer():
    frame = pd.DataFrame(draw(FAMILIES["diagonal"], 100), columns=["b", "a"])
    fit = jb.fit(KEY, jb.Mixture(jb.Normal(), 2), frame)
    close(jb.log_likelihood(fit.model, frame[["a", "b"]]), fit.log_likelihood)
    assert "b, a" in repr(fit)
    with pytest.raises(ValueError, match="needs the column 'b'"):
        jb.log_likelihood(fit.model, frame[["a"]])
    with pytest.raises(ValueError, match="columns="):
        jb.log_likelihood(mixture(FAMILIES["diagonal"]), frame)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"rt": [1.0]}, "needs the column 'hit'"),
        ({"rt": ["1,5"], "hit": [1]}, "'rt'.*'1,5', not a number"),
        ({"rt": [1.0, 2.0], "hit": [1]}, "differ in length"),
        (pd.DataFrame({"rt": [1.0], "hit": pd.Categorical(["yes"])}), "give it levels="),
        (pd.DataFrame({"rt": pd.to_datetime(["2020-01-01"]), "hit": [1]}), "datetime"),
        (pd.DataFrame([[1, 1, 1]], columns=["rt", "hit", "rt"]), "two columns are named 'rt'"),
        (np.ones((2, 2)), "by name"),
        (pd.DataFrame({"rt": [[1.0, 2.0], [3.0]], "hit": [1, 0]}), r"'rt'\]\[0\] holds several"),
        (pd.DataFrame({"rt": [np.ones(2), np.ones(2)], "hit": [1, 0]}), "holds several"),
        (pd.DataFrame({"rt": [None, np.ones(1)], "hit": [1, 0]}), r"\[1\] holds several"),
        (pd.DataFrame({"rt": [1, 2], "hit": ["yes", ["no"]]}), "hold several"),
        (pl.DataFrame({"rt": [[1.0, 2.0], [3.0]], "hit": [1, 0]}), "holds several"),
        (pl.LazyFrame(LOOSE), r"LazyFrame.*\.collect\(\)"),
        ({"rt": sparse.csr_matrix(np.eye(2)), "hit": [1, 0]}, "sparse matrix.*toarray"),
        ({"rt": sparse.csr_array(np.eye(2)), "hit": [1, 0]}, "sparse matrix.*toarray"),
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
        jb.dp.sample_posterior(KEY, jb.DPMixture(jb.priors.Gamma([1, 5], 1)), frame)
    with pytest.raises(ValueError, match="go by position"):
        jb.kmeans.fit(KEY, frame, 2)
    with pytest.raises(ValueError, match=r"x\['b'\]\[1\] is 'n/a', not a number"):
        jb.kmeans.fit(KEY, frame.assign(b=["3", "n/a"]), 2)
    named = jb.Poisson(columns=["b", "a"])
    close(jb.conjugate.update(jb.priors.Gamma([1, 5], 1), frame, family=named).shape, [8, 8])
