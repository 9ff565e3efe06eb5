"""Declared parameters, addressed by attribute path, such as "emissions.rt.mean"."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes.numerics.arrays import as_float
from jbayes.numerics.constraints import Constraint
from jbayes.numerics.struct import Struct


def parameter(constraint: Constraint, *, shared: bool = False, default: Any = None) -> Any:
    """Declare a field to be a parameter, unset by default.

    Its first axis runs over the components, unless it is `shared` between them.
    """
    return dataclasses.field(default=default, metadata={"constraint": constraint, "shared": shared})


class Parameter(NamedTuple):
    value: Any  # an array, or None while unset
    constraint: Constraint
    shared: bool
    #: Entries that only pad the array. They stay 0 and never count.
    padding: Any = False


class Parameterized(Struct):
    """A family or a model: a tree whose nodes hold declared parameters."""

    #: Whether its children read the data, and it only puts their laws together.
    delegates: ClassVar[bool] = False

    def __post_init__(self) -> None:
        given = {name: p.value for name, p in self.own_parameters().items() if p.value is not None}
        self._settle(**{name: as_float(value) for name, value in given.items()})

    def own_parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter(getattr(self, name), **field.metadata)
            for name, field in self.__dataclass_fields__.items()
            if "constraint" in field.metadata
        }

    def children(self) -> dict[str, Any]:
        fields = ((name, getattr(self, name)) for name in self.leaf_names)
        return {name: child for name, child in fields if isinstance(child, Parameterized)}

    def with_children(self, children: dict[str, Any]) -> Self:
        return self.replace(**children)

    def ends(self) -> dict[str, Any]:
        """The nodes that read data themselves, by path, in the order of the data's leaves."""
        if not self.delegates:
            return {"": self}
        below = ((name, child.ends()) for name, child in self.children().items())
        return {f"{name}.{k}".rstrip("."): end for name, ends in below for k, end in ends.items()}

    def with_ends(self, ends: Mapping[str, Any]) -> Self:
        if "" in ends or not ends:
            return ends.get("", self)
        children = self.children().items()
        return self.with_children(
            {name: ends.get(name) or c.with_ends(under(name, ends)) for name, c in children}
        )

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter here and below, by path."""
        found = self.own_parameters()
        for name, child in self.children().items():
            found |= prefixed(name, child.parameters())
        return found

    def values(self) -> dict[str, Any]:
        return {path: parameter.value for path, parameter in self.parameters().items()}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy with the parameters at these paths replaced."""
        own = {name: values[name] for name in self.own_parameters() if name in values}
        below = {name: c.with_values(under(name, values)) for name, c in self.children().items()}
        return self.with_children(below).replace(**own)

    def as_vector(self, arrays: Mapping[str, Any] | None = None) -> Array:
        """All entries of all parameters, or of `arrays` that broadcast to their shapes."""
        values = self.values()
        spread = (jnp.broadcast_to((arrays or values)[k], v.shape) for k, v in values.items())
        return jnp.concatenate([array.ravel() for array in spread])

    def split_vector(self, vector: Array) -> dict[str, Array]:
        """Undo `as_vector`."""
        shapes = {path: value.shape for path, value in self.values().items()}
        parts = jnp.split(vector, np.cumsum([*map(math.prod, shapes.values())])[:-1])
        return {path: part.reshape(shapes[path]) for path, part in zip(shapes, parts, strict=True)}

    def with_vector(self, vector: Array) -> Self:
        return self.with_values(self.split_vector(vector))

    def sizes(self) -> dict[str, int]:
        """The number of components that each set parameter implies."""
        sized = {k: p.value for k, p in self.parameters().items() if not p.shared}
        for path, value in sized.items():
            if value is not None and jnp.ndim(value) == 0:
                raise ValueError(f"{path} is one number: give one value for each component")
        return {path: len(value) for path, value in sized.items() if value is not None}


def prefixed(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{path}": value for path, value in entries.items()}


def under(prefix: str, entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries below `prefix`, with it taken off their paths."""
    start = f"{prefix}."
    return {k.removeprefix(start): v for k, v in entries.items() if k.startswith(start)}
