"""The method: check that the answers agree, then time the entrants in turn."""

import statistics
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from benchmarks.agreement import objections, objective, shortfalls
from benchmarks.case import JAX_LIBRARIES, Answer, Case, Entrant
from benchmarks.worker import Failure, Worker

#: An entrant gets no further repeat once its repeats have taken this long.
BUDGET_SECONDS = 1
#: BLAS and OpenMP threads spin for about this long after a call, on the next entrant's cores.
SETTLE_SECONDS = 0.1


@dataclass
class Outcome:
    """How one entrant did. Times are for a whole run."""

    entrant: Entrant
    first: float = 0
    samples: list[float] = field(default_factory=list)
    memory: int | None = None
    #: The log-likelihood or inertia that a search reached.
    objective: float | None = None
    #: Why it has no time.
    fault: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples or [self.first])

    @property
    def compile_seconds(self) -> float | None:
        """What the first call took beyond a warm one."""
        return max(self.first - self.seconds, 0) if self.samples and self.compiles else None

    @property
    def compiles(self) -> bool:
        return self.entrant.library in (*JAX_LIBRARIES, "numba")

    @property
    def wants_repeat(self) -> bool:
        # A long call that compiles nothing gains nothing from being warm.
        spent = sum(self.samples) + (0 if self.compiles else self.first)
        return self.fault is None and spent < BUDGET_SECONDS


@dataclass
class Result:
    """How every entrant did in one case."""

    case: Case
    outcomes: list[Outcome]

    def fastest(self, *, ours: bool) -> Outcome | None:
        side = [o for o in self.outcomes if o.entrant.ours == ours and o.entrant.role != "aside"]
        sound = [outcome for outcome in side if outcome.fault is None]
        return min(sound, key=lambda outcome: outcome.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        ours, peer = self.fastest(ours=True), self.fastest(ours=False)
        return peer.seconds / ours.seconds if ours and peer else None


class Runner:
    """Measures cases, keeping each library's process from one to the next."""

    def __init__(self, libraries: Collection[str], repeats: int) -> None:
        self.workers = {library: Worker() for library in libraries}
        self.repeats = repeats

    def stop(self) -> None:
        """End the processes. The next case starts new ones."""
        for worker in self.workers.values():
            worker.stop()

    def measure(self, case: Case) -> Result:
        outcomes = [Outcome(e) for e in case.entrants if e.library in self.workers]
        used = [self.workers[outcome.entrant.library] for outcome in outcomes]
        for worker in used if case.cold else ():
            worker.stop()
        if outcomes:
            self._check(case, outcomes)
        for _ in range(0 if case.cold else self.repeats):
            for outcome in outcomes:
                if outcome.wants_repeat:
                    self._repeat(outcome)
        for worker in used:
            worker.clear()
        return Result(case, outcomes)

    def _check(self, case: Case, outcomes: list[Outcome]) -> None:
        """Make every first call, and fault the answers that are wrong."""
        problem = case.problem()
        answers: dict[str, Answer] = {}
        for outcome in outcomes:
            entrant = outcome.entrant
            try:
                reply = self._ask(entrant, "first", entrant, problem)
                outcome.first, outcome.memory, answers[entrant.label] = reply
            except Failure as failure:
                outcome.fault = f"failed: {failure}"
        by_trust = sorted((o.entrant for o in outcomes), key=lambda entrant: entrant.ours)
        ranked = {e.label: answers[e.label] for e in by_trust if e.label in answers}
        wrong = objections(ranked, case.tolerance)
        if case.searches:
            wrong = shortfalls(answers, [e.label for e in by_trust if e.ours])
        for outcome in outcomes:
            if case.searches and outcome.entrant.label in answers:
                outcome.objective = objective(answers[outcome.entrant.label])
            if outcome.entrant.label in wrong:
                outcome.fault = f"wrong: {wrong[outcome.entrant.label]}"

    def _repeat(self, outcome: Outcome) -> None:
        entrant, watch = outcome.entrant, not outcome.samples
        try:
            seconds, memory = self._ask(entrant, "again", entrant.label, watch)
        except Failure as failure:
            outcome.fault = f"failed: {failure}"
            return
        outcome.samples.append(seconds)
        if watch:
            outcome.memory = memory

    def _ask(self, entrant: Entrant, method: str, *args: object) -> tuple:
        reply = self.workers[entrant.library](method, *args)
        if entrant.library not in JAX_LIBRARIES:
            time.sleep(SETTLE_SECONDS)
        return reply
