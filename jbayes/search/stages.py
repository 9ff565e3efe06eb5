"""The course of a search: starts, then moves, and on large data the finish on all rows."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.fast.devices import Device
from jbayes.fitting.excerpts import take_excerpt
from jbayes.fitting.loop import Run
from jbayes.fitting.openings import reopened
from jbayes.fitting.options import em_rules
from jbayes.fitting.result import Fit, as_fit
from jbayes.fitting.single_start import EM
from jbayes.jobs import Runner
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, ceiling, num_rows
from jbayes.numerics.batching import choose
from jbayes.numerics.checks import all_well, require
from jbayes.numerics.struct import static
from jbayes.search.board import Board, Course
from jbayes.search.ladder import ONLY_RUNG, Rung, rungs
from jbayes.search.race import Race, State, held_entries, moves_tried
from jbayes.search.samples import Guide, draw_sample
from jbayes.search.starts import is_located, stand_in

#: Steps of up to this size cost less with spare components than compiling without them would.
_PADDED = 1 << 19
#: Nothing can interrupt the drawing of starts, so those drawn at once stay below this size.
_DRAWN_AT_ONCE = 1 << 25
#: How far a fit to a sample is moved off zeros, which other rows may contradict.
_OPENING = 1e-4
#: Fewer starts are of too few kinds for their agreement to count.
_ENOUGH_TO_AGREE = 5


class Search(EM):
    """The job of `jb.fit`. Its state is a model with stand-ins, the rules, and a `Board`."""

    key: Array
    #: `(K,)`. The other components stay empty, so that one program fits every smaller size.
    active: ArrayLike
    restarts: int = static()
    #: Whether the model may have set some components alike.
    untie: bool = static()
    may_sample: bool = static()
    #: Whether every label is known.
    supervised: bool = static()
    #: The size of the samples that are drawn, once the script has chosen it.
    sample_size: int | None = static(default=None)

    @property
    def starts(self) -> int:
        """How many of the restarts can differ."""
        unset = any(value is None for value in self.model.values().values())
        return self.restarts if unset or self.untie else 1

    @property
    def most_moves(self) -> int:
        model, field = self.model, self.model.family_field
        holds_some = any(path.partition(".")[0] == field for path in self.options.fixed)
        placed = is_located(model.family) and not self.untie and not holds_some
        known = self.supervised and model.family.fineness == 1
        idle = placed or known or model.size == 1 or self.schedule.max_iter == 0
        return 0 if idle else 8 + model.size // 2

    def most_steps(self) -> int:
        return (self.starts + moves_tried(self.model) * self.most_moves) * super().most_steps()

    def is_brief(self) -> bool:
        return super().is_brief() and self.restarts <= 100

    def can_leave_components_empty(self) -> bool:
        """Whether that saves time, and nothing in the options or the family would notice them."""
        if self.options.prior or self.data.labels is not None:
            return False
        return self.model.family.takes_empty_components and self.step_size() <= _PADDED

    def script(self, runner: Runner) -> Fit:
        model, rules, board = runner.stage(self.begin)

        def climb(rung: Rung, board: Board) -> Board:
            search = self.replace(sample_size=rung.size)
            board, sample = runner.stage(search.resample, state=(model, rules, board))
            return search._race(runner, (model, rules, board), sample, rung)

        if ladder := self._ladder(model):
            for rung in ladder:
                if rung.settles_doubt:
                    board = runner.when(board.in_doubt, partial(climb, rung), board, seldom=True)
                else:
                    board = climb(rung, board)
        else:
            board = self._race(runner, (model, rules, board), None, ONLY_RUNG)
        sampled = ladder[0].size if ladder else 0
        return runner.stage(self.finish, state=(model, rules, board), sampled=sampled)

    def _ladder(self, model: Model) -> list[Rung]:
        searches = (self.starts > 1 or self.most_moves) and self.schedule.max_iter
        return (
            rungs(model, self.data.size, self.most_moves > 0)
            if searches and self.may_sample
            else []
        )

    def race(self, rung: Rung, board: Board) -> Race:
        """The job that runs the board's candidates by the rules of this rung."""
        em = self.model, self.data, self.options, self.tol, self.schedule
        course = Course(self.most_moves * rung.moves, rung.samples, rung.slight, rung.clear)
        together = num_rows(board.queue.runs)
        return Race(*em, self.key, self.active, course, self.untie, self.starts, together)

    def _race(self, runner: Runner, state: State, sample: Any, rung: Rung) -> Board:
        """Run candidates on a `sample`, or on all rows, while the board goes on."""
        model, rules, board = state
        race = self.race(rung, board)

        def one_round(now: tuple[Board, Any]) -> tuple[tuple[Board, Any], Array]:
            def on(board: Board, stage: Any) -> Any:
                return runner.stage(stage, state=(model, rules, board))

            board, own = now[0], race.replace(data=now[1] or self.data)
            if rung.starts:
                board = runner.when(board.wants.starts, partial(on, stage=own.draw_starts), board)
            if rung.moves and self.most_moves:
                spares = self.is_brief() and self.starts >= _ENOUGH_TO_AGREE
                needed = on(board, own.needs_moves) if spares else board.wants.moves
                board = runner.when(needed, partial(on, stage=own.propose), board, seldom=spares)
            board = runner.complete(own, (model, rules, board))[2]
            now = board, now[1]
            if rung.samples > 1:
                now = runner.when(board.wants.sample, lambda now: on(now[0], self.resample), now)
            return now, board.goes_on

        return runner.repeat(one_round, (board, sample))[0]

    # The stages that see all the rows.

    def begin(self, device: Device) -> State:
        given, data = self.model.checked_with(self.data, unset_ok=True)
        excerpt = take_excerpt(given, data)
        model = stand_in(given, excerpt)
        rules = em_rules(given, model, excerpt, self.options)
        if not is_located(given.family):
            rule = f"too few rows have weight to draw starts for {model.size} components"
            require(data.tally(model.dtype).rows >= model.size, "x", rule)
        self.schedule.check(self.tol)
        blank = Run.starting_at(model.as_vector(), model, self.schedule, all_well())
        return model, rules, Board.empty(blank, self.starts, *self._places(model, device))

    def _places(self, model: Model, device: Device) -> tuple[int, int]:
        """How many candidates there is room for, and how many of them run side by side."""
        rows = max((rung.size or 0 for rung in self._ladder(model)), default=self.data.size)
        columns, least = (
            self.data.cells // self.data.size,
            moves_tried(model) if self.most_moves else 1,
        )
        wanted = max(self.starts, least)
        if not device.wide:
            drawn = _DRAWN_AT_ONCE // (5120 * columns * model.size)
            return max(min(wanted, drawn, 64), least), 1
        together = min(wanted, device.fits_at_once(rows * max(model.size, columns)))
        return together * ceiling(least, together), together

    def resample(self, state: State, device: Device) -> tuple[Board, Dataset | None]:
        """A sample for the best model, or None for all rows, and the board that refits it there."""
        model, rules, board = state
        best, begun = model.with_vector(board.standing.best.vector), board.started > 0
        start = reopened(best, _OPENING, held_entries(self.model, model, rules, self.active))
        refitting = choose(begun, board.on_other_rows(start.as_vector()), board)
        if self.sample_size is None:
            return refitting.one_at_a_time(), None
        key, data = jax.random.fold_in(self.key, (1 << 30) + refitting.samples), self.data
        guide = Guide(best, board.standing.counts, begun | is_located(self.model.family))
        return refitting, draw_sample(
            key, data.cleaned(model.dtype), self.sample_size, guide, device
        )

    def finish(self, state: State, device: Device, sampled: int = 0) -> Fit:
        model, _, board = state
        best, _, _, ends, leader, _ = board.standing
        ends = ends.at[leader].set(best.log_likelihood)[: self.starts]
        tally = self.data.tally(model.dtype)
        return as_fit(best, model, self.model, self.options, tally, self.active).replace(
            restart_log_likelihoods=jnp.broadcast_to(ends, self.restarts),
            moves=board.moves,
            sampled_rows=jnp.asarray(sampled, jnp.int32),
        )
