"""Models with inputs, against dynamax's autoregressive HMM, statsmodels and StepMix."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.case import Case, Entrant, Trial
from benchmarks.trials import best_start, named

STEPS, STAY = 10, 0.95
_ANSWER = "log_likelihood"


class Problem(NamedTuple):
    """Data, and parameters some way from the truth. Rows are `(sequences, steps, ...)` for lags."""

    y: np.ndarray
    inputs: Any
    #: `(K, D, 1 + P)` of a regression, or `(K, D)` means or probabilities.
    location: np.ndarray
    #: The intercept and then the coefficients of a logit.
    logits: Any = None


def _sticky(k: int) -> np.ndarray:
    return np.where(np.eye(k), STAY, (1 - STAY) / (k - 1))


def _pick(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)


def autoregression(sequences: int, steps: int, k: int, d: int, lags: int) -> Problem:
    """Each sequence begins with `lags` rows of zeros, which dynamax takes for granted."""
    rng, shape = np.random.default_rng(0), (sequences, steps)
    turns = np.linalg.qr(rng.normal(size=(k, lags, d, d)))[0] * rng.uniform(0.3, 0.9, (k, 1, 1, 1))
    slopes, level = np.concatenate(turns.swapaxes(0, 1), axis=2) / lags, rng.normal(size=(k, d))
    states = np.cumsum((rng.random(shape) > STAY) * rng.integers(1, k, shape), axis=1) % k
    y = np.concatenate([np.zeros((sequences, lags, d)), rng.normal(size=(*shape, d))], axis=1)
    for t, z in enumerate(states.T):
        past = y[:, t : t + lags][:, ::-1].reshape(sequences, -1, 1)
        y[:, t + lags] += level[z] + (slopes[z] @ past)[..., 0]
    location = np.concatenate([level[..., None], slopes], axis=2)
    return Problem(y.astype(np.float32), None, location + rng.normal(size=location.shape) / 50)


def switching(rows: int, k: int, p: int, driven: bool) -> Problem:
    """A regression on P inputs in each state. If `driven`, they also drive the transitions."""
    rng = np.random.default_rng(0)
    z = np.column_stack([np.ones(rows), rng.normal(size=(rows, p))])
    slopes = driven * rng.normal(size=(k, k, p)) * (1 - np.eye(k))[..., None] / 2
    logits = np.concatenate([np.log(_sticky(k) / STAY)[..., None], slopes], axis=2)
    moves, states = _pick(rng, np.inner(z, logits)), np.zeros(rows, int)
    for t in range(1, rows):
        states[t] = moves[t, states[t - 1]]
    location = np.column_stack([2 * np.arange(k), rng.normal(size=(k, p))])
    y = (location[states] * z).sum(axis=1) + rng.normal(size=rows)
    return Problem(y, z[:, 1:], location[:, None], logits if driven else None)


def classes(rows: int, k: int, d: int, p: int) -> Problem:
    """D answers of yes or no, from classes that P inputs predict."""
    rng = np.random.default_rng(0)
    z = np.column_stack([np.ones(rows), rng.normal(size=(rows, p))])
    logits, probs = rng.normal(size=(k, p + 1)) / 2, rng.uniform(0.1, 0.9, (k, d))
    y = rng.random((rows, d)) < probs[_pick(rng, z @ logits.T)]
    return Problem(y.astype(float), z[:, 1:], 0.1 + 0.8 * probs, 0.8 * logits)


def _model(problem: Problem) -> tuple[Any, Any]:
    import jbayes as jb

    def linear(values: np.ndarray) -> dict[str, np.ndarray]:
        return {"intercept": values[..., 0], "coefficients": values[..., 1:]}

    y, inputs, location, logits = problem
    k, d = location.shape[:2]
    if inputs is None:
        normal = jb.MultivariateNormal(covariance=np.tile(np.eye(d), (k, 1, 1)))
        family = jb.Regression(normal, lags=(location.shape[2] - 1) // d, **linear(location))
        model = jb.HMM(family, initial=np.full(k, 1 / k), transition=_sticky(k))
        return model, jb.Sequences.from_padded(y)
    law, x = None if logits is None else jb.Logit("z", **linear(logits)), {"y": y, "z": inputs}
    if location.ndim == 2:
        return jb.Mixture(jb.Bernoulli(location), weights=law), x
    family = jb.Regression(jb.Normal(variance=np.ones(k)), "z", **linear(location[:, 0]))
    return jb.HMM(family, transition=law or _sticky(k), stationary=True), x


def jbayes(problem: Problem, verb: str, interface: str = "eager") -> Trial:
    import jax

    import jbayes as jb

    def score(model: Any, x: Any) -> Any:
        if verb == "log_likelihood":
            return jb.log_likelihood(model, x, complete=True)
        return jb.em(model, x, max_iter=STEPS, tol=0, accelerate=False).log_likelihood

    model, x = _model(problem)
    if verb == "fit":
        blank = model.with_values(dict.fromkeys(model.values()))
        return Trial(lambda: jb.fit(jax.random.key(0), blank, x).log_likelihood, named(_ANSWER))
    run = jax.jit(score) if interface == "jit" else score
    return Trial(partial(run, model, jax.device_put(x)), named(_ANSWER))


def dynamax(problem: Problem, verb: str, compiled: bool = True) -> Trial:
    """Its lags are made once, outside the timing. Its default fit has one start and 50 steps."""
    import jax
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    k, d, terms = problem.location.shape
    model = LinearAutoregressiveHMM(k, d, lags := (terms - 1) // d)
    y = jax.device_put(problem.y[:, lags:])
    past = np.concatenate([np.roll(problem.y, lag + 1, 1) for lag in range(lags)], 2)[:, lags:]
    start, properties = model.initialize(
        jax.random.key(0),
        initial_probs=np.full(k, 1 / k),
        transition_matrix=_sticky(k),
        emission_biases=problem.location[..., 0],
        emission_weights=problem.location[..., 1:],
        emission_covariances=np.tile(np.eye(d), (k, 1, 1)),
    )

    @jax.jit
    def score(params: Any, y: Any, past: Any) -> Any:
        return jax.vmap(partial(model.marginal_log_prob, params))(y, past).sum()

    @partial(jax.jit, static_argnums=0)
    def em(steps: int, params: Any, y: Any, past: Any) -> Any:
        return model.fit_em(params, properties, y, past, num_iters=steps, verbose=False)[0]

    def fit(seed: int) -> tuple[float, None]:
        params = model.initialize(jax.random.key(seed), method="kmeans", emissions=y)[0]
        return float(score(em(50, params, y, past), y, past)), None

    past = jax.device_put(past)
    em = em if compiled else em.__wrapped__
    if verb == "em":
        return Trial(partial(em, STEPS, start, y, past), lambda at: {_ANSWER: score(at, y, past)})
    return (
        best_start(fit, 1)
        if verb == "fit"
        else Trial(partial(score, start, y, past), named(_ANSWER))
    )


def statsmodels(problem: Problem, verb: str) -> Trial:
    """Its default fit has one start. It is spared the covariance of its estimates."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    y, inputs, location, logits = problem
    k, drive = len(location), None if logits is None else np.column_stack([1 + 0 * y, inputs])
    model = MarkovRegression(y, k, exog=inputs, exog_tvtp=drive, switching_variance=True)
    if verb == "fit":
        return Trial(lambda: model.fit(cov_type="none").llf, named(_ANSWER))
    # Its parameters run over the next state but the last, the input, and then the present state.
    moves = (
        _sticky(k).T[:-1] if logits is None else (logits - logits[:, -1:]).transpose(1, 2, 0)[:-1]
    )
    start = np.concatenate([moves.ravel(), location[:, 0].T.ravel(), np.ones(k)])
    return Trial(partial(model.loglike, start), named(_ANSWER))


def stepmix(problem: Problem, verb: str) -> Trial:
    from stepmix import StepMix

    class Started(StepMix):
        def _initialize_parameters_structural(self, *given: Any, **options: Any) -> None:
            super()._initialize_parameters_structural(*given, **options)
            self._mm.parameters["pis"], self._sm.parameters["beta"] = location, logits

    y, inputs, location, logits = problem
    options = {"measurement": "bernoulli", "structural": "covariate", "progress_bar": 0}
    if verb == "fit":
        model = StepMix(len(location), **options, n_init=10, random_state=0)
    else:
        model = Started(len(location), **options, max_iter=STEPS, abs_tol=0, random_state=0)
    return Trial(partial(model.fit, y, inputs), lambda m: {_ANSWER: m.score(y, inputs) * len(y)})


_PEERS: dict[Callable, Callable] = {
    autoregression: dynamax,
    switching: statsmodels,
    classes: stepmix,
}


def _race(verb: str, make: Callable, **sizes: Any) -> Case:
    peer, ways = _PEERS[make], ["eager", "jit"] if verb == "log_likelihood" else ["eager"]
    ours = [
        Entrant("jbayes", jbayes, {"verb": verb, "interface": w}, w * (w == "jit")) for w in ways
    ]
    peers = [Entrant(peer.__name__, peer, {"verb": verb})]
    if peer is dynamax and verb != "log_likelihood":
        options = {"verb": verb, "compiled": False}
        peers.append(Entrant("dynamax", peer, options, "without an outer jit", "aside"))
    details = "-".join(key * v if isinstance(v, bool) else f"{key}{v}" for key, v in sizes.items())
    return Case(
        f"{'best/inputs' if verb == 'fit' else f'inputs/{verb}'}/{make.__name__}-{details}".strip(
            "-"
        ),
        partial(make, **sizes),
        [*ours, *peers],
        target=5,
        units=STEPS if verb == "em" else 1,
        searches=verb == "fit",
    )


def _memory(k: int) -> Case:
    """Within 50 MB and four arrays of T K floats, where the matrices alone would take K."""
    problem = partial(switching, 1_000_000, k, 1, driven=True)
    ours = [Entrant("jbayes", jbayes, {"verb": "em"})]
    name = f"inputs/em/switching-rows1000000-k{k}-p1-driven"
    return Case(name, problem, ours, units=STEPS, memory_limit=5e7 + 4 * 4e6 * k)


CASES = [
    _race("log_likelihood", autoregression, sequences=1, steps=200_000, k=4, d=3, lags=2),
    _race("em", autoregression, sequences=1, steps=200_000, k=3, d=1, lags=4),
    _race("em", autoregression, sequences=1, steps=200_000, k=4, d=3, lags=2),
    _race("em", autoregression, sequences=100, steps=1000, k=8, d=10, lags=1),
    _race("fit", autoregression, sequences=1, steps=100_000, k=4, d=3, lags=2),
    _race("log_likelihood", switching, rows=200_000, k=3, p=2, driven=True),
    _race("fit", switching, rows=300, k=2, p=2, driven=False),
    _race("fit", switching, rows=10_000, k=3, p=2, driven=False),
    _race("fit", switching, rows=10_000, k=2, p=2, driven=True),
    _race("em", classes, rows=100_000, k=4, d=12, p=3),
    _race("fit", classes, rows=2000, k=3, d=12, p=2),
    _race("fit", classes, rows=50_000, k=4, d=12, p=3),
    _memory(3),
    _memory(12),
]
