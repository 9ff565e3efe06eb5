"""Slow, obvious float64 versions of what the package computes. They share no code with it."""

import itertools

import jax
import numpy as np
from scipy import special, stats

import jbayes as jb


def wide(array):
    return np.asarray(array, np.float64)


def logs(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(wide(probabilities))


def log_emissions(family, x):
    """`(N, K)` log-probabilities by SciPy, with missing cells left out."""
    if isinstance(family, jb.Product):
        return sum(log_emissions(part, x[name]) for name, part in family.parts.items())
    if isinstance(family, jb.Submixture):
        scores = log_emissions(family.parts, x).reshape(-1, *family.weights.shape)
        return special.logsumexp(scores + logs(family.weights), axis=2)
    x = wide(x)
    p = {name: wide(value) for name, value in family.values().items()}
    k = len(next(iter(p.values())))
    if isinstance(family, jb.MultivariateNormal | jb.MultivariateStudentT | jb.Multinomial):
        patterns, which = np.unique(~np.isnan(x), axis=0, return_inverse=True)
        result = np.zeros((len(x), k))
        for (i, seen), j in itertools.product(enumerate(patterns), range(k)):
            rows = x[which == i][:, seen]
            if seen.any() and isinstance(family, jb.Multinomial):
                share = p["probs"][j, seen] / p["probs"][j, seen].sum()
                terms = special.xlogy(rows, share) - special.gammaln(rows + 1)
                result[which == i, j] = special.gammaln(rows.sum(1) + 1) + terms.sum(1)
            elif seen.any() and "df" in p:
                scale = p["scale"][j][seen][:, seen]
                law = stats.multivariate_t(p["location"][j, seen], scale, p["df"][j])
                result[which == i, j] = law.logpdf(rows)
            elif seen.any():
                covariance = np.broadcast_to(p["covariance"], (k, len(seen), len(seen)))[j]
                law = stats.multivariate_normal(p["mean"][j, seen], covariance[seen][:, seen])
                result[which == i, j] = law.logpdf(rows)
        return result
    cells, gaps = np.nan_to_num(x)[:, None], np.isnan(x)[:, None]
    return np.where(gaps, 0, _cell_scores(family, cells)).reshape(len(x), k, -1).sum(-1)


def law_of(family):
    """SciPy's law for each cell of each component."""
    first, *others = map(wide, family.values().values())
    match family:
        case jb.Normal():
            return stats.norm(
                first, np.sqrt(others[0][:, None] if others[0].ndim < first.ndim else others[0])
            )
        case jb.Poisson():
            return stats.poisson(first)
        case jb.Gamma():
            return stats.gamma(others[0], scale=first / others[0])
        case jb.LogNormal():
            return stats.lognorm(np.sqrt(others[0]), scale=np.exp(first))
        case jb.Beta():
            return stats.beta(first * others[0], (1 - first) * others[0])
        case jb.NegativeBinomial():
            return stats.nbinom(others[0], others[0] / (others[0] + first))
        case jb.StudentT():
            return stats.t(others[1], first, others[0])
        case jb.VonMises():
            return stats.vonmises(others[0], first)
    return stats.binom(wide(getattr(family, "trials", 1)).astype(int), first)


def _cell_scores(family, cells):
    if isinstance(family, jb.Categorical):
        probs = wide(family.probs)
        return logs((probs * (cells[..., None] == np.arange(probs.shape[-1]))).sum(-1))
    if isinstance(family, jb.ZeroInflated):
        drawn = logs(1 - wide(family.probs)) + _cell_scores(family.family, cells)
        own = drawn if family.family.discrete else -np.inf
        return np.where(cells == 0, np.logaddexp(logs(family.probs), own), drawn)
    return law_of(family).logpmf(cells) if family.discrete else law_of(family).logpdf(cells)


def _steps(transition, n):
    return np.broadcast_to(logs(transition), (n - 1, *np.shape(transition)[-2:]))


def all_paths(initial, transition, scores):
    """Every path, and its log-probability jointly with the rows."""
    n, k = np.shape(scores)
    paths = np.array(list(itertools.product(range(k), repeat=n)))
    moves = _steps(transition, n)[np.arange(n - 1), paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, logs(initial)[paths[:, 0]] + moves + wide(scores)[np.arange(n), paths].sum(1)


def forward_backward(initial, transition, scores):
    """log alpha and log beta."""
    scores, moves = wide(scores), _steps(transition, len(scores))
    alpha, beta = np.empty_like(scores), np.zeros_like(scores)
    alpha[0] = logs(initial) + scores[0]
    for t in range(1, len(scores)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1, :, None] + moves[t - 1], axis=0) + scores[t]
        beta[-t - 1] = np.logaddexp.reduce(moves[-t] + scores[-t] + beta[-t], axis=1)
    return alpha, beta


def expected_moves(initial, transition, scores):
    alpha, beta = forward_backward(initial, transition, scores)
    pairs = alpha[:-1, :, None] + logs(transition) + (wide(scores) + beta)[1:, None]
    return np.exp(pairs - special.logsumexp(alpha[-1]))


def best_score(initial, transition, scores):
    best = logs(initial) + wide(scores[0])
    for move, score in zip(_steps(transition, len(scores)), wide(scores[1:]), strict=True):
        best = (best[:, None] + move).max(axis=0) + score
    return best.max()


def path_score(initial, transition, scores, path):
    path, time = np.asarray(path), np.arange(len(scores))
    moves = _steps(transition, len(scores))[time[:-1], path[:-1], path[1:]]
    return logs(initial)[path[0]] + moves.sum() + wide(scores)[time, path].sum()


def posterior(model, x):
    """The log-likelihood of one data set or sequence, and its `(N, K)` posterior."""
    scores = log_emissions(model.family, x)
    if isinstance(model, jb.Mixture):
        joint = scores + logs(model.weights)
        return special.logsumexp(joint, axis=1).sum(), special.softmax(joint, axis=1)
    alpha, beta = forward_backward(model.initial, model.transition, scores)
    return special.logsumexp(alpha[-1]), special.softmax(alpha + beta, axis=1)


def log_likelihood(model, x):
    return posterior(model, x)[0]


def close(found, right, rtol=1e-5, atol=1e-6):
    np.testing.assert_allclose(np.asarray(found), right, rtol=rtol, atol=atol)


def same(found, right, rtol=1e-4, atol=1e-5):
    """Compare two models, or other pytrees, leaf by leaf. `right` may be a list of the leaves."""
    leaves = right if isinstance(right, list) else jax.tree.leaves(right)
    for a, b in zip(jax.tree.leaves(found), leaves, strict=True):
        close(a, np.asarray(b), rtol, atol)
