"""A family whose location depends on each row's inputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families import glm, newton, probing, regression_starts
from jbayes.families.conditional import Explained
from jbayes.families.linear import Linear
from jbayes.families.links import IDENTITY, LINKS, LOG_1P, Link
from jbayes.families.protocol import Family
from jbayes.families.rules import Rules, Sample
from jbayes.fast.designs import width_of
from jbayes.fast.route import Kernel, Route
from jbayes.numerics.arrays import ArrayLike, as_float, rows_last, take
from jbayes.numerics.checks import require_each
from jbayes.numerics.constraints import REAL
from jbayes.numerics.host import check_count
from jbayes.numerics.parameters import Parameter, parameter, prefixed
from jbayes.numerics.struct import static


class Regression(Linear, Family):
    """`family`, with link(leading parameter) = intercept + coefficients . inputs + offset.

    The link is the identity, the logarithm or the logit, as that parameter is any number, positive
    or a probability. `inputs` and `offset` name columns of the data. `intercept` is `(K,)` and
    `coefficients` `(K, P)`, or `(K, D)` and `(K, D, P)` for D columns. After the inputs come the
    response's last `lags` rows, the latest first, on the link's scale: log(1 + x) for counts, and
    as they are for Bernoulli. A row whose lags are not all known is not scored.

    >>> family = jb.Regression(jb.Poisson(), ["dose"], intercept=[0.0], coefficients=[[np.log(2)]])
    >>> model = jb.Mixture(jb.Product(y=family), weights=[1.0])
    >>> print(jb.log_prob(model, {"y": [0, 0, 0], "dose": [0, 1, 3]}).round(3))
    [-1. -2. -8.]
    """

    family: Any  # type: ignore[misc]
    inputs: tuple[str, ...] = static(default=())
    _: dataclasses.KW_ONLY
    lags: int = static(default=0, kw_only=True)
    offset: str | None = static(default=None, kw_only=True)
    intercept: ArrayLike = parameter(REAL)
    coefficients: ArrayLike = parameter(REAL)

    def __post_init__(self) -> None:
        _check_inner(inner := self.family)
        check_count(self.lags, "lags", 0)
        if not isinstance(self.offset, str | None):
            raise TypeError("offset is the name of a column in the data")
        self._settle(columns=self.columns or inner.columns, levels=self.levels or inner.levels)
        self._settle(family=inner.replace(columns=None, levels=None), lags=int(self.lags))
        super().__post_init__()
        if not self._has_terms:
            if self.coefficients is not None and np.size(self.coefficients):
                raise ValueError("coefficients is set, but there are no inputs and no lags")
            self._settle(coefficients=self.with_values({}).coefficients)

    # The family's leading parameter is none of this one's, nor are coefficients without terms.

    @property
    def _has_terms(self) -> bool:
        return len(self.inputs) + self.lags > 0

    @property
    def leading(self) -> str:
        return next(iter(self.family.own_parameters()))

    def own_parameters(self) -> dict[str, Parameter]:
        own = super().own_parameters()
        return own if self._has_terms else {"intercept": own["intercept"]}

    def parameters(self) -> dict[str, Parameter]:
        parameters = super().parameters()
        del parameters[f"family.{self.leading}"]
        return parameters

    def with_values(self, values: Mapping[str, Any]) -> Self:
        family = super().with_values(values)
        if self._has_terms or (intercept := family.intercept) is None:
            return family
        return family.replace(
            coefficients=as_float(np.zeros((*intercept.shape, 0), intercept.dtype))
        )

    # The law.

    @property
    def link(self) -> Link:
        return LINKS[self.family.own_parameters()[self.leading].constraint]

    @property
    def scale(self) -> Link:
        """On which responses are lags."""
        return self.family.lag_scale or (LOG_1P if self.discrete else self.link)

    def located(self, predictor: Array) -> Any:
        """The family at this value of the predictor."""
        return self.family.replace(**{self.leading: self.link.inverse(predictor)})

    @property
    def typical(self) -> Any:
        """The family at the centre of the inputs."""
        return self.located(self.intercept)

    def predictor(self, block: Explained) -> Array:
        """`(K, D, n)`, where D is 1 for a single column."""
        n = block.known.shape[-1]
        eta = jnp.broadcast_to(self.at_inputs(block.inputs), (*self.intercept.shape, n))
        eta = eta.reshape(len(eta), -1, n)
        return eta if block.offset is None else eta + block.offset.reshape(1, -1, n)

    def at_row(self, row: Explained) -> Any:
        eta = self.predictor(rows_last(take(row, None)))
        return self.located(eta.reshape(self.intercept.shape)).at_row(row)

    def as_lags(self, xp: Any, history: Array) -> Array:
        """The last rows, oldest first, as the last of the inputs."""
        return self.scale.forward(xp, history[::-1]).ravel()

    def after(self, history: Array, row: Explained) -> Explained:
        """`row` with other lags, wherever `history` has them."""
        lags, basis = self.as_lags(jnp, history), self.basis
        raw = row.inputs if basis is None else basis.raw(jnp, row.inputs)
        given, old = jnp.split(raw, [len(raw) - len(lags)])
        raw = jnp.concatenate([given, jnp.where(jnp.isnan(lags), old, lags)])
        return row._replace(inputs=raw if basis is None else basis.standard(jnp, raw))

    def kernel(self, route: Route) -> Kernel:
        return glm.kernel(self, route)

    def width(self, route: Route) -> int:
        own = width_of(self.coefficients.shape[-1], self.intercept.size)
        return max(own, self.typical.width(route._replace(expands=False)))

    # The M-step.

    @property
    def has_closed_form(self) -> bool:
        return glm.serves(self)

    @property
    def passes(self) -> int:
        if not self.has_closed_form:
            return newton.PASSES
        return self.family.passes if self.link is IDENTITY else 1

    @property
    def start_steps(self) -> int:  # type: ignore[override]
        return max(self.family.start_steps, 1 if self.link is IDENTITY else 6)

    def improve(self, statistics: Any, rules: Rules, memory: Any) -> tuple[Self, Self, Any, Any]:
        if not self.has_closed_form:
            fixed = dict.fromkeys(self.idle(), self.held(rules)[..., 1:])
            return newton.improve(
                self, statistics, rules.replace(fixed=rules.fixed | fixed), memory
            )
        best, again = glm.maximize(self, statistics, rules)
        return best, best, None, again

    def log_prior(self, rules: Rules) -> Array | float:
        return self.typical.log_prior(rules.under("family"))

    def check_rules(self, name: str, rules: Rules) -> None:
        """Newton's method can hold any entries."""

    # Starts, units and collapse.

    def start(self, x: Explained, k: int) -> Self:
        family = self.family.start(self.for_family(x), k)
        intercept = jnp.zeros_like(family.values()[self.leading])
        terms = 0 if x.inputs is None else x.inputs.shape[-1]
        slopes = jnp.zeros((*intercept.shape, terms), intercept.dtype)
        return self.with_others(family).replace(intercept=intercept, coefficients=slopes)

    def with_others(self, family: Family) -> Self:
        """With all of this family's parameters but the leading one."""
        return self.replace(family=family.replace(**{self.leading: None}))

    def for_family(self, x: Explained) -> Any:
        return x if self.family.is_conditional else x.y

    def scaled_to(self, x: Explained, weights: Array) -> Self:
        return regression_starts.scaled_to(self, x, weights)

    def coordinates(self, x: Explained, weights: Array) -> Array:
        return regression_starts.coordinates(self, x, weights)

    def humps(self, x: Explained, members: Array) -> list[tuple[Array, Array]]:
        return [(regression_starts.residuals(self, x), members)]

    def location_paths(self) -> list[str]:
        return list(self.own_parameters())

    def units(self) -> dict[str, Array]:
        units, constraint = self.typical.units(), self.family.parameters()[self.leading].constraint
        unit = jnp.broadcast_to(units.pop(self.leading), self.intercept.shape)
        if self.link is not IDENTITY:
            root, ones = lambda eta: constraint.root(self.link.inverse(eta)), jnp.ones_like(unit)
            unit = jnp.fmin(unit / abs(jax.jvp(root, (self.intercept,), (ones,))[1]), 1)
        own = {"intercept": unit, "coefficients": unit[..., None] + 0 * self.coefficients}
        return {name: own[name] for name in self.own_parameters()} | prefixed("family", units)

    def units_under(self, rules: Rules) -> dict[str, Array]:
        found = [probing.location_units(self, sample) for sample in rules.sample.values()]
        return self.units() | (found[0] if found else {})

    def samples(self, x: Explained, weights: Array) -> dict[str, Sample]:
        return {"intercept": probing.take_sample(x, weights)} if self.family.probes else {}

    def floors(self, x: Explained, present: Array) -> dict[str, Array]:
        rows = regression_starts.as_fine_as_residuals(self, x, present)
        return prefixed("family", self.typical.floors(rows, present))

    def ceilings(self, x: Explained, present: Array) -> dict[str, Array]:
        rows = regression_starts.as_fine_as_residuals(self, x, present)
        return prefixed("family", self.typical.ceilings(rows, present))

    def spikes(self, counts: Array, rules: Rules) -> tuple[Array, Array]:
        if rules.sample or not self.family.writes("spikes"):
            collapsed, credit = super().spikes(counts, rules)
        else:
            collapsed, credit = self.typical.spikes(counts, rules.under("family"))
        if self.discrete or not self._has_terms:
            return collapsed, credit
        units = self.units_under(rules)["intercept"]
        lucky, gains = regression_starts.chance_fits(units, counts, self.coefficients.shape[-1])
        return collapsed | lucky, credit + jnp.where(lucky & ~collapsed, gains, 0).sum()

    # The response is the family's to read.

    @property
    def columns_read(self) -> tuple[str, ...]:
        return (*self.inputs, *filter(None, [self.offset]), *self.family.columns_read)

    def anonymous(self) -> Self:
        return super().anonymous().replace(offset=None)

    def restored(self, named: Self) -> Self:
        return super().restored(named).replace(offset=named.offset)

    def check_data(self, x: Explained, name: str) -> None:
        self.family.check_data(self.for_family(x), name)
        require_each(lambda known: known >= 0, x.known, name, "an input is missing or infinite")

    def check_constants(self, name: str) -> None:
        self.family.check_constants(f"{name}.family")

    discrete = property(lambda self: self.family.discrete)  # type: ignore[assignment]
    ranks = property(lambda self: self.family.ranks)  # type: ignore[assignment]
    reads_text = property(lambda self: self.family.reads_text)  # type: ignore[assignment]
    alphabet = property(lambda self: self.family.alphabet)
    trials_column = property(lambda self: getattr(self.family, "trials_column", None))


def _check_inner(family: Any) -> None:
    if not isinstance(family, Family):
        raise TypeError("Regression takes a family, such as jb.Regression(jb.Poisson(), ['dose'])")
    kind = type(family).__name__
    if family.children():
        raise TypeError(f"Regression takes one plain family: put the Regression inside the {kind}")
    name, (value, constraint, shared, _) = next(iter(family.own_parameters().items()))
    if constraint not in LINKS or shared:
        raise TypeError(
            f"Regression has no link for {kind}.{name}: the leading parameter must be any number, "
            "a positive one or a single probability. A jb.Logit can drive the labels instead"
        )
    if value is not None:
        raise ValueError(
            f"Regression sets {kind}.{name} in each row: leave it, and give intercept="
        )
