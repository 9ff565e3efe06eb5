"""A model: a law for the hidden labels, and a family."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.data.dataset import Dataset
from jbayes.data.intake import Intake, take_in
from jbayes.families import Family
from jbayes.families.conditional import responses
from jbayes.families.rules import Rules
from jbayes.fast.devices import Device
from jbayes.fast.route import Route, choose_route
from jbayes.latent.predictors import Predictors
from jbayes.numerics.arrays import cast_floats, float_type, is_traced, trailing
from jbayes.numerics.host import first_rows
from jbayes.numerics.parameters import prefixed


class Rows(NamedTuple):
    x: Any
    labels: Any
    #: For the law of the labels.
    inputs: Any = None


class Statistics(NamedTuple):
    """What an E-step finds. All of it adds up over rows."""

    log_likelihood: Array
    #: `(K,)` weighted rows in each component.
    counts: Array
    #: For each part of the labels' law, expected counts, or the `Choices` of a `Logit`.
    law: dict[str, Any]
    family: Any


def with_labels(score: Callable[[Any], Array]) -> Callable[[Rows], Array]:
    """Score `Rows`, where a known label rules out the other components."""

    def labelled(rows: Rows) -> Array:
        scores = score(rows.x)
        if rows.labels is None:
            return scores
        own = rows.labels[None] == jnp.arange(len(scores), dtype=rows.labels.dtype)[:, None]
        return jnp.where((rows.labels < 0)[None] | own, scores, -jnp.inf)

    return labelled


class Model(Predictors):
    """A family, and a law for the hidden labels that choose among its components."""

    #: The field that holds the number of components.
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
        self._check_law_shapes()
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

    def anonymous(self) -> Self:
        """Without names and levels, so that they compile nothing."""
        model = self.with_ends({path: part.anonymous() for path, part in self.linears().items()})
        return model.with_family(model.family.named_like(None))

    def restored(self, named: Self) -> Self:
        """For the caller: with the names and levels of an intake's model, in its inputs' units."""
        theirs, parts = named.linears(), self.linears().items()
        model = self.with_ends({path: part.restored(theirs[path]) for path, part in parts})
        return model.with_family(model.family.named_like(named.family))

    @property
    def dtype(self) -> np.dtype:
        return float_type(self.values())

    # What a law for the labels supplies.

    def law_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of its parameters. Each of their axes runs over the components."""
        raise NotImplementedError

    def start_law(
        self, uniforms: Array, shares: Array, variety: Array, stay: Array, active: Array
    ) -> dict:
        """A start, from K^2 + 1 uniforms and the `shares` of rows. Only `active` labels occur.

        `stay` is the chance that a label lasts into the next row, where labels can last.
        """
        raise NotImplementedError

    def regrouped_law(self, flow: Array, counts: Array, split: Array) -> dict:
        """The law if the share `flow[i, j]` of component i's `counts` went to j.

        The halves of a `split` component take turns seldom.
        """
        raise NotImplementedError

    def e_step(self, data: Dataset, device: Device, batch: int = 1) -> Callable[..., Statistics]:
        """Arrange the data once, for models like this one.

        Returns `(model, gatherer) -> Statistics`, where the posterior is the model's, and the
        family `gatherer` takes the statistics.
        """
        raise NotImplementedError

    def maximize_law(self, counts: dict[str, Any], rules: Rules) -> Self:
        own = self.own_parameters().items()
        model = self.with_values({k: rules.probabilities(k, p.value, counts[k]) for k, p in own})
        logits = self.logits().items()
        return model.replace(**{k: part.maximize(counts[k], rules.under(k)) for k, part in logits})

    def total(self, data: Dataset, device: Device) -> Array:
        """The weighted log-likelihood, with its rule for derivatives."""
        raise NotImplementedError

    def plain_total(self, data: Dataset, device: Device) -> Array:
        """The same by the textbook's formula, which JAX differentiates step by step."""
        raise NotImplementedError

    def unit_log_probs(self, data: Dataset, device: Device) -> Array:
        raise NotImplementedError

    def posterior(self, data: Dataset, device: Device) -> Array:
        raise NotImplementedError

    def draw_labels(self, key: Array, first: Array, inputs: Any, device: Device) -> Array:
        """One label for each flag that says whether a sequence starts there."""
        raise NotImplementedError

    # What follows from that.

    def no_statistics(self) -> Statistics:
        counts = {name: jnp.zeros(shape, self.dtype) for name, shape in self.law_shapes().items()}
        law = {**counts, **{name: logit.no_choices() for name, logit in self.logits().items()}}
        return Statistics(jnp.zeros((), self.dtype), jnp.zeros(self.size, self.dtype), law, None)

    def typical_law(self) -> dict[str, Array]:
        """Its probabilities, at the centre of any inputs."""
        law = {name: getattr(self, name) for name in self.law_shapes()}
        return law | {name: logit.typical for name, logit in self.logits().items()}

    def law_values(self, probs: dict[str, Array]) -> dict[str, Array]:
        """By path, the parameters that give these probabilities whatever the inputs."""
        for name, logit in self.logits().items():
            probs |= prefixed(name, logit.values_for(probs.pop(name)))
        return probs

    def label_axes(self, path: str) -> int:
        """How many of a parameter's first axes run over labels, if it belongs to their law."""
        return len(self.law_shapes().get(path.partition(".")[0], ()))

    def log_prior(self, rules: Rules) -> Array | float:
        own = [(rules.prior.get(name), p.value) for name, p in self.own_parameters().items()]
        of_law = sum(prior.log_density(value).sum() for prior, value in own if prior is not None)
        return of_law + self.family.log_prior(rules.under(self.family_field))

    def units(self, rules: Rules) -> dict[str, Array]:
        """For each parameter, the size of a large change."""
        parameters = self.parameters().items()
        of_law = {k: p.constraint.unit(p.value) for k, p in parameters if self.label_axes(k)}
        field = self.family_field
        return of_law | prefixed(field, self.family.units_under(rules.under(field)))

    def route(self, data: Dataset, device: Device) -> Route:
        def width(route: Route) -> int:
            of_logits = (part.intercept.size + part.coefficients.size for part in logits)
            return max([self.family.width(route), *of_logits])

        logits = self.logits().values()
        return choose_route(device, self.size, data.cells, data.complete, width)

    def within(self, path: str, active: Array) -> Array:
        """Which entries of a parameter belong to the `active` components."""
        value, _, shared, _ = self.parameters()[path]
        if self.label_axes(path) == 2:
            return trailing(jnp.outer(active, active), value)
        return jnp.ones(value.shape, bool) if shared else trailing(active, value)

    def first(self, size: int) -> Self:
        """The model of the first `size` components, if the others are never visited."""
        own = ((path, p.value) for path, p in self.parameters().items() if not p.shared)
        values = {path: first_rows(v, size, self.label_axes(path) or 1) for path, v in own}
        return self.with_values(values).replace(**{self.size_field: size})

    def take_in(self, x: Any, *others: Any, **options: Any) -> tuple[Self, Intake]:
        """Read `x` on the host. Nothing is padded if the model or `others` are traced.

        The model comes back without names and levels. The intake's model has them.
        """
        if self.size is None:
            raise ValueError(f"the model has not set {self.size_field}: give it, or use jb.select")
        options.setdefault("pad", not is_traced((self, others)))
        intake = take_in(self, x, **options)
        return intake.model.anonymous(), intake

    def refuse_unset(self) -> None:
        if unset := [path for path, value in self.values().items() if value is None]:
            raise ValueError(f"the model has not set {', '.join(unset)}: set them, or use jb.fit")

    def check(self, *, unset_ok: bool = False) -> None:
        """Check the parameters by themselves."""
        self._check_law_shapes()
        if not unset_ok:
            self.refuse_unset()
        for path, parameter in self.parameters().items():
            if parameter.value is not None:
                parameter.constraint.check(path, parameter.value)
        self.family.check_constants(self.family_field)

    def checked_with(
        self, data: Dataset, *, unset_ok: bool = False, check_rows: bool = True
    ) -> tuple[Self, Dataset]:
        """Check the model against the data, and give both one float type."""
        self._check_law_shapes()
        dtype = float_type(self.values(), data.x, data.inputs)
        model, data = cast_floats(self, dtype), data.cleaned(dtype)
        x, given = data.flat(data.x), model.family.values()
        fitting = jax.eval_shape(lambda f, x: f.start(x, self.size).values(), model.family, x)
        for path, wanted in ((path, fitting[path]) for path in given):
            if given[path] is not None and given[path].shape != wanted.shape:
                rows = jax.tree.map(lambda leaf: leaf.shape[1:], responses(x))
                raise ValueError(
                    f"{self.family_field}.{path} has shape {given[path].shape}, but {self.size} "
                    f"components and rows of x with shape {rows} need {wanted.shape}"
                )
        model.check(unset_ok=unset_ok)
        if check_rows:
            data.check(model.family, self.size)
        return model, data

    def _check_law_shapes(self) -> None:
        for path, value in self.values().items():
            if value is None or not (axes := self.label_axes(path)):
                continue
            shape = (self.size,) * axes + np.shape(value)[-1:] * path.endswith(".coefficients")
            if np.shape(value) != shape:
                batch = ": a verb takes one model, so map over a batch with jax.vmap"
                hint = batch if np.ndim(value) > len(shape) else ""
                raise ValueError(f"{path} has shape {np.shape(value)}, not {shape}{hint}")
