"""The course of a search: starts, then moves, and on large data the finish on all rows."""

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
from jbayes.fitting.result import Fit, as_fit, judge
from jbayes.fitting.single_start import EM
from jbayes.jobs import Runner
from jbayes.latent.model import Model
from jbayes.numerics.arrays import ArrayLike, ceiling, num_rows
from jbayes.numerics.checks import all_well, require
from jbayes.numerics.struct import static
from jbayes.search import samples
from jbayes.search.board import Board
from jbayes.search.race import MOVES_TRIED, Race, State, held_entries
from jbayes.search.starts import is_located, stand_in

#: Steps of up to this size cost less with spare components than compiling without them would.
_PADDED = 1 << 19
#: Nothing can interrupt the drawing of starts, so those drawn at once stay below this size.
_DRAWN_AT_ONCE = 1 << 25
#: Data are sampled if they have so many times the rows of a sample.
_WORTH_SAMPLING = 2
#: How many times larger the sample is that settles a doubt.
_CLOSER = 16
#: How far a fit to a sample is moved off zeros, which other rows may contradict.
_OPENING = 1e-4


class Search(EM):
    """The job of `jb.fit`. Its state is a model with stand-ins, the rules, and a `Board`."""

    key: Array
    #: `(K,)`. The other components stay empty, so that one program fits every smaller size.
    active: ArrayLike
    restarts: int = static()
    #: Whether the model may have set some components alike.
    untie: bool = static()
    may_sample: bool = static()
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
        idle = placed or model.size == 1 or self.schedule.max_iter == 0
        return 0 if idle else 8 + model.size // 2

    def most_steps(self) -> int:
        return (self.starts + MOVES_TRIED * self.most_moves) * super().most_steps()

    def is_brief(self) -> bool:
        return super().is_brief() and self.restarts <= 100

    def can_leave_components_empty(self) -> bool:
        """Whether that saves time, and nothing in the options or the family would notice them."""
        if self.options.prior or self.data.labels is not None:
            return False
        return self.model.family.takes_empty_components and self.step_size() <= _PADDED

    def script(self, runner: Runner) -> Fit:
        model, rules, board = state = runner.stage(self.begin)
        if (size := self._first_size(model)) is None:
            board = self._climb(runner, state, self.data)
            return runner.stage(self.finish, state=(model, rules, board))

        search = self.replace(sample_size=size)
        board = search._climb(runner, state, runner.stage(search.first_sample, state=state))
        if self.most_moves:
            closer = self.replace(sample_size=min(_CLOSER * size, self.data.size))

            def look_closer(board: Board) -> Board:
                board, sample = runner.stage(closer.resample, state=(model, rules, board))
                return closer._climb(runner, (model, rules, board), sample or self.data, False)

            board = runner.when(board.in_doubt, look_closer, board, seldom=True)
        run = runner.stage(self.last_run, state=(model, rules, board))
        run = runner.complete(self, (model, rules, run))[2]
        return runner.stage(search.finish, state=(model, rules, board), last=run)

    def _first_size(self, model: Model) -> int | None:
        size, searches = samples.first_size(model), self.starts > 1 or self.most_moves
        pays = self.data.size > _WORTH_SAMPLING * size and searches and self.schedule.max_iter
        return size if self.may_sample and pays else None

    def _climb(self, runner: Runner, state: State, rows: Dataset, first: bool = True) -> Board:
        """Race on these `rows` while the board goes on. Only the `first` climb draws anything."""
        model, rules, board = state
        scouts = self.sample_size is not None
        em = self.model, rows, self.options, self.tol, self.schedule
        limits = self.starts, num_rows(board.queue.runs), self.most_moves, 3 * (scouts and first)
        fields = *em, self.key, self.active, self.untie, *limits, scouts
        race = Race.from_fields(zip(Race.__dataclass_fields__, fields, strict=True))

        def one_round(now: tuple[Board, Any]) -> tuple[tuple[Board, Any], Array]:
            def on(board: Board, stage: Any) -> Any:
                return runner.stage(stage, state=(model, rules, board))

            if race.most_samples:
                now = runner.when(now[0].wants.sample, lambda now: on(now[0], self.resample), now)
            board, own = now[0], race.replace(data=now[1] or rows)
            if first:
                board = runner.when(board.wants.starts, lambda b: on(b, own.draw_starts), board)
            if self.most_moves:
                board = runner.when(board.wants.moves, lambda b: on(b, own.propose), board)
            board = runner.complete(own, (model, rules, board))[2]
            return (board, now[1]), board.goes_on

        return runner.repeat(one_round, (board, rows if race.most_samples else None))[0]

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
        blank = Run.starting_at(model.as_vector(), model.size, self.schedule, all_well())
        return model, rules, Board.empty(blank, self.starts, *self._places(model, device))

    def _places(self, model: Model, device: Device) -> tuple[int, int]:
        """How many candidates there is room for, and how many of them run side by side."""
        rows = min(_CLOSER * (self._first_size(model) or self.data.size), self.data.size)
        columns, least = self.data.cells // self.data.size, MOVES_TRIED if self.most_moves else 1
        wanted = max(self.starts, least)
        if not device.wide:
            drawn = _DRAWN_AT_ONCE // (5120 * columns * model.size)
            return max(min(wanted, drawn, 64), least), 1
        together = min(wanted, device.fits_at_once(rows * max(model.size, columns)))
        return together * ceiling(least, together), together

    def first_sample(self, state: State, device: Device) -> Dataset:
        """By weight alone, unless the model says where its components are."""
        model = state[0]
        known = (
            (model, jnp.ones(model.size, model.dtype)) if is_located(self.model.family) else None
        )
        return self._sample(model, known, 0, device)

    def resample(self, state: State, device: Device) -> tuple[Board, Dataset | None]:
        """A sample for the best model, or None for all rows, and the board that refits it there."""
        model, _, board = state
        board, best = board.on_other_rows(self._opened(state)), board.standing
        if self.data.size <= _WORTH_SAMPLING * (self.sample_size or 0):
            return board, None
        fitted = model.with_vector(best.best.vector), best.counts
        return board, self._sample(model, fitted, board.samples, device)

    def _sample(self, model: Model, fitted: Any, number: Any, device: Device) -> Dataset:
        key, data = jax.random.fold_in(self.key, (1 << 30) + number), self.data.cleaned(model.dtype)
        return samples.draw_sample(
            key, data, self.sample_size or 0, fitted, model.sequential, device
        )

    def _opened(self, state: State) -> Array:
        model, rules, board = state
        held = held_entries(self.model, model, rules, self.active)
        return reopened(model.with_vector(board.standing.best.vector), _OPENING, held).as_vector()

    def last_run(self, state: State, device: Device) -> Run:
        return Run.starting_at(
            self._opened(state), self.model.size, self.schedule, state[2].started > 0
        )

    def finish(self, state: State, device: Device, last: Run | None = None) -> Fit:
        """The best run, or the `last` one, which finished it on all rows."""
        model, rules, board = state
        tally, standing = self.data.tally(model.dtype), board.standing
        best, ends = standing.best, standing.ends
        if last is not None:
            best = judge(model, last, rules, tally, self.active)
            ends = standing.carried_to(best.log_likelihood)
        ends = ends.at[standing.leader].set(best.log_likelihood)[: self.starts]
        return as_fit(best, model, self.model, self.options, tally, self.active).replace(
            restart_log_likelihoods=jnp.broadcast_to(ends, self.restarts),
            moves=board.moves,
            sampled_rows=jnp.int32(self.sample_size or 0),
        )
