"""What a regression and a logit have in common: intercept + coefficients . inputs."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.families.rules import Rules
from jbayes.numerics.arrays import as_float, float_type, is_traced, leading, matmul
from jbayes.numerics.basis import Basis, product
from jbayes.numerics.parameters import Parameterized
from jbayes.numerics.struct import static
from jbayes.tables.cells import as_levels


class Linear(Parameterized):
    """A linear predictor. Inside a verb it has a `basis`, and its parameters are in that."""

    #: For each input, its levels or None. The constructor takes a dict, and a fit sets them.
    input_levels: tuple | None = static(default=None, kw_only=True)
    #: What each coefficient multiplies, along their last axis. A fit sets them.
    terms: tuple[str, ...] | None = static(default=None, kw_only=True)
    basis: Any = dataclasses.field(default=None, init=False, kw_only=True)

    if TYPE_CHECKING:  # Subclasses declare them, in the order of their constructors.
        inputs: tuple[str, ...] = static(default=(), kw_only=True)
        intercept: Any = static(default=None, kw_only=True)
        coefficients: Any = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        inputs = (self.inputs,) if isinstance(self.inputs, str) else tuple(self.inputs)
        if not all(isinstance(name, str) for name in inputs):
            raise TypeError('inputs are the names of columns in the data, such as ["dose"]')
        levels: Any = self.input_levels
        if isinstance(levels, Mapping):
            if unknown := levels.keys() - set(inputs):
                raise ValueError(f"input_levels names {min(unknown)!r}, which is not in {inputs}")
            levels = [levels.get(name) for name in inputs]
        levels = tuple(map(as_levels, levels)) if levels else None
        self._settle(inputs=inputs, input_levels=levels, basis=None)
        super().__post_init__()
        if self.intercept is not None and self.coefficients is not None:
            given, wanted = np.shape(self.coefficients), np.shape(self.intercept)
            if given[:-1] != wanted:
                raise ValueError(
                    f"coefficients has shape {given}: give it the intercept's shape {wanted}, and "
                    "then an axis for the inputs"
                )

    is_conditional: ClassVar[Any] = True

    @property
    def columns_read(self) -> tuple[str, ...]:
        return self.inputs

    def at_inputs(self, z: Array | None) -> Array:
        """The predictor for a block of inputs `(P, n)`. The rows' axis comes last."""
        if z is None:
            return self.intercept[..., None]
        products = matmul(self.coefficients.reshape(-1, len(z)), z)
        return self.intercept[..., None] + products.reshape(*self.intercept.shape, -1)

    # Between the caller's units and a basis. Concrete values are converted in float64.

    def in_basis(self, basis: Basis, dtype: Any) -> Self:
        if self.basis is not None:
            return self.replace(basis=basis)
        xp, intercept, slopes = self.arrays(basis)
        if xp is np:
            basis = jax.tree.map(np.asarray, basis)
            for name, value in {"intercept": intercept, "coefficients": slopes}.items():
                if value is not None and not (value < np.inf).all():  # before it spreads
                    self.own_parameters()[name].constraint.check(name, getattr(self, name))
        if intercept is not None:
            intercept = intercept + basis.level
            intercept += 0 if slopes is None else _along(slopes, basis.center)
        if slopes is not None and basis.root is not None:
            slopes = product(xp, slopes, basis.root.T)
        dtype = np.promote_types(dtype, float_type(self.values()) if self.sizes() else dtype)
        return self.with_arrays(intercept, slopes, dtype).replace(basis=basis)

    def in_raw_units(self) -> Self:
        """Undo `in_basis`. The parameters may be a batch."""
        if (basis := self.basis) is None:
            return self
        (xp, intercept, slopes), dtype = self.arrays(basis), self.intercept.dtype
        basis = jax.tree.map(xp.asarray, basis)
        if basis.whitener is not None:
            slopes = product(xp, slopes, basis.whitener.T).astype(dtype)
            if xp is np and np.array_equal(basis.whitener, basis.survey.probe):  # None is fixed.
                slopes = _well_rounded(intercept - basis.level, slopes, basis)
        intercept = intercept - basis.level - _along(slopes, basis.center)
        return self.with_arrays(intercept, slopes, dtype).replace(basis=None)

    def arrays(self, basis: Basis | None = None) -> tuple:
        """The library to work in, and both parameters as it takes them."""
        given = self.intercept, self.coefficients
        if is_traced((given, basis)):
            return jnp, *given
        return np, *jax.tree.map(lambda array: np.asarray(array, float), given)

    def with_arrays(self, intercept: Any, slopes: Any, dtype: Any) -> Self:
        arrays = {"intercept": intercept, "coefficients": slopes}
        return self.replace(
            **{k: as_float(array.astype(dtype)) for k, array in arrays.items() if array is not None}
        )

    def anonymous(self) -> Self:
        """Without the names of its inputs, so that they compile nothing."""
        return self.replace(inputs=("",) * bool(self.inputs), input_levels=None, terms=None)

    def restored(self, named: Self) -> Self:
        """With the names of `named`, and in the units that its basis came from."""
        names = {name: getattr(named, name) for name in ("inputs", "input_levels", "terms")}
        return self.replace(**names, basis=self.basis and named.basis).in_raw_units()

    # For an M-step, the intercept is the coefficient of a first input that is always 1.

    @property
    def survey(self) -> Any:
        return self.basis and self.basis.survey

    def idle(self) -> dict[str, Any]:
        """Masks, which broadcast to the parameters, of the entries that are no free parameters."""
        return {"coefficients": self.survey.aliased} if self.survey else {}

    def stacked(self, arrays: Mapping[str, Any], default: Any = False) -> Array:
        """Arrays by name, which broadcast to the two parameters, joined along the last axis."""
        intercept, slopes = (
            jnp.broadcast_to(arrays.get(name, default), getattr(self, name).shape)
            for name in ("intercept", "coefficients")
        )
        return jnp.concatenate([intercept[..., None], slopes], axis=-1)

    def held(self, rules: Rules) -> Array:
        return self.stacked(rules.fixed) | self.stacked(self.idle())

    def swing(self, step: Array) -> Array:
        """About the most that a step changes the predictor of any row."""
        return self.survey.swing(step) if self.survey else abs(step[..., 0])

    def moved(self, step: Array) -> Self:
        intercept, slopes = self.intercept + step[..., 0], self.coefficients + step[..., 1:]
        return self.replace(intercept=intercept, coefficients=slopes)

    def noting_divergence(self, pivots: Array, events: Array, rules: Rules) -> Self:
        """With the inputs marked whose large effect could grow without bound at no cost.

        `events` is the expected number of each predictor's rarer outcome. If there are none, its
        probability is 0 whatever the inputs.
        """
        if not (survey := self.survey):
            return self
        slopes, events = self.coefficients, events[..., None]
        slight = pivots < 0.01 * jnp.minimum(events, 1)
        # If even the intercept is flat, no row is left in doubt.
        flat = slight[..., :1] | (slight[..., 1:] & (pivots[..., 1:] * slopes**2 < 1))
        flat &= (abs(slopes) * leading(survey.reach, slopes) > 5) & (events > 0.02)
        effects = abs(product(jnp, slopes, self.basis.whitener.T)) * leading(survey.spread, slopes)
        effects = jnp.where(flat & ~self.held(rules)[..., 1:], effects, 0)
        chief = (effects > effects.max(axis=-1, keepdims=True) / 2).reshape(-1, slopes.shape[-1])
        survey = survey._replace(diverging=chief.any(axis=0))
        return self.replace(basis=self.basis._replace(survey=survey))


def _along(slopes: Array, center: Array) -> Array:
    return (slopes * leading(center, slopes)).sum(axis=-1)


def _well_rounded(level: Any, slopes: Any, basis: Any) -> Any:
    """The slopes, with the last digits that leave the intercept least to lose by rounding.

    An input far from 0 makes the intercept so large that its rounding would shift every row.
    """
    remoteness = abs(basis.center) / np.where(basis.survey.spread > 0, basis.survey.spread, np.inf)
    if remoteness.max() < 1000:
        return slopes
    own = slopes[..., (p := remoteness.argmax())]
    _, which, copies = np.unique(own, return_inverse=True, return_counts=True)
    ulp = np.where(copies[which] > 1, 0, np.spacing(own))  # Tied ones have to stay the same.
    nudges = ulp[..., None] * np.arange(256.0).reshape(*[1] * own.ndim, -1)
    exact = np.nan_to_num(level - _along(slopes, basis.center), neginf=0)[..., None]
    exact = exact - nudges * basis.center[p]
    best = abs(exact - exact.astype(slopes.dtype)).argmin(axis=-1)
    return (slopes + (ulp * best)[..., None] * (np.arange(len(remoteness)) == p)).astype(own.dtype)


def safe_share(swing: Array) -> Array:
    """A share of Newton's step that is sure to gain, if it changes no predictor by over `swing`.

    The curvature of a log-likelihood in a logarithm or a logit grows by at most e^swing on the way.
    """
    swing = jnp.clip(swing, 1, 1e30)
    return jnp.minimum(jnp.log1p(2 * swing) / swing, 1)
