"""What a family has to provide, and what it may."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.moments import column_moments, spike_credit
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import einsum, float_type
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.blocks import require_each, rows_first, rows_last
from jbayes.numerics.constraints import NONNEGATIVE, POSITIVE
from jbayes.numerics.parameters import Parameterized
from jbayes.numerics.struct import static
from jbayes.numerics.verbs import require
from jbayes.tables.cells import as_levels


class Workload(NamedTuple):
    """What is known about the data while tracing."""

    #: No cell is missing.
    complete: bool = False
    #: There is enough of it for a second, faster route to be worth compiling.
    large: bool = False
    #: The device prefers matrix products to indexing.
    wide: bool = False


class Kernel(NamedTuple):
    """A family at work on blocks whose row axis is last, with its set-up done once."""

    #: block -> `(K, n)` log-probabilities.
    score: Callable[[Any], Array]
    #: block, `(K, n)` weights -> statistics.
    gather: Callable[[Any, Array], Any]
    #: If it chooses a route for each block, the choice, so that a pass can make it once instead.
    routes: "Routes | None" = None


class Routes(NamedTuple):
    """Two kernels for one job."""

    #: Whether the fast one is accurate for the present parameters.
    accurate: Array
    fast: Kernel
    #: Turns the sum of what the fast one gathers into statistics.
    finish: Callable[[Any], Any]
    exact: Kernel

    def kernel(self) -> Kernel:
        def score(block: Any) -> Array:
            if self.fast.score is self.exact.score:
                return self.exact.score(block)
            return fast_or_exact(self.accurate, self.fast.score, self.exact.score, block)

        def gather(*inputs: Any) -> Any:
            def fast() -> Any:
                return self.finish(self.fast.gather(*inputs))

            return fast_or_exact(self.accurate, fast, lambda: self.exact.gather(*inputs))

        return Kernel(score, gather, self)


class Family(Parameterized):
    """The law of one row under each of K components.

    A subclass declares its parameters with `jb.parameter` and writes `start`, `log_prob`,
    `sample`, `statistics` and `maximize`. The other methods have defaults. Data reach a family as
    floats with the rows first and NaN in missing cells.
    """

    #: The names of the columns, in the parameters' order. A fit to a data frame sets them.
    columns: tuple[str, ...] | None = static(default=None, kw_only=True)
    #: The level that each code stands for: one tuple, or for each column a tuple or None.
    levels: tuple | None = static(default=None, kw_only=True)

    #: Whether the data are whole numbers.
    discrete: ClassVar[bool] = False
    #: Whether codes are only names, so that text and categorical columns can stand for them.
    reads_text: ClassVar[bool] = False
    #: The class of the conjugate prior, if `maximize_under` can use one.
    conjugate: ClassVar[Any] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        columns, levels = self.columns, self.levels
        if isinstance(levels, Mapping):
            columns = columns or tuple(levels)
            levels = [levels.get(name) for name in columns]
        self._settle(columns=None if columns is None else tuple(columns), levels=as_levels(levels))

    @property
    def reads_names(self) -> bool:
        return self.columns is not None

    @property
    def has_levels_by_column(self) -> bool:
        return bool(self.levels) and isinstance((self.levels or ())[0], tuple | None)

    def levels_by_column(self, count: int) -> tuple:
        """The levels, or None, of each of `count` columns."""
        if not self.levels or not self.has_levels_by_column:
            return (self.levels,) * count
        if len(self.levels) != count:
            raise ValueError(f"the model has levels for {len(self.levels)} columns, not {count}")
        return self.levels

    @property
    def alphabet(self) -> int | None:
        """How many codes a family that `reads_text` has room for, if that is settled."""
        return None

    def start(self, x: Any, k: int) -> Self:
        """A copy with valid parameters of the right shapes for `k` components and data like `x`."""
        raise NotImplementedError

    def log_prob(self, x: Any) -> Array:
        """`(N, K)` log-probabilities with all constants. Missing cells are marginalised."""
        raise NotImplementedError

    def sample(self, key: Array, labels: Array) -> Any:
        """One row from each of the components that `labels`, `(N,)`, names."""
        raise NotImplementedError

    def statistics(self, x: Any, weights: Array) -> Any:
        """A pytree of sums over rows under `(N, K)` weights. It may depend on the parameters."""
        raise NotImplementedError

    def maximize(self, statistics: Any) -> Self:
        """Parameters that give the weighted rows at least the present log-likelihood."""
        raise NotImplementedError

    def cdf(self, x: Array) -> Array:
        """`(N, K)` values of P(X <= x), or `(N, K, D)` for each column by itself."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def survival(self, x: Array) -> Array:
        """`(N, K)` values of P(X > x). Override it to be accurate in the upper tail."""
        return 1 - self.cdf(x)

    def expectation(self) -> Any:
        """The mean row of each component, `(K, ...)`."""
        raise NotImplementedError(f"{type(self).__name__} has no expectation")

    def outcomes(self) -> Any:
        """Shaped like a row: how many values from 0 each cell can take."""
        raise ValueError(f"{type(self).__name__} has no finite support: use estimate_bayes_error")

    def is_outcome(self, x: Any) -> Array | bool:
        """Which of the rows that `outcomes` allows can be drawn."""
        return True

    def predict_cells(self, x: Any, posterior: Array) -> Any:
        """The best guess at each missing cell, given the rest and `(N, K)` probabilities."""
        return einsum("nk,k...->n...", posterior, self.expectation())

    def sample_like(self, key: Array, labels: Array, x: Any) -> Any:
        """`sample`, with the missing cells of `x` and anything else that the law conditions on."""
        return jnp.where(jnp.isnan(x), x, self.sample(key, labels).astype(x.dtype))

    @property
    def is_unsized(self) -> bool:
        """Whether the shapes of the parameters wait on the values in the data."""
        return False

    def adapted(self, x: Any, counted: Any = True) -> Self:
        """A copy whose static fields settle those shapes. Only `counted` rows have weight."""
        return self

    @property
    def knows_codes(self) -> bool:
        """Whether `refuse_unseen` can say more than `check_data`."""
        return False

    def refuse_unseen(self, x: Any, counted: Any, name: str) -> None:
        """Name the column and the level of a code in concrete rows that has no parameter."""

    def check_data(self, x: Any, name: str) -> None:
        """`require` that every cell is possible or missing. `x` may have extra leading axes."""
        if self.discrete:
            rule = "counts are whole numbers from 0, and NaN marks a missing one"
            require_each(lambda x: is_count(x, jnp.inf), x, name, rule)
        else:
            rule = "data must be finite, and NaN marks a missing cell"
            require_each(lambda x: ~jnp.isinf(x), x, name, rule)

    def check_constants(self, name: str) -> None:
        """`require` what the fields that are not parameters have to satisfy."""

    def scaled_to(self, x: Any, weights: Array) -> Self:
        """The result of `start`, moved to the data's units."""
        return self

    def coordinates(self, x: Any, weights: Array) -> Array:
        """`(N, F)` numbers without units, whose distances tell k-means which rows are alike."""
        x = x.reshape(len(x), -1)
        if self.discrete:
            return jnp.sqrt(x)  # about the same spread at every count
        mean, variance = column_moments(x, weights)
        return (x - mean) / jnp.sqrt(variance)

    def kernel(self, workload: Workload) -> Kernel:
        return Kernel(
            lambda block: self.log_prob(rows_first(block)).T,
            lambda block, weights: self.statistics(rows_first(block), weights.T),
        )

    def width(self, workload: Workload) -> int:
        """About how many numbers the kernel holds for each row. It decides the size of blocks."""
        return max(math.prod(p.value.shape[1:]) for p in self.parameters().values())

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        """`maximize`, within the rules. A component without rows keeps its parameters."""
        old, new = self.values(), self.maximize(statistics).values()
        new = {name: jnp.where(jnp.isnan(new[name]), old[name], new[name]) for name in old}
        kept = self.with_values({name: rules.keep(name, old[name], new[name]) for name in old})
        return kept.with_values({k: rules.floored(k, p) for k, p in kept.parameters().items()})

    def check_rules(self, name: str, rules: Rules) -> None:
        """`require` that `maximize_under` has a closed form for this pattern of fixed entries."""
        if rules.fixed:
            masks = [rules.mask(path, value) for path, value in self.values().items()]
            shared = any(parameter.shared for parameter in self.parameters().values())
            table = jnp.hstack([mask.reshape(1 if shared else len(mask), -1) for mask in masks])
            rule = f"EM can fix only whole components of {type(self).__name__}: use jb.optimize"
            require(table.all(axis=1) == table.any(axis=1), f"fixed {name}", rule)

    def log_prior(self, rules: Rules) -> Array | float:
        values = self.values()
        return sum(prior.log_density(values[name]).sum() for name, prior in rules.prior.items())

    def floors(self, x: Any, present: Array, rough: bool) -> dict[str, Array]:
        """Lower bounds on variances from the `present` rows; cheap overestimates if `rough`."""
        return {}

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        """Whether a component has collapsed, and the log-likelihood that is owed to that alone."""
        collapsed, credit = jnp.asarray(False), jnp.zeros((), counts.dtype)
        for name, (value, constraint, shared, _) in self.parameters().items():
            if name in rules.floor and constraint is not NONNEGATIVE:
                free = constraint.variances(~rules.mask(name, value))
                value, floor = constraint.variances(value), rules.floor[name]
                low = POSITIVE.is_collapsed(value, floor) & free
                collapsed |= low.any()
                if not shared:  # It may be a standard deviation, so its square is the variance.
                    variance, low = (table.reshape(len(value), -1) for table in (value**2, low))
                    credit += spike_credit(variance, low, counts, jnp.ravel(floor) ** 2)
        return collapsed, credit

    def is_far_from(self, other: Self) -> Array | None:
        """Whether statistics gathered here are too coarse to give `other`; None if never."""
        return None


class BlockFamily(Family):
    """A family that is written once, as its `kernel` and `maximize_under`."""

    def __init_subclass__(cls) -> None:
        if derived := vars(cls).keys() & {"log_prob", "statistics", "maximize"}:
            raise TypeError(
                f"fits would not call {cls.__name__}.{min(derived)}: override kernel or "
                "maximize_under, or subclass jb.Family"
            )
        super().__init_subclass__()

    def log_prob(self, x: Any) -> Array:
        return self.kernel(Workload()).score(self._block(x)).T

    def statistics(self, x: Any, weights: Array) -> Any:
        return self.kernel(Workload()).gather(self._block(x), jnp.asarray(weights).T)

    def maximize(self, statistics: Any) -> Self:
        return self.maximize_under(statistics, Rules())

    def check_rules(self, name: str, rules: Rules) -> None:
        """Every pattern has a closed form."""

    def _block(self, x: Any) -> Any:
        def convert(leaf: Any) -> Array:
            return jnp.asarray(leaf, float_type(self))

        return rows_last(jax.tree.map(convert, x, is_leaf=lambda x: not isinstance(x, dict)))


def is_count(x: Array, limit: Any) -> Array:
    """Whether cells are missing, or whole numbers from 0 to below `limit`."""
    return jnp.isnan(x) | ((x >= 0) & (x < limit) & (x == jnp.floor(x)))
