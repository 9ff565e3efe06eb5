"""Starting parameters, drawn from the data and free of their units.

Restarts take turns at three kinds: a k-means partition; k-means++ seeds under a random weighting
of the columns; and plain k-means++ seeds with random probabilities. No kind finds every optimum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.families import Family
from jbayes.families.protocol import Workload
from jbayes.families.rules import Rules
from jbayes.fitting.excerpts import Excerpt
from jbayes.fitting.twins import are_free, twins
from jbayes.kmeans.distances import squared_distances
from jbayes.kmeans.seeding import seeds_from, trials_shape
from jbayes.kmeans.steps import lloyd_step, nearest
from jbayes.models.base import Model
from jbayes.numerics.arrays import matmul, where_rows
from jbayes.numerics.blocks import rows_last
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import divide, weighted
from jbayes.numerics.parameters import prefixed

#: For each kind of start: how far its parameters are blurred, and its steps of Lloyd's algorithm.
_VARIETY, _LLOYD_STEPS = (0.05, 0.4, 1.0), (8, 1, 0)


def stand_in(model: Model, excerpt: Excerpt) -> Model:
    """The model with every unset parameter at a neutral value."""
    family = model.family.start(excerpt.x, model.size).scaled_to(excerpt.x, excerpt.weight)
    dtype = excerpt.weight.dtype
    own = {
        name: jnp.full(shape, 1 / model.size, dtype) for name, shape in model.own_shapes().items()
    }
    return model.with_family(family).with_values(own | _set_values(model))


def _set_values(model: Model) -> dict[str, Array]:
    return {path: value for path, value in model.values().items() if value is not None}


def is_located(family: Family) -> bool:
    """Whether a leading parameter, such as a mean, is set and so says which component is which."""
    leading = next(iter(family.own_parameters().values()), None)
    own = leading is not None and leading.value is not None
    return own or any(is_located(part) for part in family.children().values())


class _Luck(NamedTuple):
    """The uniforms that one start uses."""

    stretch: Array
    seeds: Array
    own: Array
    blur: dict[str, Array]


class Starts(NamedTuple):
    """Draws starts: what `model` has set, and the rest fitted to a partition of the excerpt."""

    model: Model
    #: `model` with stand-ins for what it has not set.
    neutral: Model
    excerpt: Excerpt
    rules: Rules

    def _columns(self) -> Array:
        points = self.neutral.family.coordinates(self.excerpt.x, self.excerpt.weight)
        shares = jnp.where(jnp.isnan(points), 0, self.excerpt.weight[:, None])
        typical = divide(weighted(shares, points).sum(axis=0), shares.sum(axis=0))
        return jnp.where(jnp.isnan(points), typical, points).T

    def luck(self, key: Array, restarts: int) -> _Luck:
        """The uniforms of all restarts, from one call: each call takes 0.15 s to compile."""
        k, dtype = self.model.size, self.excerpt.weight.dtype
        columns = jax.eval_shape(Starts._columns, self).shape[0]
        empty = [
            jax.ShapeDtypeStruct(s, dtype) for s in ((columns, 1), trials_shape(k), (k * k + 1,))
        ]
        sizes = _Luck._make([*empty, self.neutral.family.values()])
        leaves, structure = jax.tree.flatten(sizes)
        ends = np.cumsum([leaf.size for leaf in leaves])
        parts = jnp.split(jax.random.uniform(key, (restarts, ends[-1]), dtype), ends[:-1], axis=1)
        return jax.tree.unflatten(
            structure, [p.reshape(-1, *s.shape) for p, s in zip(parts, leaves, strict=True)]
        )

    def draw(self, index: Array, luck: _Luck, workload: Workload, untie: bool) -> Model:
        """Start number `index`. If `untie`, twins give up their free values for drawn ones."""
        model, neutral, excerpt, rules = self
        variety, block = (
            jnp.asarray(_VARIETY, excerpt.weight.dtype)[index % 3],
            rows_last(excerpt.x),
        )
        rules = rules.under(model.family_field)
        if is_located(model.family):
            labels = neutral.family.kernel(workload).score(block).argmax(axis=0)
        else:
            labels, untie = self._partition(index, luck), False
        if untie:
            # What else is set may tell twins apart, so the second start leaves them as they are.
            same, free = twins(neutral.family), are_free(neutral.family, rules)
            tied = (same.sum(axis=1) > 1) & (index != 1)
            labels = jnp.where(
                tied[labels], self._among(same[labels].T, tied[labels], luck), labels
            )
        if excerpt.labels is not None:
            labels = jnp.where(excerpt.labels >= 0, excerpt.labels.astype(labels.dtype), labels)
        members = self._members(labels)
        shares = members.sum(axis=1)
        shares /= shares.sum()
        floors = Rules(floor=rules.floor)

        def refit(_: int, family: Family) -> Family:
            return family.maximize_under(family.kernel(workload).gather(block, members), floors)

        # The second pass takes the moments about the right means.
        values = {}
        for path, p in lax.fori_loop(0, 2, refit, neutral.family).parameters().items():
            value = (
                p.value
                if p.shared
                else p.constraint.blur(luck.blur[path], p.value, shares, variety)
            )
            values[path] = (
                value if p.padding is False else SIMPLEX.share_out(value, p.value, p.padding)
            )
        drawn = prefixed(model.family_field, values) | neutral.own_start(luck.own, shares, variety)
        given = _set_values(model)
        if untie:
            given |= prefixed(model.family_field, _untied(model.family, values, tied & free, rules))
        return neutral.with_values(drawn | given)

    def _among(self, allowed: Array, concerned: Array, luck: _Luck) -> Array:
        """Share the `concerned` rows out by seeds among them, each to an `allowed` component."""
        columns = self._columns()
        seeds = seeds_from(luck.seeds, columns, jnp.where(concerned, self.excerpt.weight, 0))
        return jnp.where(allowed, squared_distances(seeds, columns), jnp.inf).argmin(axis=0)

    def _members(self, labels: Array) -> Array:
        """`(K, N)`: each row's weight, under its label."""
        own = labels == jnp.arange(self.model.size, dtype=labels.dtype)[:, None]
        return jnp.where(own, self.excerpt.weight, 0)

    def _partition(self, index: Array, luck: _Luck) -> Array:
        kind, (_, weights, known, progress, _) = index % 3, self.excerpt
        columns = self._columns() * jnp.where(kind == 1, 0.05 + luck.stretch, 1)
        # With one candidate for each centre, the seeding is no longer greedy.
        centers = seeds_from(jnp.where(kind == 2, luck.seeds[:, :1], luck.seeds), columns, weights)
        if known is not None:
            return nearest(_anchored(centers, self._members(known), columns), columns)[0]
        steps = jnp.asarray(_LLOYD_STEPS)[kind]
        centers = lax.fori_loop(0, steps, lambda _, now: lloyd_step(now, columns, weights), centers)
        labels = nearest(centers, columns)[0]
        if getattr(self.model, "transition", None) is None:
            return labels
        # A given chain may run one way, so some starts number the states by time.
        members = self._members(labels)
        rank = jnp.argsort(jnp.argsort(divide(matmul(members, progress), members.sum(axis=1))))
        by_time = jnp.where(kind == 0, rank[labels], (len(rank) * progress).astype(rank.dtype))
        return jnp.where((index < 2) | (index % 6 == 3), by_time.astype(labels.dtype), labels)


def _untied(family: Family, drawn: dict[str, Array], tied: Array, rules: Rules) -> dict[str, Array]:
    """What the family has set, with `drawn` values in `tied` components. Zeros stay zeros."""
    values = {}
    for path, (value, constraint, shared, _) in family.parameters().items():
        if value is not None and not shared:
            held = rules.mask(path, value) | (constraint.margin(value) == 0)
            moved = constraint.from_root(constraint.root(drawn[path]), value, held)
            values[path] = where_rows(tied, jnp.where(held, value, moved), value)
    return values


def _anchored(seeds: Array, known: Array, columns: Array) -> Array:
    """The means of the labelled classes; for the other classes, the seeds farthest from those."""
    mass = known.sum(axis=1, keepdims=True)
    means, labelled = divide(matmul(known, columns.T), mass), mass > 0
    apart = jnp.where(labelled, ((means[:, None] - seeds) ** 2).sum(axis=-1), jnp.inf).min(axis=0)
    spare = seeds[jnp.argsort(-apart)][jnp.cumsum(~labelled[:, 0]) - 1]
    return jnp.where(labelled, means, spare)
