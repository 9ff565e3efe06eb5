"""Default float32 fits with inputs, from the files' columns, against published values."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import jbayes as jb
from jbayes import Logit, Regression
from tests.examples import KEY
from tests.inputs import cases
from tests.oracles import close

pytestmark = pytest.mark.slow
ONE_VARIANCE = {"emissions.y.family.variance": True}


@pytest.fixture
def table(reference):
    return lambda name: pd.read_csv(Path(os.environ["JBAYES_REFERENCE_DATA"], f"{name}.csv"))


def reaches(model, frame, value, parameters, by=None, **options):
    groups = frame.groupby(by) if by else [(None, frame)]
    fit = jb.fit(KEY, model, jb.sequences(groups) if by else frame, **options)
    assert fit.converged and fit.num_parameters == parameters and fit.log_likelihood >= value - 0.01
    tables = ({name: np.asarray(column) for name, column in rows.items()} for _, rows in groups)
    close(fit.log_likelihood, sum(cases.posterior(fit.model, one)[0] for one in tables), 1e-6, 0.01)
    return fit


def switching(k, inputs=(), lags=0):
    return jb.HMM(jb.Product(y=Regression(jb.Normal(), inputs, lags=lags)), k, stationary=True)


def test_elk_near_water(table):
    family = jb.Product(step=jb.ZeroInflated(jb.Gamma()), angle=jb.VonMises())
    model = jb.HMM(family, 2, transition=Logit(["dist_water"]))
    reaches(model, table("elk"), -1884.74664, 15, by="series")


def test_speed_and_its_pay_off(table):
    model = jb.HMM(jb.Product(rt=jb.Normal()), 2, transition=Logit(["pacc"]))
    reaches(model, table("speed"), -44.2889, 9)
    model = model.with_family(jb.Product(rt=jb.Normal(), correct=jb.Bernoulli()))
    reaches(model, table("speed"), -247.8915, 11, by="series")


def test_classes_by_party(table):
    model, answers = (
        jb.Mixture(jb.Categorical(), 3, weights=Logit(["PARTY"])),
        table("election_party"),
    )
    with pytest.raises(ValueError, match=r"x\['PARTY'\]\[\d+\]"):
        jb.fit(KEY, model, answers)
    fit = jb.fit(KEY, model, answers.dropna(subset="PARTY"))
    assert fit.converged and fit.num_parameters == 112
    close(fit.log_likelihood, -20609.27281, 0, 0.01)
    close(jb.em(fit.model, answers.dropna()).log_likelihood, -16222.32335, 0, 0.01)


def test_interest_rates_and_the_errors_of_statsmodels(table):
    frame = table("fedfunds").rename(columns={"fedfunds": "y"})
    reaches(switching(2, lags=1), frame, -264.71069, 7, tied=ONE_VARIANCE)
    frame = frame[3:]
    reaches(switching(3, ["ogap", "inf"], 1), frame, -180.8056, 19, tied=ONE_VARIANCE)
    fit = reaches(switching(2, ["ogap", "inf"], 1), frame, -229.25614, 11, tied=ONE_VARIANCE)

    def as_theirs(model):
        y = model.emissions["y"]
        return np.r_[
            model.transition[:, 0], y.intercept, y.coefficients.T.ravel(), y.family.variance[:1]
        ]

    inputs = frame[["ogap", "inf"]].assign(lag=frame.y.shift())[1:]
    theirs = MarkovRegression(frame.y[1:].to_numpy(), 2, exog=inputs.to_numpy())
    theirs = theirs.smooth(as_theirs(fit.model).astype(float), cov_type="approx")
    close(theirs.llf, fit.log_likelihood)
    close(as_theirs(jb.standard_errors(fit, frame)), theirs.bse, 2e-3)


def test_growth_on_four_lags(table):
    frame = table("gnp").rename(columns={"growth": "y"})
    reaches(switching(2, lags=4), frame, -174.39112, 13, tied=ONE_VARIANCE)
    tied = ONE_VARIANCE | {"emissions.y.coefficients": True}
    reaches(switching(2, lags=4), frame, -180.18436, 9, tied=tied)


def test_mixtures_of_regressions(table):
    def mixture(name, family, inputs=(), k=2, **options):
        return jb.Mixture(jb.Product(**{name: Regression(family, inputs, **options)}), k)

    reaches(mixture("tuned", jb.Normal(), ["stretchratio"]), table("tone"), 141.19840, 7)
    fabric = table("fabric").assign(size=lambda frame: np.log(frame.Length))
    reaches(mixture("Faults", jb.Poisson(), offset="size"), fabric, -86.67827, 3)
    tied = {"components.Faults.coefficients": True}
    reaches(mixture("Faults", jb.Poisson(), ["size"]), fabric, -86.33109, 4, tied=tied)
    deaths = mixture("deaths", jb.Binomial(trials="total"), ["treated"])
    reaches(deaths, table("betablocker"), -187.89840, 5)
    students, inputs = table("biochemists"), ["fem", "mar", "kid5", "phd", "ment"]
    reaches(mixture("art", jb.NegativeBinomial(), inputs, 1), students, -1560.95834, 7)
    reaches(mixture("art", jb.Poisson(), inputs), students, -1561.07087, 13)
