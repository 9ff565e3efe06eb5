"""The M-step of a t's `df` and of a negative binomial's `size`.

Both laws mix a simpler one over a gamma variable, so their log-likelihoods have one form in its
shape. No statistic is sufficient for that shape, so each pass gathers two derivatives for one
Newton step.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jbayes.families.rules import Rules
from jbayes.numerics.constraints import TAIL
from jbayes.numerics.logspace import divide
from jbayes.numerics.special import digamma_gap_fall, excess

#: The M-steps that a start takes, since each can only multiply the shape by e.
START_STEPS = 6
_LEAST = 1e-8


def slopes(shape: Array, added: Array, surplus: Array, log: Array) -> tuple[Array, Array]:
    """Two derivatives of a cell's log-density in log `shape`, with nothing large to cancel.

    Given the cell, the gamma variable has `added` more shape, and the mean 1 + `surplus`, whose
    logarithm is `log`. Before, its mean was 1.
    """
    fall, change = digamma_gap_fall(shape, added)
    slope = shape * (fall - excess(surplus, log))
    return slope, slope + shape * (change + surplus**2 * (shape / (shape + added)))


def next_shape(family: Any, name: str, slope: Array, bend: Array, rules: Rules) -> Array:
    """Newton's step: up in the logarithm, and down in the reciprocal, where neither overshoots."""
    old = family.parameters()[name]
    of_prior = rules.prior_slope(name, old.value)
    slope, bend = rules.pooled(name, slope + of_prior[0]), rules.pooled(name, bend + of_prior[1])
    up = jnp.exp(divide(slope, jnp.maximum(-bend, slope)))
    reach = 1 / rules.average(name, 1 / family.units()[name] ** 2, jnp.ones_like(slope))
    down = 1 + jnp.minimum(divide(-slope, abs(bend + slope), 0), reach * old.value)
    new = jnp.where(slope > 0, old.value * up, old.value / down)
    return rules.bounded(name, old, jnp.clip(new, _LEAST, TAIL.most))
