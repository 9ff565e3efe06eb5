"""What surrounds the fit of a mixture, beside NumPy, SciPy and scikit-learn."""

from dataclasses import replace

import jax
import numpy as np
from scipy import optimize
from scipy.special import gammaln, softmax
from sklearn.mixture import GaussianMixture

import jbayes as jb
from benchmarks.calls.call import Call, key
from benchmarks.calls.decisions import mixture_and_rows
from benchmarks.problems import Spec, generate

SIZES, STEPS, BATCHES = (1, 2, 3), 5, 4


def counts(spec: Spec) -> tuple[jb.Mixture, np.ndarray]:
    """A Poisson mixture with enough rows, far enough apart, to have one clear maximum."""
    rows, d = max(spec.rows, 100 * spec.k), max(spec.d, 3)
    problem = generate(replace(spec, family="poisson", rows=rows, d=d, separation=8))
    return jb.Mixture(jb.Poisson(problem.location), weights=problem.weights), problem.x


def fitted(spec: Spec) -> tuple:
    start, x = counts(spec)
    return jb.em(start, x), x


def _free(model: jb.Mixture) -> np.ndarray:
    return np.log(np.column_stack([model.weights, model.components.rate]), dtype=float).ravel()


def _loss_and_slope(theta: np.ndarray, x: np.ndarray) -> tuple[float, np.ndarray]:
    """For each row, in the logarithms of the weights and rates, and without the factorials."""
    table = theta.reshape(-1, x.shape[1] + 1)
    weights, rates = softmax(table[:, 0]), np.exp(table[:, 1:])
    joint = x @ table[:, 1:].T + (np.log(weights) - rates.sum(1))
    peak = joint.max(1, keepdims=True)
    joint = np.exp(joint - peak)
    total = joint.sum(1, keepdims=True)
    posterior = joint / total
    shares = posterior.mean(0)
    slope = np.column_stack([weights - shares, shares[:, None] * rates - posterior.T @ x / len(x)])
    return -(peak + np.log(total)).mean(), slope.ravel()


def _optimize(start: jb.Mixture, x: np.ndarray) -> float:
    x, options = x.astype(float), {"gtol": 1e-6, "ftol": 1e-12, "maxiter": 1000}
    found = optimize.minimize(_loss_and_slope, _free(start), x, "L-BFGS-B", True, options=options)
    return -found.fun * len(x) - gammaln(x + 1).sum()


def _our_stream(start: jb.Mixture, x: jax.Array) -> jax.Array:
    batches, options = np.array_split(np.asarray(x), BATCHES), {"tol": 0, "accelerate": False}
    return jb.em_stream(start, batches, max_iter=STEPS, **options).model.components.rate


def _stream(
    start: jb.Mixture, x: np.ndarray, steps: int = STEPS, batches: int = BATCHES
) -> np.ndarray:
    weights, rates = start.weights, start.components.rate
    for _ in range(steps):
        counts = totals = 0
        for batch in np.array_split(x, batches):
            posterior = softmax(batch @ np.log(rates).T + (np.log(weights) - rates.sum(1)), 1)
            counts, totals = counts + posterior.sum(0, float), totals + posterior.T @ batch
        weights, rates = (a.astype(x.dtype) for a in (counts / len(x), totals / counts[:, None]))
    return rates


def _standard_errors(fit: jb.Fit, x: np.ndarray) -> np.ndarray:
    theta, x, rates = _free(fit.model), x.astype(float), fit.model.components.rate
    slopes = [_loss_and_slope(theta + 1e-6 * step, x)[1] for step in np.eye(len(theta))]
    information = len(x) * (slopes - _loss_and_slope(theta, x)[1]) / 1e-6
    variances = np.append(0, np.linalg.inv(information[1:, 1:]).diagonal())
    return rates * np.sqrt(variances.reshape(len(rates), -1)[:, 1:])


def _fit(model: jb.Mixture, x: np.ndarray) -> float:
    mixture = GaussianMixture(model.size, covariance_type="diag", n_init=10, random_state=0)
    return mixture.fit(x).lower_bound_ * len(x)


def _our_fit(model: jb.Mixture, x: jax.Array) -> jax.Array:
    return jb.fit(key(), jb.Mixture(jb.Normal(), model.size), x).log_likelihood


def _check_gradients(model: jb.Mixture, x: np.ndarray) -> bool:
    """Central differences alone, which are one of jbayes' three checks."""
    theta, x = _free(model), x.astype(float)
    steps = 1e-5 * np.eye(len(theta))
    left, right = ([_loss_and_slope(t, x)[0] for t in theta + side] for side in (-steps, steps))
    return np.allclose(np.subtract(right, left) / 2e-5, _loss_and_slope(theta, x)[1], atol=1e-4)


def _select(_: jb.Mixture, x: np.ndarray) -> float:
    options = {"covariance_type": "diag", "n_init": 10, "random_state": 0}
    return np.min([GaussianMixture(size, **options).fit(x).bic(x) for size in SIZES])


def _our_select(_: jb.Mixture, x: jax.Array) -> jax.Array:
    return jb.select(key(), jb.Mixture(jb.Normal()), x, SIZES).best.bic


def _relabelled(model: jb.Mixture, order: np.ndarray) -> tuple:
    return model.components.mean[order], model.components.variance[order], model.weights[order]


def _align(model: jb.Mixture, to: jb.Mixture) -> tuple:
    gaps = to.components.mean[:, None] - model.components.mean
    cost = np.log1p((gaps**2 / to.components.variance[:, None]).sum(-1))
    return _relabelled(model, optimize.linear_sum_assignment(cost)[1])


def two_models(spec: Spec) -> tuple:
    model = mixture_and_rows(replace(spec, rows=2))[0]
    order = np.random.default_rng(spec.seed).permutation(spec.k)
    return model, jax.tree.map(lambda leaf: 1.01 * leaf[order] if leaf.ndim > 1 else leaf, model)


CALLS = {
    "fit": Call(
        lambda spec: mixture_and_rows(replace(spec, rows=max(spec.rows, 50 * spec.k))),
        _our_fit,
        _fit,
        lambda n, k, d: 5e7 + 1000 * max(n, 50 * k) * (k + 4) * (1 + d / 8),
        "sklearn",
    ),
    "check_gradients": Call(
        counts,
        lambda model, x: jb.check_gradients(model, x).ok,
        _check_gradients,
        lambda n, k, d: 1e7 + 20 * k * (d + 4) * max(n, 100 * k) * (k + d),
    ),
    "em_step": Call(
        counts,
        lambda start, x: jb.em_step(start, x)[0].components.rate,
        lambda start, x: _stream(start, x, 1, 1),
        lambda n, k, d: 100 * max(n, 100 * k) * (k + d),
    ),
    "em_stream": Call(
        counts,
        _our_stream,
        _stream,
        lambda n, k, d: 100 * max(n, 100 * k) * (k + d),
        interfaces=("eager",),
    ),
    "optimize": Call(
        counts,
        lambda start, x: jb.optimize(start, x).log_likelihood,
        _optimize,
        lambda n, k, d: 1e7 + 1000 * max(n, 100 * k) * (k + d),
    ),
    "standard_errors": Call(
        fitted,
        lambda fit, x: jb.standard_errors(fit, x).components.rate,
        _standard_errors,
        lambda n, k, d: 1e7 + 10 * k * (d + 4) * max(n, 100 * k) * (k + d),
    ),
    "select": Call(
        lambda spec: mixture_and_rows(replace(spec, k=SIZES[-1], rows=max(spec.rows, 20 * spec.d))),
        _our_select,
        _select,
        lambda n, k, d: 1e8 + 2000 * max(n, 20 * d) * (d + 10),
        "sklearn",
        interfaces=("eager",),
    ),
    "sort": Call(
        two_models,
        lambda model, _: jb.sort(model, model.components.mean[:, 0]),
        lambda model, _: _relabelled(model, np.argsort(model.components.mean[:, 0])),
        lambda n, k, d: 1e6 + k * d,
    ),
    "align": Call(two_models, jb.align, _align, lambda n, k, d: 1e6 + 10 * k * k * d),
}
