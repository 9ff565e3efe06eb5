"""What the two t families share: all of their law that depends on a row's distance alone."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.families import heavy_tails
from jbayes.families.rules import Rules
from jbayes.numerics.logspace import divide
from jbayes.numerics.special import excess, stirling_remainder

#: So many scales away, a row's weight is nothing, and only the log of its distance matters.
FAR = 1e9


class Radius(NamedTuple):
    """How far rows of so many observed `cells` lie from a component, by its scale."""

    df: Array
    cells: Any
    #: The squared distance, up to about `FAR` squared, and log(1 + all of it / df).
    squared: Array
    log: Array

    def log_density(self) -> Array:
        """Less the normal's log-density at its mean."""
        a, b = self.df / 2, self.cells / 2
        gammas = (b - 0.5) * jnp.log1p(b / a) - a * excess(b / a)
        return gammas + (stirling_remainder(a + b) - stirling_remainder(a)) - (a + b) * self.log

    def emphasis(self) -> Array:
        """The expectation of the gamma variable."""
        return (self.df + self.cells) / (self.df + self.squared)

    def slopes(self) -> tuple[Array, Array]:
        surplus = (self.cells - self.squared) / (self.df + self.squared)
        log = jnp.log1p(self.cells / self.df) - self.log
        return heavy_tails.slopes(self.df / 2, self.cells / 2, surplus, log)


def inflation(df: Array, count: Array, mass: Array, rules: Rules) -> Array:
    """What a tied squared scale needs beyond the normal's M-step on rows of this `mass`.

    Dividing by their mass instead of their count is parameter expansion, which converges sooner.
    """
    count, mass, by_count, by_mass = (
        rules.pooled("scale", sums) for sums in (count, mass, df * count, df * mass)
    )
    return divide(mass, count, 1) * divide(by_count, by_mass, 1)


def next_df(
    family: Any, sums: tuple, cells: int, growth: Array, jump: Array, rules: Rules
) -> Array:
    """The step in `df`, once the log of the scale's volume has had this `growth`.

    It waits while that, or the location's `jump` in scales, is too large for the slopes to hold.
    """
    (count, slope, bend), df = sums, family.df
    slope += count * growth * 2 * (df / (df + cells)) / (df + cells + 2)
    # Rows with light tails show less curvature in 1 / df than lies ahead, so take the expected.
    expected = count * cells * (cells + 6) / 2 / (df + cells + 1) ** 2
    bend = jnp.where(rules.pooled("df", slope) < 0, jnp.minimum(bend, -slope - expected), bend)
    unsettled = jnp.where((abs(growth) < 0.2 * cells) & (jump < 0.5), 0, count)
    waits = rules.pooled("df", unsettled) > 0.01 * rules.pooled("df", count)
    return jnp.where(waits, df, heavy_tails.next_shape(family, "df", slope, bend, rules))
