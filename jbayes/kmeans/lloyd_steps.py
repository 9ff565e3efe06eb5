"""Lloyd's algorithm: give each row to its nearest centre, and move each to its rows' mean."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbayes.fast import bounds
from jbayes.fast.cluster_sums import all_moments
from jbayes.fast.devices import Device
from jbayes.fast.nearest import Winners, all_distances, all_labels
from jbayes.fast.route import lloyd_skips, search_unrolls
from jbayes.numerics.batching import anywhere
from jbayes.numerics.moments import Moments
from jbayes.numerics.sharding import row_at
from jbayes.numerics.status import Status


def rough_tol(entries: int) -> float:
    """The `tol` at which a step of centres with so many entries saves 0.1% of the inertia."""
    return entries / 2000


class State(NamedTuple):
    """The centres that the last step proposed, beside the labels and moments from before it."""

    centers: Array
    moves: Array
    #: Their margins are None unless bounds are kept.
    winners: Any
    moments: Moments
    #: What `bounds.update_moments` remembers.
    peak: Array
    #: Whether the last step changed no label, or moved the centres by less than the tolerance.
    calm: Array
    converged: Array
    done: Array
    iterations: Array

    @property
    def status(self) -> Array:
        settled = jnp.where(jnp.all(self.moments.mass > 0), Status.CONVERGED, Status.DEGENERATE)
        return jnp.where(self.converged, settled, Status.MAX_ITER).astype(jnp.int32)


class Lloyd(NamedTuple):
    """Checked rows `(N, D)`, and when to stop."""

    x: Array
    weights: Array
    tol: Array
    max_iter: int
    device: Device
    #: For the short runs of a search. They skip no rows and refill no cluster, to compile sooner.
    rough: bool = False

    def _skips(self, centers: Array) -> bool:
        return not self.rough and lloyd_skips(centers, self.x, self.device)

    def start(self, centers: Array, sound: Array) -> State:
        """No step is taken from it unless the input is `sound`."""
        x, zeros, no = self.x, jnp.zeros_like(centers), jnp.asarray(False)
        bounded = self._skips(centers) and not search_unrolls(centers, len(x))
        narrow = np.min_scalar_type(len(centers))  # small labels stay in the cache
        labels = jnp.full_like(self.weights, len(centers), narrow)
        winners = Winners(labels, jnp.zeros_like(x[:, 0]) if bounded else None)  # type: ignore[arg-type]
        moments = Moments(zeros[:, 0], zeros, zeros[:, 0])
        return State(centers, zeros, winners, moments, zeros[:, 0], no, no, ~sound, jnp.int32(0))

    def iterate(self, state: State, steps: Array) -> State:
        pause = state.iterations + steps
        return lax.while_loop(lambda now: ~now.done & (now.iterations < pause), self.step, state)

    def step(self, state: State) -> State:
        winners = self._assign(state)
        moments, peak, changed = self._gather(state, winners.labels)
        means = state.centers + moments.mean()
        empty = (moments.mass == 0) & ~state.done
        proposed = means if self.rough else self._refill(means, empty, winners.labels)

        variance = moments.second.sum() / moments.mass.sum() / self.x.shape[1]
        slight = jnp.sum((means - state.centers) ** 2) <= self.tol * variance
        calm = (slight | (changed == 0)) & jnp.all(proposed == means)
        # The step that ends the loop is not taken, so the labels belong to the centres returned.
        converged = state.calm & calm
        done = converged | (state.iterations >= self.max_iter)
        centers = jnp.where(done, state.centers, proposed)
        moves, iterations = centers - state.centers, state.iterations + ~done
        moments = moments.shifted(moves)
        return State(centers, moves, winners, moments, peak, calm, converged, done, iterations)

    def _assign(self, state: State) -> Winners:
        centers, winners = state.centers, state.winners
        if winners.margins is not None:
            return bounds.relabel(winners, centers, state.moves, self.x, self.device)
        return winners._replace(
            labels=all_labels(centers, self.x, self.device, winners.labels.dtype)
        )

    def _gather(self, state: State, labels: Array) -> tuple[Moments, Array, Array]:
        centers, rows, old = state.centers, (self.x, self.weights, labels), state.winners.labels
        if self._skips(centers):
            return bounds.update_moments(state.moments, state.peak, centers, rows, old, self.device)
        changed = ((labels != old) & (self.weights > 0)).any()
        return all_moments(centers, *rows, self.device), state.peak, changed

    def _refill(self, centers: Array, empty: Array, labels: Array) -> Array:
        """Move each empty centre to the row that is then worst served, if any is off centre."""
        x, device = self.x, self.device

        def move_one(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            centers, empty, distances = carry
            chosen, row = empty & (jnp.cumsum(empty) == 1), row_at(x, jnp.argmax(distances))
            centers = jnp.where(chosen[:, None] & (distances.max() > 0), row, centers)
            from_row = all_distances(row[None], x, jnp.zeros_like(labels), device)
            return centers, empty & ~chosen, jnp.minimum(distances, from_row)

        def move_all() -> Array:
            nearest = all_labels(centers, x, device, labels.dtype)
            distances = jnp.where(self.weights > 0, all_distances(centers, x, nearest, device), 0)
            start = centers, empty, distances
            return lax.while_loop(lambda carry: anywhere(carry[1]), move_one, start)[0]

        return lax.cond(anywhere(empty), move_all, lambda: centers)
