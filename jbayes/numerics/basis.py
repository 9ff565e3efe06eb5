"""Coordinates in which the inputs of a linear predictor are centred and uncorrelated.

Calendar years, their squares and the lags of a slow series are all but collinear with each other
or with the intercept, which float32 cannot resolve. So verbs work on z = (x - center) whitener,
and only their results go back to the caller's units. `xp` is NumPy on the host, or else JAX's.
"""

import enum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import leading, matmul
from jbayes.numerics.logspace import divide

#: The most rows from which a basis is drawn. Any basis is exact, so they only have to be typical.
SAMPLE_ROWS = 2048


class Freedom(NamedTuple):
    """What may be done to the inputs. Fixed and tied entries have to keep their meaning."""

    #: Whether coefficients are to be fitted. Scoring only needs a centre.
    fits: bool = False
    shifts: bool = True
    rotates: bool = False
    #: Whether collinear inputs are a fault, which they need not be if some entries are fixed.
    must_differ: bool = True


class Fault(enum.IntEnum):
    """Why the data do not settle a coefficient."""

    NONE = 0
    CONSTANT = 1
    COLLINEAR = 2
    DIVERGING = 3


class Survey(NamedTuple):
    """What a fit knows of each input. All but `probe` and `moments` are `(P,)`."""

    mean: Array
    spread: Array
    #: Turns centred inputs into what is left of each after those before it.
    probe: Array
    #: The most that is left in any row, and the most that rounding could leave.
    leftover: Array
    slack: Array
    #: The largest size of each coordinate.
    reach: Array
    #: The weighted sums of the products of 1 and the coordinates, `(P + 1, P + 1)`.
    moments: Array
    #: Whether the last M-step found that the input separates the outcomes.
    diverging: Array

    @property
    def aliased(self) -> Array:
        """Whether an input adds nothing to the intercept and those before it."""
        return self.leftover <= self.slack

    def swing(self, step: Array) -> Array:
        """About the most that a step, `(..., P + 1)`, changes the predictor of any row.

        Without outliers it is the same in every basis, so every route takes the same steps.
        """
        moments = divide(self.moments, self.moments[0, 0])
        mean = matmul(step, moments[0])
        variance = (product(jnp, step, moments) * step).sum(axis=-1) - mean**2
        bound = matmul(abs(step), jnp.append(1, self.reach).astype(step.dtype))
        usual = abs(mean) + 4 * jnp.sqrt(jnp.maximum(variance, 0))
        return jnp.where((self.leftover.max() < 8) & (usual < jnp.inf), usual, bound)

    def faults(self, diverging: Array) -> Array:
        """A `Fault` for each input. All that take part in a dependence are collinear."""
        parts = abs(self.probe) * self.spread[:, None] > 1e-3
        collinear = (parts & self.aliased[None]).any(axis=1)
        found = [self.aliased & (self.spread == 0), collinear, diverging]
        return jnp.select(found, [jnp.int32(fault) for fault in Fault if fault])


class Basis(NamedTuple):
    #: Of the inputs, `(P,)`, and of the offset.
    center: Array
    level: Array
    #: `(P, P)`, and its inverse. None if the inputs are only centred.
    whitener: Any = None
    root: Any = None
    survey: Any = None

    def standard(self, xp: Any, inputs: Array) -> Array:
        gaps = inputs - leading(self.center, inputs)
        return gaps if self.whitener is None else product(xp, gaps, self.whitener)

    def raw(self, xp: Any, z: Array) -> Array:
        gaps = z if self.root is None else product(xp, z, self.root)
        return gaps + leading(self.center, z)

    def measured(self, xp: Any, inputs: Array, z: Array, weights: Array, rotates: bool) -> "Basis":
        """With its survey extended to the rows that have weight. All arrays are `(N, ...)`."""
        survey, wanted = self.survey, weights[:, None] > 0
        z = xp.where(wanted, z, 0)
        leftover = reach = xp.maximum(abs(z).max(axis=0), survey.reach)
        if not rotates:
            left = product(xp, inputs - survey.mean[None], survey.probe)
            leftover = xp.maximum(xp.where(wanted, abs(left), 0).max(axis=0), survey.leftover)
        weighted = weights[:, None] * z
        sums, squares = weighted.sum(axis=0), product(xp, weighted.T, z)
        moments = survey.moments + xp.block([[weights.sum(), sums], [sums[:, None], squares]])
        return self._replace(
            survey=survey._replace(leftover=leftover, reach=reach, moments=moments)
        )


def product(xp: Any, left: Any, right: Any) -> Any:
    """Along the last axis of `left`."""
    if xp is np:  # This way, columns that each lie in one piece stay so.
        return np.moveaxis(np.tensordot(right.T, np.moveaxis(left, -1, 0), 1), 0, -1)
    return matmul(left, leading(right, left))


def basis_of(xp: Any, sample: Array, offsets: Array, freedom: Freedom, eps: float) -> Basis:
    """From a `sample` of rows, `(S, P)`, whose numbers are good to a relative `eps`."""
    median, level = xp.median(sample, axis=0), xp.median(offsets) * freedom.shifts
    if not freedom.fits or not len(median):
        return Basis(median, level)
    mean = median + (sample - median[None]).mean(axis=0)
    spread = _root_mean_square(xp, sample - mean[None])
    scale = xp.where(spread > 0, spread, 1)
    tolerance = eps**0.6 + 4 * eps * abs(mean) / scale
    triangle, suspect = _factor(xp, (sample - mean[None]) / scale[None], tolerance * (spread > 0))
    root, probe = triangle * scale[None], xp.linalg.inv(triangle) / scale[:, None]
    slack = xp.where(suspect & freedom.must_differ, 8 * tolerance * (spread > 0), -1)
    moments, none = xp.zeros((len(mean) + 1,) * 2, mean.dtype), xp.zeros_like(mean)
    survey = Survey(mean, spread, probe, none, slack, none, moments, none > 0)
    if freedom.rotates:
        return Basis(mean, level, probe, root, survey)
    center = mean * freedom.shifts
    size = _root_mean_square(xp, sample - center[None])
    scale = xp.ldexp(xp.ones_like(size), xp.frexp(size)[1])  # Powers of two change no digit.
    return Basis(center, level, xp.diag(1 / scale), xp.diag(scale), survey)


def _root_mean_square(xp: Any, values: Array) -> Array:
    size = abs(values).max(axis=0)
    return size * xp.sqrt(((values / xp.where(size > 0, size, 1)[None]) ** 2).mean(axis=0))


def _factor(xp: Any, scores: Array, tolerance: Array) -> tuple[Array, Array]:
    """The triangle of a QR decomposition, and the columns that seem to depend on earlier ones."""
    eye = xp.eye(scores.shape[1], dtype=scores.dtype)
    triangle = xp.linalg.qr(xp.concatenate([scores / len(scores) ** 0.5, 0 * eye]), mode="r")
    suspect = abs(xp.diagonal(triangle)) <= tolerance
    return xp.where(suspect[:, None], eye, triangle), suspect
