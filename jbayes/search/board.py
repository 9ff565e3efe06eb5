"""How far a search has come, and what it does next."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jbayes.fitting.loop import Run
from jbayes.fitting.result import Outcome
from jbayes.fitting.stopping import rounding
from jbayes.numerics.arrays import ceiling, repeated, take, with_rows
from jbayes.numerics.batching import Queue, choose
from jbayes.numerics.status import Status


class Standing(NamedTuple):
    """The best run so far."""

    best: Outcome
    counts: Array
    #: NaN before the first run on the present rows.
    merit: Array
    #: The log-likelihood at which each start ended, and the start that led to the best.
    ends: Array
    leader: Array
    #: Whether the present race has brought a better run.
    improved: Array

    def carried_to(self, log_likelihood: Array) -> Array:
        """`ends`, as estimates for other rows, on which the best has this log-likelihood."""
        behind = self.best.log_likelihood - self.ends
        return jnp.where(jnp.isnan(behind), self.ends, log_likelihood - behind)


class Wants(NamedTuple):
    """What the next candidates are: starts, the best on a new sample, or moves. At most one."""

    starts: Array
    sample: Array
    moves: Array


class Course(NamedTuple):
    """The limits on one set of rows. They are traced, so that all share their programs."""

    most_moves: Any
    most_samples: Any
    slight: Any
    clear: Any


class Board(NamedTuple):
    wants: Wants
    goes_on: Array
    #: Models as vectors, of which the first `count` are to be run.
    candidates: Array
    count: Array  # type: ignore[assignment]
    #: Its `found` is a `Standing`.
    queue: Queue
    #: The starts that have run, the rounds of moves that succeeded, and the samples drawn anew.
    started: Array
    moves: Array
    samples: Array
    #: Whether the best has changed since the present sample was drawn for it.
    stale: Array
    #: Whether more rows might show some move to pay.
    in_doubt: Array

    @classmethod
    def empty(cls, blank: Run, starts: int, places: int, together: int) -> "Board":
        """With room for so many candidates. It wants starts unless the `blank` run has failed."""
        zero, none, no = jnp.zeros_like(blank.best.objective), jnp.int32(0), jnp.asarray(False)
        best = Outcome.of(blank, jnp.int32(Status.FAILED), zero)
        ends = jnp.full(places * ceiling(starts, places), -jnp.inf, zero.dtype)
        standing = Standing(best, blank.best.counts + 1, zero + jnp.nan, ends, none, no)
        queue = Queue(none, repeated(blank, together), standing)
        wants, candidates = Wants(~blank.failed, no, no), repeated(blank.candidate, places)
        return cls(wants, ~blank.failed, candidates, none, queue, none, none, none, no, no)

    @property
    def standing(self) -> Standing:
        return self.queue.found

    def offered(self, candidates: Array, count: Array | int) -> "Board":
        candidates = with_rows(self.candidates, candidates, jnp.int32(0))
        return self._replace(candidates=candidates, count=jnp.int32(count))

    def on_other_rows(self, start: Array) -> "Board":
        """The best is to be fitted again from this `start`."""
        standing = self.standing._replace(merit=self.standing.merit + jnp.nan)
        no = jnp.asarray(False)
        board = self._replace(queue=self.queue._replace(found=standing), wants=Wants(no, ~no, no))
        return board.offered(start[None], 1)._replace(samples=self.samples + 1, stale=no)

    def one_at_a_time(self) -> "Board":
        """For rows so many that one run fills any device."""
        return self._replace(queue=self.queue._replace(runs=take(self.queue.runs, slice(1))))

    def ranked(
        self, old: Standing, first: Array, runs: Outcome, counts: Array, merits: Array, clear: Array
    ) -> Standing:
        """The standing after the candidates from number `first`. A move has to win by `clear`."""
        winner = merits.argmax().astype(jnp.int32) if len(merits) > 1 else 0
        starts = self.wants.starts
        best, first = take(runs, winner), self.started + first
        ends = jnp.where(starts, with_rows(old.ends, runs.log_likelihood, first), old.ends)
        ends = jnp.where(self.wants.sample, old.carried_to(best.log_likelihood), ends)
        leader = jnp.where(starts, first + winner, old.leader)
        new = Standing(best, counts[winner], merits[winner], ends, leader, jnp.asarray(True))
        bar = old.merit + jnp.where(self.wants.moves, clear + 2 * rounding(old.merit), 0)
        return choose(new.merit <= bar, old._replace(ends=ends), new)

    def after_race(self, starts: int, course: Course, tie: Array) -> "Board":
        """Starts come first, then moves while they succeed, then a sample for a changed model."""
        was, standing = self.wants, self.standing
        started, moved = self.started + was.starts * self.count, was.moves & standing.improved
        moves, stale = self.moves + moved, self.stale | moved
        more_starts = was.starts & (started < starts)
        more_moves = (moved | ~was.moves) & ~more_starts
        more_moves &= (moves < course.most_moves) & (standing.merit > -jnp.inf)
        sample = stale & ~more_starts & ~more_moves & (self.samples < course.most_samples)
        tied = was.starts & (abs(standing.best.log_likelihood - standing.ends) < tie)
        ends = jnp.where(tied, standing.best.log_likelihood, standing.ends)
        standing = standing._replace(ends=ends, improved=jnp.asarray(False))
        queue = Queue(0 * self.count, self.queue.runs, standing)
        return self._replace(
            wants=Wants(more_starts, sample, more_moves),
            goes_on=more_starts | sample | more_moves,
            count=0 * self.count,
            queue=queue,
            started=started,
            moves=moves,
            stale=stale,
        )
