"""What mixtures and HMMs have in common."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.chain.stream import Emissions
from jbayes.data.dataset import Dataset
from jbayes.data.intake import Intake, take_in
from jbayes.families import Family
from jbayes.families.protocol import Workload
from jbayes.families.rules import Rules
from jbayes.numerics.arrays import cast_floats, float_type, is_traced
from jbayes.numerics.hardware import Shapes
from jbayes.numerics.parameters import Parameterized
from jbayes.numerics.struct import static

#: From this many rows times components times columns, the faster kernels repay their compilation.
_LARGE = 1 << 14


class Rows(NamedTuple):
    x: Any
    labels: Any


class Statistics(NamedTuple):
    """What an E-step finds. All of it adds up over rows."""

    log_likelihood: Array
    #: `(K,)` weighted rows in each component.
    counts: Array
    #: Expected counts for the model's own probabilities, by name.
    own: dict[str, Array]
    family: Any


class FamilyEmissions(Emissions):
    """Scores `Rows` by a family."""

    family: Family
    workload: Workload = static()

    def scorer(self) -> Callable[[Rows], Array]:
        return with_labels(self.family.kernel(self.workload).score)


def with_labels(score: Callable[[Any], Array]) -> Callable[[Rows], Array]:
    """Score `Rows`, where a known label rules out the other components."""

    def labelled(rows: Rows) -> Array:
        scores = score(rows.x)
        if rows.labels is None:
            return scores
        own = rows.labels == jnp.arange(len(scores), dtype=rows.labels.dtype)[:, None]
        return jnp.where((rows.labels < 0) | own, scores, -jnp.inf)

    return labelled


class Model(Parameterized):
    """A family, and a law for the hidden labels that choose among its components."""

    #: The fields that hold the family and the number of its components.
    family_field: ClassVar[str]
    size_field: ClassVar[str]
    #: Whether rows come in sequences.
    sequential: ClassVar[bool]

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise TypeError(f"{self.family_field} must be a family, such as jb.Poisson()")
        super().__post_init__()
        sizes = self.sizes()
        if self.size is not None:
            sizes = {self.size_field: operator.index(self.size)} | sizes
        if min(sizes.values(), default=1) < 1:
            raise ValueError(f"{self.size_field} must be at least 1")
        self._settle(**{self.size_field: next(iter(sizes.values()), None)})
        self._check_own_shapes()
        if len(set(sizes.values())) > 1:
            raise ValueError(f"the parameters disagree on the number of components: {sizes}")

    @property
    def family(self) -> Family:
        return getattr(self, self.family_field)

    @property
    def size(self) -> int:
        return getattr(self, self.size_field)

    def with_family(self, family: Family) -> Self:
        return self.replace(**{self.family_field: family})

    # What a model supplies.

    def own_shapes(self) -> dict[str, tuple[int, ...]]:
        raise NotImplementedError

    def own_start(self, uniforms: Array, shares: Array, variety: Array) -> dict[str, Array]:
        """Starting probabilities, from K^2 + 1 uniforms and the components' `shares` of rows."""
        raise NotImplementedError

    def arrange(self, data: Dataset, shapes: Shapes) -> Any:
        """The data as `expect` wants them. It is called once for a whole fit."""
        raise NotImplementedError

    def expect(self, arranged: Any, about: Family) -> Statistics:
        """The E-step. The family's statistics are gathered by `about`."""
        raise NotImplementedError

    def total(self, data: Dataset, shapes: Shapes) -> Array:
        """The weighted log-likelihood, with its rule for derivatives."""
        raise NotImplementedError

    def plain_total(self, data: Dataset, shapes: Shapes) -> Array:
        """The same by the textbook's formula, which JAX differentiates step by step."""
        raise NotImplementedError

    def unit_log_probs(self, data: Dataset, shapes: Shapes) -> Array:
        raise NotImplementedError

    def posterior(self, data: Dataset, shapes: Shapes) -> Array:
        raise NotImplementedError

    def draw_labels(self, key: Array, first: Array, shapes: Shapes) -> Array:
        """One label for each flag that says whether a sequence starts there."""
        raise NotImplementedError

    def maximize_own(self, counts: dict[str, Array], rules: Rules) -> dict[str, Array]:
        own = self.own_parameters().items()
        return {name: rules.probabilities(name, p.value, counts[name]) for name, p in own}

    # What follows from that.

    def maximize(self, statistics: Statistics, rules: Rules) -> Self:
        """The M-step."""
        family = self.family.maximize_under(statistics.family, rules.under(self.family_field))
        return self.with_family(family).with_values(self.maximize_own(statistics.own, rules))

    def log_prior(self, rules: Rules) -> Array | float:
        own = [(rules.prior.get(name), p.value) for name, p in self.own_parameters().items()]
        of_own = sum(prior.log_density(value).sum() for prior, value in own if prior is not None)
        return of_own + self.family.log_prior(rules.under(self.family_field))

    def workload(self, data: Dataset, shapes: Shapes) -> Workload:
        entries = self.size * sum(leaf.size for leaf in jax.tree.leaves(data.x))
        return Workload(data.complete, entries >= _LARGE, shapes.wide)

    def take_in(self, x: Any, *others: Any, **options: Any) -> tuple[Self, Intake]:
        """Read `x` on the host. Nothing is padded if the model or `others` are traced."""
        if self.size is None:
            raise ValueError(f"the model has not set {self.size_field}: give it, or use jb.select")
        options.setdefault("pad", not is_traced((self, others)))
        intake = take_in(self.family, x, k=self.size, sequential=self.sequential, **options)
        return self.with_family(intake.family), intake

    def check(self, *, unset_ok: bool = False) -> None:
        """Check the parameters by themselves."""
        self._check_own_shapes()
        parameters = self.parameters()
        unset = [path for path, parameter in parameters.items() if parameter.value is None]
        if unset and not unset_ok:
            raise ValueError(f"the model has not set {', '.join(unset)}: set them, or use jb.fit")
        for path, parameter in parameters.items():
            if parameter.value is not None:
                parameter.constraint.check(path, parameter.value)
        self.family.check_constants(self.family_field)

    def meet(
        self, data: Dataset, *, unset_ok: bool = False, check_rows: bool = True
    ) -> tuple[Self, Dataset]:
        """Check the model against the data, and give both one float type."""
        self._check_own_shapes()
        dtype = float_type(self.values(), data.x)
        model, data = cast_floats(self, dtype), data.cleaned(dtype)
        x, given = data.flat(data.x), model.family.values()
        fitting = jax.eval_shape(lambda family, x: family.start(x, self.size), model.family, x)
        for path, wanted in fitting.values().items():
            if given[path] is not None and given[path].shape != wanted.shape:
                rows = jax.tree.map(lambda leaf: leaf.shape[1:], x)
                raise ValueError(
                    f"{self.family_field}.{path} has shape {given[path].shape}, but {self.size} "
                    f"components and rows of x with shape {rows} need {wanted.shape}"
                )
        model.check(unset_ok=unset_ok)
        if check_rows:
            data.check(model.family, self.size)
        return model, data

    def _check_own_shapes(self) -> None:
        for name, shape in self.own_shapes().items():
            value = getattr(self, name)
            if value is not None and np.shape(value) != shape:
                batch = np.ndim(value) > len(shape)
                hint = (
                    ": a verb takes one model, so map over a batch with jax.vmap" if batch else ""
                )
                raise ValueError(f"{name} has shape {np.shape(value)}, not {shape}{hint}")
