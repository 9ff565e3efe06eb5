"""Fits of models with inputs, by every route."""

import jax
import numpy as np
import pytest
from scipy import stats

import jbayes as jb
from tests.examples import KEY, TEXTBOOK
from tests.families.test_formula_only import Gumbel
from tests.inputs import cases
from tests.inputs.cases import PARTS, STICKY, WEIGHTS, draw, product, rows, unset
from tests.oracles import close, same, wide

pytestmark = pytest.mark.slow
CHAIN = jb.HMM(product("normal", "poisson"), transition=STICKY, stationary=True)
OTHERS = [
    ("binomial", "vector", "bernoulli", "gamma", "counts", "student"),
    ("log-normal", "beta", "vector t", "zeros", "trials", "submixture"),
]


def never_falls(fit):
    return np.nanmin(np.diff(fit.trace)) > -8 * np.finfo(np.float32).eps * abs(fit.log_likelihood)


def slopes(model, table):
    """Of the oracle's log-likelihood, in the free coordinates."""
    with jax.enable_x64():
        theta, build = jb.unconstrain(jax.tree.map(wide, model))
        steps = 1e-5 * np.eye(len(theta))
        models = jax.device_get(jax.jit(jax.vmap(build))(np.vstack([steps, -steps])))
    values = [
        cases.posterior(jax.tree.map(lambda a, i=i: a[i], models), table)[0]
        for i in range(2 * len(steps))
    ]
    return np.subtract(*np.split(np.array(values), 2)) / 2e-5


@pytest.mark.parametrize("names", OTHERS, ids=lambda names: names[0])
def test_em_climbs_from_afar_to_where_the_likelihood_is_level(names):
    truth = jb.Mixture(product(*names), weights=WEIGHTS)
    x = draw(truth, 300, gaps=0.05)
    values = truth.values().items()
    start = truth.with_values({k: -2 * v for k, v in values if k.endswith("coefficients")})
    fit = jb.em(start, x, accelerate=False)
    assert fit.converged and never_falls(fit)
    assert fit.log_likelihood > cases.posterior(truth, x)[0] > fit.trace[0] + 300
    close(fit.log_likelihood, cases.posterior(fit.model, x)[0])
    assert abs(slopes(fit.model, x)).max() < 0.05


def test_one_step_is_weighted_least_squares_with_ties_and_fixed_entries():
    model = jb.Mixture(product("normal", "vector"), weights=[0.4, 0.6])
    x = draw(model, 200)
    shares = cases.posterior(model, x)[1]
    found = jb.em_step(model, x)[0].components
    for name, k in [(name, k) for name in found.parts for k in range(2)]:
        z = np.column_stack([np.ones(200), cases.design(PARTS[name], x[name], x)])[
            PARTS[name].lags :
        ]
        y, w = (
            column[PARTS[name].lags :] for column in (x[name].reshape(200, -1), shares[:, k, None])
        )
        right = np.linalg.solve(z.T @ (w * z), z.T @ (w * y))
        spread = (y - z @ right).T @ (w * (y - z @ right)) / w.sum()
        own = [np.ravel(value[k]) for value in found[name].values().values()]
        same(own, [right[0], right[1:].T.ravel(), spread.ravel()])

    tied = {"components.normal.coefficients": np.array([True, False, True, False])}
    tied["components.vector.intercept"] = np.array([True, False])
    fixed = {"components.vector.coefficients": np.arange(12).reshape(2, 2, 3) % 5 == 0}
    fit = jb.em(model, x, tied=tied, fixed=fixed)
    found, mask = fit.model.components, fixed["components.vector.coefficients"]
    assert fit.converged and never_falls(fit) and fit.num_parameters == 35 - 3 - 3
    assert (found["vector"].coefficients[mask] == PARTS["vector"].coefficients[mask]).all()
    assert (np.diff(found["normal"].coefficients, axis=0) == 0).tolist() == [[1, 0, 1, 0]]
    close(jb.optimize(model, x, tied=tied, fixed=fixed).log_likelihood, fit.log_likelihood)


def test_a_chain_from_its_search_to_its_intervals(tmp_path):
    table = draw(CHAIN, 500, gaps=0.02)
    x = jb.sequences(table, [100] * 4 + [99, 1])
    selection = jb.select(KEY, unset(CHAIN).replace(num_states=None), x, [1, 2, 3])
    jb.save(tmp_path / "fit", selection.best)
    fit = jb.align(jb.load(tmp_path / "fit"), CHAIN)
    assert fit.converged and fit.num_parameters == 6 + 12 + 6 == len(jb.unconstrain(CHAIN)[0])
    for each in selection.fits:
        close(
            each.log_likelihood, sum(cases.posterior(each.model, one)[0] for one in x.split(table))
        )
    assert "u, v, lag 1, lag 2" in repr(fit)

    batches = [
        jb.sequences(rows(table, slice(400)), [100] * 4),
        jb.sequences(rows(table, slice(400, None)), [99, 1]),
    ]
    streamed = jb.em_stream(CHAIN, batches)
    same(streamed.model, fit.model, 2e-3, 2e-3)

    errors, replicates = jb.standard_errors(fit, x), jb.bootstrap(KEY, fit, x, 128)
    assert replicates.converged.mean() > 0.9
    for path, error in errors.values().items():
        spread = stats.iqr(replicates.model.values()[path], axis=0, scale="normal")
        assert ((error == 0) == (spread == 0)).all()
        assert (abs(np.log(spread[error > 0] / error[error > 0])) < 0.6).all()
        assert (abs(fit.model.values()[path] - CHAIN.values()[path]) <= 4 * error).all()


def test_the_gradients(x64):
    model = jb.HMM(product("poisson"), initial=WEIGHTS, transition=STICKY)
    x = jb.sequences(draw(model, 120, gaps=0.1), [20] * 6)
    assert jb.check_gradients(jax.tree.map(wide, model), x).ok


def test_traced_and_padded_data_give_the_same_steps():
    model = jb.HMM(product("poisson"), initial=WEIGHTS, transition=STICKY)
    tables, lengths = [draw(model, 120, seed) for seed in range(2)], np.array([20, 5, 20, 1, 9, 20])

    def steps(x):
        return jb.em(model, x, max_iter=3, **TEXTBOOK)

    batch = jax.tree.map(lambda *leaves: np.stack(leaves).reshape(2, 6, 20), *tables)
    batch["u"][1, 3, 1:] = np.nan  # in the padding
    batch["u"][0, 0, 5] = np.nan
    fits = jax.vmap(lambda x: steps(jb.Sequences.from_padded(x, lengths)))(batch)
    assert fits.status[0] == jb.Status.FAILED and np.isnan(fits.log_likelihood[0])
    live = (np.arange(20) < lengths[:, None]).ravel()
    same(fits[1].model, steps(jb.sequences(rows(tables[1], live), lengths)).model, 1e-3, 1e-4)


def test_a_family_of_ones_own_takes_inputs():
    x = cases.inputs(400)
    x["y"] = stats.gumbel_r(50 + 3 * x["u"], 2).rvs(random_state=0)
    fit = jb.fit(KEY, jb.Mixture(jb.Product(y=jb.Regression(Gumbel(), ["u"])), 1), x, restarts=1)
    found = fit.model.components["y"]
    location, scale = stats.gumbel_r.fit(x["y"] - float(found.coefficients[0, 0]) * x["u"])
    assert fit.converged and abs(found.coefficients[0, 0] - 3) < 0.4
    close([found.intercept[0], found.family.scale], [location, scale], 1e-3)
