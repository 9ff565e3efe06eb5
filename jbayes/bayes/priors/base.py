"""What every prior can do."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import as_float, float_type
from jbayes.numerics.checks import require
from jbayes.numerics.constraints import POSITIVE, REAL
from jbayes.numerics.struct import Struct


class Prior(Struct):
    """A law on a family's parameters. Hyperparameters broadcast over their leading axes."""

    #: How many trailing axes of a hyperparameter belong to one law; 0 where it is not listed.
    event_axes: ClassVar[dict[str, int]] = {}
    #: The hyperparameters that must be positive. The others must be finite.
    positive: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        self._settle(**{name: as_float(getattr(self, name)) for name in self.leaf_names})
        self.batch_shape()

    def _shapes(self, name: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        shape = jnp.shape(getattr(self, name))
        cut = max(len(shape) - self.event_axes.get(name, 0), 0)
        return shape[:cut], shape[cut:]

    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the array of independent laws that this prior stands for."""
        try:
            return np.broadcast_shapes(*(self._shapes(name)[0] for name in self.leaf_names))
        except ValueError:
            found = ", ".join(f"{n} {jnp.shape(getattr(self, n))}" for n in self.leaf_names)
            raise ValueError(f"{type(self).__name__}'s shapes do not broadcast: {found}") from None

    def broadcast(self, shape: tuple[int, ...] = ()) -> Self:
        """The same laws, with one float type and every hyperparameter spread over `shape` too."""
        batch, dtype = np.broadcast_shapes(shape, self.batch_shape()), float_type(self)

        def spread(name: str) -> Array:
            value = jnp.asarray(getattr(self, name), dtype)
            return jnp.broadcast_to(value, batch + self._shapes(name)[1])

        return self.replace(**{name: spread(name) for name in self.leaf_names})

    def against(self, batch: tuple[int, ...]) -> Self:
        """The same laws, with leading axes that broadcast against an array of shape `batch`."""
        rank = max(len(batch), len(self.batch_shape()))

        def widened(name: str) -> Array:
            return getattr(self, name)[(None,) * (rank - len(self._shapes(name)[0]))]

        return self.replace(**{name: widened(name) for name in self.leaf_names})

    def check(self, name: str = "prior") -> None:
        """`require` valid hyperparameters. `name` is what errors call this prior."""
        for field in self.leaf_names:
            constraint = POSITIVE if field in self.positive else REAL
            constraint.check(f"{name}.{field}", getattr(self, field))

    def check_value(self, value: Any) -> None:
        """`require` that `value` is the kind of thing that `log_density` scores."""
        require(~jnp.isnan(value), "value", "it must be a number", value)

    def updated(self, summary: Any) -> Self:
        """The posterior, given a summary of the rows."""
        raise NotImplementedError

    def at_mode(self, counts: Any) -> Any:
        """`counts`, plus those that make their maximum-likelihood estimate the posterior's mode."""
        raise NotImplementedError

    def log_density(self, value: Any) -> Array:
        """The log-density of each law at `value`."""
        raise NotImplementedError

    def draw(self, key: Array) -> Any:
        """One value from each law."""
        raise NotImplementedError

    def expectation(self) -> Any:
        """The mean of each law."""
        raise NotImplementedError

    def mode(self) -> Any:
        """The peak of each density, or NaN where there is no single one."""
        raise NotImplementedError

    def interval(self, tail: Array) -> Any:
        """For each scalar in a value, the points that leave `tail` on either side, on axis 0."""
        raise NotImplementedError
