import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from scipy import stats

import jbayes as jb
from tests.examples import COVARIANCES, MEANS, mixture
from tests.oracles import close


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_an_ellipse_holds_its_mass_and_names_stay_text(ax):
    names = [r"$\nonsense$", "price in $ and $"]
    model = mixture(jb.MultivariateNormal(MEANS, COVARIANCES, columns=names))
    jb.plot.ellipses(model, dict(zip(names[::-1], [[5.0], [7.0]], strict=True)), mass=0.9, ax=ax)
    gaps = ax.lines[1].get_xydata() - MEANS[1]
    close((gaps @ np.linalg.inv(COVARIANCES[1]) * gaps).sum(axis=1), stats.chi2.ppf(0.9, 2))
    assert ax.collections[0].get_offsets().tolist() == [[7, 5]]
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == names[0]


def test_a_density_is_the_mixtures(ax):
    jb.plot.density(mixture(jb.Poisson([2, 9])), [0, 3, np.nan, 12], ax=ax)
    counts, heights = ax.lines[-1].get_data()
    close(heights, stats.poisson.pmf(counts[:, None], [2, 9]) @ [0.4, 0.6])
    with pytest.raises(ValueError, match="one column"):
        jb.plot.density(mixture(jb.Poisson([2, 9])), np.ones((3, 2)), ax=ax)


def test_state_bands_cover_their_stays(ax):
    jb.plot.states([0, 0, 1, 0, -1], time=[10, 12, 14, 16, 18], ax=ax)
    spans = [[p.get_extents().intervalx.tolist() for p in c.get_paths()] for c in ax.collections]
    assert spans == [[[9, 13], [15, 17]], [[13, 15]]]


def test_tables(ax):
    jb.plot.table_growth([0, 1, 1, 2, 1], ax=ax)
    jb.plot.table_sizes([0, 1, 1, 2, 1], ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 2, 2, 3, 3], [3, 1, 1]]


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2020-01-01", periods=3),
        pd.Series(pd.date_range("2020-01-01", periods=3, tz="UTC")),
        pd.period_range("2020-01-01", periods=3, freq="D"),
        np.arange("2020-01-01", "2020-01-04", dtype="datetime64[D]"),
        [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    ],
)
def test_dates_stay_dates_and_the_axis_follows_a_forecast(ax, dates):
    jb.plot.states([0, 0, 1], time=dates, ax=ax)
    first = date2num(datetime.date(2020, 1, 1))
    close(ax.get_xlim(), [first - 0.5, first + 2.5], rtol=0)
    assert "Date" in type(ax.xaxis.get_major_formatter()).__name__
    ax.plot([datetime.date(2020, 1, 4), datetime.date(2020, 1, 9)], [1, 2])
    close(ax.get_xlim(), [first - 0.5, first + 8], rtol=0)


def test_a_product_shows_each_column(ax):
    vote = jb.Bernoulli([0.2, 0.7], levels=[r"$\no$", "yes"])
    model = mixture(jb.Product(rt=jb.Normal([0, 3], [1, 1]), vote=vote))
    frame = pd.DataFrame({"rt": [0.0, 3.0], "vote": [r"$\no$", "yes"], "other": 1})
    first, second = jb.plot.density(model, frame, ax=ax).child_axes
    grid, heights = first.lines[-1].get_data()
    close(heights, stats.norm.pdf(grid[:, None], [0, 3]) @ [0.4, 0.6])
    close(second.lines[-1].get_ydata(), [0.5, 0.5])
    ax.figure.draw_without_rendering()
    close(jb.plot.density(model, frame["rt"], ax=Figure().gca()).lines[-1].get_ydata(), heights)
    with pytest.raises(ValueError, match="name one with column="):
        jb.plot.density(model, [0.0, 3.0], ax=ax)
