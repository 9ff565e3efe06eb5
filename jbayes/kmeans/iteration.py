"""Lloyd's algorithm from one start, on checked data."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.kmeans.flagged import Flagged
from jbayes.kmeans.passes import all_distances, all_labels, all_sums, total_inertia
from jbayes.kmeans.search import Winners, worth_unrolling
from jbayes.kmeans.shortcuts import relabel, transfer, worth_skipping
from jbayes.kmeans.steps import Sums
from jbayes.numerics.batching import anywhere
from jbayes.numerics.sharding import row_at
from jbayes.numerics.status import Status


class State(NamedTuple):
    """The centres that the last step proposed, beside the labels and sums from before it."""

    centers: Array
    moves: Array
    labels: Array
    #: None unless bounds are kept.
    margins: Array | None
    sums: Sums
    #: The largest `_spread` that each cluster has had since its sums were last taken afresh.
    peak: Array
    #: Whether the last step changed no label, or moved the centres by less than the tolerance.
    calm: Array
    converged: Array
    done: Array
    iterations: Array


class Run(NamedTuple):
    centers: Array
    inertia: Array
    status: Array
    iterations: Array


def iterate(
    centers: Array, x: Array, weights: Array, tol: Array, sound: Array, *, max_iter: int
) -> tuple[Run, Array]:
    """A run and its labels. No step is taken unless the input is `sound`."""
    narrow = np.min_scalar_type(len(centers))  # small labels stay in the cache
    skipping = worth_skipping(centers, x)
    bounded = skipping and not worth_unrolling(centers, len(x))

    def step(state: State) -> State:
        labels, margins = _assign(state, x)
        changed = (labels != state.labels) & (weights > 0)
        if skipping:
            moved = Flagged.of(changed)
            sums, peak = _update_sums(state, x, weights, labels, moved)
            still = moved.total == 0
        else:
            sums, peak = all_sums(state.centers, x, weights, labels), state.peak
            still = ~changed.any()

        means = sums.means(state.centers)
        proposed = _refill(means, (sums.mass == 0) & ~state.done, x, weights, labels)
        variance = sums.inertia.sum() / sums.mass.sum() / x.shape[1]
        slight = jnp.sum((means - state.centers) ** 2) <= tol * variance
        calm = (slight | still) & jnp.all(proposed == means)
        # The step that ends the loop is not taken, so the labels belong to the centres returned.
        converged = state.calm & calm
        done = converged | (state.iterations >= max_iter)
        centers = jnp.where(done, state.centers, proposed)
        moves = centers - state.centers
        sums, iterations = sums.shifted(moves), state.iterations + ~done
        return State(centers, moves, labels, margins, sums, peak, calm, converged, done, iterations)

    zeros, no = jnp.zeros_like(centers), jnp.asarray(False)
    start = State(
        centers=centers,
        moves=zeros,
        labels=jnp.full_like(weights, len(centers), narrow),
        margins=jnp.zeros_like(x[:, 0]) if bounded else None,
        sums=Sums(zeros[:, 0], zeros, zeros[:, 0]),
        peak=zeros[:, 0],
        calm=no,
        converged=no,
        done=~sound,
        iterations=jnp.int32(0),
    )
    end = lax.while_loop(lambda state: ~state.done, step, start)
    settled = jnp.where(jnp.all(end.sums.mass > 0), Status.CONVERGED, Status.DEGENERATE)
    status = jnp.where(end.converged, settled, Status.MAX_ITER).astype(jnp.int32)
    inertia = total_inertia(end.centers, x, weights, end.labels)
    return Run(end.centers, inertia, status, end.iterations), end.labels.astype(jnp.int32)


def _assign(state: State, x: Array) -> tuple[Array, Array | None]:
    if state.margins is None:
        return all_labels(state.centers, x, state.labels.dtype), None
    return relabel(Winners(state.labels, state.margins), state.centers, state.moves, x)


def _update_sums(
    state: State, x: Array, weights: Array, labels: Array, moved: Flagged
) -> tuple[Sums, Array]:
    """Transfer the changed rows, unless they are many or subtraction would cost three digits."""
    many = (state.iterations == 0) | (moved.total > len(x) // 10)
    moved = moved._replace(total=jnp.where(many, 0, moved.total))
    sums = transfer(state.sums, state.centers, x, weights, state.labels, labels, moved)
    cancelled = jnp.any(~(_spread(sums) >= state.peak / 32) | (sums.mass < state.sums.mass / 1024))

    def afresh() -> tuple[Sums, Array]:
        sums = all_sums(state.centers, x, weights, labels)
        return sums, _spread(sums)

    def kept() -> tuple[Sums, Array]:
        return sums, jnp.maximum(state.peak, _spread(sums))

    return lax.cond(anywhere((many | cancelled) & ~state.done), afresh, kept)


def _spread(sums: Sums) -> Array:
    """A bound on the sum of w |x - centre|, and so the scale of the rounding error in `pull`."""
    return jnp.sqrt(sums.mass) * jnp.sqrt(sums.inertia)


def _refill(centers: Array, empty: Array, x: Array, weights: Array, labels: Array) -> Array:
    """Move each empty centre to the row that is then worst served, if any is not at a centre."""

    def move_one(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        centers, empty, distances = carry
        chosen = empty & (jnp.cumsum(empty) == 1)
        row = row_at(x, jnp.argmax(distances))
        centers = jnp.where(chosen[:, None] & (distances.max() > 0), row, centers)
        distances = jnp.minimum(distances, all_distances(row[None], x, jnp.zeros_like(labels)))
        return centers, empty & ~chosen, distances

    def move_all() -> Array:
        nearest = all_labels(centers, x, labels.dtype)
        distances = jnp.where(weights > 0, all_distances(centers, x, nearest), 0)
        return lax.while_loop(lambda c: anywhere(c[1]), move_one, (centers, empty, distances))[0]

    return lax.cond(anywhere(empty), move_all, lambda: centers)
