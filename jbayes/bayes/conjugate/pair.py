"""A prior together with the family that it is conjugate to.

Rows enter through the family's statistics and become a *summary*: a pytree that, unlike those,
does not depend on any parameters. Summaries may have any leading axes, such as one for clusters.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.protocol import Family
from jbayes.fast.blocks import sum_blocks
from jbayes.fast.devices import CPU, Device
from jbayes.fast.route import Route, choose_route
from jbayes.numerics.arrays import take
from jbayes.numerics.struct import Struct
from jbayes.priors import Prior

#: Adds up a function of rows over the weighted data.
type SumRows = Callable[[Callable[[Array], Array]], Array]


class Pair(Struct):
    """`prior` holds one law for each independent column, and `family` one component."""

    prior: Any
    family: Any

    #: Whether one law covers all the columns, so that a row is observed whole or not at all.
    joint: ClassVar[bool] = False
    #: Whether statistics are accurate only when gathered near the rows.
    centered: ClassVar[bool] = False

    @classmethod
    def default_prior(cls, family: Any, x: Array) -> Prior:
        """A weak prior for the clusters of these data."""
        raise NotImplementedError

    @classmethod
    def build(cls, prior: Any, family: Any, x: Array) -> Self:
        """Give every column of `x` its law."""
        columns, batch = () if cls.joint else x.shape[1:], prior.batch_shape()
        if batch not in ((), columns):
            each = f"one law, or one for each of the {columns[0]} columns" if columns else "one law"
            raise ValueError(f"prior holds laws of shape {batch}: give {each}; jax.vmap takes many")
        return cls(prior.broadcast(columns), family)

    def summarize(self, near: Family, statistics: Any) -> Any:
        """The summaries of K groups, from the statistics that `gather` took `near` them."""
        raise NotImplementedError

    def merge(self, one: Any, other: Any) -> Any:
        """The summary of two disjoint groups together."""
        return jax.tree.map(jnp.add, one, other)

    def posterior(self, summary: Any) -> Any:
        return self.prior.updated(summary)

    def typical(self, summary: Any) -> Family:
        """K components, each close to the predictive law of its group."""
        return self.components(self.posterior(summary).expectation())

    def log_marginal(self, summary: Any, reference: Any) -> Array:
        """The log-evidence, less a sum over rows that depends only on them and on `reference`.

        That sum drops out when groupings of the same rows are compared, and with it goes what
        would cancel: pass the summary of all those rows.
        """
        raise NotImplementedError

    def log_evidence(self, summary: Any, sum_rows: SumRows) -> Array:
        raise NotImplementedError

    def log_predictive(self, x: Array) -> Array:
        """The log-probability of each row on its own, `(N,)`."""
        raise NotImplementedError

    def given(self, summary: Any) -> Self:
        return self.replace(prior=self.posterior(summary))

    def components(self, value: Any) -> Family:
        """The family with K values of the prior as its parameters."""
        return self.family.with_values(
            dict(zip(self.family.values(), jax.tree.leaves(value), strict=True))
        )

    def scorer(self, components: Family, route: Route) -> Callable[[Array], Array]:
        """block -> `(K, n)` log-probabilities."""
        if route.complete or not self.joint:
            return components.on_blocks(route).score
        score = components.on_blocks(route._replace(complete=True)).score
        return lambda block: jnp.where(jnp.isnan(block[0]), 0, score(jnp.nan_to_num(block)))

    def gather(
        self, near: Family, block: Array, labels: Array, weights: Array | float, route: Route
    ) -> Any:
        """The family's statistics of K groups. Rows with a negative label are in none."""
        groups = jnp.arange(len(jax.tree.leaves(near.values())[0]), dtype=block.dtype)[:, None]
        if self.joint and not route.complete:
            labels, block = jnp.where(jnp.isnan(block[0]), -1, labels), jnp.nan_to_num(block)
            route = route._replace(complete=True)
        members = jnp.where(
            labels.astype(block.dtype)[None] == groups, jnp.asarray(weights, block.dtype), 0
        )
        return self._statistics(near, block, labels, members, route)

    def _statistics(
        self, near: Family, block: Array, labels: Array, members: Array, route: Route
    ) -> Any:
        return near.on_blocks(route).gather(block, members)

    def summary_of(self, x: Array, weights: Array, device: Device = CPU) -> Any:
        """The summary of weighted rows. Centred statistics take a first pass to find the centre."""
        route = self.route(device)

        def near(components: Family) -> Any:
            def gather(rows: tuple[Array, Array], fresh: Array) -> Any:
                labels = jnp.where(fresh & (rows[1] > 0), 0, -1)
                return self.gather(components, rows[0], labels, rows[1], route)

            return self.summarize(components, sum_blocks(gather, (x, weights), route))

        summary = near(self.family)
        if self.centered:
            summary = near(self.family.replace(mean=jax.lax.stop_gradient(summary.mean)))
        return take(summary, 0)

    def row_shape(self) -> tuple[int, ...]:
        first = next(iter(self.family.values().values()))
        return first.shape[-1:] if self.joint else self.prior.batch_shape()

    def route(self, device: Device, groups: int = 1) -> Route:
        return choose_route(device, 1, 0, False, lambda route: groups * self.family.width(route))

    def over_columns(self, values: Array) -> Array:
        return values.sum(axis=-1) if self.prior.batch_shape() else values
