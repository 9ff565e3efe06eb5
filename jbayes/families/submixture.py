"""Components that are mixtures themselves."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families.conditional import scored
from jbayes.families.m_step import started_on
from jbayes.families.probing import are_free
from jbayes.families.protocol import Family
from jbayes.families.rules import Rules
from jbayes.families.wrapper import Wrapper
from jbayes.fast.route import Kernel, Route
from jbayes.numerics import draws
from jbayes.numerics.arrays import ArrayLike, einsum, rows_last
from jbayes.numerics.constraints import SIMPLEX
from jbayes.numerics.host import check_count
from jbayes.numerics.logspace import log, normalize
from jbayes.numerics.parameters import Parameter, parameter, under
from jbayes.numerics.struct import static


class Submixture(Wrapper):
    """P(x | k) = sum_m weights[k, m] P(x | part k M + m), with M = `num_parts`.

    `weights` is `(K, M)`, and `parts` a family of K M components, M for each in turn.

    >>> family = jb.Submixture(jb.Bernoulli([0.1, 0.5, 0.8, 1.0]), 2, weights=[[0.5, 0.5], [1, 0]])
    >>> print(np.exp(family.log_prob([1])).round(3))
    [[0.3 0.8]]
    """

    parts: Any
    num_parts: int = static()
    _: dataclasses.KW_ONLY
    weights: ArrayLike = parameter(SIMPLEX)

    inner_field = "parts"
    takes_priors = ("weights",)

    def __post_init__(self) -> None:
        check_count(self.num_parts, "num_parts")
        super().__post_init__()
        self._settle(num_parts=int(self.num_parts))
        for path, size in self.parts.sizes().items():
            if size % self.num_parts:
                raise ValueError(
                    f"parts.{path} has {size} components: give {self.num_parts} for each in turn"
                )
        if self.weights is not None and self.weights.shape[1:] != (self.num_parts,):
            raise ValueError(f"weights has shape {self.weights.shape}, not (K, {self.num_parts})")

    # Outside, a parameter of the parts is (K, M, ...), so that its first axis is the components'.

    def _grouped(self, array: Any) -> Any:
        if array is None or len(array) % self.num_parts:  # unset, or in a batch of models
            return array
        shape = len(array) // self.num_parts, self.num_parts, *array.shape[1:]
        return array.reshape(shape) if hasattr(array, "reshape") else array.update(shape=shape)

    def _each_own(self, function: Callable, arrays: Mapping[str, Any]) -> dict[str, Any]:
        inner = self.parts.parameters()
        return {k: array if inner[k].shared else function(array) for k, array in arrays.items()}

    def parameters(self) -> dict[str, Parameter]:
        def grouped(old: Parameter) -> Parameter:
            padding = old.padding if old.padding is False else old.padding[None]
            return old._replace(value=self._grouped(old.value), padding=padding)

        return self.own_parameters() | self._below(self._each_own(grouped, self.parts.parameters()))

    def with_values(self, values: Mapping[str, Any]) -> Self:
        inner = self._each_own(_flat, under("parts", values))
        return super().with_values({**values, **self._below(inner)})

    def lifted(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return self._below(self._each_own(self._grouped, arrays))

    def inner_rules(self, rules: Rules) -> Rules:
        rules = rules.under("parts")
        return rules.replace(fixed=self._each_own(_flat, rules.fixed))

    # The law and its M-step.

    def _within(self, scores: Array) -> tuple[Array, Array]:
        """From the parts' scores, their `(M, K, n)` posterior and the components' scores."""
        return normalize(self._grouped(scores).swapaxes(0, 1) + log(self.weights).T[..., None])

    def _posterior(self, x: Any) -> Array:
        """`(K, M, N)` values of P(part | component, row)."""
        return self._within(self.parts.score_block(rows_last(x), Route()))[0].swapaxes(0, 1)

    def kernel_judged_by(self, original: Self, route: Route) -> Kernel:
        def score(block: Any) -> Array:
            return jnp.where(_seen(block, route), self._within(parts.score(block))[1], 0)

        def gather(block: Any, weights: Array) -> tuple:
            weights = jnp.where(_seen(block, route), weights, 0)
            members = (original._within(judge.score(block))[0] * weights[None]).swapaxes(0, 1)
            return members.sum(axis=-1), parts.gather(block, _flat(members))

        parts = self.parts.judged_by(original.parts).on_blocks(route)
        judge = original.parts.on_blocks(route)
        return Kernel(score, gather)

    def width(self, route: Route) -> int:
        return max(self.parts.width(route), self.weights.size)

    def after_choice(self, statistics: tuple, rules: Rules) -> tuple[Self, Any]:
        weights = rules.probabilities("weights", self.weights, statistics[0])
        return self.replace(weights=weights), statistics[1]

    def _for_parts(self, probs: Array) -> Array:
        """Weights `(N, K)` of the components -> those of the parts."""
        return (probs[:, :, None] * self.weights[None]).reshape(len(probs), -1)

    def _mixed(self, values: Array) -> Array:
        """`(N, K M, ...)` -> `(N, K, ...)`."""
        values = values.reshape(len(values), *self.weights.shape, *values.shape[2:])
        return einsum("nkm...,km->nk...", values, self.weights)

    def _draw_parts(self, key: Array, labels: Array) -> tuple[Array, Array]:
        part_key, row_key = jax.random.split(key)
        return row_key, labels * self.num_parts + draws.categorical(part_key, self.weights, labels)

    def sample(self, key: Array, labels: Array) -> Any:
        return self.parts.sample(*self._draw_parts(key, labels))

    def sample_like(self, key: Array, labels: Array, x: Any) -> Any:
        return self.parts.sample_like(*self._draw_parts(key, labels), x)

    def cdf(self, x: Array) -> Array:
        return self._mixed(self.parts.cdf(x))

    def survival(self, x: Array) -> Array:
        return self._mixed(self.parts.survival(x))

    def just_below(self, x: Array) -> Array | None:
        return self.parts.just_below(x)

    def expectation(self) -> Any:
        return self.mean_under(jnp.eye(len(self.weights), dtype=self.weights.dtype))

    def mean_under(self, probs: Array) -> Any:
        return self.parts.mean_under(self._for_parts(probs))

    def predict_cells(self, x: Any, posterior: Array) -> Any:
        return self.parts.predict_cells(x, _flat(self._posterior(x) * posterior.T[:, None]).T)

    def is_outcome(self, x: Any) -> Array | bool:
        return self.parts.is_outcome(x)

    # Starts and collapse.

    def start(self, x: Any, k: int) -> Self:
        weights = jnp.full((k, self.num_parts), 1 / self.num_parts, jax.tree.leaves(x)[0].dtype)
        return self.replace(parts=self.parts.start(x, k * self.num_parts), weights=weights)

    def scaled_to(self, x: Any, weights: Array) -> Self:
        return self.with_inner(self.parts.scaled_to(x, weights))

    def coordinates(self, x: Any, weights: Array) -> Array:
        return self.parts.coordinates(x, weights)

    def humps(self, x: Any, members: Array) -> list[tuple[Array, Array]]:
        return self.parts.humps(x, _flat(self._posterior(x) * members[:, None]))

    @property
    def fineness(self) -> int:
        return self.num_parts * self.parts.fineness

    def with_parts_drawn(self, x: Any, members: Array, rules: Rules, split: Callable) -> Self:
        """Parts that already differ keep the rows that they explain best."""
        block, points = rows_last(x), self.coordinates(x, members.sum(axis=0))
        drawn = jax.lax.map(lambda weights: split(points, weights, self.num_parts), members)
        labels = jnp.where(self._have_twins(rules)[:, None], drawn, self._posterior(x).argmax(1))
        own = labels[:, None] == jnp.arange(self.num_parts)[None, :, None]
        members, rules = _flat(jnp.where(own, members[:, None], 0)), self.inner_rules(rules)
        parts = self.parts.with_parts_drawn(x, members, rules, split)
        return self.with_inner(started_on(parts, block, members, rules, Route()))

    def _have_twins(self, rules: Rules) -> Array:
        """`(K,)`: whether two parts of a component are the same."""
        apart = self.parts.distances_to(self.parts, self.inner_rules(rules))
        owner = np.arange(len(apart)) // self.num_parts
        siblings = (owner[:, None] == owner[None]) & ~np.eye(len(apart), dtype=bool)
        return self._grouped((siblings & (apart < 1e-6)).any(axis=1)).any(axis=1)

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        collapsed, credit = self.parts.spikes(
            self._for_parts(counts[None])[0], self.inner_rules(rules)
        )
        spare = self._have_twins(rules) & are_free(self, rules)
        return self._grouped(collapsed).any(axis=1) | spare, credit

    def distances_to(self, other: Self, rules: Rules) -> Array:
        """By each part's distance to the nearest of the other's, so their order does not matter."""
        apart = jnp.log1p(self.parts.distances_to(other.parts, self.inner_rules(rules)))
        apart = apart.reshape(*self.weights.shape, *other.weights.shape)
        there = einsum("im,imj->ij", self.weights, apart.min(axis=3))
        return jnp.expm1((there + einsum("jm,ijm->ij", other.weights, apart.min(axis=1))) / 2)

    # The data are the parts' to read.

    @property
    def _named(self) -> Family:
        return self.parts.replace(columns=self.columns, levels=self.levels)

    def by_name(self) -> dict[str, Family] | None:
        named = self.parts.by_name()
        return named and {
            name: self.replace(parts=part, columns=part.columns, levels=part.levels)
            for name, part in named.items()
        }

    def adapted(self, x: Any, counted: Any = True) -> Self:
        return self.with_inner(self.parts.adapted(x, counted))

    def refuse_unseen(self, x: Any, counted: Any, name: str) -> None:
        self._named.refuse_unseen(x, counted, name)

    ranks = property(lambda self: self.parts.ranks)  # type: ignore[assignment]
    circular = property(lambda self: self.parts.circular)  # type: ignore[assignment]
    reads_text = property(lambda self: self.parts.reads_text)  # type: ignore[assignment]
    reads_names = property(lambda self: self._named.reads_names)
    knows_codes = property(lambda self: self._named.knows_codes)
    alphabet = property(lambda self: self.parts.alphabet)
    is_unsized = property(lambda self: self.parts.is_unsized)


def _flat(array: Any) -> Any:
    return None if array is None else array.reshape(-1, *array.shape[2:])


def _seen(block: Any, route: Route) -> Array | bool:
    """`(1, n)`: the rows that are not all missing."""
    if route.complete:
        return True
    cells = [leaf.reshape(-1, leaf.shape[-1]) for leaf in jax.tree.leaves(scored(block))]
    return ~jnp.isnan(jnp.concatenate(cells)).all(axis=0, keepdims=True)
