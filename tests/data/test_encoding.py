import copy
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jbayes as jb
from tests.examples import KEY
from tests.oracles import close

SURVEY = "vote,age,mood\nyes,31,good\n no ,,bad\n,27,good\n"
AMOUNTS = np.random.default_rng(0).normal(130, 20, 99)
WRITINGS = [
    *("{:.3e}", "${:.2f}", "{:.0f} kg", "{:.0f} 000", "{:.0f}%", "{:.1f} km/h", "EUR {:.0f}"),
    *(
        "R$ {:.0f},50",
        "({:.2f})",
        "\u2212{:.1f}",
        "<{:.0f}",
        "{:.0f}\u202f000 \u20ac",
        "{:.0f}'000",
    ),
    *(
        "{:.0f}:30",
        "{:.0f}h 30m",
        "{:.0f}/2",
        "~{:.0f}",
        "approx. {:.0f}",
        "pH {:.1f}",
        "{:.0f} m2",
    ),
    *("{:.1f}\u00b0C", "{:.1E} mol", "{:.0f}k", "{:.1f} \u00b1 0.2", "{:.0f}.-", "US${:.0f}"),
]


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
        arrow := pa.table({"q": pa.DictionaryArray.from_arrays([2, None, 0], levels)}),
        pa.concat_tables([arrow[:1], arrow[1:]]),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
    ):
        x, encoding = jb.encode(frame)
        assert encoding.levels["q"] == tuple(levels)
        close(x["q"], [2, np.nan, 0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["31", "45", "#DIV/0!", "27", "52"], "numbers and the text '#DIV/0!'"),
        ([" 31", " 45", " ", " 27", " 52"], "numbers written as text"),
        (9 * ["1", "2", "NA"], "numbers and the text 'NA'"),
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


@pytest.mark.parametrize("writing", WRITINGS)
def test_measurements_never_become_levels_however_they_are_written(writing):
    frame = pd.DataFrame({"size": [*map(writing.format, AMOUNTS), "?"]})
    with pytest.raises(ValueError, match=r"'size' holds numbers and the text '\?'"):
        jb.encode(frame)
    with pytest.raises(ValueError, match="numbers written as text"):
        jb.fit(KEY, jb.Mixture(jb.Categorical(), 2), frame[:-1])
    with pytest.raises(ValueError, match=r"'size'.*not a number"):
        jb.fit(KEY, jb.Mixture(jb.Normal(), 2), frame)


def test_few_measurements_pass_for_a_scale_but_never_for_amounts():
    x, _ = jb.encode({"dose": 20 * ["5 mg", "10 mg", "20 mg"]})
    with pytest.raises(ValueError, match="which Normal reads as amounts"):
        jb.fit(KEY, jb.Mixture(jb.Normal(), 2), x)


@pytest.mark.parametrize(
    "writing",
    [
        "s{:02}",
        "site {}",
        "{0}-{0}9",
        "${0},000 to ${0},999",
        "2020-01-{:02}",
        "19{:02}Q1",
        "{}/1/2020",
        "{:02}.01.2020",
        "{} Feb 2020",
    ],
)
def test_names_ranges_and_dates_are_levels(writing):
    assert jb.encode({"q": [*map(writing.format, range(1, 31))]})[1].num_symbols == {"q": 30}


def test_numbered_answers_are_levels():
    answers = [f"{number} {letter}" for number, letter in enumerate("abcdefghijklmnopqrst")]
    assert jb.encode({"q": answers})[1].num_symbols == {"q": 20}


def test_bins_with_a_gap():
    x, encoding = jb.encode({"bin": pd.cut([1, 5, np.nan], [0, 4, 10])})
    assert encoding.levels == {"bin": ("(0, 4]", "(4, 10]")}
    close(x["bin"], [0, 1, np.nan])
    close(encoding({"bin": pd.cut([7, np.nan], [0, 4, 10])})["bin"], [1, np.nan])


@pytest.mark.parametrize("reader", [pd.read_csv, pl.read_csv])
def test_a_later_file_whose_levels_happen_to_read_as_numbers(reader):
    _, encoding = jb.encode(reader(io.StringIO("kids,ok\n1,True\n3+,unsure\n2,False\n")))
    later = encoding(reader(io.StringIO("kids,ok\n2,True\n,False\n1,True\n")))
    close([later["kids"], later["ok"]], [[1, np.nan, 0], [1, 0, 1]])
    with pytest.raises(ValueError, match="'kids' has the unseen level 3 in row 1"):
        encoding({"kids": [1, 3], "ok": [True, True]})


def test_a_column_may_have_any_name():
    assert jb.encode(pd.DataFrame({"dtype": ["b", "a"]}))[0]["dtype"].tolist() == [1, 0]


def test_codes_keep_their_levels_while_they_are_codes(tmp_path):
    x, _ = jb.encode({"q": ["no", "yes"]})
    jb.save(tmp_path / "x", x)
    for kept in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), jb.load(tmp_path / "x")):
        assert type(kept) is type(x) and kept["q"][1:].levels == ("no", "yes")
    assert type(x["q"] + 1) is np.ndarray and x["q"].sum() == 1


def test_numeric_levels_too_close_for_float32_stay_apart():
    _, encoding = jb.encode({"id": pd.Categorical([2**30, 2**30 + 1])})
    assert encoding({"id": [2**30 + 1, 2**30]})["id"].tolist() == [1, 0]
