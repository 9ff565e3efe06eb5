"""The sets that parameters live in.

A parameter names its constraint once. Validation, free coordinates, the parameter count,
extrapolation and the variety of starts all follow from it.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics import angles, covariances
from jbayes.numerics.arrays import add_up, einsum, leading, matmul
from jbayes.numerics.checks import require
from jbayes.numerics.logspace import divide, finite

#: A probability or rate below this is 0. Its second derivatives would overflow.
ZERO = 1e-12


@dataclasses.dataclass(frozen=True)
class Constraint:
    """Any finite number. Subclasses narrow it."""

    def check(self, name: str, value: Array) -> None:
        require(jnp.isfinite(value), name, "it must be finite", value)

    def check_mask(self, name: str, fixed: Array) -> None:
        """Refuse patterns of fixed entries that the free coordinates cannot express."""

    def check_tie(self, name: str, tied: Array) -> None:
        """The same for tied entries."""
        self.check_mask(name, tied)

    def coordinates(self, value: Array, fixed: Array) -> Array:
        """Which entries stand for a free coordinate. Their number depends on `fixed` alone."""
        return ~fixed

    def count(self, fixed: Any) -> Any:
        """The number of free coordinates."""
        return (~fixed).sum()

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        """The value that lies `step` away in free coordinates. Zeros stay zeros."""
        return value + unit * step

    def root(self, value: Array) -> Array:
        """Coordinates in which every point is valid and a boundary is a finite way off."""
        return value

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        """Undo `root`, given a `value` that holds the fixed entries."""
        return root

    def gap(self, to: Array, start: Array) -> Array:
        """The way from one root to another."""
        return to - start

    def unit(self, value: Array) -> Array:
        """How far `root` has to move to change the law of a row a great deal."""
        return jnp.ones_like(value)

    def margin(self, value: Array) -> Array:
        """The distance to a boundary on which a maximum may lie."""
        return jnp.full_like(value, jnp.inf)

    def is_at_limit(self, value: Array, unit: Array) -> Array:
        """Whether an entry has reached a boundary, as far as its law can tell."""
        return self.margin(value) < ZERO

    def is_left_over(self, value: Array, zeros: Array) -> Array | bool:
        """Which entries are on a boundary only because others are at these `zeros`."""
        return False

    def reopen(self, value: Array, margin: float, fixed: Array) -> Array:
        """The value, moved about `margin` away from such a boundary."""
        return value

    def is_collapsed(self, value: Array, floor: Array) -> Array:
        return value <= 1.001 * leading(floor, value)

    def variances(self, value: Array) -> Array:
        """The entries that a floor bounds."""
        return value

    def raise_to(self, value: Array, floor: Array) -> Array:
        return jnp.maximum(value, leading(floor, value))

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        """Pull a start away from the boundary. `shares` are the components' parts of the data."""
        return value


def _toward_typical(value: Array, shares: Array, amount: Array | float) -> Array:
    return value + amount * (einsum("k,k...->...", shares, value)[None] - value)


class Angle(Constraint):
    """A direction in radians, in any turn."""

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        return angles.wrapped(value + unit * step)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return angles.wrapped(root)

    def gap(self, to: Array, start: Array) -> Array:
        return angles.difference(to, start)


class LogOdds(Constraint):
    """Logarithms of odds along the last axis, where -inf is an exact zero."""

    def check(self, name: str, value: Array) -> None:
        require(value < jnp.inf, name, "it must be finite, or -inf for an exact zero", value)
        require((value > -jnp.inf).any(axis=-1), name, "some outcome must be possible")

    def root(self, value: Array) -> Array:
        return jnp.where(value > -jnp.inf, value, 0)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        """A jump that went farther could take a probability out of the reach of any later step."""
        reach = 5 + abs(self.root(value))
        return jnp.clip(root, value - reach, value + reach)

    def margin(self, value: Array) -> Array:
        return jnp.where(value > -jnp.inf, jnp.inf, jnp.zeros_like(value))

    def reopen(self, value: Array, margin: float, fixed: Array) -> Array:
        return jnp.where(value > -jnp.inf, value, jnp.log(jnp.full_like(value, margin)))


class Positive(Constraint):
    """Above 0, like a variance."""

    def check(self, name: str, value: Array) -> None:
        require((value > 0) & (value < jnp.inf), name, "it must be positive and finite", value)

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        return value * jnp.exp(step)

    def root(self, value: Array) -> Array:
        return jnp.sqrt(value)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return root**2

    def unit(self, value: Array) -> Array:
        return jnp.sqrt(value)

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        return _toward_typical(value, shares, amount)


class Magnitude(Positive):
    """Above 0, like the mean of amounts. Its steps shrink with its `unit`."""

    blur = Constraint.blur

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        return value * jnp.exp(step * jnp.minimum(unit / jnp.sqrt(value), 1))


class Tail(Positive):
    """Above 0, with a maximum that may lie at infinity, like the degrees of freedom of a t."""

    #: What stands for infinity.
    most = 1e12

    def root(self, value: Array) -> Array:
        return jax.lax.rsqrt(value)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return jnp.minimum(1 / root**2, jnp.maximum(value, self.most))

    def unit(self, value: Array) -> Array:
        return jnp.sqrt(0.1 + 1 / value)

    def is_at_limit(self, value: Array, unit: Array) -> Array:
        return (self.root(value) < 1e-3 * unit) | (value >= self.most)

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        return 1 / _toward_typical(1 / value, shares, amount)


class Nonnegative(Positive):
    """At least 0, like a rate."""

    def check(self, name: str, value: Array) -> None:
        require((value >= 0) & (value < jnp.inf), name, "it must be finite and at least 0", value)

    def unit(self, value: Array) -> Array:
        return jnp.ones_like(value)

    def margin(self, value: Array) -> Array:
        return value

    def reopen(self, value: Array, margin: float, fixed: Array) -> Array:
        return jnp.maximum(value, margin * jnp.clip(value.mean(axis=0, keepdims=True), 1e-6, 1))

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        return jnp.maximum(value, amount * jnp.clip(_toward_typical(value, shares, 1), 1e-6, 1) / 2)


class Probability(Constraint):
    """From 0 to 1."""

    def check(self, name: str, value: Array) -> None:
        require((value >= 0) & (value <= 1), name, "a probability lies from 0 to 1", value)

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        yes, no = value * jax.nn.sigmoid(step), (1 - value) * jax.nn.sigmoid(-step)
        return self.odds(yes, no, value)

    def odds(self, yes: Array, no: Array, otherwise: Array) -> Array:
        """yes / (yes + no), which rounding may not turn into a certainty."""
        value = divide(yes, yes + no, otherwise)
        return jnp.where((no > 0) & (value == 1), 1 - jnp.finfo(value.dtype).epsneg, value)

    def root(self, value: Array) -> Array:
        return jnp.arctan2(jnp.sqrt(value), jnp.sqrt(1 - value))

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return self.odds(jnp.sin(root) ** 2, jnp.cos(root) ** 2, value)

    def margin(self, value: Array) -> Array:
        return jnp.minimum(value, 1 - value)

    def reopen(self, value: Array, margin: float, fixed: Array) -> Array:
        return jnp.clip(value, margin, 1 - margin)

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        return value + amount * (0.01 + 0.98 * uniforms - value)


class Fraction(Probability):
    """Between 0 and 1, like the mean of proportions. No maximum lies at either end."""

    margin, reopen, blur = Constraint.margin, Constraint.reopen, Constraint.blur

    def check(self, name: str, value: Array) -> None:
        require((value > 0) & (value < 1), name, "it must lie between 0 and 1", value)

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        stride = jnp.minimum(unit / jnp.sqrt(value * (1 - value)), 1)
        return super().move(value, step * stride, fixed, unit)


class Simplex(Nonnegative):
    """Probabilities that sum to 1 along the last axis."""

    def check(self, name: str, value: Array) -> None:
        PROBABILITY.check(name, value)
        total = add_up(jnp.moveaxis(value, -1, 0))
        rule = "probabilities must sum to 1, so divide them by their sum"
        require(jnp.abs(total - 1) < 1e-4, f"the sum of {name}", rule, total)

    def check_tie(self, name: str, tied: Array) -> None:
        require(tied == tied[..., :1], name, "probabilities can be tied only as whole rows")

    def share_out(self, counts: Array, value: Array, fixed: Array) -> Array:
        """Split what the fixed entries leave in proportion to `counts`. A row without any stays."""
        counts = jnp.where(fixed, 0, counts)
        left = jnp.maximum(1 - jnp.where(fixed, value, 0).sum(axis=-1, keepdims=True), 0)
        return jnp.where(fixed, value, divide(counts * left, counts.sum(-1, keepdims=True), value))

    def coordinates(self, value: Array, fixed: Array) -> Array:
        largest = jnp.where(fixed, -1, value).argmax(axis=-1, keepdims=True)
        return ~fixed & (leading(jnp.arange(value.shape[-1]), value) != largest)

    def count(self, fixed: Any) -> Any:
        return (~fixed).sum() - (~fixed).any(axis=-1).sum()

    def is_left_over(self, value: Array, zeros: Array) -> Array:
        return zeros.any(axis=-1, keepdims=True) & (value == value.sum(axis=-1, keepdims=True))

    def reopen(self, value: Array, margin: float, fixed: Array) -> Array:
        return self.share_out(value + margin / value.shape[-1], value, fixed)

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        step = jnp.where(fixed | (value == 0), -jnp.inf, step)
        peak = jax.lax.stop_gradient(finite(step.max(axis=-1, keepdims=True)))
        return self.share_out(value * jnp.exp(step - peak), value, fixed)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return self.share_out(root**2, value, fixed)

    def blur(self, uniforms: Array, value: Array, shares: Array, amount: Array | float) -> Array:
        draws = -jnp.log(0.99 - 0.99 * uniforms)
        return value + amount * (draws / draws.sum(axis=-1, keepdims=True) - value)


class Covariance(Positive):
    """Symmetric and positive definite in the last two axes."""

    def check(self, name: str, value: Array, asymmetry: float = 1e-3) -> None:
        REAL.check(name, value)
        require(covariances.is_definite(value), name, "a covariance must be positive definite")
        unit = self.unit(value)
        balanced = jnp.abs(value - value.mT) <= asymmetry * unit * unit.mT
        require(balanced, name, "a covariance must be symmetric", value)

    def check_mask(self, name: str, fixed: Array) -> None:
        rule = "a covariance is fixed or tied only as a whole (for a diagonal one, use jb.Normal)"
        require(fixed == fixed[..., :1, :1], name, rule)

    def coordinates(self, value: Array, fixed: Array) -> Array:
        return jnp.tril(~fixed)

    def count(self, fixed: Any) -> Any:
        return (~fixed & leading(np.tri(fixed.shape[-1], dtype=bool), fixed)).sum()

    def is_collapsed(self, value: Array, floor: Array) -> Array:
        flat = super().is_collapsed(covariances.diagonal(value), floor).any(axis=-1)
        return jnp.broadcast_to(
            (flat | covariances.is_singular(value))[..., None, None], value.shape
        )

    def move(self, value: Array, step: Array, fixed: Array, unit: Array) -> Array:
        stretch = covariances.from_diagonal(jnp.exp(covariances.diagonal(step) / 2))
        return self.from_root(matmul(self.root(value), stretch + jnp.tril(step, -1)), value, fixed)

    def root(self, value: Array) -> Array:
        return covariances.cholesky(value)

    def from_root(self, root: Array, value: Array, fixed: Array) -> Array:
        return covariances.symmetric(matmul(root, root.mT))

    def unit(self, value: Array) -> Array:
        return jnp.sqrt(covariances.diagonal(value))[..., None]

    def variances(self, value: Array) -> Array:
        return covariances.diagonal(value)

    def raise_to(self, value: Array, floor: Array) -> Array:
        return covariances.make_definite(value, floor)


REAL = Constraint()
POSITIVE = Positive()
NONNEGATIVE = Nonnegative()
PROBABILITY = Probability()
SIMPLEX = Simplex()
COVARIANCE = Covariance()
ANGLE = Angle()
FRACTION = Fraction()
MAGNITUDE = Magnitude()
TAIL = Tail()
LOG_ODDS = LogOdds()
