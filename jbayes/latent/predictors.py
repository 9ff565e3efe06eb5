"""The parts of a model that depend on inputs."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from jbayes.families.linear import Linear
from jbayes.latent.logit import Logit
from jbayes.numerics.arrays import is_traced
from jbayes.numerics.basis import Survey
from jbayes.numerics.parameters import Parameter, Parameterized, prefixed


class Predictors(Parameterized):
    """The part of `Model` that finds its regressions, its logits and its trials by row."""

    #: The field that holds the family.
    family_field: ClassVar[str]
    delegates = True

    def own_parameters(self) -> dict[str, Parameter]:
        own = super().own_parameters().items()
        return {name: p for name, p in own if not isinstance(p.value, Logit)}

    def logits(self) -> dict[str, Logit]:
        return {name: part for name, part in self.children().items() if isinstance(part, Logit)}

    @property
    def is_conditional(self) -> bool:
        return any(part.is_conditional for part in self.children().values())

    @property
    def columns_read(self) -> tuple[str, ...]:
        names = (name for part in self.children().values() for name in part.columns_read)
        return tuple(dict.fromkeys(names))

    def predictors(self) -> dict[str, Any]:
        """By path, the parts that differ from row to row."""
        ends = self.ends().items() if self.is_conditional else ()
        return {path: part for path, part in ends if part.is_conditional}

    def linears(self) -> dict[str, Linear]:
        return {path: part for path, part in self.predictors().items() if isinstance(part, Linear)}

    def rows_driven(self, path: str) -> tuple[bool, bool]:
        """Whether the inputs of this part drive the first row of a sequence, and the later ones."""
        return True, True

    def columns_at(self, path: str) -> tuple[str, ...] | None:
        """The names of the responses of this part."""
        node, columns = self, None
        while path:
            name = next(key for key in node.children() if f"{path}.".startswith(f"{key}."))
            node, path = node.children()[name], path[len(name) + 1 :]
            columns = getattr(node, "columns", None) or columns
        return columns

    def split_conditions(self, rows: dict[str, Any]) -> tuple[dict, dict]:
        """`Explained` rows by path -> those of the family by its paths, and the labels' inputs."""
        field, logits = self.family_field, self.logits()
        own = {k.removeprefix(field).lstrip("."): v for k, v in rows.items() if k not in logits}
        return own, {name: rows[name].inputs for name in logits if name in rows}

    def in_raw_units(self) -> Self:
        return self.with_ends({path: part.in_raw_units() for path, part in self.linears().items()})

    def idle(self) -> dict[str, Any]:
        """By path, entries that are no free parameters: baselines, zeros and needless inputs."""
        shapes = {path: np.shape(value) for path, value in self.values().items()}
        masks = (prefixed(path, part.idle()) for path, part in self.linears().items())
        return {k: _spread(mask, shapes[k]) for own in masks for k, mask in own.items()}

    def surveys(self) -> dict[str, Survey]:
        return {path: part.survey for path, part in self.linears().items() if part.survey}

    def refuse_inputs(self, verb: str) -> None:
        if self.is_conditional:
            raise ValueError(f"{verb} takes no model with inputs or lags, whose law differs by row")


def _spread(mask: Any, shape: tuple[int, ...]) -> Any:
    return (jnp if is_traced(mask) else np).broadcast_to(mask, shape)
