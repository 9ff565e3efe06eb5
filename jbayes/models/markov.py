"""Hidden Markov models."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain import likelihood, marginals
from jbayes.chain.simulation import simulate
from jbayes.chain.smoothing import smooth
from jbayes.chain.stationarity import stationary_law
from jbayes.chain.stream import Chain, Steps, Stream, Track, as_block, as_flags
from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.protocol import Workload
from jbayes.families.rules import Rules
from jbayes.models.ascent import ascend
from jbayes.models.base import FamilyEmissions, Model, Rows, Statistics
from jbayes.numerics.arrays import ArrayLike
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.logspace import log, weighted
from jbayes.numerics.parameters import Parameter, parameter
from jbayes.numerics.sharding import add, join
from jbayes.numerics.struct import static

_compiled_law = jax.jit(stationary_law)


class HMM(Model):
    """States that follow a Markov chain, each emitting rows by one component of a family.

    `transition[i, j]` is P(next = j | now = i), and `initial` is the law of the first step. With
    `stationary=True`, `initial` is derived from `transition`. Parameters that are left unset are
    drawn from the data by `jb.fit`.

    >>> model = jb.HMM(jb.Poisson([2, 9]), transition=[[0.9, 0.1], [0.3, 0.7]], stationary=True)
    >>> print(model.initial.round(3), jb.hmm.viterbi(model, [1, 3, 12, 8])[0])
    [0.75 0.25] [0 0 1 1]
    """

    emissions: Any
    num_states: int = static(default=None)
    _: dataclasses.KW_ONLY
    initial: ArrayLike = parameter(SIMPLEX)
    transition: ArrayLike = parameter(SIMPLEX)
    stationary: bool = static(default=False, kw_only=True)

    family_field = "emissions"
    size_field = "num_states"
    sequential = True

    def __post_init__(self) -> None:
        if self.stationary and self.initial is not None:
            raise ValueError(
                "with stationary=True, initial follows from transition: leave it unset"
            )
        super().__post_init__()
        self._settle(initial=self.with_values({}).initial)

    def own_parameters(self) -> dict[str, Parameter]:
        own = super().own_parameters()
        return {"transition": own["transition"]} if self.stationary else own

    def with_values(self, values: Mapping[str, Any]) -> Self:
        model = super().with_values(values)
        if not self.stationary or model.transition is None:
            return model
        return model.replace(initial=_compiled_law(model.transition))

    def check(self, *, unset_ok: bool = False) -> None:
        super().check(unset_ok=unset_ok)
        if self.stationary and self.transition is not None:
            stationary_law(self.transition, "transition")

    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"transition": (self.size, self.size), "initial": (self.size,)}

    def own_start(self, uniforms: Array, shares: Array, variety: Array) -> dict[str, Array]:
        k, dtype = self.size, shares.dtype
        stay = 0.9 * (1 - variety**2 * uniforms[0])
        moves = SIMPLEX.blur(
            uniforms[1:].reshape(k, k), jnp.full((k, k), 1 / k, dtype), shares, variety
        )
        transition = stay * jnp.eye(k, dtype=dtype) + (1 - stay) * moves
        return {"initial": jnp.full(k, 1 / k, dtype), "transition": transition}

    def chain(self, workload: Workload) -> Chain:
        model = self.with_values({})  # so that a stationary start passes its gradient on
        return Chain(model.initial, model.transition, FamilyEmissions(self.family, workload))

    def on(self, data: Dataset, shapes: Shapes) -> tuple[Chain, Stream]:
        """The arguments of the chain's recursions."""
        first, last, live = data.flags()
        weight = None if data.weight is None else data.for_rows(data.weight)
        live = live if weight is None else live & (weight > 0)
        steps = Steps(Rows(*data.flat((data.x, data.labels))), as_flags(first, last, live), weight)
        workload = self.workload(data, shapes)
        return self.chain(workload), Stream(steps, data.period, self.family.width(workload), shapes)

    def run(
        self, recursion: Callable, data: Dataset, shapes: Shapes, combine: Callable = join
    ) -> Any:
        """`recursion(chain, stream)`, where the sequences lie."""
        return data.by_device(lambda data: recursion(*self.on(data, shapes)), combine)

    def arrange(self, data: Dataset, shapes: Shapes) -> tuple[Track, Workload]:
        track = self.run(lambda _, stream: stream.in_lanes(self.size), data, shapes, lambda t: t)
        return track, self.workload(data, shapes)

    def expect(self, arranged: tuple[Track, Workload], about: Family) -> Statistics:
        track, workload = arranged
        if track.steps.live.ndim > 3:  # one track for each device
            return add(jax.vmap(lambda track: self.expect((track, workload), about))(track))
        gather = about.kernel(workload).gather

        def report(steps: Steps, smoothed: Array, moves: Array) -> tuple:
            shares, x, first = as_block((steps.counted(smoothed), steps.rows.x, steps.first))
            return jnp.where(first, shares, 0).sum(axis=1), moves, gather(x, shares)

        total, (starts, moves, statistics) = smooth(self.chain(workload), track, report, add=True)
        own = {"initial": starts, "transition": moves}
        return Statistics(total, starts + moves.sum(axis=0), own, statistics)

    def maximize_own(self, counts: dict[str, Array], rules: Rules) -> dict[str, Array]:
        if not self.stationary:
            return super().maximize_own(counts, rules)

        def of_start(transition: Array) -> Array:
            return weighted(counts["initial"], log(stationary_law(transition))).sum()

        moves = rules.with_prior("transition", counts["transition"])
        fixed = rules.mask("transition", self.transition)
        return {"transition": ascend(self.transition, moves, of_start, fixed)}

    def total(self, data: Dataset, shapes: Shapes) -> Array:
        return self.run(likelihood.total, data, shapes, add)

    def plain_total(self, data: Dataset, shapes: Shapes) -> Array:
        return likelihood.recursion_total(*self.on(data, shapes), plain=True)

    def unit_log_probs(self, data: Dataset, shapes: Shapes) -> Array:
        return data.sum_units(self.run(likelihood.increments, data.replace(weight=None), shapes))

    def posterior(self, data: Dataset, shapes: Shapes) -> Array:
        return self.run(marginals.posterior, data.replace(weight=None), shapes)

    def draw_labels(self, key: Array, first: Array, shapes: Shapes) -> Array:
        return simulate(key, self.with_values({}).initial, self.transition, first, shapes)
