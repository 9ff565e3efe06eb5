"""Named columns, each under a family of its own."""

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jbayes.families.protocol import Family
from jbayes.families.rules import Rules, Sample
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.parameters import prefixed


class Product(Family):
    """Independent parts given the component. Data are a dict or a data frame, read by name.

    >>> family = jb.Product(rt=jb.Normal([0.0], [1.0]), correct=jb.Bernoulli([0.5]))
    >>> print(family.log_prob({"correct": [1], "rt": [0.0]}).round(3), family["rt"].mean)
    [[-1.612]] [0.]
    """

    parts: dict[str, Family]

    delegates = True

    def __init__(self, /, **parts: Family) -> None:
        if not parts or not all(isinstance(part, Family) for part in parts.values()):
            raise TypeError("Product takes one family for each name: Product(rt=jb.Normal(), ...)")
        # JAX orders dicts by key, and a model must not change by passing through it.
        self._settle(parts=dict(sorted(parts.items())), columns=None, levels=None)

    def __getitem__(self, name: str) -> Any:
        return self.parts[name]

    def __repr__(self) -> str:
        return f"Product({', '.join(f'{name}={part}' for name, part in self.parts.items())})"

    def children(self) -> dict[str, Family]:
        return self.parts

    def with_children(self, children: dict[str, Any]) -> Self:
        return self.replace(parts=children)

    def _each(self, function: Callable[[str, Family], Any]) -> dict[str, Any]:
        return {name: function(name, part) for name, part in self.parts.items()}

    def _by_path(self, function: Callable[[str, Family], dict]) -> dict[str, Any]:
        found = (prefixed(name, function(name, part)) for name, part in self.parts.items())
        return functools.reduce(operator.or_, found)

    def _keys(self, key: Array) -> dict[str, Array]:
        return dict(zip(self.parts, jax.random.split(key, len(self.parts)), strict=True))

    def start(self, x: dict, k: int) -> Self:
        return self.with_children(self._each(lambda name, part: part.start(x[name], k)))

    def scaled_to(self, x: dict, weights: Array) -> Self:
        return self.with_children(self._each(lambda name, part: part.scaled_to(x[name], weights)))

    @property
    def is_unsized(self) -> bool:
        return any(part.is_unsized for part in self.parts.values())

    def adapted(self, x: dict, counted: Any = True) -> Self:
        return self.with_children(self._each(lambda name, part: part.adapted(x[name], counted)))

    def by_name(self) -> dict[str, Family]:
        return self.parts

    @property
    def reads_names(self) -> bool:
        return True

    @property
    def knows_codes(self) -> bool:
        return any(part.reads_text or part.knows_codes for part in self.parts.values())

    def refuse_unseen(self, x: dict, counted: Any, name: str) -> None:
        for key, part in self.parts.items():
            part.refuse_unseen(x[key], counted, name if part.columns else f"{name}[{key!r}]")

    def check_data(self, x: dict, name: str) -> None:
        self._each(lambda column, part: part.check_data(x[column], f"{name}[{column!r}]"))

    def check_constants(self, name: str) -> None:
        self._each(lambda column, part: part.check_constants(f"{name}.{column}"))

    def check_rules(self, name: str, rules: Rules) -> None:
        self._each(lambda column, part: part.check_rules(f"{name}.{column}", rules.under(column)))

    def kernel(self, route: Route) -> Kernel:
        kernels = self._each(lambda _, part: part.on_blocks(route)).items()
        return Kernel(
            lambda block: functools.reduce(jnp.add, (k.score(block[name]) for name, k in kernels)),
            lambda block, w: {name: kernel.gather(block[name], w) for name, kernel in kernels},
        )

    def judged_by(self, original: Self) -> Self:
        return self.with_children(self._each(lambda name, part: part.judged_by(original[name])))

    def width(self, route: Route) -> int:
        return max(part.width(route) for part in self.parts.values())

    def maximize_under(self, statistics: dict, rules: Rules) -> Self:
        return self.improve(statistics, rules, self.first_memory())[0]

    @property
    def passes(self) -> int:
        return max(part.passes for part in self.parts.values())

    @property
    def start_steps(self) -> int:  # type: ignore[override]
        return max(part.start_steps for part in self.parts.values())

    def first_memory(self) -> dict:
        return self._each(lambda _, part: part.first_memory())

    def improve(self, statistics: dict, rules: Rules, memory: dict) -> tuple[Self, Self, Any, Any]:
        found = self._each(lambda k, part: part.improve(statistics[k], rules.under(k), memory[k]))
        best, trial, memory, again = ({k: own[i] for k, own in found.items()} for i in range(4))
        wanted = functools.reduce(operator.or_, again.values())
        return self.with_children(best), self.with_children(trial), memory, wanted

    def log_prior(self, rules: Rules) -> Array | float:
        return sum(part.log_prior(rules.under(name)) for name, part in self.parts.items())

    def units(self) -> dict[str, Array]:
        return self.units_under(Rules())

    def units_under(self, rules: Rules) -> dict[str, Array]:
        return self._by_path(lambda name, part: part.units_under(rules.under(name)))

    def floors(self, x: dict, present: Array) -> dict[str, Array]:
        return self._by_path(lambda name, part: part.floors(x[name], present))

    def samples(self, x: dict, weights: Array) -> dict[str, Sample]:
        return self._by_path(lambda name, part: part.samples(x[name], weights))

    def ceilings(self, x: dict, present: Array) -> dict[str, Array]:
        return self._by_path(lambda name, part: part.ceilings(x[name], present))

    def humps(self, x: dict, members: Array) -> list[tuple[Array, Array]]:
        return [hump for name, part in self.parts.items() for hump in part.humps(x[name], members)]

    def location_paths(self) -> list[str]:
        return list(self._by_path(lambda _, part: dict.fromkeys(part.location_paths())))

    def location_axes(self) -> dict[str, Array]:
        return self._by_path(lambda _, part: part.location_axes())

    def distances_to(self, other: Self, rules: Rules) -> Array:
        each = self._each(lambda name, part: part.distances_to(other[name], rules.under(name)))
        return functools.reduce(jnp.add, each.values())

    def with_parts_drawn(self, x: dict, members: Array, rules: Rules, split: Callable) -> Self:
        return self.with_children(
            self._each(lambda k, part: part.with_parts_drawn(x[k], members, rules.under(k), split))
        )

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        spikes = self._each(lambda name, part: part.spikes(counts, rules.under(name)))
        collapsed, credits = map(jnp.stack, zip(*spikes.values(), strict=True))
        return collapsed.any(axis=0), credits.sum()

    def named_like(self, other: Any) -> Self:
        return self.with_children(self._each(lambda k, part: part.named_like(other and other[k])))

    def sample(self, key: Array, labels: Array) -> dict:
        keys = self._keys(key)
        return self._each(lambda name, part: part.sample(keys[name], labels))

    def sample_like(self, key: Array, labels: Array, x: dict) -> dict:
        keys = self._keys(key)
        return self._each(lambda name, part: part.sample_like(keys[name], labels, x[name]))

    def expectation(self) -> dict:
        return self._each(lambda _, part: part.expectation())

    def mean_under(self, probs: Array) -> dict:
        return self._each(lambda _, part: part.mean_under(probs))

    def outcomes(self) -> dict:
        return self._each(lambda _, part: part.outcomes())

    def is_outcome(self, x: dict) -> Array | bool:
        return functools.reduce(operator.and_, (p.is_outcome(x[n]) for n, p in self.parts.items()))

    def predict_cells(self, x: dict, posterior: Array) -> dict:
        return self._each(lambda name, part: part.predict_cells(x[name], posterior))

    def coordinates(self, x: dict, weights: Array) -> Array:
        return jnp.hstack([part.coordinates(x[name], weights) for name, part in self.parts.items()])
