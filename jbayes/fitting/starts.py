"""Starting parameters, drawn from the data and free of their units.

Restarts take turns at three kinds: a k-means partition; k-means++ seeds under a random weighting
of the columns; and random rows with random probabilities. No one kind finds every optimum.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.data.dataset import Excerpt
from jbayes.families import Family
from jbayes.families.moments import column_moments
from jbayes.families.protocol import Workload
from jbayes.families.rules import Rules
from jbayes.kmeans.seeding import draw_rows
from jbayes.kmeans.seeding import greedy_seeds
from jbayes.kmeans.steps import lloyd_step, nearest
from jbayes.models.base import Model
from jbayes.numerics.arrays import matmul
from jbayes.numerics.blocks import rows_last
from jbayes.numerics.logspace import divide
from jbayes.numerics.parameters import prefixed, under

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


def draw_start(
    key: Array,
    index: Array,
    model: Model,
    neutral: Model,
    excerpt: Excerpt,
    rules: Rules,
    workload: Workload,
) -> Model:
    """Restart number `index`: what `model` has set, and the rest fitted to a partition."""
    partition_key, own_key, blur_key = jax.random.split(key, 3)
    kind, k, dtype = index % 3, model.size, excerpt.weight.dtype
    variety, block = jnp.asarray(_VARIETY, dtype)[kind], rows_last(excerpt.x)
    if is_located(model.family):
        labels = neutral.family.kernel(workload).score(block).argmax(axis=0)
    else:
        labels = _partition(partition_key, index, model, neutral.family, excerpt)
    if excerpt.labels is not None:
        labels = jnp.where(excerpt.labels >= 0, excerpt.labels.astype(labels.dtype), labels)
    members = jnp.where(labels == jnp.arange(k)[:, None], excerpt.weight, 0)
    shares = members.sum(axis=1) / members.sum()
    floors = Rules(floor=under(model.family_field, rules.floor))

    def refit(_: int, family: Family) -> Family:
        return family.maximize_under(family.kernel(workload).gather(block, members), floors)

    # The second pass takes the moments about the right means.
    family = lax.fori_loop(0, 2, refit, neutral.family)
    values = {}
    for n, (path, (value, constraint, shared, padding)) in enumerate(family.parameters().items()):
        if not shared:
            value = constraint.blur(jax.random.fold_in(blur_key, n), value, shares, variety)
        if padding is not False:
            value = constraint.from_root(
                jnp.where(padding, 0, constraint.root(value)), 0 * value, padding
            )
        values[path] = value
    drawn = prefixed(model.family_field, values) | neutral.own_start(own_key, shares, variety)
    return neutral.with_values(drawn | _set_values(model))


def _partition(key: Array, index: Array, model: Model, family: Family, excerpt: Excerpt) -> Array:
    scale_key, seed_key, row_key = jax.random.split(key, 3)
    kind, k, weights = index % 3, model.size, excerpt.weight
    points = family.coordinates(excerpt.x, weights)
    columns = jnp.where(jnp.isnan(points), column_moments(points, weights)[0], points).T
    stretch = jax.random.uniform(scale_key, (len(columns), 1), columns.dtype, 0.05, 1)
    columns = jnp.where(kind == 1, stretch * columns, columns)

    rows = draw_rows(jax.random.uniform(row_key, (k,), weights.dtype), weights)
    centers = jnp.where(kind == 2, columns.T[rows], greedy_seeds(seed_key, columns, weights, k))
    if excerpt.labels is not None:
        known = jnp.where(excerpt.labels == jnp.arange(k, dtype=weights.dtype)[:, None], weights, 0)
        return nearest(_anchored(centers, known, columns), columns)[0]
    steps = jnp.asarray(_LLOYD_STEPS)[kind]
    centers = lax.fori_loop(
        0, steps, lambda _, centers: lloyd_step(centers, columns, weights), centers
    )
    labels = nearest(centers, columns)[0]
    if getattr(model, "transition", None) is None:
        return labels
    # A given chain may run one way, so some starts number the states by time.
    members = jnp.where(labels == jnp.arange(k)[:, None], weights, 0)
    rank = jnp.argsort(jnp.argsort(divide(matmul(members, excerpt.progress), members.sum(axis=1))))
    by_time = jnp.where(kind == 0, rank[labels], jnp.floor(k * excerpt.progress).astype(rank.dtype))
    return jnp.where((index < 2) | (index % 6 == 3), by_time.astype(labels.dtype), labels)


def _anchored(seeds: Array, known: Array, columns: Array) -> Array:
    """The means of the labelled classes; for the other classes, the seeds farthest from those."""
    mass = known.sum(axis=1, keepdims=True)
    means, labelled = divide(matmul(known, columns.T), mass), mass > 0
    apart = jnp.where(labelled, ((means[:, None] - seeds) ** 2).sum(axis=-1), jnp.inf).min(axis=0)
    spare = seeds[jnp.argsort(-apart)][jnp.cumsum(~labelled[:, 0]) - 1]
    return jnp.where(labelled, means, spare)
