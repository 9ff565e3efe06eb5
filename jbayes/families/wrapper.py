"""Families that put a hidden choice of their own in front of another family."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from jax import Array

from jbayes.families.protocol import Family
from jbayes.families.rules import Rules, Sample
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.parameters import prefixed
from jbayes.numerics.struct import Struct


class Wrapper(Family):
    """Its statistics are the counts of its own choice, and the statistics of the inner family.

    It holds the names and levels of the columns for both.
    """

    #: The field that holds the inner family.
    inner_field: ClassVar[str]
    delegates = True

    def __post_init__(self) -> None:
        if not isinstance(inner := self.inner, Family):
            raise TypeError(f"{self.inner_field} must be a family, such as jb.Poisson()")
        self._settle(columns=self.columns or inner.columns, levels=self.levels or inner.levels)
        self._settle(**{self.inner_field: inner.replace(columns=None, levels=None)})
        super().__post_init__()

    # What a subclass supplies.

    def kernel_judged_by(self, original: Self, route: Route) -> Kernel:
        """`kernel`, whose statistics take the posterior of the choice from `original`."""
        raise NotImplementedError

    def after_choice(self, statistics: Any, rules: Rules) -> tuple[Self, Any]:
        """This family after the M-step of its own parameter, and the inner family's statistics."""
        raise NotImplementedError

    def inner_rows(self, x: Any) -> Any:
        """`x`, as the inner family is to see it."""
        return x

    def inner_rules(self, rules: Rules) -> Rules:
        return rules.under(self.inner_field)

    def lifted(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Arrays that follow the inner family's parameters, as they follow this one's."""
        return self._below(arrays)

    # What follows from that.

    @property
    def inner(self) -> Family:
        return getattr(self, self.inner_field)

    def with_inner(self, inner: Family) -> Self:
        return self.replace(**{self.inner_field: inner})

    def _below(self, entries: dict[str, Any]) -> dict[str, Any]:
        return prefixed(self.inner_field, entries)

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.inner.discrete

    @property
    def start_steps(self) -> int:  # type: ignore[override]
        return max(self.inner.start_steps, 3)

    def kernel(self, route: Route) -> Kernel:
        return self.kernel_judged_by(self, route)

    def judged_by(self, original: Self) -> "Trial":
        return Trial(self, original)

    @property
    def passes(self) -> int:
        return self.inner.passes

    def first_memory(self) -> Any:
        return self.inner.first_memory()

    def improve(self, statistics: Any, rules: Rules, memory: Any) -> tuple[Self, Self, Any, Any]:
        outer, statistics = self.after_choice(statistics, rules)
        best, trial, *rest = self.inner.improve(statistics, self.inner_rules(rules), memory)
        return outer.with_inner(best), outer.with_inner(trial), *rest  # type: ignore[return-value]

    def maximize_under(self, statistics: Any, rules: Rules) -> Self:
        return self.improve(statistics, rules, self.first_memory())[0]

    def log_prior(self, rules: Rules) -> Array | float:
        return super().log_prior(rules) + self.inner.log_prior(self.inner_rules(rules))

    def location_paths(self) -> list[str]:
        return list(self._below(dict.fromkeys(self.inner.location_paths())))

    def location_axes(self) -> dict[str, Array]:
        return self.lifted(self.inner.location_axes())

    def with_parts_drawn(self, x: Any, members: Array, rules: Rules, split: Callable) -> Self:
        inner_rules, x = self.inner_rules(rules), self.inner_rows(x)
        return self.with_inner(self.inner.with_parts_drawn(x, members, inner_rules, split))

    def units(self) -> dict[str, Array]:
        return self.units_under(Rules())

    def units_under(self, rules: Rules) -> dict[str, Array]:
        own = {name: p.constraint.unit(p.value) for name, p in self.own_parameters().items()}
        return own | self.lifted(self.inner.units_under(self.inner_rules(rules)))

    def floors(self, x: Any, present: Array) -> dict[str, Array]:
        return self._below(self.inner.floors(self.inner_rows(x), present))

    def ceilings(self, x: Any, present: Array) -> dict[str, Array]:
        return self._below(self.inner.ceilings(self.inner_rows(x), present))

    def samples(self, x: Any, weights: Array) -> dict[str, Sample]:
        return self._below(self.inner.samples(self.inner_rows(x), weights))

    def check_data(self, x: Any, name: str) -> None:
        self.inner.check_data(self.inner_rows(x), name)

    def check_constants(self, name: str) -> None:
        self.inner.check_constants(f"{name}.{self.inner_field}")

    def check_rules(self, name: str, rules: Rules) -> None:
        self.inner.check_rules(f"{name}.{self.inner_field}", self.inner_rules(rules))

    def outcomes(self) -> Any:
        return self.inner.outcomes()

    def named_like(self, other: Any) -> Self:
        return super().named_like(other).with_inner(self.inner.named_like(other and other.inner))


class Trial(Struct):
    """A wrapper in a later pass of an M-step. All its passes have to weigh the rows alike."""

    family: Wrapper
    original: Wrapper

    def on_blocks(self, route: Route) -> Kernel:
        return self.family.kernel_judged_by(self.original, route)
