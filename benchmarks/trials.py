"""Ways to turn a library's function into a trial."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.case import Answer, Trial
from benchmarks.problems import Problem

#: The data sets that the interface "groups" puts under one `vmap`.
GROUP = 32


def on_host(problem: Problem, function: Callable, answer: Callable[[Any], Answer]) -> Trial:
    """Time `function(x)`, in a loop if the problem is a batch."""
    if not problem.spec.batch:
        return Trial(lambda: function(problem.x), answer)

    def stacked(results: list) -> Answer:
        answers = [answer(result) for result in results]
        return {name: np.stack([one[name] for one in answers]) for name in answers[0]}

    return Trial(lambda: [function(x) for x in problem.x], stacked)


def use_precision(problem: Problem) -> None:
    """Give JAX the problem's precision. Call it before making any JAX array."""
    import jax

    jax.config.update("jax_enable_x64", problem.x.dtype == np.float64)


def on_device(
    function: Callable, model: Any, x: np.ndarray, answer: Callable[[Any], Answer], interface: str
) -> Trial:
    """Time `function(model, x)`, with both already on the device.

    The interface is "eager" or "jit" for one data set, and for a batch "vmap", "map" (one at a
    time under `lax.map`) or "groups" (`lax.map` with a batch size).
    """
    import jax

    def mapped(size: int | None) -> Callable:
        return lambda model, x: jax.lax.map(lambda one: function(model, one), x, batch_size=size)

    calls: dict[str, Callable] = {
        "eager": function,
        "jit": jax.jit(function),
        "vmap": jax.jit(jax.vmap(function, in_axes=(None, 0))),
        "map": jax.jit(mapped(None)),
        "groups": jax.jit(mapped(GROUP)),
    }
    call = calls[interface]
    arguments = jax.block_until_ready(jax.device_put((model, x)))
    return Trial(lambda: call(*arguments), answer)


def best_start(fit: Callable[[int], tuple[float, Any]], starts: int) -> Trial:
    """For a library without restarts. `fit(seed)` returns a log-likelihood and a model."""

    def run() -> tuple[float, Any]:
        return max(map(fit, range(starts)), key=lambda found: np.nan_to_num(found[0], nan=-np.inf))

    return Trial(run, lambda found: {"log_likelihood": found[0]})


def named(name: str) -> Callable[[Any], Answer]:
    """Read a result that is the answer itself."""
    return lambda result: {name: result}


def quartiles(answer: Answer) -> Answer:
    return {name: np.quantile(values, [0.25, 0.5, 0.75]) for name, values in answer.items()}


def inertia(problem: Problem, centers: Any) -> Answer:
    """The answer of k-means. Rounding sends the centres along different paths, but not this."""
    k, d = problem.spec.k, problem.spec.d
    totals = []
    sets = problem.x.reshape(-1, problem.x.shape[-2], d)
    for x, c in zip(sets, np.asarray(centers, float).reshape(-1, k, d), strict=True):
        blocks = (b.astype(float) for b in np.array_split(x, len(x) // 4096 + 1))
        totals.append(
            sum((b**2).sum() + ((c**2).sum(1) - 2 * b @ c.T).min(1).sum() for b in blocks)
        )
    return {"inertia": totals}
