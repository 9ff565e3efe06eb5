"""Finite mixtures."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.protocol import Kernel, Workload
from jbayes.models.base import Model, Rows, Statistics, with_labels
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.batching import fast_or_exact
from jbayes.numerics.blocks import map_blocks, rows_last, sum_blocks
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.logspace import log, logsumexp, normalize, weighted
from jbayes.numerics.parameters import parameter
from jbayes.numerics.sharding import row_at
from jbayes.numerics.struct import static


class Mixture(Model):
    """P(row) = sum_k weights[k] P(row | component k).

    Parameters that are left unset are drawn from the data by `jb.fit`.

    >>> coins = jb.Mixture(jb.Bernoulli([0.8, 0.6, 0.3]), weights=[0.1, 0.4, 0.5])
    >>> print(jb.posterior(coins, [1]).round(3))
    [[0.17  0.511 0.319]]
    """

    components: Any
    num_components: int = static(default=None)
    _: dataclasses.KW_ONLY
    weights: ArrayLike = parameter(SIMPLEX)

    family_field = "components"
    size_field = "num_components"
    sequential = False

    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weights": (self.size,)}

    def own_start(self, uniforms: Array, shares: Array, variety: Array) -> dict[str, Array]:
        return {"weights": shares + variety * (1 / self.size - shares)}

    def _joint(self, kernel: Kernel) -> Callable[[Rows], Array]:
        score, log_weights = with_labels(kernel.score), log(self.weights)[:, None]
        return lambda rows: score(rows) + log_weights

    def arrange(self, data: Dataset, shapes: Shapes) -> tuple[Dataset, Workload, int]:
        workload = self.workload(data, shapes)
        return data, workload, shapes.rows_per_block(max(self.size, self.family.width(workload)))

    def _sum_rows(self, term: Callable[[Rows, Array], Any], data: Dataset, size: int) -> Any:
        """Add up `term(block, weights)`. A row without weight is replaced, so it can do no harm."""
        dtype = self.weights.dtype
        if data.weight is None:
            rows = Rows(data.x, data.labels)
            return sum_blocks(lambda block, fresh: term(block, fresh.astype(dtype)), rows, size)
        spare = jax.tree.map(lambda leaf: leaf[..., None], row_at(data.x, data.weight.argmax()))

        def with_weights(block: tuple[Rows, Array], fresh: Array) -> Any:
            rows, weights = block
            x = jax.tree.map(lambda x, spare: jnp.where(weights > 0, x, spare), rows.x, spare)
            return term(rows._replace(x=x), jnp.where(fresh, weights, 0))

        return sum_blocks(with_weights, (Rows(data.x, data.labels), data.weight), size)

    def expect(self, arranged: tuple[Dataset, Workload, int], about: Family) -> Statistics:
        data, workload, size = arranged
        mine, theirs = self.family.kernel(workload), about.kernel(workload)

        def run(scoring: Kernel, gathering: Kernel, finish: Callable = lambda x: x) -> Statistics:
            def term(rows: Rows, weights: Array) -> tuple[Array, Array, Any]:
                posterior, log_probs = normalize(self._joint(scoring)(rows))
                shares = posterior * weights
                sums = gathering.gather(rows.x, shares)
                return weighted(weights, log_probs).sum(), shares.sum(axis=1), sums

            total, counts, sums = self._sum_rows(term, data, size)
            return Statistics(total, counts, {"weights": counts}, finish(sums))

        if mine.routes is None or theirs.routes is None:
            return run(mine, theirs)
        # With one route for the whole pass, scoring and gathering share their products of columns.
        (accurate, fast, finish, exact), other = mine.routes, theirs.routes.exact
        unmoved = jnp.stack(
            jax.tree.leaves(jax.tree.map(jnp.array_equal, self.family, about))
        ).all()
        return fast_or_exact(
            accurate & unmoved, lambda: run(fast, fast, finish), lambda: run(exact, other)
        )

    def total(self, data: Dataset, shapes: Shapes) -> Array:
        # The derivative of logsumexp is the posterior, so this is Fisher's identity as it stands.
        data, workload, size = self.arrange(data, shapes)
        joint = self._joint(self.family.kernel(workload))
        return self._sum_rows(lambda rows, w: weighted(w, logsumexp(joint(rows))).sum(), data, size)

    def plain_total(self, data: Dataset, shapes: Shapes) -> Array:
        joint = self._joint(self.family.kernel(Workload(data.complete)))
        log_probs = jax.nn.logsumexp(joint(rows_last(Rows(data.x, data.labels))), axis=0)
        return (log_probs if data.weight is None else weighted(data.weight, log_probs)).sum()

    def _map_rows(self, function: Callable[[Array], Array], data: Dataset, shapes: Shapes) -> Array:
        data, workload, size = self.arrange(data, shapes)
        joint = self._joint(self.family.kernel(workload))
        return map_blocks(lambda rows: function(joint(rows)), Rows(data.x, data.labels), size)

    def unit_log_probs(self, data: Dataset, shapes: Shapes) -> Array:
        return self._map_rows(logsumexp, data, shapes)

    def posterior(self, data: Dataset, shapes: Shapes) -> Array:
        def responsibilities(joint: Array) -> Array:
            posterior, log_probs = normalize(joint)
            return jnp.where(log_probs == -jnp.inf, jnp.nan, posterior)

        return self._map_rows(responsibilities, data, shapes)

    def draw_labels(self, key: Array, first: Array, shapes: Shapes) -> Array:
        return draws.categorical(key, self.weights[None], jnp.zeros(first.shape, int))
