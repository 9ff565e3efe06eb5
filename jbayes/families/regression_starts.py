"""What a search needs of a `Regression`: a first guess, and ways to tell its rows apart."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.families.conditional import Explained, scored
from jbayes.families.links import IDENTITY, LOGIT
from jbayes.fast.designs import Slopes
from jbayes.numerics.arrays import by_column, matmul, rows_last
from jbayes.numerics.elimination import newton_step
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import column_moments, standard_scores

#: The most products of a residual and an input that k-means sees.
_MOST_PRODUCTS = 48


def _on_link_scale(regression: Any, x: Explained) -> Array:
    """`(N, D)`: each response as a rough value of the predictor, less the offset."""
    y, link = by_column(scored(x)), regression.link
    if not regression.discrete:
        values = regression.scale.forward(jnp, y)
    elif link is LOGIT:
        trials = (
            getattr(regression.family, "trials", 1) if x.trials is None else by_column(x.trials)
        )
        values = link.forward(jnp, (y + 0.5) / (jnp.broadcast_to(trials, y.shape) + 1))
    else:
        values = jnp.log(y + 0.5)
    return values if x.offset is None else values - by_column(x.offset)


def scaled_to(regression: Any, x: Explained, weights: Array) -> Any:
    family, shape = regression.typical, regression.intercept.shape
    if not family.is_conditional:
        family = family.scaled_to(scored(x), weights)
    intercept = family.values()[regression.leading]
    if regression.link is not IDENTITY:
        level = column_moments(_on_link_scale(regression, x), weights)[0]
        intercept = jnp.broadcast_to(level, (shape[0], len(level))).reshape(shape)
    return regression.with_others(family).replace(intercept=intercept)


def coordinates(regression: Any, x: Explained, weights: Array) -> Array:
    """Each response, its residual from one regression of all rows, and that times each input.

    Parallel lines differ in the residual, and lines that cross differ in the products. Both are
    drawn in, or a few large residuals would get clusters to themselves.
    """
    levels = standard_scores(_on_link_scale(regression, x), weights)
    if x.inputs is not None:
        mass = jnp.where(jnp.isnan(levels), 0, weights[:, None]).T
        slopes = Slopes.of(mass * jnp.nan_to_num(levels.T), mass, x.inputs.T)
        none = jnp.zeros_like(slopes.slope)
        fitted = newton_step(slopes.curvature, slopes.slope, none > 0, none)[0]
        gaps = standard_scores(levels - matmul(x.inputs, fitted[:, 1:].T), weights)
        products = by_column(gaps[:, :, None] * x.inputs[:, None])
        products = products[:, :: products.shape[1] // (_MOST_PRODUCTS + 1) + 1]
        levels = jnp.hstack([levels / 4, gaps / 4 + jnp.tanh(2 * gaps), jnp.sign(products)])
    return jnp.where(by_column(x.known) > 0, levels, 0)


def residuals(regression: Any, x: Explained) -> Array:
    """`(N, K, D)`: the responses less each component's predictor."""
    eta = regression.predictor(rows_last(x._replace(offset=None)))
    gaps = _on_link_scale(regression, x)[:, None] - jnp.moveaxis(eta, -1, 0)
    return jnp.where(regression.reads_text, 0, gaps)  # Two values make no hump.


def as_fine_as_residuals(regression: Any, x: Explained, present: Array) -> Array:
    """The responses, drawn together, for a floor.

    Inputs spread responses out, so the gaps between them overstate how small a variance can be.
    But the floor has to stay above the rounding of the predictor.
    """
    if regression.discrete:
        return x.y
    values = regression.scale.forward(jnp, scored(x))
    mean, variance = column_moments(values, present.astype(values.dtype))
    gap = 3 * jnp.sqrt(variance) / present.sum().astype(values.dtype)
    rounding = 64 * jnp.finfo(values.dtype).eps * (abs(mean) + 3 * jnp.sqrt(variance))
    shrunk = (values - mean[None]) * jnp.clip(rounding / gap, 0.1, 16)[None]
    return regression.scale.inverse(shrunk)


def chance_fits(spreads: Array, counts: Array, terms: int) -> tuple[Array, Array]:
    """The components that are very narrow about a handful of rows, and what they gain by that.

    Among many rows, a few more than there are terms will lie near one plane by chance.
    """
    logs = jnp.log(by_column(spreads))
    narrowness = divide(matmul(counts, logs), counts.sum())[None] - logs
    lucky = (counts < 2 * terms + 8) & (narrowness.max(axis=1) > 2)
    return lucky, counts * jnp.maximum(narrowness, 0).sum(axis=1)
