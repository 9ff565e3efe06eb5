"""Models with inputs, data for them, and float64 oracles that share no code with the package."""

import numpy as np
from scipy import special, stats

import jbayes as jb
from tests import oracles
from tests.examples import COVARIANCES
from tests.oracles import logs, wide

IDENTITY, LOG, LOGIT = (lambda x: x, lambda x: x), (np.log, np.exp), (special.logit, special.expit)
RANDOM = np.random.default_rng(0)


def regression(family, intercept, inputs=("u",), lags=0, **options):
    terms = len(inputs) + lags * np.size(intercept[0])
    slopes = RANDOM.uniform(-0.7, 0.7, (*np.shape(intercept), terms))
    slopes[..., len(inputs) :] /= 3
    return jb.Regression(
        family, inputs, lags=lags, intercept=intercept, coefficients=slopes, **options
    )


def logit(intercept, inputs=("u", "v")):
    slopes = RANDOM.uniform(-1, 1, (*np.shape(intercept), len(inputs)))
    return jb.Logit(inputs, intercept=intercept, coefficients=slopes)


PAIRS = [[0.0, 1.0], [3.0, -1.0]]
PARTS = {
    "normal": regression(jb.Normal(variance=[1.0, 0.3]), [0.0, 3.0], ["u", "v"], lags=2),
    "poisson": regression(jb.Poisson(), [0.5, 2.0], lags=1, offset="exposure"),
    "binomial": regression(jb.Binomial(trials="total"), [-1.0, 1.0]),
    "vector": regression(jb.MultivariateNormal(covariance=COVARIANCES), PAIRS, lags=1),
    "bernoulli": regression(jb.Bernoulli(), PAIRS, lags=1),
    "gamma": regression(jb.Gamma(shape=[3.0, 8.0]), [0.0, 2.0], lags=1),
    "counts": regression(jb.NegativeBinomial(size=[2.0, 5.0]), [1.0, 3.0]),
    "student": regression(jb.StudentT(scale=[1.0, 0.5], df=[3.0, 4.0]), [0.0, 4.0]),
    "log-normal": regression(jb.LogNormal(log_variance=[0.2, 0.5]), [0.0, 2.0], lags=1),
    "beta": regression(jb.Beta(precision=[8.0, 20.0]), [-1.0, 1.0], lags=1),
    "vector t": regression(jb.MultivariateStudentT(scale=COVARIANCES, df=[3.0, 4.0]), PAIRS),
    "zeros": jb.ZeroInflated(regression(jb.Poisson(), [1.0, 2.0]), probs=[0.3, 0.2]),
    "trials": jb.Binomial([0.2, 0.7], trials="total"),
    "submixture": jb.Submixture(
        regression(jb.Normal(variance=np.ones(4)), [-9.0, 3.0, -3.0, 9.0]),
        2,
        weights=[[0.4, 0.6], [0.5, 0.5]],
    ),
}
WEIGHTS, STICKY = logit([0.0, 0.4]), logit([[0.0, -1.5], [-1.0, 0.0]])


def product(*names):
    return jb.Product(**{name: PARTS[name] for name in names})


def inputs(n, seed=0):
    rng = np.random.default_rng(seed)
    u, v, exposure = rng.normal(size=(3, n))
    return {"u": u, "v": v + u / 2, "exposure": exposure / 4, "total": rng.integers(1, 20, n)}


def rows(table, index):
    return {name: column[index] for name, column in table.items()}


def unset(model):
    return model.with_values(dict.fromkeys(model.values()))


def _links(family):
    """The link, and the scale of lags."""
    if isinstance(family, jb.Bernoulli):
        return LOGIT, IDENTITY
    link = IDENTITY
    if isinstance(family, jb.Poisson | jb.NegativeBinomial | jb.Gamma):
        link = LOG
    elif isinstance(family, jb.Binomial | jb.Beta):
        link = LOGIT
    lags = LOG if isinstance(family, jb.LogNormal) else link
    return link, (np.log1p, np.expm1) if family.discrete else lags


def design(part, y, table):
    """`(N, P)`, with NaN for lags that are unknown."""
    columns = [wide(table[name]).reshape(len(y), -1) for name in part.inputs]
    past = _links(part.family)[1][0](wide(y)).reshape(len(y), -1)
    for _ in range(part.lags):
        past = np.vstack([np.full_like(past[:1], np.nan), past[:-1]])
        columns.append(past)
    return np.hstack([np.zeros((len(y), 0)), *columns])


def location(part, y, table, k):
    eta = wide(part.intercept)[k] + design(part, y, table) @ wide(part.coefficients)[k].T
    return _links(part.family)[0][1]((eta.T + (table[part.offset] if part.offset else 0)).T)


def law_in(part, y, table, k):
    """SciPy's law of component k in each cell."""
    if isinstance(part, jb.Binomial):
        return stats.binom(table["total"], wide(part.probs)[k])
    centre = location(part, y, table, k)
    if isinstance(part.family, jb.Binomial):
        return stats.binom(table["total"], centre)
    first, *others = part.family.values()
    values = {name: wide(getattr(part.family, name))[k] + 0 * centre for name in others}
    return oracles.law_of(part.family.replace(**{first: centre}, **values))


def _scores(part, y, table, k):
    """`(N,)`, with NaN in rows that are not scored."""
    if isinstance(part, jb.Submixture):
        own = [_scores(part.parts, y, table, 2 * k + m) for m in range(2)]
        return np.logaddexp(*(own + logs(part.weights[k])[:, None]))
    if isinstance(part, jb.ZeroInflated):
        drawn = logs(1 - wide(part.probs[k])) + _scores(part.family, y, table, k)
        return np.where(y == 0, np.logaddexp(logs(part.probs[k]), drawn), drawn)
    if part.ranks == (2,):
        first = next(iter(part.family.values()))
        centred = part.family.replace(**{first: np.zeros(part.intercept.shape)})
        return oracles.log_emissions(centred, y - location(part, y, table, k))[:, k]
    law = law_in(part, y, table, k)
    cells = law.logpmf(y) if part.discrete else law.logpdf(y)
    return np.nansum(cells.reshape(len(y), -1), axis=1)


def log_emissions(family, table):
    total = 0
    for name, part in family.parts.items():
        y = wide(table[name])
        if not part.is_conditional:
            total += oracles.log_emissions(part, y)
            continue
        with np.errstate(invalid="ignore"):
            scores = [_scores(part, y, table, k) for k in range(len(_first(part)))]
        total += np.where(np.isnan(y).reshape(len(y), -1).all(1), 0, np.nan_to_num(scores)).T
    return total


def _first(part):
    return next(iter(part.values().values()))


def probabilities(law, table):
    """For each row."""
    n = len(next(iter(table.values())))
    if not isinstance(law, jb.Logit):
        return np.broadcast_to(wide(law), (n, *law.shape))
    z = np.column_stack([wide(table[name]) for name in law.inputs])
    return special.softmax(wide(law.intercept) + np.inner(z, wide(law.coefficients)), axis=-1)


def chain(model, table):
    """The initial law, the `(N - 1, K, K)` matrices and the log-emissions of one sequence."""
    matrices = probabilities(model.transition, table)
    if model.stationary:
        initial = np.linalg.matrix_power(matrices[0], 1 << 14)[0]
    else:
        initial = probabilities(model.initial, table)[0]
    return initial, matrices[1:], log_emissions(model.family, table)


def posterior(model, table):
    """The log-likelihood of a mixture or of one sequence, and the `(N, K)` posterior."""
    if isinstance(model, jb.Mixture):
        joint = log_emissions(model.family, table) + logs(probabilities(model.weights, table))
        return special.logsumexp(joint, axis=1).sum(), special.softmax(joint, axis=1)
    alpha, beta = oracles.forward_backward(*chain(model, table))
    return special.logsumexp(alpha[-1]), special.softmax(alpha + beta, axis=1)


def draw(model, n, seed=0, gaps=0.0):
    """A table with inputs and responses, drawn by NumPy and SciPy."""
    rng, table = np.random.default_rng(seed + 1), inputs(n, seed)
    if isinstance(model, jb.Mixture):
        labels = (rng.random((n, 1)) > probabilities(model.weights, table).cumsum(1)).sum(1)
    else:
        labels = np.zeros(n, int)
        for t, matrix in enumerate(probabilities(model.transition, table)):
            labels[t] = (rng.random() > matrix[labels[t - 1]].cumsum()[:-1]).sum()
    for name, part in model.family.parts.items():
        y = _responses(rng, part, labels, table)
        table[name] = np.where(rng.random(y.shape) < gaps, np.nan, y)
    return table


def _responses(rng, part, labels, table):
    n = len(labels)
    if isinstance(part, jb.Submixture):
        second = rng.random(n) > wide(part.weights)[labels, 0]
        return _responses(rng, part.parts, 2 * labels + second, table)
    if isinstance(part, jb.ZeroInflated):
        kept = rng.random(n) > wide(part.probs)[labels]
        return kept * _responses(rng, part.family, labels, table)
    if not part.is_conditional:
        own = {name: wide(value)[labels] for name, value in part.values().items()}
        return oracles.law_of(part.with_values(own)).rvs(random_state=rng)
    lags, blank = getattr(part, "lags", 0), np.full(_first(part).shape[1:], 0.5)
    y, part = (
        np.stack([blank] * (n + lags)),
        part.with_values({k: wide(v) for k, v in part.values().items()}),
    )
    for t, k in enumerate(labels):
        window, own = y[t : t + lags + 1], rows(table, np.full(lags + 1, t))
        y[t + lags] = _one(rng, part, window, own, k)
    return y[lags:]


def _one(rng, part, window, table, k):
    if part.ranks != (2,):
        law = law_in(part, window, table, k)
        return law.ppf(rng.random(window.shape))[-1]
    _, matrices, *df = part.family.values().values()
    noise = np.linalg.cholesky(matrices[k]) @ rng.normal(size=2)
    spread = np.sqrt(rng.chisquare(df[0][k]) / df[0][k]) if df else 1
    return location(part, window, table, k)[-1] + noise / spread
