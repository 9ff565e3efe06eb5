"""A quick look at a fit to few rows, where compiling the moves would double the wait.

Starts can all be blind to the same groups, when a wide one sets the scale. Then some component
covers rows that are far from one hump, so that is what to look for.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.fast.route import Route
from jbayes.fitting.excerpts import Excerpt
from jbayes.latent.model import Model
from jbayes.numerics.arrays import rows_last
from jbayes.numerics.logspace import log, normalize
from jbayes.search import views


def are_single_humps(model: Model, counts: Array, rows: Excerpt, route: Route) -> Array:
    """`(K,)`: whether a component's rows are roughly normal in each coordinate."""
    scores = model.family.score_block(rows_last(rows.x), route)
    members = normalize(scores + log(counts)[:, None])[0] * rows.weight[None]
    members = jnp.where(rows.weight[None] > 0, members, 0)
    found = [_are_normal(*group) for group in model.family.humps(rows.x, members)]
    return jnp.hstack([normal.reshape(model.size, -1) for normal in found]).all(axis=1)


def _are_normal(points: Array, members: Array) -> Array:
    def is_normal(column: Array, weights: Array) -> Array:
        weights = jnp.where(jnp.isnan(column), 0, weights)
        skewness, flatness = views.shape_of(views.standardized(column[None], weights), weights)
        return (flatness > 1) & (flatness < 4) & (abs(skewness) < 1.5)

    points = jnp.broadcast_to(points, (len(points), len(members), points.shape[2]))
    return jax.vmap(jax.vmap(is_normal, (1, None)), (1, 0))(points, members)
