"""Runs of Lloyd's algorithm, from given centres or from seeds, and the best of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.cluster_sums import total_counts, total_inertia
from jbayes.fast.devices import Device
from jbayes.jobs import Job
from jbayes.kmeans.inputs import OVERFLOW, checked_rows, checked_weights
from jbayes.kmeans.lloyd_steps import Lloyd, State
from jbayes.kmeans.seeding import seed_rows
from jbayes.numerics.arrays import ceiling, float_type, select, slice_rows, take
from jbayes.numerics.batching import Queue, anywhere, grouped_under_vmap, side_by_side
from jbayes.numerics.checks import all_well, require
from jbayes.numerics.status import Result
from jbayes.numerics.struct import static


class Clustering(Result):
    """Centres, with the labels and the score that belong to exactly these centres."""

    #: `(K, D)`, or `(K,)` for data of shape `(N,)`.
    centers: Array
    #: The nearest centre of each row, `(N,)`.
    labels: Array
    #: The weighted sum of squared distances from the rows to their centres.
    inertia: Array
    #: The rows in each cluster, `(K,)`: integers, or total weights if weights were given.
    counts: Array
    #: A `jb.Status`. `DEGENERATE` says that a cluster is empty, for want of distinct rows.
    status: Array
    #: How many times the centres were moved.
    iterations: Array


def runs_at_once(x: Array, k: int, device: Device) -> int:
    """A batch fills a GPU. On a CPU it is slower than its members one by one."""
    return device.fits_at_once(len(x) * k + x.size) if device.wide else 1


class Runs(Job):
    """One run from `centers`, or else `restarts` from seeds drawn by `key`."""

    centers: Any
    key: Any
    x: Array
    weights: Any
    tol: Any
    k: int = static()
    restarts: int = static()
    max_iter: int = static()
    #: See `Lloyd.rough`.
    rough: bool = static(default=False)

    def step_size(self) -> int:
        return self.x.size * self.k // 16 + len(self.x)

    def most_steps(self) -> int:
        return self.restarts * (self.max_iter + 1)

    def lloyd(self, device: Device) -> Lloyd:
        x = self.x.astype(float_type(self.centers, self.x)).reshape(len(self.x), -1)
        weights = jnp.ones_like(x[:, 0], bool) if self.weights is None else self.weights
        weights = weights if weights.dtype == bool else weights.astype(x.dtype)
        return Lloyd(x, weights, self.tol, self.max_iter, device, self.rough)

    def _together(self, device: Device) -> int:
        return min(runs_at_once(self.x, self.k, device), self.restarts)

    def _unstarted(self, lloyd: Lloyd, sound: Array) -> State:
        blank = jnp.zeros((self._together(lloyd.device), self.k, lloyd.x.shape[1]), lloyd.x.dtype)
        return side_by_side(lambda centers: lloyd.start(centers, sound), blank)

    def checked_lloyd(self, device: Device) -> Lloyd:
        lloyd = self.lloyd(device)
        if self.centers is not None:
            checked_rows(self.centers, "centers", lloyd.x.dtype)
        checked_weights(self.weights, checked_rows(self.x, "x", lloyd.x.dtype))
        require(self.tol >= 0, "tol", "it must be a number from 0", self.tol)
        return lloyd

    def begin(self, device: Device) -> Any:
        lloyd = self.checked_lloyd(device)
        runs = self._unstarted(lloyd, all_well())
        best = _outcome(take(runs, 0), jnp.full((), jnp.inf, lloyd.x.dtype))
        return all_well(), Queue(jnp.int32(0), runs, best)

    def advance(self, state: Any, steps: Array, device: Device) -> tuple[Any, Array]:
        def member(job: Runs, state: Any, steps: Array, batch: int) -> tuple[Any, Array]:
            return job._work_through(state, steps, device)

        size = max(runs_at_once(self.x, self.k, device) // self._together(device), 1)
        queue, done = grouped_under_vmap(member, size)(self, state, steps)
        return (state[0], queue), done

    def finish(self, state: Any, device: Device) -> Clustering:
        best = state[1].found
        require(jnp.isfinite(best.inertia), "x", OVERFLOW)
        centers, labels = best.centers.reshape(-1, *self.x.shape[1:]), best.labels.astype(jnp.int32)
        counts = total_counts(best.centers, self.lloyd(device).weights, labels, device)
        return best.replace(centers=centers, labels=labels, counts=counts)

    def _work_through(self, state: Any, steps: Array, device: Device) -> Any:
        (sound, queue), lloyd, together = state, self.lloyd(device), self._together(device)
        x, weights = lloyd.x, lloyd.weights

        def starts(group: Array) -> Array:
            if self.centers is not None:
                return self.centers.astype(x.dtype).reshape(1, self.k, -1)
            keys = slice_rows(jax.random.split(self.key, self.restarts), group * together, together)
            return side_by_side(lambda key: seed_rows(key, x, weights, self.k, device), keys)

        def inertia(run: State) -> Array:
            return total_inertia(run.centers, x, weights, run.winners.labels, device)

        def better(group: Array, runs: State, best: Clustering) -> Clustering:
            found = side_by_side(lambda run: _outcome(run, inertia(run)), runs)
            found = take(found, found.inertia.argmin() if together > 1 else 0)
            wins = runs.done.all() & ((found.inertia < best.inertia) | (group == 0))
            return select(wins, found, best)

        def work(group: Array, runs: State, best: Clustering, steps: Array) -> tuple:
            fresh = (runs.iterations == 0).all()
            drawn = lax.cond(anywhere(fresh), lambda: starts(group), lambda: runs.centers)
            runs = runs._replace(centers=jnp.where(fresh, drawn, runs.centers))
            runs = side_by_side(lambda run: lloyd.iterate(run, steps), runs)
            over = runs.done.all()
            best = lax.cond(anywhere(over), better, lambda *_: best, group, runs, best)
            return runs, over, best, self._unstarted(lloyd, sound)

        return queue.work_through(work, ceiling(self.restarts, together), steps)


def _outcome(run: State, inertia: Array) -> Clustering:
    counts = run.moments.mass  # until they are counted exactly
    return Clustering(run.centers, run.winners.labels, inertia, counts, run.status, run.iterations)
