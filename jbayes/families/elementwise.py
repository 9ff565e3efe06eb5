"""Families that are a formula for one cell."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.conditional import responses
from jbayes.families.protocol import Family
from jbayes.fast.counts import split_gaps
from jbayes.fast.route import Kernel, Route, each_component
from jbayes.numerics.arrays import add_up, leading


class Elementwise(Family):
    """A family whose columns are independent given the component.

    A subclass declares its parameters, `(K,)` or `(K, D)`, and writes `log_density` as if they and
    `x` were single numbers. Missing cells are skipped, and the columns are added up.

    >>> class Exponential(jb.Elementwise):
    ...     rate: jax.Array = jb.parameter(jb.constraints.POSITIVE)
    ...
    ...     def log_density(self, x):
    ...         return jnp.log(self.rate) - self.rate * x
    >>> print(Exponential([[1.0, 1.0]]).log_prob([[2, 3], [np.nan, 3]]))
    [[-5.]
     [-3.]]
    """

    #: Whether the formulas can take a 0 in place of a missing cell.
    takes_zero: ClassVar[bool] = False
    #: Whether they cost less to work out again, wherever they are read, than to store.
    is_short: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.depth_of("log_density") < cls.depth_of("kernel"):  # which was for another formula
            cls.kernel = Elementwise.kernel  # type: ignore[method-assign]

    def log_density(self, x: Array) -> Array:
        """The log-density or log-probability of a cell."""
        raise NotImplementedError(f"{type(self).__name__} has no log_density")

    def cell_statistics(self, x: Array) -> Any:
        """A pytree of functions of a cell. `statistics` are their weighted sums, each `(K, D)`."""
        raise NotImplementedError(f"{type(self).__name__} has no cell_statistics")

    def log_density_at(self, x: Array, eta: Array) -> Array:
        """`log_density` in a regression. The predictor `eta` may know more than the location."""
        return self.log_density(x)

    def link_slopes(self, x: Array, eta: Array) -> tuple[Any, Any]:
        """Its derivative in `eta`, and minus the second. A location's lack the precision."""
        raise NotImplementedError(f"{type(self).__name__} has no link_slopes")

    def at_cells(self, block: Any) -> Any:
        """One component, with the constants that a block of `Explained` rows brings."""
        return self

    def kernel(self, route: Route) -> Kernel:
        def score(component: Any, x: Array, seen: Array) -> Array:
            return stored(add_up(jnp.where(seen, component.log_density(x), 0)))

        def gather(component: Any, x: Array, seen: Array, weights: Array) -> Any:
            mass = jnp.broadcast_to(jnp.where(seen, weights, 0), x.shape)
            return jax.tree.map(
                lambda term: stored(mass * term).sum(axis=1), component.cell_statistics(x)
            )

        stored = (lambda terms: terms) if self.is_short else route.device.stored
        return Kernel(self.for_each(score, route), self.for_each(gather, route))

    def for_each(self, function: Callable, route: Route) -> Callable:
        """Apply it to each component, with leaves `(D, 1)`, and a block's cells, `(D, n)`.

        Further arrays, such as weights, run over the components.
        """
        own = {name: p.value for name, p in self.parameters().items() if not p.shared}

        def on_block(block: Any, *weights: Array) -> Any:
            def one(values: dict[str, Array], *weights: Array) -> Any:
                component = jax.tree.map(lambda leaf: leaf.reshape(-1, 1), self.with_values(values))
                return function(component.at_cells(block), x, seen, *weights)

            x, seen = split_gaps(responses(block), route)
            if not (route.complete or self.takes_zero):
                real = jnp.where(seen, x, -jnp.inf).max(axis=1, keepdims=True)
                x = jnp.where(seen, x, jnp.where(real > -jnp.inf, real, 0.5))
            return each_component(one, (own, *weights), x.size, route.device)

        return on_block

    def shaped[S](self, statistics: S) -> S:
        """Sums, which are `(K, D)`, in the shape of the parameters."""
        shape = next(iter(self.values().values())).shape
        return jax.tree.map(lambda sums: sums.reshape(shape), statistics)

    def tail(self, x: Array, upper: bool) -> Array:
        """P(X <= x) for a cell, or P(X > x) if `upper`."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def cdf(self, x: Array) -> Array:
        family, x = self.against(x)
        return family.tail(x, upper=False)

    def survival(self, x: Array) -> Array:
        if self.depth_of("cdf") < self.depth_of("tail"):
            return super().survival(x)
        family, x = self.against(x)
        return family.tail(x, upper=True)

    def against(self, x: Any) -> tuple[Any, Array]:
        """This family and rows `x`, with axes that make a formula give `(N, K)` or `(N, K, D)`."""
        location = next(iter(self.values().values()))
        x = jnp.asarray(x, location.dtype)[:, None]
        return jax.tree.map(lambda leaf: leading(leaf, x), self), x
