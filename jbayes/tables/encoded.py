"""The table that `jb.encode` returns."""

from collections.abc import Iterable
from typing import Any, Self

import jax

from jbayes.tables.codes import Codes
from jbayes.tables.columns import Column


@jax.tree_util.register_pytree_with_keys_class
class EncodedTable(dict):
    """A dict of columns whose levels also pass through `jit` and `vmap`, as `Codes` cannot."""

    def __init__(self, columns: Any = (), levels: Any = ()) -> None:
        super().__init__(columns)
        self.levels = dict(levels)

    def __setitem__(self, name: str, column: Any) -> None:
        super().__setitem__(name, column)
        vars(self).get("levels", {}).pop(name, None)

    def column(self, name: str) -> Any:
        levels = self.levels_of(name)
        return self[name] if levels is None else Column(self[name], levels, "encoded")

    def levels_of(self, name: str) -> tuple | None:
        return self[name].levels if isinstance(self[name], Codes) else self.levels.get(name)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        names = sorted(self)
        children = [(jax.tree_util.DictKey(name), self[name]) for name in names]
        return children, tuple((name, self.levels_of(name)) for name in names)

    @classmethod
    def tree_unflatten(cls, levels: tuple, columns: Iterable) -> Self:
        return cls(zip(dict(levels), columns, strict=True), levels)
