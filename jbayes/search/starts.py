"""Starting parameters, drawn from the data and free of their units.

Starts take turns at several kinds, for no kind finds every optimum. Each fits the family to a
partition of the rows, by k-means in some view of them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.conditional import without_inputs
from jbayes.families.m_step import started_on
from jbayes.families.probing import are_free
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.nearest import squared_distances
from jbayes.fast.route import Route
from jbayes.fitting.excerpts import Excerpt
from jbayes.fitting.twins import twins
from jbayes.kmeans.moves import improved
from jbayes.kmeans.seeding import seeds_from, trials_shape
from jbayes.latent.model import Model
from jbayes.numerics.arrays import matmul, rows_last, where_rows
from jbayes.numerics.batching import map_in_groups
from jbayes.numerics.constraints import COVARIANCE, POSITIVE, SIMPLEX
from jbayes.numerics.logspace import divide
from jbayes.numerics.moments import column_moments
from jbayes.numerics.parameters import prefixed
from jbayes.search import parts, views
from jbayes.search.partitions import clustered


class _Kind(NamedTuple):
    #: coordinates, weights, a uniform number for each coordinate -> what k-means sees.
    view: Callable[[Array, Array, Array], Array]
    #: Steps of Lloyd's algorithm. Without any, the seeds are not greedy either.
    steps: int = 8
    #: How far probabilities are drawn toward random ones, and variances toward each other.
    variety: float = 0.05
    pooling: float = 0.0
    #: The chance that a chain stays in its state.
    stay: float = 0.9


_KINDS = (
    _Kind(lambda x, weights, u: x, pooling=0.05),
    _Kind(lambda x, weights, u: x * (0.05 + u[:, None]), steps=1, variety=0.4, pooling=0.4),
    _Kind(lambda x, weights, u: x, steps=0, variety=1.0, pooling=1.0),
    _Kind(lambda x, weights, u: views.ranks(x, weights)),
    _Kind(lambda x, weights, u: views.by_clusteredness(x, weights)),
)
_SLOW_KINDS = (
    _Kind(lambda x, weights, u: views.smoothed(x, weights), stay=0.99),
    _Kind(
        lambda x, weights, u: views.smoothed(abs(views.standardized(x, weights)), weights),
        stay=0.99,
    ),
)
#: From so many clusters, seeds are sure to misplace some, which k-means' moves set right.
_MANY = 16


def stand_in(model: Model, excerpt: Excerpt) -> Model:
    """The model with every unset parameter at a neutral value."""
    family = model.family.start(excerpt.x, model.size).scaled_to(excerpt.x, excerpt.weight)
    shapes = model.law_shapes().items()
    law = {name: jnp.full(shape, 1 / model.size, excerpt.weight.dtype) for name, shape in shapes}
    return model.with_family(family).with_values(model.law_values(law) | _set_values(model))


def _set_values(model: Model) -> dict[str, Array]:
    return {path: value for path, value in model.values().items() if value is not None}


def is_located(family: Family) -> bool:
    """Whether a leading parameter, such as a mean, is set and so says which component is which."""
    values = family.values()
    return any(values[path] is not None for path in family.location_paths())


def is_sphered(family: Family, index: Any) -> Any:
    """Whether these starts see correlated columns made uncorrelated.

    Groups that lie side by side along a long axis show only then. Others show less well.
    """
    parameters = family.parameters().values()
    widths = [p.value.shape[-1] for p in parameters if p.constraint is COVARIANCE]
    return 1 < sum(widths) <= views.MOST_SPHERED and (index >= 3) & (index % 2 == 1)


def _varied(index: Array, uniform: Array, columns: Array, plain: Array) -> Array:
    """The coordinates that a regression's start with this number sees.

    Some see the `plain` responses, since lags can explain away the levels of slow regimes. Some see
    other rows than their own, since EM parts crossing lines best from a random partition.
    """
    shift = jnp.where(index % 5 == 4, (0.1 + 0.8 * uniform) * columns.shape[1], 0).astype(int)
    return jnp.where((index % 10 == 3) | (index % 10 == 5), plain, jnp.roll(columns, shift, axis=1))


class _Uniforms(NamedTuple):
    """The random numbers of one start."""

    stretch: Array
    seeds: Array
    law: Array
    blur: Array
    #: For the seeds of parts within components, if there are any.
    parts: Array


class Starts(NamedTuple):
    """Draws starts: what `model` has set, and the rest fitted to a partition of the excerpt."""

    model: Model
    #: `model` with stand-ins for what it has not set.
    neutral: Model
    data: Dataset
    excerpt: Excerpt
    rules: Rules
    #: `(K,)`: the components that get rows.
    active: Array
    #: Whether twins give up their free values for drawn ones.
    untie: bool
    device: Device

    def draw(self, key: Array, first: Any, count: int) -> Array:
        """`count` starts from number `first`, as vectors.

        One call draws all their numbers, for each compiles slowly.
        """
        k, columns = self.model.size, self._columns(self.excerpt.x)
        plain = self._without_inputs(columns)
        entries = sum(value.size for value in self.neutral.family.values().values())
        inner = parts.uniforms_needed(self.neutral.family, k)
        sizes = [len(columns), math.prod(trials_shape(k)), k * k + 1, entries, inner]
        uniforms = jax.random.uniform(key, (count, sum(sizes)), columns.dtype)

        def one(own: tuple[Array, Array]) -> Array:
            stretch, seeds, *others = jnp.split(own[1], np.cumsum(sizes[:-1]))
            seen = columns if plain is None else _varied(own[0], stretch[0], columns, plain)
            return self._start(own[0], _Uniforms(stretch, seeds.reshape(k, -1), *others), seen)

        together = self.device.fits_at_once(k * columns.size) if self.device.wide else 1
        return map_in_groups(one, (first + jnp.arange(count), uniforms), together)

    def _without_inputs(self, columns: Array) -> Array | None:
        """A regression's responses alone, shaped like its `columns`, if there is one."""
        if not self.neutral.family.is_conditional:
            return None
        plain = self._columns(without_inputs(self.excerpt.x))
        return jnp.pad(plain, ((0, len(columns) - len(plain)), (0, 0)))

    def _columns(self, x: Any) -> Array:
        points = self.neutral.family.coordinates(x, self.excerpt.weight)
        typical = 0 if self.data.complete else column_moments(points, self.excerpt.weight)[0]
        return jnp.where(jnp.isnan(points), typical, points).T

    def _start(self, index: Array, uniforms: _Uniforms, columns: Array) -> Array:
        model, neutral, known = self.model, self.neutral, self.excerpt.labels
        rules, given = self.rules.under(model.family_field), _set_values(model)
        untie, tied = self.untie and is_located(model.family), None
        if is_located(model.family):
            scores = neutral.family.score_block(rows_last(self.excerpt.x), self._route)
            labels = scores.argmax(axis=0)
        else:
            labels = self._partition(index, uniforms, columns)
        if untie:
            # What else is set may tell twins apart, so the second start leaves them as they are.
            same = twins(neutral.family, rules)
            tied = (same.sum(axis=1) > 1) & (index != 1)
            among = self._among(same[labels].T, tied[labels], uniforms, columns)
            labels = jnp.where(tied[labels], among, labels)
        if known is not None:
            labels = jnp.where(known >= 0, known.astype(labels.dtype), labels)
        members = self._members(labels)
        shares = members.sum(axis=1) / self.excerpt.weight.sum()
        kind = self._kind(index)
        family = self._fitted_to(members, rules, self._splitter(kind, uniforms))
        values = _blurred(family, uniforms.blur, shares, kind, rules)
        law = neutral.start_law(uniforms.law, shares, kind.variety, kind.stay, self.active)
        if tied is not None:
            untied = _untied(model.family, values, tied & are_free(neutral.family, rules), rules)
            given |= prefixed(model.family_field, untied)
        start = neutral.as_vector(prefixed(model.family_field, values) | law | given)
        return self.rules.tie(neutral.with_vector(start)).as_vector() if rules.tied else start

    @property
    def _kinds(self) -> tuple[_Kind, ...]:
        return _KINDS + _SLOW_KINDS * self.model.sequential

    def _kind(self, index: Array) -> Any:
        """The kind of the start with this number."""
        number, (looks, *settings) = index % len(self._kinds), zip(*self._kinds, strict=True)
        table = jnp.asarray(settings, self.excerpt.weight.dtype)
        return _Kind(partial(lax.switch, number, looks), *table[:, number])

    @property
    def _route(self) -> Route:
        return Route(self.device, self.data.complete)

    def _members(self, labels: Array) -> Array:
        return self.excerpt.members(labels, self.model.size)

    def _splitter(self, kind: Any, uniforms: _Uniforms) -> Callable:
        return partial(parts.split, uniforms.parts, kind.steps.astype(jnp.int32), self.device)

    def _fitted_to(self, members: Array, rules: Rules, split: Callable) -> Family:
        family = self.neutral.family.with_parts_drawn(self.excerpt.x, members, rules, split)
        return started_on(family, rows_last(self.excerpt.x), members, rules, self._route)

    def _among(
        self, allowed: Array, concerned: Array, uniforms: _Uniforms, columns: Array
    ) -> Array:
        """Share the `concerned` rows out by seeds among them, each to an `allowed` component."""
        weights = jnp.where(concerned, self.excerpt.weight, 0)
        seeds = self._anchored(seeds_from(uniforms.seeds, columns, weights, self.device), columns)
        return jnp.where(allowed, squared_distances(seeds, columns), jnp.inf).argmin(axis=0)

    def _seen(self, index: Array, uniforms: _Uniforms, columns: Array) -> Array:
        """What k-means sees in the start with this number."""
        kind, family, weights = self._kind(index), self.neutral.family, self.excerpt.weight
        if (spheres := is_sphered(family, index)) is not False:
            white = views.sphered(views.standardized(columns, weights), weights)
            columns = jnp.where(spheres, white, columns)
        view = kind.view(columns, weights, uniforms.stretch)
        if not self.model.sequential or family.fineness == 1:
            return view
        count = parts.fine_clusters(family, self.model.size)
        fine = self._splitter(kind, uniforms)(columns.T, weights, count)
        return parts.or_by_successors(index % 2 == 0, view, fine, count, weights)

    def _partition(self, index: Array, uniforms: _Uniforms, columns: Array) -> Array:
        kind = self._kind(index)
        columns = self._seen(index, uniforms, columns)
        # With one candidate for each centre, the seeding is no longer greedy.
        seeds = jnp.where(kind.steps == 0, uniforms.seeds[:, :1], uniforms.seeds)
        centers = seeds_from(seeds, columns, self.excerpt.weight, self.device)
        steps = kind.steps.astype(jnp.int32) * (self.excerpt.labels is None)
        labels = self._clustered(self._anchored(centers, columns), columns, steps)
        chain_is_given = any(path.startswith("transition") for path in _set_values(self.model))
        if not chain_is_given or self.excerpt.labels is not None:
            return labels
        # A given chain may run one way, so some starts number the states by time.
        members = self._members(labels)
        progress = self.data.progress(self.excerpt.rows, columns.dtype)
        rank = jnp.argsort(jnp.argsort(divide(matmul(members, progress), members.sum(axis=1))))
        by_time = jnp.where(index != 1, rank[labels], (len(rank) * progress).astype(rank.dtype))
        return jnp.where((index < 2) | (index % 3 == 0), by_time.astype(labels.dtype), labels)

    def _anchored(self, seeds: Array, columns: Array) -> Array:
        """The means of the labelled classes; for the others, the seeds farthest from those."""
        if self.excerpt.labels is None:
            return seeds
        known = self._members(self.excerpt.labels)
        mass = known.sum(axis=1, keepdims=True)
        means, labelled = divide(matmul(known, columns.T), mass), mass > 0
        apart = jnp.where(labelled, squared_distances(means, seeds.T), jnp.inf).min(axis=0)
        spare = seeds[jnp.argsort(-apart)][jnp.cumsum(~labelled[:, 0]) - 1]
        return jnp.where(labelled, means, spare)

    def _clustered(self, centers: Array, columns: Array, steps: Array) -> Array:
        """The labels after so many steps of k-means. Many clusters first get its moves."""
        if len(centers) >= _MANY:
            wanted = (steps > 1) & self.active.all()
            centers = improved(centers, columns.T, self.excerpt.weight, wanted, self.device)
        return clustered(centers, columns, self.excerpt.weight, steps, self.active, self.device)


def _blurred(family: Family, uniforms: Array, shares: Array, kind: Any, rules: Rules) -> dict:
    """The family's values, pulled away from their boundaries and toward each other."""
    values, own = family.values(), family.split_vector(uniforms)
    for path, (value, constraint, shared, padding) in family.parameters().items():
        leads = constraint is POSITIVE and path in family.location_paths()
        if path in rules.ceiling:  # It is the variances that are pooled.
            values[path] = 1 / POSITIVE.blur(own[path], 1 / (1 + value), shares, kind.pooling) - 1
            values[path] = jnp.where(values[path] > 1e-3, values[path], value)
        elif not shared and not leads:
            amount = kind.pooling if constraint in (POSITIVE, COVARIANCE) else kind.variety
            values[path] = constraint.blur(own[path], value, shares, amount)
        if padding is not False:
            values[path] = SIMPLEX.share_out(values[path], value, padding)
    return values


def _untied(family: Family, drawn: dict[str, Array], tied: Array, rules: Rules) -> dict[str, Array]:
    """What the family has set, with `drawn` values in `tied` components. Zeros stay zeros."""
    values = {}
    for path, (value, constraint, shared, _) in family.parameters().items():
        if value is not None and not shared:
            held = rules.mask(path, value) | (constraint.margin(value) == 0)
            moved = constraint.from_root(constraint.root(drawn[path]), value, held)
            values[path] = where_rows(tied, jnp.where(held, value, moved), value)
    return values
