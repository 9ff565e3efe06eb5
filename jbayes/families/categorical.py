"""Codes from a finite alphabet."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes import priors
from jbayes.families.protocol import Family
from jbayes.families.reader import is_count
from jbayes.families.rules import Rules
from jbayes.fast.counts import log_product, split_gaps
from jbayes.fast.route import Kernel, Route
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, by_column, einsum, gram, is_traced, leading, matmul
from jbayes.numerics.checks import require, require_each
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import log
from jbayes.numerics.parameters import Parameter, parameter
from jbayes.numerics.struct import static
from jbayes.tables.columns import unseen

#: Beyond this many symbols, looking codes up beats multiplying by their indicators.
_INDICATED = 32
#: A larger code is taken for a mistake, such as an identifier, unless `num_symbols` is given.
_MOST_INFERRED = 1_000_000


class Categorical(Family):
    """P(x) = probs[k, x] for codes from 0; `probs` is `(K, V)`, or `(K, D, V)` for D columns.

    `num_symbols` is one number or one for each column, whose `probs` are then padded with zeros.
    If it is left out, it comes from `probs` or `levels`. Failing those, a fit reads it off concrete
    data, and only the codes that occur there, `seen`, get a parameter.

    >>> print(np.exp(jb.Categorical([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]).log_prob([2])).round(3))
    [[0.1 0.6]]
    """

    probs: ArrayLike = parameter(SIMPLEX)
    num_symbols: int | tuple[int, ...] | None = static(default=None, kw_only=True)
    #: For each column, the codes that have a parameter. None if all below `num_symbols` do.
    seen: tuple[tuple[int, ...], ...] | None = static(default=None, kw_only=True)

    discrete = True
    reads_text = True
    conjugate = priors.Dirichlet

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_unsized and self.levels and None not in self.levels:
            by_column = self.has_levels_by_column
            self._settle(num_symbols=[*map(len, self.levels)] if by_column else len(self.levels))
        if self.num_symbols is not None:
            sizes = np.asarray(self.num_symbols)
            if sizes.dtype.kind not in "iu" or sizes.ndim > 1 or sizes.min() < 1:
                raise ValueError("num_symbols must be a positive integer, or one for each column")
            self._settle(num_symbols=tuple(sizes.tolist()) if sizes.ndim else int(sizes))

    @property
    def _sizes(self) -> np.ndarray:
        return np.asarray(self.num_symbols or self.probs.shape[-1])

    @property
    def is_unsized(self) -> bool:
        return self.num_symbols is None and self.probs is None

    @property
    def alphabet(self) -> int | None:
        return None if self.is_unsized else int(self._sizes.max())

    def adapted(self, x: Any, counted: Any = True) -> Self:
        if not self.is_unsized:
            return self
        if is_traced(x):
            raise ValueError(
                "traced data cannot settle the alphabet: give Categorical num_symbols="
            )
        codes = np.asarray(x, float)
        if (codes >= _MOST_INFERRED).any():
            position = np.argwhere(codes >= _MOST_INFERRED)[0]
            raise ValueError(
                f"x{position.tolist()} is {codes[tuple(position)]:g}: codes are below "
                f"{_MOST_INFERRED}, so make the column categorical, or give num_symbols="
            )
        sizes = np.fmax.reduce(codes, axis=0, initial=0).astype(int) + 1
        seen = tuple(_occurring(column[counted]) for column in codes.reshape(len(codes), -1).T)
        return self.replace(
            num_symbols=tuple(sizes.ravel().tolist()) if sizes.ndim else int(sizes),
            seen=None if [*map(len, seen)] == sizes.ravel().tolist() else seen,
        )

    @property
    def _padding(self) -> Any:
        """Which entries of a component's `probs` are no parameters, or False if all are."""
        if self.seen is None and not isinstance(self.num_symbols, tuple):
            return False
        return _padding(self.num_symbols, self.seen)

    def own_parameters(self) -> dict[str, Parameter]:
        own, padding = super().own_parameters(), self._padding
        if padding is not False:
            padding = padding[None]  # for the components
        return own | {"probs": own["probs"]._replace(padding=padding)}

    @property
    def knows_codes(self) -> bool:
        return not self.is_unsized and bool(self.seen or self.levels or self.columns)

    def refuse_unseen(self, x: Any, counted: Any, name: str) -> None:
        if self.is_unsized or (isinstance(x, jax.Array) and self.seen is None):
            return
        columns = np.asarray(x).reshape(len(x), -1).T
        if self._sizes.size not in (1, len(columns)):
            return  # A wrong shape has an error of its own.
        allowed = ~np.broadcast_to(self._padding, (len(columns), self._sizes.max()))
        for index, levels in enumerate(self.levels_by_column(len(columns))):
            codes, known = columns[index], np.flatnonzero(allowed[index])
            if len(known) == known[-1] + 1 > np.fmax.reduce(codes):
                continue
            new = counted & (codes >= 0) & (codes == np.floor(codes)) & ~np.isin(codes, known)
            if new.any():
                key = f"[{self.columns[index]!r}]" if self.columns else f"[:, {index}]"
                place = name + key * (np.ndim(x) > 1)
                raise ValueError(_unseen(place, codes, int(new.argmax()), known, levels or ()))

    def start(self, x: Array, k: int) -> Self:
        self.check_rank(x)
        if self._sizes.shape not in ((), x.shape[1:]):
            raise ValueError(
                f"num_symbols has {self._sizes.size} entries: give one for each column"
            )
        allowed = np.ones(self._sizes.max(), bool) & ~np.asarray(self._padding)
        uniform = jnp.asarray(allowed / allowed.sum(axis=-1, keepdims=True), x.dtype)
        return self.replace(probs=jnp.broadcast_to(uniform, (k, *x.shape[1:], allowed.shape[-1])))

    def check_constants(self, name: str) -> None:
        if self.probs is not None and self._padding is not False:
            rule = (
                "entries past num_symbols must be 0, as must those of unseen codes unless seen=None"
            )
            require(
                jnp.where(self._padding, self.probs == 0, True), f"{name}.probs", rule, self.probs
            )

    def check_data(self, x: Array, name: str) -> None:
        rule = (
            f"codes are whole numbers from 0 and below {self._sizes}, and NaN marks a missing one"
        )
        require_each(lambda x: is_count(x, self._sizes), x, name, rule)

    def _looks_up(self, route: Route) -> bool:
        return self.probs.shape[-1] > _INDICATED and not route.device.wide

    def kernel(self, route: Route) -> Kernel:
        table, symbols = by_column(self.probs), self.probs.shape[-1]

        def indicators(block: Array) -> Array:
            x = block.reshape(-1, 1, block.shape[-1])
            matches = x == jnp.arange(symbols, dtype=x.dtype)[None, :, None]
            return matches.reshape(-1, x.shape[-1]).astype(x.dtype)

        def places(block: Array) -> Array:
            """Each cell's column in the table, or one past the last if it is missing."""
            x, seen = split_gaps(block, route)
            place = x.astype(int) + symbols * jnp.arange(len(x))[:, None]
            return jnp.where(seen, place, table.shape[1])

        def score(block: Array) -> Array:
            if symbols <= _INDICATED:
                return log_product(table, indicators(block))
            return logs.at[places(block)].get(mode="fill", fill_value=0).sum(axis=0).T

        def gather(block: Array, weights: Array) -> Array:
            if not self._looks_up(route):
                return gram(weights, indicators(block)).reshape(self.probs.shape)
            counts = jnp.zeros_like(logs).at[places(block)].add(weights.T, mode="drop")
            return counts.T.reshape(self.probs.shape)

        logs = log(table).T
        return Kernel(score, gather)

    def width(self, route: Route) -> int:
        return self.probs[..., 0].size if self._looks_up(route) else self.probs[0].size

    def maximize_under(self, statistics: Array, rules: Rules) -> Self:
        fixed = rules.mask("probs", self.probs) | self.parameters()["probs"].padding
        rules = rules.replace(fixed={"probs": fixed})
        return self.replace(probs=rules.probabilities("probs", self.probs, statistics))

    def log_prior(self, rules: Rules) -> Array | float:
        if not rules.prior or self._padding is False:
            return super().log_prior(rules)
        allowed = ~np.atleast_2d(self._padding)
        full = jnp.broadcast_to(rules.prior["probs"].concentration, self.probs.shape)
        full, probs, sizes = by_column(full), by_column(self.probs), allowed.sum(axis=1)
        shares = by_column(rules.once("probs", jnp.ones_like(self.probs)))
        total: Array | float = 0
        for size in set(sizes.tolist()):
            places = np.flatnonzero(allowed & (sizes == size)[:, None]).reshape(-1, size)
            terms = priors.Dirichlet(full[:, places]).log_density(probs[:, places])
            total += (terms * shares[:, places[:, 0]]).sum()
        return total

    def sample(self, key: Array, labels: Array) -> Array:
        tables = self.probs.reshape(-1, self.probs.shape[-1])
        rows = jnp.arange(len(tables)).reshape(self.probs.shape[:-1])[labels]
        return draws.categorical(key, tables, rows)

    def cdf(self, x: Array) -> Array:
        return self._mass(jnp.less_equal, x)

    def survival(self, x: Array) -> Array:
        return self._mass(jnp.greater, x)

    def _mass(self, compare: Any, x: ArrayLike) -> Array:
        x = jnp.asarray(x)[..., None]
        chosen = compare(leading(np.arange(self.probs.shape[-1]), x), x)
        return einsum("n...v,k...v->nk...", chosen.astype(self.probs.dtype), self.probs)

    def expectation(self) -> Array:
        return matmul(self.probs, jnp.arange(self.probs.shape[-1], dtype=self.probs.dtype))

    def outcomes(self) -> np.ndarray:
        return np.broadcast_to(self._sizes, self.probs.shape[1:-1])

    def predict_cells(self, x: Array, posterior: Array) -> Array:
        return einsum("nk,k...->n...", posterior, self.probs).argmax(axis=-1).astype(x.dtype)

    def coordinates(self, x: Array, weights: Array) -> Array:
        slots = min(int(self._sizes.max()), _INDICATED)
        x = x.reshape(len(x), -1, 1)
        matches = (x % slots == jnp.arange(slots, dtype=x.dtype)[None, None]).astype(x.dtype)
        return jnp.where(jnp.isnan(x), x, matches).reshape(len(x), -1)


def _occurring(column: np.ndarray) -> tuple[int, ...]:
    """The codes in a column. One that has none still needs a law, so it keeps code 0."""
    return tuple(np.flatnonzero(np.bincount(column[column >= 0].astype(int))).tolist()) or (0,)


@functools.lru_cache(maxsize=64)
def _padding(num_symbols: Any, seen: tuple | None) -> np.ndarray:
    sizes = np.asarray(num_symbols)
    codes = np.arange(sizes.max())
    if seen is None:
        return codes >= sizes[:, None]
    return ~np.array([np.isin(codes, own) for own in seen]).reshape(*sizes.shape, -1)


def _unseen(place: str, codes: np.ndarray, row: int, known: np.ndarray, levels: tuple) -> str:
    named = dict(enumerate(levels))
    level, others = float(codes[row]), [named.get(code, code) for code in known.tolist()]
    message = unseen(place, named.get(level, level), (row,), others)  # type: ignore[call-overload]
    return f"{message}. To keep room for it, fit with num_symbols= or levels=, and a prior"
