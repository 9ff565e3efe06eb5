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
    columns = model.family.coordinates(rows.x, rows.weight).T

    def is_single_hump(weights: Array) -> Array:
        skewness, flatness = views.shape_of(views.standardized(columns, weights), weights)
        return ((flatness > 1) & (flatness < 4) & (abs(skewness) < 1.5)).all()

    return jax.vmap(is_single_hump)(jnp.where(rows.weight[None] > 0, members, 0))
