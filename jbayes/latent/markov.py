"""Hidden Markov models: each row's label depends on the one before it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.chain.stationarity import stationary_law
from jbayes.data.dataset import Dataset
from jbayes.families import Family
from jbayes.families.rules import Rules
from jbayes.fast import chains, likelihood
from jbayes.fast.devices import Device
from jbayes.fast.lanes import Chain, Emissions, Steps, Stream, Track, as_flags
from jbayes.fast.route import Route
from jbayes.latent.model import Model, Rows, Statistics, with_labels
from jbayes.latent.stationary import Settled, ascend
from jbayes.numerics.arrays import ArrayLike, matmul, rolled
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.logspace import divide, log, weighted
from jbayes.numerics.parameters import Parameter, parameter
from jbayes.numerics.sharding import add, join
from jbayes.numerics.struct import static

_compiled_law = jax.jit(stationary_law)


class FamilyEmissions(Emissions):
    """Scores `Rows` by a family."""

    family: Family
    route: Route = static()

    def scorer(self) -> Callable[[Rows], Array]:
        return with_labels(self.family.on_blocks(self.route).score)


class HMM(Model):
    """States that follow a Markov chain, each emitting rows by one component of a family.

    `transition[i, j]` is P(next = j | now = i), and `initial` is the law of the first step. With
    `stationary=True`, `initial` is derived from `transition`. Either may be a `jb.Logit` of each
    row's inputs. Parameters that are left unset are drawn from the data by `jb.fit`.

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
        return {name: p for name, p in own.items() if name != "initial" or not self.stationary}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        model = super().with_values(values)
        if not self.stationary or model.transition is None or self.logits():
            return model
        return model.replace(initial=_compiled_law(model.transition))

    def check(self, *, unset_ok: bool = False) -> None:
        super().check(unset_ok=unset_ok)
        if self.stationary and self.transition is not None:
            if not self.logits():
                stationary_law(self.transition, "transition")
            elif self.transition.intercept is not None:  # Only its zeros matter.
                allowed = self.transition.intercept > -jnp.inf
                stationary_law(allowed / allowed.sum(axis=1, keepdims=True), "transition")

    def rows_driven(self, path: str) -> tuple[bool, bool]:
        return path != "transition" or self.stationary, path != "initial"

    def law_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"transition": (self.size, self.size), "initial": (self.size,)}

    def start_law(
        self, uniforms: Array, shares: Array, variety: Array, stay: Array, active: Array
    ) -> dict:
        k, even = self.size, active.astype(shares.dtype)
        stay, even = stay * (1 - variety**2 * uniforms[0]), even / even.sum()
        moves = SIMPLEX.blur(uniforms[1:].reshape(k, k), jnp.tile(even, (k, 1)), shares, variety)
        moves = SIMPLEX.share_out(moves, 0 * moves, ~active[None])
        transition = stay * jnp.eye(k, dtype=even.dtype) + (1 - stay) * moves
        return self.law_values({"initial": even, "transition": transition})

    def regrouped_law(self, flow: Array, counts: Array, split: Array) -> dict:
        law = self.typical_law()
        moves = counts[:, None] * law["transition"]
        stays = jnp.where(split, 0.98 * jnp.diagonal(moves), 0)  # The halves start out sticky.
        others = matmul(flow.T, matmul(moves - jnp.diag(stays), flow))
        moves = others + jnp.diag(matmul(stays, flow))
        transition = divide(moves, moves.sum(axis=1, keepdims=True))
        initial = counts if law["initial"] is None else law["initial"]
        return self.law_values({"initial": matmul(initial, flow), "transition": transition})

    def chain(self, route: Route) -> Chain:
        model = self.with_values({})  # so that a stationary start passes its gradient on
        logits, emissions = self.logits(), FamilyEmissions(self.family, route)
        opening = Settled(self.transition) if self.stationary and logits else logits.get("initial")
        initial = model.initial if opening is None else jnp.ones(self.size, self.dtype)
        return Chain(initial, model.transition, emissions, opening)

    def drives(self, inputs: Any) -> tuple[Any, Any]:
        """Of `inputs`, those that decide the move into each row, and the law of a first one."""
        inputs = inputs or {}
        return inputs.get("transition"), inputs.get("transition" if self.stationary else "initial")

    def chain_and_stream(self, data: Dataset, device: Device) -> tuple[Chain, Stream]:
        """The arguments of the chain's recursions."""
        (first, last, live), route = data.flags(), self.route(data, device)
        weight = None if data.weight is None else data.for_rows(data.weight)
        live = live if weight is None else live & (weight > 0)
        x, labels, inputs = data.flat(data.by_row)
        (into, opening), flags = self.drives(inputs), as_flags(first, last, live)
        steps = Steps(Rows(x, labels), flags, weight, rolled(into, -1), opening)
        return self.chain(route), Stream(steps, data.period, route)

    def run(
        self, recursion: Callable, data: Dataset, device: Device, combine: Callable = join
    ) -> Any:
        """`recursion(chain, stream)`, where the sequences lie."""
        return data.by_device(lambda data: recursion(*self.chain_and_stream(data, device)), combine)

    def e_step(self, data: Dataset, device: Device, batch: int = 1) -> Callable[..., Statistics]:
        def cut(_: Chain, stream: Stream) -> Track:
            return stream.in_batch(batch).in_lanes(self.size)

        route, tracks = self.route(data, device), self.run(cut, data, device, lambda each: each)

        def expect(model: HMM, gatherer: Family, track: Track = tracks) -> Statistics:
            if track.steps.live.ndim > 3:  # one track for each device
                return add(jax.vmap(lambda track: expect(model, gatherer, track))(track))
            gather = gatherer.on_blocks(route).gather

            def of_chunk(steps: Steps, smoothed: Array, moves: Array) -> tuple:
                shares = steps.counted(smoothed)
                law = model._gather_law(chain, steps, shares, moves)
                return (
                    shares.sum(axis=1) if model.logits() else None,
                    law,
                    gather(steps.rows.x, shares),
                )

            chain = model.chain(route)
            total, (counts, law, sums) = chains.run_smoother(chain, track, of_chunk, add=True)
            counts = law["initial"] + law["transition"].sum(axis=0) if counts is None else counts
            return Statistics(total, counts, law, sums)

        return expect

    def _gather_law(self, chain: Chain, steps: Steps, shares: Array, moves: Array) -> dict:
        starts = jnp.where(steps.first, shares, 0)
        law = {"initial": starts.sum(axis=1), "transition": moves}
        if chain.varies:
            leaving = jnp.where(steps.last, 0, shares)
            law["transition"] = self.transition.gather(steps.transition, moves, leaving)
        if chain.opening is None:
            return law
        rows = steps.opening, starts, starts.sum(axis=0)
        found = steps.if_any_first(lambda: chain.opening.gather(*rows))
        if self.stationary:
            return law | {"transition": jax.tree.map(jnp.add, law["transition"], found)}
        return law | {"initial": found}

    def maximize_law(self, counts: dict[str, Any], rules: Rules) -> Self:
        if not self.stationary or self.logits():
            return super().maximize_law(counts, rules)

        def of_start(transition: Array) -> Array:
            return weighted(counts["initial"], log(stationary_law(transition))).sum()

        moves = rules.with_prior("transition", counts["transition"])
        fixed = rules.mask("transition", self.transition)
        return self.with_values({"transition": ascend(self.transition, moves, of_start, fixed)})

    def total(self, data: Dataset, device: Device) -> Array:
        return self.run(likelihood.total, data, device, add)

    def plain_total(self, data: Dataset, device: Device) -> Array:
        chain, stream = self.chain_and_stream(data, device)
        return likelihood.recursion_total(chain, stream.in_lanes(self.size, plain=True))

    def unit_log_probs(self, data: Dataset, device: Device) -> Array:
        return data.sum_units(self.run(likelihood.increments, data.replace(weight=None), device))

    def posterior(self, data: Dataset, device: Device) -> Array:
        return self.run(chains.posterior, data.replace(weight=None), device)

    def draw_labels(self, key: Array, first: Array, inputs: Any, device: Device) -> Array:
        return chains.simulate(key, self.chain(Route(device)), first, self.drives(inputs), device)
