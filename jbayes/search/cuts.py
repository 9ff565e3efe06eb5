"""Ways to cut one component's rows in two. EM then improves on each."""

import jax.numpy as jnp
from jax import Array

from jbayes.numerics.arrays import matmul
from jbayes.search import views


def cuts(columns: Array, log_probs: Array, weights: Array, sequential: bool) -> Array:
    """`(C, n)`: for each cut, which rows go to the second half.

    `columns`, `(F, n)`, are the rows' coordinates, and `log_probs` their scores by the component.
    """
    both = views.standardized(jnp.concatenate([columns, -log_probs[None]]), weights)
    scores, misfit = both[:-1], both[-1]
    worst = scores[:, misfit.argmax()]
    sides = [
        misfit > 0.5,  # the tails from the core
        matmul(worst, scores) > (worst**2).sum() / 2,  # the worst row and its like from the rest
        _between_modes(scores, weights),
    ]
    if len(scores) > 1:
        sides.append(views.along_widest(scores, weights, worst) > 0)
    for window in views.windows(len(weights)) * sequential:  # slow changes of level or of spread
        slow = views.smoothed(both, weights, window)
        sides.append(views.along_widest(slow, weights, slow[:, (slow**2).sum(0).argmax()]) > 0)
    return jnp.stack(sides)


def _between_modes(scores: Array, weights: Array) -> Array:
    """Along the direction that is most like two points, midway between them."""
    if 1 < len(scores) <= views.MOST_SPHERED:
        scores = jnp.concatenate([scores, views.along_least_normal(scores, weights)])
    skewness, flatness = views.shape_of(scores, weights)
    best = jnp.where(flatness > -1e-3, flatness, jnp.inf).argmin()
    return scores[best] > skewness[best] / 2
