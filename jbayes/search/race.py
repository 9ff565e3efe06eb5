"""EM from candidates, in turn on a CPU, where one can stop early, and together on a GPU."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Tally
from jbayes.families.probing import are_free
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.route import Route
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import Run, Stepper
from jbayes.fitting.openings import zeros_of
from jbayes.fitting.result import Outcome, judge, merit
from jbayes.fitting.single_start import EM
from jbayes.fitting.twins import twins
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, cast_floats, ceiling, slice_rows
from jbayes.numerics.batching import choose, grouped_under_vmap, side_by_side
from jbayes.numerics.status import Status
from jbayes.numerics.struct import static
from jbayes.search.board import Board, Course, Standing
from jbayes.search.humps import are_single_humps
from jbayes.search.ladder import fewest_rows
from jbayes.search.moves import Moves
from jbayes.search.starts import Starts, is_located, is_sphered

#: Where a later rung will finish the best run, none needs to come closer than this to its limit.
_ROUGH_TOL = 1e-2
#: Starts agree if they end within so many nats.
_AGREEMENT = 5

type State = tuple[Model, Rules, Board]


def moves_tried(model: Model) -> int:
    """The most moves that one round tries."""
    return min(max(2 * model.size - 2, 4), 16)


def held_entries(given: Model, model: Model, rules: Rules, active: Any) -> dict[str, Array]:
    """What is fixed, was `given` on a boundary, or belongs to no `active` component."""
    zeros = zeros_of(given)
    return {
        path: rules.mask(path, value) | zeros.get(path, False) | ~model.within(path, active)
        for path, value in model.values().items()
    }


class Race(EM):
    """The stages of a search on one set of rows: drawing starts, proposing moves, running both."""

    key: Array
    #: `(K,)`. The other components stay empty, so that one program fits every smaller size.
    active: ArrayLike
    course: Course
    #: Whether the model may have set some components alike.
    untie: bool = static()
    #: How many starts are to be drawn, and how many runs go side by side.
    starts: int = static()
    together: int = static()

    def group_size(self, device: Device) -> int:
        return max(super().group_size(device) // self.together, 1)

    def stands_for(self, tally: Tally) -> Array:
        """How many nats of the data one of a sample is."""
        return jnp.where(self.course.slight > 0, tally.weight / tally.rows, 1)

    def draw_starts(self, state: State, device: Device) -> Board:
        model, rules, board = state
        given, data = cast_floats(self.model, model.dtype), self.data.cleaned(model.dtype)
        excerpt, size = take_excerpt(model, data), min(len(board.candidates), self.starts)
        starts = Starts(given, model, data, excerpt, rules, self.active, self.untie, device)
        drawn = starts.draw(jax.random.fold_in(self.key, board.started), board.started, size)
        return board.offered(drawn, jnp.minimum(size, self.starts - board.started))

    def needs_moves(self, state: State, device: Device) -> Array:
        """Not if the board wants none, nor if all starts agree on a sound fit of plain humps."""
        model, _, board = state
        best, counts, _, ends, *_ = board.standing
        close = abs(ends[: self.starts] - best.log_likelihood) < _AGREEMENT
        agree = (close | is_sphered(model.family, np.arange(self.starts))).all()
        model, data = model.with_vector(best.vector), self.data.cleaned(model.dtype)
        humps = are_single_humps(
            model, counts, take_excerpt(model, data), Route(device, data.complete)
        )
        plain = agree & (best.status == int(Status.CONVERGED)) & (humps | ~self.active).all()
        return board.wants.moves & ~plain

    def propose(self, state: State, device: Device) -> Board:
        def member(race: Race, state: State, batch: int) -> Board:
            model, rules, board = state
            data = race.data.cleaned(model.dtype)
            best = model.with_vector(board.standing.best.vector)
            held = held_entries(race.model, model, rules, race.active)
            moves = Moves(
                best, data, rules, race._movable(model, rules), held, device.for_few_passes()
            )
            found = moves.propose(moves_tried(model), race.stands_for(data.tally(model.dtype)))
            if model.family.fineness > 1:
                key = jax.random.fold_in(race.key, (1 << 29) + board.moves + board.samples)
                found = moves.with_parts_redrawn(found, key, model.family, race.course.slight > 0)
            return board.offered(found.candidates, found.promising)._replace(
                in_doubt=found.in_doubt
            )

        return grouped_under_vmap(member, self.group_size(device))(self, state)

    def _movable(self, model: Model, rules: Rules) -> Array:
        """Components whose place is set stay, unless their values can only have filled an array."""
        family, rules = model.family, rules.under(model.family_field)
        movable = self.active & are_free(family, rules)
        if not is_located(self.model.family):
            return movable
        filler = twins(family, rules).sum(axis=1) > 1
        for path, mask in rules.fixed.items():
            filler |= False if family.parameters()[path].shared else (mask != mask[:1]).any()
        return movable & filler

    def is_finished(self, board: Board, done: Array) -> Array:
        return done & ~board.goes_on

    def proceed(self, stepper: Stepper, board: Board, steps: Array) -> tuple[Board, Array]:
        tally = self.data.tally(stepper.model.dtype)
        rough, unit = self.course.slight > 0, self.stands_for(tally)
        slight, clear = self.course.slight * unit, self.course.clear * unit
        stepper = stepper._replace(tol=jnp.maximum(self.tol, rough * _ROUGH_TOL), slight=slight)
        luck = jnp.where(rough & board.wants.starts, clear, 0)
        tiny = jnp.where(self.active, fewest_rows(stepper.model.family) * unit, 0)
        e_step, size = stepper.e_step(self.data, self.together), self.together

        def start(vector: Array, wanted: Array) -> Run:
            return Run.starting_at(vector, stepper.model, self.schedule, wanted)

        def work(group: Array, runs: Run, standing: Standing, steps: Array) -> tuple:
            def one(run: Run) -> tuple[Run, Array, Outcome]:
                pause = run.iterations + steps
                run = stepper.iterate(e_step, run, steps, standing.merit)
                outcome = judge(stepper.model, run, stepper.rules, tally, self.active)
                return run, run.iterations < pause, outcome

            first, settled = group * size, board.wants.moves & standing.improved
            number = first + jnp.arange(size)
            wanted = (number < board.count) & ~settled
            fresh = side_by_side(start, slice_rows(board.candidates, first, size), wanted)
            runs, over, outcomes = side_by_side(one, choose(runs.iterations[0] < 0, fresh, runs))
            # On a sample, a later start may win by luck, and more so with each tiny component.
            lucky = (board.started + number > 0) * (1 + (runs.best.counts < tiny[None]).sum(axis=1))
            merits = merit(outcomes, tally.weight) - lucky * luck
            found = board.ranked(standing, first, outcomes, runs.best.counts, merits, clear)
            unstarted = runs._replace(iterations=jnp.full_like(runs.iterations, -1))
            over = over.all()
            return runs, over, choose(over, found, standing), unstarted

        queue, done = board.queue.work_through(work, ceiling(board.count, size), steps)
        board = board._replace(queue=queue)
        return choose(done, board.after_race(self.starts, self.course, 2 * slight), board), done
