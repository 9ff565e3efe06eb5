"""A walk among the local optima of k-means: swap some centres, let them settle, keep the best.

As in Fritzke's breathing k-means, several centres move at once, and fewer after each failure.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jbayes.fast.devices import Device
from jbayes.kmeans.lloyd_steps import Lloyd, State, rough_tol
from jbayes.kmeans.runs import Runs, runs_at_once
from jbayes.kmeans.swaps import swapped
from jbayes.numerics.batching import grouped_under_vmap
from jbayes.numerics.checks import all_well

#: The share of the inertia that a move has to save to count as a success.
_CLEAR = 2e-4
#: The failures that end a walk. A move makes as many swaps as are left, even if none seems to pay.
_FAILURES = 4


class Walk(NamedTuple):
    run: State
    #: The best centres so far, and their inertia.
    centers: Array
    inertia: Array
    failures: Array
    moves_left: Array

    @classmethod
    def starting_at(cls, lloyd: Lloyd, centers: Array, wanted: Array) -> "Walk":
        worst, moves = jnp.full((), jnp.inf, centers.dtype), wanted * jnp.int32(len(centers) + 8)
        return cls(lloyd.start(centers, wanted), centers, worst, jnp.int32(0), moves)


class Moves(Runs):
    """Rough runs from `centers`, and from the moves that follow. Its state is a `Walk`."""

    def begin(self, device: Device) -> Walk:
        return Walk.starting_at(self.lloyd(device), self.centers, all_well())

    def advance(self, state: Walk, steps: Array, device: Device) -> tuple[Walk, Array]:
        def member(job: Moves, walk: Walk, steps: Array, batch: int) -> Walk:
            return _go_on(job.lloyd(device), walk, steps)

        walk = grouped_under_vmap(member, runs_at_once(self.x, self.k, device))(self, state, steps)
        return walk, walk.moves_left == 0


def improved(centers: Array, x: Array, weights: Array, wanted: Array, device: Device) -> Array:
    """The result of a whole walk, if it is `wanted`."""
    lloyd = Lloyd(x, weights, jnp.asarray(rough_tol(centers.size), x.dtype), 30, device, rough=True)
    return _go_on(lloyd, Walk.starting_at(lloyd, centers, wanted), jnp.int32(1 << 30)).centers


def _go_on(lloyd: Lloyd, walk: Walk, steps: Array) -> Walk:
    def turn(state: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, left = state
        run = lloyd.iterate(walk.run, left)
        left -= jnp.maximum(run.iterations - walk.run.iterations, 1)
        return lax.cond(run.done, partial(_move, lloyd), lambda w: w, walk._replace(run=run)), left

    return lax.while_loop(lambda s: (s[0].moves_left > 0) & (s[1] > 0), turn, (walk, steps))[0]


def _move(lloyd: Lloyd, walk: Walk) -> Walk:
    """Judge the run that has ended, and move on from it, even if it was a failure."""
    run, inertia = walk.run, walk.run.moments.second.sum()
    best = jnp.where(inertia < walk.inertia, run.centers, walk.centers)
    failures = walk.failures + ~(inertia < (1 - _CLEAR) * walk.inertia)
    rows = lloyd.x, lloyd.weights, run.winners.labels
    centers, some = swapped(run.centers, run.moments.mass, rows, _FAILURES - failures, lloyd.device)
    left = jnp.where(some & (failures < _FAILURES), walk.moves_left - 1, 0)
    following = lloyd.start(centers, jnp.asarray(True))
    return Walk(following, best, jnp.fmin(inertia, walk.inertia), failures, left)
