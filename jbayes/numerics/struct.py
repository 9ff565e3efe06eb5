"""Frozen dataclasses that are pytrees."""

import dataclasses
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax


def static(*, default: Any = dataclasses.MISSING, kw_only: bool = False) -> Any:
    """Declare a hashable field that belongs to the pytree's structure and is never traced."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"static": True})


def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple]:
    """Reads fields as a tuple. Every call of a compiled function pays for this."""
    get = operator.attrgetter(*names) if names else lambda _: ()
    return (lambda node: (get(node),)) if len(names) == 1 else get


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
class Struct:
    """Subclasses become frozen dataclasses, registered as pytrees.

    Only the constructor runs `__post_init__`. Unflattening and `replace` bypass it, because JAX
    puts placeholders and batches where the leaves were.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]
    leaf_names: ClassVar[tuple[str, ...]]
    static_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        fields = dataclasses.fields(cls)
        leaves = cls.leaf_names = tuple(f.name for f in fields if not f.metadata.get("static"))
        statics = cls.static_names = tuple(f.name for f in fields if f.metadata.get("static"))
        names, keys = statics + leaves, [jax.tree_util.GetAttrKey(name) for name in leaves]

        children_of, structure_of = _getter(leaves), _getter(statics)

        def flatten(node: Struct) -> tuple[tuple, tuple]:
            return children_of(node), structure_of(node)

        def flatten_with_keys(node: Struct) -> tuple[list, tuple]:
            children, structure = flatten(node)
            return list(zip(keys, children, strict=True)), structure

        def unflatten(structure: tuple, children: Iterable) -> Struct:
            node = object.__new__(cls)
            node.__dict__.update(zip(names, (*structure, *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    @classmethod
    def from_fields(cls, fields: Any) -> Self:
        """Build an instance from a mapping or pairs of all its fields, converting nothing."""
        node = object.__new__(cls)
        node.__dict__.update(fields)
        return node

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. They are stored as given."""
        if unknown := changes.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.from_fields(self.__dict__ | changes)

    def _settle(self, **values: Any) -> None:
        """Store converted fields. For constructors only."""
        self.__dict__.update(values)

    def __repr__(self) -> str:
        fields = ((name, self.__dict__[name]) for name in self.leaf_names + self.static_names)
        shown = ", ".join(f"{name}={value!r}" for name, value in fields if value is not None)
        return f"{type(self).__name__}({shown})"
