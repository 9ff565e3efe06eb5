"""What a family has to provide, and what it may."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families import newton, probing
from jbayes.families.reader import Reader
from jbayes.families.rules import Rules, Sample
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import by_column, einsum, float_type, rows_first, rows_last
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.moments import standard_scores


class Family(Reader):
    """The law of one row under each of K components.

    A subclass declares its parameters with `jb.parameter` and writes `log_prob`. All else is
    optional. Data reach a family as floats with the rows first and NaN in missing cells.

    >>> class Laplace(jb.Family):
    ...     location: jax.Array = jb.parameter(jb.constraints.REAL)
    ...     scale: jax.Array = jb.parameter(jb.constraints.POSITIVE)
    ...
    ...     def log_prob(self, x):
    ...         location, scale = self.location[None], self.scale[None]
    ...         return -jnp.abs(x[:, None] - location) / scale - jnp.log(2 * scale)
    >>> fit = jb.fit(jax.random.key(0), jb.Mixture(Laplace(), 1), [100, 200, np.nan, 700])
    >>> print(fit.model.components.location.round(), fit.model.components.scale.round())
    [200.] [200.]
    """

    #: The class of the conjugate prior, if `maximize_under` can use one.
    conjugate: ClassVar[Any] = None
    #: The parameters on which a closed form without one takes a prior of their own.
    takes_priors: ClassVar[tuple[str, ...]] = ()
    #: The M-steps that take a start from stand-ins to about the maximum.
    start_steps: ClassVar[int] = 1

    @classmethod
    def depth_of(cls, method: str) -> float:
        """How far up from this class `method` is written; infinite if only the default is."""
        owners = (i for i, c in enumerate(cls.__mro__) if method in vars(c) and c is not Family)
        return next(owners, math.inf)

    @classmethod
    def writes(cls, method: str) -> bool:
        return cls.depth_of(method) < math.inf

    # The law.

    def log_prob(self, x: Any) -> Array:
        """`(N, K)` log-probabilities with all constants. Missing cells are marginalised."""
        return self.kernel(Route()).score(self._block(x)).T

    def kernel(self, route: Route) -> Kernel:
        """`log_prob` and `statistics` for blocks whose row axis is last, if that is faster."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def width(self, route: Route) -> int:
        """About how many numbers scoring holds for each row. It decides the size of blocks."""
        return max(math.prod(p.value.shape[1:]) for p in self.parameters().values())

    def sample(self, key: Array, labels: Array) -> Any:
        """One row from each of the components that `labels`, `(N,)`, names."""
        raise NotImplementedError(f"{type(self).__name__} has no sample")

    def sample_like(self, key: Array, labels: Array, x: Any) -> Any:
        """`sample`, with the missing cells of `x` and anything else that the law conditions on."""
        return jnp.where(jnp.isnan(x), x, self.sample(key, labels).astype(x.dtype))

    def cdf(self, x: Array) -> Array:
        """`(N, K)` values of P(X <= x), or `(N, K, D)` for each column by itself."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def survival(self, x: Array) -> Array:
        """`(N, K)` values of P(X > x). Override it to be accurate in the upper tail."""
        return 1 - self.cdf(x)

    def expectation(self) -> Any:
        """The mean row of each component, `(K, ...)`."""
        raise NotImplementedError(f"{type(self).__name__} has no expectation")

    def mean_under(self, probs: Array) -> Any:
        """The mean row of each mixture of the components with these `(N, K)` weights."""
        return einsum("nk,k...->n...", probs, self.expectation())

    def predict_cells(self, x: Any, posterior: Array) -> Any:
        """The best guess at each missing cell, given the rest and `(N, K)` probabilities."""
        return self.mean_under(posterior)

    def just_below(self, x: Array) -> Array | None:
        """Where `cdf` stands before it jumps at `x`, or None if it has no jumps."""
        return x - 1 if self.discrete else None

    def outcomes(self) -> Any:
        """Shaped like a row: how many values from 0 each cell can take."""
        raise ValueError(f"{type(self).__name__} has no finite support: use estimate_bayes_error")

    def is_outcome(self, x: Any) -> Array | bool:
        """Which of the rows that `outcomes` allows can be drawn."""
        return True

    # The M-step. Without a closed form, it is Newton's method.

    def statistics(self, x: Any, weights: Array) -> Any:
        """A pytree of sums over rows under `(N, K)` weights. It may depend on the parameters."""
        return self.kernel(Route()).gather(self._block(x), jnp.asarray(weights).T)

    def maximize(self, statistics: Any) -> Self:
        """Parameters that give the weighted rows at least the present log-likelihood."""
        return self.maximize_under(statistics, Rules())

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        """`maximize`, for a closed form that knows of fixed entries, priors and floors."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form: use jb.em_step")

    def is_far_from(self, other: Self) -> Array | bool:
        """Whether statistics gathered here are too coarse to give `other`."""
        return False

    def log_prior(self, rules: Rules) -> Array | float:
        own = [(k, p.value) for k, p in self.own_parameters().items() if k in rules.prior]
        return sum(rules.once(k, rules.prior[k].log_density(value)).sum() for k, value in own)

    @property
    def has_closed_form(self) -> bool:
        """A parent's does not serve a subclass that changes the formula."""
        formula = min(self.depth_of("log_prob"), self.depth_of("log_density"))
        inherited = self.writes("maximize_under") and self.depth_of("maximize_under") <= formula
        return inherited or self.writes("maximize")

    # Starts, units and collapse. The defaults find out from a sample of the rows.

    def start(self, x: Any, k: int) -> Self:
        """A copy with valid parameters of the right shapes for `k` components and data like `x`."""
        self.check_rank(x)
        return self.with_values(probing.neutral_values(self, x, k))

    def scaled_to(self, x: Any, weights: Array) -> Self:
        """The result of `start`, moved to the data's units."""
        return self if self.has_closed_form else probing.best_guess(self, x, weights)

    def coordinates(self, x: Any, weights: Array) -> Array:
        """`(N, F)` numbers without units, whose distances tell k-means which rows are alike."""
        if self.discrete:
            return jnp.sqrt(by_column(x))  # about the same spread at every count
        return standard_scores(by_column(x), weights)

    def humps(self, x: Any, members: Array) -> list[tuple[Array, Array]]:
        """Coordinates `(N, K or 1, F)` that are roughly normal in each component that fits.

        Each comes with its `(K, N)` weighted members. Parts of components count as components.
        """
        return [(self.coordinates(x, members.sum(axis=0))[:, None], members)]

    def location_paths(self) -> list[str]:
        """The parameters, such as means, that say which component is which."""
        return list(self.own_parameters())[:1]

    def location_axes(self) -> dict[str, Array]:
        """For a location whose columns are correlated, `(K, D, D)` directions that are not."""
        return {}

    def distances_to(self, other: Self, rules: Rules) -> Array:
        """`(K, K)`: from each of these components to each of `other`'s, squared, in their units."""
        return probing.distances(self, other, rules)

    @property
    def fineness(self) -> int:
        """How many groups of rows one component is made of."""
        return max((part.fineness for part in self.children().values()), default=1)

    def with_parts_drawn(self, x: Any, members: Array, rules: Rules, split: Callable) -> Self:
        """A start whose inner parts differ, for components with `(K, N)` weighted `members`.

        `split(coordinates, weights, count)` labels the rows by k-means.
        """
        return self

    def units(self) -> dict[str, Array]:
        """For each parameter, the size of a large change in its `constraint.root`."""
        return {name: p.constraint.unit(p.value) for name, p in self.parameters().items()}

    def floors(self, x: Any, present: Array) -> dict[str, Array]:
        """Lower bounds on variances, from the `present` rows."""
        return {}

    def ceilings(self, x: Any, present: Array) -> dict[str, Array]:
        """Upper bounds on inverse variances."""
        return {}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        """Which components have collapsed, and the log-likelihood that is owed to that alone."""
        return probing.spikes(self, counts, rules)

    # What the verbs call: the above where they are written, and their defaults elsewhere.

    def on_blocks(self, route: Route) -> Kernel:
        if not self.has_closed_form:
            return newton.kernel(self, route)
        if not (self.writes("log_prob") or self.writes("statistics")):
            return self.kernel(route)

        def gather(block: Any, weights: Array) -> Any:
            block, seen = probing.without_blank_rows(block, route)
            return self.statistics(rows_first(block), jnp.where(seen, weights, 0).T)

        return Kernel(lambda block: self.score_block(block, route), gather)

    def judged_by(self, original: Self) -> Any:
        """What gathers for this trial, in an M-step that began at `original`."""
        return self

    def score_block(self, block: Any, route: Route) -> Array:
        """`(K, n)` log-probabilities. A row that is all missing scores 0."""
        if not self.writes("log_prob"):
            return self.kernel(route).score(block)
        block, seen = probing.without_blank_rows(block, route)
        return jnp.where(seen, self.log_prob(rows_first(block)).T, 0)

    @property
    def passes(self) -> int:
        """The most passes over the rows that an M-step takes."""
        return (3 if self.writes("is_far_from") else 1) if self.has_closed_form else newton.PASSES

    @property
    def takes_empty_components(self) -> bool:
        """A `maximize` may give NaN for one, which would reach the parameters that it shares."""
        shares = any(parameter.shared for parameter in self.parameters().values())
        parts = all(part.takes_empty_components for part in self.children().values())
        return parts and not (shares and self.writes("maximize"))

    def first_memory(self) -> Any:
        """What `improve` remembers before its first pass."""
        return None if self.has_closed_form else newton.nothing_yet(self)

    def improve(self, statistics: Any, rules: Rules, memory: Any) -> tuple[Self, Self, Any, Any]:
        """One pass of an M-step, given the statistics that this family gathered.

        Returns the best family so far, the one to gather by next, the new memory, and whether
        another pass is wanted.
        """
        if not self.has_closed_form:
            return newton.improve(self, statistics, rules, memory)
        if not self.writes("maximize"):
            best = self.maximize_under(statistics, rules)
            return best, best, None, self.is_far_from(best)
        found, values = self.maximize(statistics).values(), {}
        for name, old in self.parameters().items():  # A component without rows stays as it is.
            new = jnp.where(jnp.isnan(found[name]), old.value, found[name])
            values[name] = rules.bounded(name, old, new)
        return self.with_values(values), self.with_values(values), None, False

    def check_rules(self, name: str, rules: Rules) -> None:
        """`require` that the M-step can hold this pattern of fixed entries."""
        masks = {path: rules.mask(path, value) for path, value in self.values().items()}
        parameters, kind = self.parameters(), type(self).__name__
        if rules.tied and self.writes("maximize"):
            raise ValueError(f"tied {name}: {kind}.maximize knows of no ties, so use jb.optimize")
        if rules.fixed and self.writes("maximize"):
            shared = any(parameter.shared for parameter in parameters.values())
            table = jnp.hstack([m.reshape(1 if shared else len(m), -1) for m in masks.values()])
            rule = f"EM can fix only whole components of {kind}: use jb.optimize"
            require(table.all(axis=1) == table.any(axis=1), f"fixed {name}", rule)
        for path in () if self.has_closed_form else rules.fixed:
            if parameters[path].constraint is SIMPLEX:
                rule = f"EM can fix only whole rows of probabilities in {kind}: use jb.optimize"
                require(masks[path] == masks[path][..., :1], f"fixed {name}.{path}", rule)
        for block, _, _ in rules.sample.values():
            gaps = jnp.isnan(block).reshape(-1, block.shape[-1]).any(axis=0)
            skipped = ~jnp.isnan(self.score_block(block, Route())).any(axis=0)
            rule = f"{kind}.log_prob must skip the missing cells of a row, as jb.Elementwise does"
            require((skipped | ~gaps).all(), "x", rule)

    def samples(self, x: Any, weights: Array) -> dict[str, Sample]:
        """The sample for `Rules`, unless the family's own closed form has no need of one."""
        first = next(iter(self.parameters()))
        return {first: probing.take_sample(x, weights)} if self.probes else {}

    @property
    def probes(self) -> bool:
        """Whether it lacks the closed form of a built-in family, with its units and floors."""
        return not self.has_closed_form or self.writes("maximize")

    def units_under(self, rules: Rules) -> dict[str, Array]:
        """`units`, with those of `REAL` parameters from the sample if they are not written."""
        if self.writes("units") or not rules.sample:
            return self.units()
        return self.units() | probing.location_units(self, *rules.sample.values())

    def _block(self, x: Any) -> Any:
        def convert(leaf: Any) -> Array:
            return jnp.asarray(leaf, float_type(self))

        if self.is_conditional:
            raise ValueError("this family reads inputs: put it in a model, and use jb.log_prob")
        return rows_last(jax.tree.map(convert, x, is_leaf=lambda x: not isinstance(x, dict)))
