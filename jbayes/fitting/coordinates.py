"""Free coordinates for a model's parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jbayes.families.rules import Rules
from jbayes.fitting.masks import mask_rules
from jbayes.fitting.options import read_options
from jbayes.latent.model import Model
from jbayes.numerics.arrays import cast_floats, is_traced


def idle_entries(model: Model, rules: Rules) -> tuple[dict[str, Any], dict[str, Any]]:
    """By path: the entries that never move, and those together with all that follow another."""
    held, idle, unused = {}, {}, model.idle()
    for path, (value, _, _, padding) in model.parameters().items():
        held[path] = np.zeros(value.shape, bool) | rules.fixed.get(path, False) | padding
        held[path] = held[path] | unused.get(path, False)
        idle[path] = held[path] | rules.repeats(path, value)
    return held, idle


class Chart:
    """Coordinates centred on a model: one step for each entry of each parameter."""

    def __init__(self, model: Model, rules: Rules) -> None:
        model = rules.tie(model)
        self.model, self.rules, self.parameters = model, rules, model.parameters()
        self.held, self.idle = idle_entries(model, rules)
        self.units = {
            path: rules.from_first(path, jnp.broadcast_to(unit, self.held[path].shape))
            for path, unit in model.units(rules).items()
        }
        #: Which steps move anything.
        self.active = {
            path: p.constraint.coordinates(p.value, self.idle[path])
            for path, p in self.parameters.items()
        }
        self.origin = {path: jnp.zeros_like(p.value) for path, p in self.parameters.items()}

    def at(self, steps: Mapping[str, Array]) -> Any:
        values = {}
        for path, (value, constraint, _, _) in self.parameters.items():
            step = self.rules.pooled(path, jnp.where(self.active[path], steps[path], 0))
            moved = constraint.move(value, step, self.held[path], self.units[path])
            values[path] = jnp.where(self.held[path], value, moved)
        return self.model.with_values(values)

    def as_vector(self) -> tuple[Array, Callable[[Array], dict[str, Array]]]:
        """The origin as a vector, and the way back. Only traced masks leave idle entries."""
        origin, unravel = ravel_pytree(self.origin)
        if is_traced(self.idle):
            return origin, unravel
        count = sum(p.constraint.count(self.idle[path]) for path, p in self.parameters.items())
        places = jnp.flatnonzero(ravel_pytree(self.active)[0], size=int(count))
        return origin[places], lambda theta: unravel(origin.at[places].set(theta))


def unconstrain[M: Model](
    model: M, fixed: dict[str, Any] | None = None, tied: dict[str, Any] | None = None
) -> tuple[Array, Callable[[Array], M]]:
    """`(theta, build)`: a vector with one entry for each free parameter, and the way to a model.

    Every real vector builds a valid model. The coordinates are centred on `model`, so `theta` is
    zero: they are log-ratios for probabilities, rates and variances, and standard deviations for
    means. Zeros stay zeros.

    >>> theta, build = jb.unconstrain(jb.Mixture(jb.Poisson([1.0, 5.0]), weights=[0.5, 0.5]))
    >>> print(theta.shape, build(theta + np.log(2)).components.rate.round(3))
    (3,) [ 2. 10.]
    """
    model.check()
    options = read_options(fixed, tied=tied)
    rules = mask_rules(model, model, options.fixed, options.tied)
    chart = Chart(cast_floats(model, model.dtype), rules)
    theta, spread = chart.as_vector()
    return theta, lambda theta: chart.at(spread(jnp.asarray(theta)))
